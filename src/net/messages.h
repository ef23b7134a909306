/* What a supervisor and its gateway say to each other, over a link. The gateway parses and carries; it knows
 * no policy. Each question gets exactly one answer with the same id. The supervisor trusts none of it. */
#pragma once

#include "policy/address.h"
#include "policy/hostname.h"
#include "proto/link.h"

/* Each takes two descriptors, so there are fewer where `ulimit -Hn` is below 4,500. */
#define GATEWAY_MAX_CONNECTIONS 2048
/* Questions about connections that are unanswered at once, which bounds what the supervisor is dialling. */
#define GATEWAY_MAX_ASKED 256
#define HELLO_TIMEOUT (10 * SECOND)

enum net_message {
    /* Gateway to supervisor, with these fields of a struct net_request. */
    NET_ASK_NAME = 96,  /* name, client, detail: whether it is a new lookup; answered by NET_ADDRESS */
    NET_ASK_CONNECTION, /* dialled, client; answered by NET_WANT_HELLO, NET_UPSTREAM or NET_REFUSE */
    NET_ASK_HELLO,      /* name, detail: enum greeting; answered by NET_UPSTREAM or NET_REFUSE */
    NET_CLOSED,         /* sent, received; for each connection that was not refused */
    NET_ATTEMPT,        /* dialled, detail: enum net_attempt */
    NET_FINISHED,
    NET_SERVED, /* as NET_CLOSED, for a NET_PAIR and with its id */
    NET_SYNCED,
    /* Supervisor to gateway. */
    NET_LISTEN_SOCKET = 112, /* the id is an enum listen_kind; one socket */
    NET_ADDRESS,             /* an endpoint, or nothing if there is no such name */
    NET_WANT_HELLO,
    NET_UPSTREAM, /* one connected socket */
    NET_REFUSE,
    NET_PAIR,   /* the id is a published port; two connected sockets, the sandbox's first */
    NET_FINISH, /* u32 milliseconds for delivering what the sandbox has sent */
    NET_SYNC, /* answered by NET_SYNCED, after the questions about all that waits in the listening sockets */
};

enum greeting {
    GREETING_TLS,
    GREETING_OTHER,
    GREETING_LATE
};

/* A connection that never got as far as a question. */
enum net_attempt {
    ATTEMPT_TCP,
    ATTEMPT_UDP,
    ATTEMPT_TOO_MANY
};

/* Both ends are the same program, so it needs no encoding. Only `name` has bytes that could be invalid. */
struct net_request {
    uint64_t sent, received;
    struct endpoint dialled, client;
    uint8_t detail;
    struct hostname name; /* canonical, or "" */
};

static inline int net_ask(struct link *link, enum net_message type, uint32_t id,
                          const struct net_request *request) {
    return link_send_bytes(link, (enum frame_type)type, id, request, sizeof *request);
}

static inline int net_send(struct link *link, enum net_message type, uint32_t id,
                           const struct buffer *payload) {
    return link_send(link, (enum frame_type)type, id, payload, NULL);
}

/* Takes the sockets over. */
static inline int net_send_sockets(struct link *link, enum net_message type, uint32_t id,
                                   struct streams sockets) {
    return link_send(link, (enum frame_type)type, id, NULL, &sockets);
}

static inline void put_endpoint(struct buffer *out, struct endpoint endpoint) {
    buffer_add(out, endpoint.address.bytes, sizeof endpoint.address.bytes);
    buffer_put_u32(out, endpoint.port);
}

static inline struct endpoint read_endpoint(struct reader *in) {
    struct endpoint endpoint = {0};
    const char *bytes = read_bytes(in, sizeof endpoint.address.bytes);
    if (bytes)
        memcpy(endpoint.address.bytes, bytes, sizeof endpoint.address.bytes);
    endpoint.port = (uint16_t)read_u32(in);
    return endpoint;
}
