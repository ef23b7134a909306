/* What link.c and channel.c share with the files that take in a peer's frames. */
#pragma once

#include "base/socket.h"
#include "proto/channel.h"

#define INIT_CHANNELS 0x80000000U

/* Descriptors that are to travel with the first byte of their frame. */
struct parcel {
    struct parcel *next;
    uint64_t position; /* of that byte, in all that the link ever queued */
    struct streams streams;
};

struct link {
    struct loop *loop;
    struct link_options options;
    struct watch reading, writing;
    struct buffer input, output;
    uint64_t dropped, sent; /* positions: of the front of `output`, and of the next byte to write */
    struct fds arrived;
    struct parcel *leaving, **after_leaving;
    struct channels channels;
    void (*before_send)(void *owner, enum frame_type type);
    void *before_send_owner;
    uint32_t next_channel;
    int status;
};

struct channel {
    struct channels *set;
    struct channel *next;
    uint32_t id, exec;
    struct watch watch;
    bool is_source;
    size_t credit;         /* source: what it may still send */
    struct buffer pending; /* sink: what is still to be written */
    bool is_draining;      /* source: it ends once there is nothing to read */
    size_t allowance;      /* source: unless 0, it ends after so many bytes too, and the rest is drained */
    bool ended;            /* the source has read its last byte */
};

int link_break(struct link *link, int status);
void link_close_streams(struct streams *streams);
void link_readable(void *owner);

void channel_destroy(struct channel *channel);
void channel_settle_source(struct channel *channel);
struct channel *channel_find(const struct channels *channels, uint32_t id);
