/* A group's keeper: a trusted process outside every jail that holds what the group's runs have in common, and
 * is the supervisor of their network. It ends when it has had no run for the idle time. */
#pragma once

#include "policy/policy.h"

#define GROUP_MAX_MEMBERS 256

/* Where members find it: a directory in the scratch base, which it holds locked, with its socket. */
struct meeting_place {
    int base, directory, listener;
    const char *name;
};

/* Starts it as a copy of this process that is nobody's child, and does not wait. It tells a failure to those
 * who connect. */
int group_keeper_start(const struct meeting_place *place, const struct policy *policy,
                       const struct strings *terms);
