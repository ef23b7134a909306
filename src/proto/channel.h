/* One-way byte streams inside a link that cannot pass descriptors. A source reads a descriptor and sends no
 * more than it has credit for; a sink writes to one and returns credit. So a stalled stream holds up neither
 * the others nor the control frames, and a sink never buffers more than the window.
 *
 * CLOSE from the source is the end of the stream; from the sink it says that the reader has gone. A
 * channel is gone when the sink has sent CLOSE, or when the source has and all credit is back. Frames for
 * one that is gone are ignored. Init leaves only when its output channels are gone. */
#pragma once

#include "base/drain.h"
#include "proto/link.h"

#define CHANNEL_WINDOW (256 * KIB)
#define CHANNEL_MAX 1024

struct channel;

struct channels {
    struct loop *loop;
    struct link *link;
    const struct link_options *options;
    struct channel *first;
    size_t count;
    struct drains drains;
};

/* `exec` is the id of the frame that the stream came with. Takes `fd` over, also on failure. */
int channel_open(struct channels *channels, uint32_t id, uint32_t exec, int fd, bool is_source);
/* For link_end_terminals() and link_end_outputs(). */
void channels_end(struct channels *channels, uint32_t exec, bool only_terminals);
/* Takes a DATA, CREDIT or CLOSE frame. */
int channels_handle(struct channels *channels, struct frame *frame);
/* Whether some source, or some sink, has bytes to come or bytes that are not yet written out. */
bool channels_have(const struct channels *channels, bool is_source);
void channels_free(struct channels *channels);
