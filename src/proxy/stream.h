/* One side of a relayed connection: a socket that does not block, with or without TLS. What is sent queues
 * up, so a sender must look at stream_is_behind() before it reads more. */
#pragma once

#include <openssl/ssl.h>

#include "base/buffer.h"
#include "base/loop.h"
#include "base/reader.h"

struct stream {
    struct watch watch; /* the functions below add the events that they wait for */
    SSL *ssl;           /* or NULL */
    struct reader in;   /* what has been received, and not yet taken */
    struct buffer received, queued;
    size_t written; /* of `queued` */
    enum {
        STREAM_OPEN,
        STREAM_ENDED, /* by close_notify, or the end of a plain stream */
        STREAM_CUT,   /* in any other way */
    } input;
    bool is_ending; /* stream_end() has been called */
    bool is_broken; /* nothing more can be written */
};

/* Takes `ssl` over. `stream` must stay where it is. */
int stream_use_tls(struct stream *stream, SSL *ssl);
/* 0 once it is done, -EAGAIN before, or -EPROTO with the reason in OpenSSL's queue of errors. */
int stream_handshake(struct stream *stream);
/* Whether `in` has anything, after reading if it has not. */
bool stream_fill(struct stream *stream);
/* Frees the room for input, if none is left. */
void stream_rest(struct stream *stream);

void stream_send(struct stream *stream, const void *data, size_t size);
/* Empties the buffer. */
void stream_send_buffer(struct stream *stream, struct buffer *bytes);
/* The end follows what is queued. Unless `is_clean` it has no close_notify, so that it shows as a failure. */
void stream_end(struct stream *stream, bool is_clean);
void stream_flush(struct stream *stream);
bool stream_is_behind(const struct stream *stream);

static inline bool stream_is_flushed(const struct stream *stream) {
    return stream->is_broken || stream->written == stream->queued.size;
}

void stream_close(struct stream *stream);
