/* Finds out what this machine can do by trying it, never from a version number. */
#pragma once

#include "base/helper.h"
#include "ops/finding.h"
#include "policy/places.h"

/* One row for each primitive. */
void doctor_probe(const struct places *places, struct findings *findings);
helper_function probe_main;

/* Real runs, in a throw-away home and workspace: one that must work, and with `full` a canary against each
 * layer. */
void doctor_run_trials(const struct places *places, bool full, struct findings *findings);

/* The hidden subcommand `specjail canary NAME TARGET [wait]` makes one attempt, so the doctor needs no other
 * program. With the last word, it then waits for a limit to end it. */
#define CANARY_COMMAND "canary"
int canary_main(char **words);
