/* What a supervisor and its gateway say to each other, over a link. The gateway parses and carries; it knows
 * no policy. Each question gets exactly one answer with the same id. The supervisor trusts none of it. */
#pragma once

#include "policy/address.h"
#include "policy/hostname.h"
#include "proto/link.h"

#define GATEWAY_MAX_CONNECTIONS 2048
/* Questions about connections that are unanswered at once, which bounds what the supervisor is dialling. */
#define GATEWAY_MAX_ASKED 256
#define HELLO_TIMEOUT (10 * SECOND)

enum net_message {
    /* Gateway to supervisor. */
    NET_ASK_NAME =
        96, /* name or "", u8 whether it is a new lookup, the client's endpoint; answered by NET_ADDRESS */
    NET_ASK_CONNECTION, /* endpoint, the client's; answered by NET_WANT_HELLO, NET_UPSTREAM or NET_REFUSE */
    NET_ASK_HELLO,      /* u8 enum greeting, name; answered by NET_UPSTREAM or NET_REFUSE */
    NET_CLOSED,         /* u64 bytes sent, u64 received; for each connection that was not refused */
    NET_ATTEMPT,        /* u8 enum net_attempt, endpoint */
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

int net_send(struct link *link, enum net_message type, uint32_t id, const struct buffer *payload);
/* Takes the sockets over. */
int net_send_sockets(struct link *link, enum net_message type, uint32_t id, struct streams sockets);

void put_endpoint(struct buffer *out, struct endpoint endpoint);
struct endpoint read_endpoint(struct reader *in);
/* A canonical name or "". Anything else fails the reader. */
struct hostname read_hostname(struct reader *in);
