/* What a run must have in common with a group to join it: sorted lines, each of which reads as the flag or
 * fact that it stands for. Limits, the workspace's mode, --publish and the environment are no part of it. */
#pragma once

#include "policy/layout.h"

struct group_config_inputs {
    const struct policy *policy;
    const struct places *places;
    const struct layout *layout;
    enum sandbox_kind kind; /* the back end that runs, which the gate may have chosen */
};

int group_config_list(const struct group_config_inputs *inputs, struct strings *config);
/* Names a configuration. A run that joins by this hash still compares the lines. */
uint64_t group_config_hash(const struct strings *config);
/* -EINVAL, with the differences, unless both are the same. */
int group_config_compare(const char *group, const struct strings *its, const struct strings *ours,
                         struct error *error);
