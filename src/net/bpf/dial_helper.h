/* A socket belongs for life to the cgroup of the process that made it. The `dial` helper is a small process
 * inside the filtered cgroup that makes the dialler's sockets, so that the supervisor and its resolver stay
 * out. */
#pragma once

#include "base/helper.h"
#include "policy/address.h"

struct dial_helper {
    struct helper helper;
};

/* Returns once it is in the cgroup. dial_helper_stop() is due whatever the result. */
int dial_helper_start(struct dial_helper *dial, const char *cgroup);
/* As socket_connect(). */
int dial_helper_connect(struct dial_helper *dial, struct endpoint endpoint);
/* Connects a datagram socket, which sends nothing, and returns how that went. */
int dial_helper_probe(struct dial_helper *dial, struct endpoint endpoint);
void dial_helper_stop(struct dial_helper *dial);

helper_function dial_helper_main;
