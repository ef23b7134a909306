/* Landlock, with every file right and scope that the running kernel offers. */
#pragma once

#include "base/confinement.h"
#include "base/error.h"
#include "host/tables.h"

struct ruleset {
    int fd;
    int abi;
    uint64_t handled;
};

enum closed_ports {
    CLOSE_NO_PORTS,
    CLOSE_TCP_PORTS,
    CLOSE_ALL_PORTS
};

/* Starts a ruleset that denies all files, and those ports. Fails without ABI 2. */
int ruleset_new(struct ruleset *ruleset, enum closed_ports closed, struct error *error);
/* The same, for a process that must still signal the children that it has already. */
int ruleset_new_unscoped(struct ruleset *ruleset, enum closed_ports closed, struct error *error);
int ruleset_allow(const struct ruleset *ruleset, int fd, enum access access);
/* Allows making Unix sockets in a directory, and connecting to those that are there. */
int ruleset_allow_sockets(const struct ruleset *ruleset, int directory);
/* Binds this process and all that it starts. Needs no_new_privs. */
int ruleset_enforce(const struct ruleset *ruleset);
void ruleset_free(struct ruleset *ruleset);
