/* Frames over any byte stream, without ever blocking. A frame can carry streams, each a descriptor that the
 * other side reads or writes. A Unix socket passes the descriptors themselves. Any other transport gets a
 * channel for each (proto/channel.h), and the other side a pipe, so users of a link see no difference.
 *
 * Nothing is negotiated, so both sides must be started for the same transport. A frame's header is:
 *
 *   u32 size     of the payload
 *   u8  type     enum frame_type
 *   u32 id       the exec or the channel; 0 for the whole sandbox
 *   u8  streams  how many are attached
 *   u8  written  as in struct streams
 *   u32 channel  if they are tunnelled, that of the first stream; the others follow in sequence
 *
 * Descriptors travel with their frame's first byte. The supervisor numbers its channels from 1, and init
 * from 2^31. The link breaks on a frame that is too large, DATA without credit, more credit than was
 * spent, a channel that is in use or is the other side's, and missing descriptors. The supervisor then
 * kills the sandbox and rolls it back. */
#pragma once

#include "base/loop.h"
#include "proto/frame.h"

#define FRAME_MAX_PAYLOAD (8 * MIB)
#define FRAME_MAX_STREAMS 3

struct streams {
    int fds[FRAME_MAX_STREAMS];
    uint8_t count;
    uint8_t written; /* a mask of those that the receiver writes to; it reads the others */
};

struct frame {
    enum frame_type type;
    uint32_t id;
    struct reader payload;
    struct streams streams; /* closed after the handler, unless it takes them */
};

struct link_options {
    int in, out;     /* taken over, also on failure; may be the same descriptor */
    bool passes_fds; /* both sides must agree */
    bool is_init;    /* which half of the channel numbers is ours */
    /* A negative result breaks the link. It must not free the link. */
    int (*handle)(void *owner, struct frame *frame);
    void *owner;
    /* May be NULL. Sees each control character on its way through a channel to a terminal, and may take it.
     */
    bool (*takes_key)(void *owner, uint32_t exec, char key);
    /* May be NULL. What it sends arrives before the bytes that a channel has just read. */
    void (*before_data)(void *owner);
    /* May be NULL. Its deadline is set to pass at once when the link breaks. */
    struct watch *on_break;
};

struct link;

int link_new(struct loop *loop, const struct link_options *options, struct link **link);
void link_free(struct link *link);
/* What `call` sends arrives before the frame that is about to be queued. It is called for those too. */
void link_call_before_send(struct link *link, void (*call)(void *owner, enum frame_type type), void *owner);

/* Queues a frame. `payload` and `streams` may be NULL; the streams are taken over, also on failure. */
int link_send(struct link *link, enum frame_type type, uint32_t id, const struct buffer *payload,
              struct streams *streams);
int link_send_bytes(struct link *link, enum frame_type type, uint32_t id, const void *data, size_t size);
int link_send_u8(struct link *link, enum frame_type type, uint32_t id, uint8_t value);
int link_send_u32(struct link *link, enum frame_type type, uint32_t id, uint32_t value);
/* FRAME_FAILED. */
int link_send_failure(struct link *link, uint32_t id, const char *text);
/* Passes on a frame that came by another link. If this one is broken, that is its own news and no failure,
 * which would take the other down with it. */
int link_forward(struct link *link, struct frame *frame);

/* Both are for the channels of the streams that were sent under the id `exec`. Those that read a terminal end
 * as soon as it has nothing to read. */
void link_end_terminals(struct link *link, uint32_t exec);
/* Those that read end once they have sent what is there now. What a background process writes to them later
 * is read and forgotten. */
void link_end_outputs(struct link *link, uint32_t exec);
/* Handles what has arrived, without waiting for the loop's next step. Not from this link's own handler. */
void link_receive_now(struct link *link);

/* 0 while the link works. Then -EPIPE if the other side has gone, or whatever else broke it. */
int link_status(const struct link *link);
/* Whether one more frame may carry streams. */
bool link_has_room(const struct link *link);
/* The bytes that are queued and not yet written. */
size_t link_unsent(const struct link *link);
/* True when all that was queued has been written, and the other side has delivered all that our channels had
 * to send. From then on, closing the link loses nothing. */
bool link_flushed(const struct link *link);
/* Whether a tunnelled stream from the peer has not yet been written out to its end. */
bool link_is_receiving(const struct link *link);
