/* A group's daemon: a trusted process outside every jail that holds what the group's runs have in common, and
 * is the supervisor of their network. It ends when it has had no run for the idle time.
 *
 * It has the group's only gateway, so that a connection does not end with whichever run carried it. */
#pragma once

#include "base/helper.h"

/* Where members find it: a directory in the scratch base, which it holds locked, with its socket. */
struct group_address {
    int base, directory, listener;
    char *name;
};

/* What stays as the first run had it. */
struct group_config {
    struct strings lines; /* which every run must match */
    uint64_t hash;        /* of those */
    char *workspace;
    int64_t idle;
    bool follows; /* the network rules and the published ports are those of the latest run's policy */
};

/* Starts it, and does not wait. It tells a failure to those who connect. */
int group_daemon_start(const struct group_address *place, const struct group_config *config);

helper_function group_daemon_main;
