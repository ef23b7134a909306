/* The part of `resilience inject` that runs in the jail. It changes the workspace, leaves a daemon, starts
 * the target, and causes the fault once that has ended or has run for STRIKE_AFTER_MS. */
#pragma once

#include "base/macros.h"

/* The hidden subcommand: `specjail inject-fault FAULT SHELL TEXT`. */
#define INJECT_COMMAND "inject-fault"
#define INJECT_FILE ".specjail-fault"
/* A name that is reserved never to exist. */
#define INJECT_HOST "network-down.invalid"

#define STRIKE_AFTER_MS 1000
/* The limits that it overruns, by half at most. */
#define FAULT_MEMORY (128 * MIB)
#define FAULT_DISK (32 * MIB)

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

int inject_main(char **words);
