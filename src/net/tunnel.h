/* TCP connections inside a link. Unlike a pair of channels, a tunnel keeps what TCP has and a pipe has not:
 * each direction ends by itself, and a reset stays a reset. Each direction has its own credit, so a stalled
 * connection holds up nothing else. The other side is not trusted. */
#pragma once

#include "policy/address.h"
#include "proto/link.h"

#define TUNNEL_WINDOW (128 * KIB)
#define TUNNEL_MAX 1024

/* The id names the connection. */
enum tunnel_frame {
    TUNNEL_OPEN = 144, /* the endpoint that was dialled */
    TUNNEL_DATA,
    TUNNEL_CREDIT, /* u32 bytes that have been delivered */
    TUNNEL_END,    /* no more data in this direction */
    TUNNEL_RESET,  /* the connection has failed, and its sender has forgotten it */
};

struct tunnel;

struct tunnels {
    struct loop *loop;
    struct link *link;
    uint32_t next_id; /* one side starts at 0 and the other at 1 */
    struct tunnel *first;
    size_t count;
    uint64_t delivered; /* all the bytes that the other side has confirmed */
};

/* Takes the connections that wait at a listener to the other side. */
void tunnels_accept(struct tunnels *tunnels, int listener);

static inline bool tunnel_takes(const struct frame *frame) {
    return (int)frame->type >= TUNNEL_OPEN && (int)frame->type <= TUNNEL_RESET;
}
int tunnels_handle(struct tunnels *tunnels, struct frame *frame);

/* Whether some socket of ours has not ended, or has sent bytes that are not yet delivered. */
bool tunnels_sending(const struct tunnels *tunnels);
void tunnels_free(struct tunnels *tunnels);
