/* TCP and UDP sockets by endpoint. None of them blocks, and TCP sends without delay. */
#pragma once

#include "policy/address.h"

/* IPv4's, then IPv6's. */
extern const struct address loopbacks[2];

static inline int family_of(struct address address) {
    return address_is_v4(address) ? AF_INET : AF_INET6;
}

/* "::" takes IPv4 too. */
int socket_bound(int type, struct endpoint endpoint);
int socket_listen(struct endpoint endpoint);
/* Gives both ends of the connection. `remote` may be NULL. */
int socket_accept(int listener, struct endpoint *local, struct endpoint *remote);
/* Starts to connect. Once the socket is writable, socket_result() says how that went. */
int socket_connect_as(int type, struct endpoint endpoint);
static inline int socket_connect(struct endpoint endpoint) {
    return socket_connect_as(SOCK_STREAM, endpoint);
}
int socket_result(int fd);
/* Connects to whichever loopback address has a listener at that port. A full backlog is left to the caller to
 * wait on. */
int socket_connect_local(uint16_t port);
/* Closes a connection so that its peer sees a failure, not an end of file. */
void socket_reset(int *fd);
