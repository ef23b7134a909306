/* The guest has the same routes and listening sockets as the jail (net/listen_sockets.h). What arrives at one
 * is passed to the host, which does it again inside the jail, where the gateway sees it as it would a
 * command's own. */
#pragma once

#include "net/listen_sockets.h"
#include "net/port_mirror.h"
#include "proto/guest.h"

#define GUEST_MAX_LOOKUPS 1024

struct guest_net {
    struct tunnels tunnels;
    struct port_mirror mirror;
    struct listen_sockets listening;
    struct guest_listen_socket {
        struct watch watch;
        struct guest_net *net;
    } watches[SOCKET_MAX_FDS];
    /* A ring. Clients choose their own ids, so each query travels under its place in here. */
    struct guest_lookup {
        struct sockaddr_in client;
        uint16_t id;
    } lookups[GUEST_MAX_LOOKUPS];
    uint16_t asked;
};

/* After listen_sockets_open_common(), which does what is the same for every policy. */
int guest_net_begin(struct guest_net *net, struct loop *loop, struct link *host, struct briefing *briefing);
int guest_net_answer(struct guest_net *net, const struct reader *datagram);
/* Whether nothing waits to be passed to the host. */
bool guest_net_is_idle(const struct guest_net *net);
