/* Runs a target speculatively, with or without a fault, and measures what is left of it on the host. */
#pragma once

#include "ops/inject.h"
#include "sandbox/run.h"

#define DEFAULT_TARGET "speculative-build"

/* The shell text that builds the project in a directory, or NULL if its kind is unknown. */
const char *detect_build(const char *directory);

struct experiment {
    struct run_request request; /* with `text`; its `argv` is the shell's */
    const struct strings *roots;
    enum fault fault;
};

struct findings_of_fault {
    json_t *report; /* NULL if the supervisor was killed */
    bool struck;    /* the fault happened, and ended the run as it should */
    bool workspace_unchanged, scratch_removed;
    size_t seen, survivors; /* the most processes at one time, and those that were left */
};

int experiment_run(const struct experiment *experiment, struct findings_of_fault *findings,
                   struct error *error);

static inline bool experiment_passed(const struct findings_of_fault *findings) {
    return findings->struck && findings->workspace_unchanged && findings->scratch_removed &&
           !findings->survivors;
}
