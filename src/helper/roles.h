/* The table of this executable's helpers: what each role runs, and how it is confined. */
#pragma once

/* If `argv` is that of a helper, this does not return. Every program that may start one calls it first. */
void helper_run_if_asked(char **argv);
