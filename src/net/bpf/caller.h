/* A socket belongs for life to the cgroup of the process that made it. The caller is a small process inside
 * the filtered cgroup that makes the dialler's sockets, so that the supervisor and its resolver stay out. */
#pragma once

#include "base/helper.h"
#include "policy/address.h"

struct caller {
    struct helper helper;
};

/* Returns once it is in the cgroup. caller_stop() is due whatever the result. */
int caller_start(struct caller *caller, const char *cgroup);
/* As socket_connect(). */
int caller_connect(struct caller *caller, struct endpoint endpoint);
/* Connects a datagram socket, which sends nothing, and returns how that went. */
int caller_probe(struct caller *caller, struct endpoint endpoint);
void caller_stop(struct caller *caller);

helper_function caller_main;
