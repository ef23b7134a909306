/* Passes on a server's WebSocket frames (RFC 6455), with placeholders for the secrets in its messages. */
#pragma once

#include "proxy/scrub.h"

/* In a frame's first byte. */
#define WEBSOCKET_CONTROL 0x08

struct websocket {
    struct scrubber scrubber;
    struct buffer frame; /* its header so far, and for a control frame its payload too */
    uint64_t left;       /* of a data frame's payload */
    bool is_in_payload, is_final;
    /* A message in several frames is cut anew, since the end of one may have to wait for the next. */
    bool is_fragmented;
    uint8_t opcode; /* for its next frame */
};

/* Takes all of `in`. -EBADMSG for a frame that is masked, or that needs an extension. */
int websocket_filter(struct websocket *socket, struct reader *in, struct buffer *out);
void websocket_free(struct websocket *socket);
