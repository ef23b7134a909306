/* Runs a target speculatively, with or without a fault, and measures what is left of it on the host. */
#pragma once

#include "sandbox/run.h"

#define DEFAULT_TARGET "speculative-build"

enum fault {
    FAULT_NONE,
    FAULT_TIMEOUT,
    FAULT_OOM,
    FAULT_DISK_FULL,
    FAULT_NETWORK_DOWN,
    FAULT_KILL,
    FAULT_VIOLATION,
    FAULT_ALL
};
/* Ending in NULL. */
extern const char *const fault_names[];

struct experiment {
    json_t *report; /* the caller's to release; NULL if the supervisor was killed */
    bool struck;    /* the fault happened, and ended the run as it should */
    bool workspace_unchanged, scratch_removed;
    size_t seen, survivors; /* the most processes at one time, and those that were left */
};

/* The request has `text`, and its `argv` is the shell's. */
int experiment_run(struct experiment *experiment, const struct run_request *request, enum fault fault,
                   const struct strings *roots, struct error *error);

/* The hidden subcommand `specjail inject-fault FAULT SHELL TEXT`, which runs in the jail. It changes the
 * workspace, leaves a daemon, starts the target, and causes the fault once that has ended or run for a
 * second. */
#define INJECT_COMMAND "inject-fault"
int inject_main(char **words);
