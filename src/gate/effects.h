/* The gate's second point: changes that are about to land. specjail.rego(5) describes its input. */
#pragma once

#include "changes/commit.h"
#include "gate/approvals.h"
#include "gate/gate.h"
#include "policy/policy.h"

struct effects_inputs {
    const struct gate *gate;
    const struct policy *policy;
    const char *home;          /* where git's configuration is */
    bool is_survey;            /* of direct roots, whose old contents are gone */
    const char *state_path;    /* where earlier approvals are, or NULL */
    struct approval *approval; /* gets what its globs let land; or NULL */
    const char *start;         /* where the command started, or NULL for the current directory */
};

/* A commit_judge, whose context is a struct effects_inputs. */
commit_judge effects_judge;

/* For a survey of direct roots: adds the canonical path of each place that exists, and whose change the
 * built-in policy would hold, and of each setuid or setgid file. */
int effects_inventory(const struct effects_inputs *inputs, struct changes *survey, struct strings *paths,
                      struct error *error);
