/* Joins the loopback of a micro-VM's guest to that of its jail, for TCP. Each side tells the other where its
 * processes listen, and the other listens there too and tunnels what it accepts. So a closed port refuses,
 * and a port in use cannot be bound, on both sides. The other side is not trusted.
 *
 * The kernel has no notice of a listen(). So each side looks before every frame that it sends: whoever has
 * heard from a server, by its output, its exit or a file, then finds its port open. A timer covers the rest.
 */
#pragma once

#include "base/socket.h"
#include "net/tunnel.h"

/* Of the listeners that one side tells of. One at "::" may take two endpoints. */
#define PORT_MIRROR_MAX 256

struct mirrored_port;

/* Zeroed, it is closed, and refuses the other side's list. */
struct port_mirror {
    struct tunnels *tunnels;
    const struct fds *hidden; /* further listeners of ours, of which the other side is not told */
    int netlink;              /* negative without sock_diag, as in a guest, whose tables are small */
    int tables[2], counts[2]; /* /proc/net/tcp and sockstat, for IPv4 and IPv6 */
    uint64_t in_use[2];       /* TCP sockets, when the tables were last read */
    struct buffer told;       /* the last list that we sent */
    struct mirrored_port *first;
    struct watch timer;
};

/* Opens its files in /proc, and needs no right to any file afterwards. `mirror` must stay where it is.
 * `hidden` may be NULL. */
int port_mirror_open(struct port_mirror *mirror, struct tunnels *tunnels, const struct fds *hidden);
/* Takes the payload of a GUEST_LISTENERS. */
int port_mirror_handle(struct port_mirror *mirror, struct reader list);
/* Whether no connection waits to be accepted. */
bool port_mirror_is_idle(const struct port_mirror *mirror);
void port_mirror_close(struct port_mirror *mirror);
