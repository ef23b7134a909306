/* What a helper does first: it looks its role up, confines itself as that says, and runs the role's function.
 * base/helper.h is the caller's side. */
#pragma once

/* If `argv` is that of a helper, this does not return. Every program that may start one calls it first. */
void helper_run_if_asked(char **argv);
