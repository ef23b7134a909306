/* --publish: a port on the host's loopback that leads to the same port on the sandbox's. */
#pragma once

#include "base/helper.h"
#include "policy/network.h"

/* Adds the listening sockets. */
int publish_listen(const struct ports *ports, struct fds *listeners, struct error *error);
/* Connects to a loopback port of the network namespace that the socket `inside` belongs to. The first call
 * starts `helper`, which the caller stops. */
int publish_connect(struct helper *helper, int inside, uint16_t port);

helper_function publish_main;
