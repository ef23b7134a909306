/* Lines in and out on two descriptors, within a loop and in bounded memory. Others may share the descriptors,
 * so their flags stay as they are; yet nothing here waits. */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"

#define LINE_MAX_SIZE (96 * MIB)

struct lines {
    /* The caller fills these in. */
    /* Gets each line without its end; of one that is `too_long`, only the start. */
    void (*take)(void *owner, const char *line, size_t size, bool too_long);
    void (*relieved)(void *owner); /* congestion has ended */
    void *owner;

    bool ended; /* the input has been handled to its end, or nobody reads the output */
    int error;  /* why, unless the peer just left */

    struct loop *loop;
    struct watch from, to;
    struct buffer input, output;
    size_t searched; /* of `input`, with no line end in it */
    size_t written;  /* of `output` */
    bool skips;      /* the rest of a line that is too long */
    bool saw_end, is_broken, was_congested;
    enum {
        LINES_SOCKET,
        LINES_FILE,
        LINES_NARROW /* a write may wait, unless it is small and poll() has allowed it */
    } outlet;
};

/* The descriptors stay the caller's. */
int lines_start(struct lines *lines, struct loop *loop, int in, int out);
/* Sends what the caller has appended to `output`. */
void lines_flush(struct lines *lines);
/* While the reader lags, no line is taken, and whoever makes output unasked must pause. */
bool lines_are_congested(const struct lines *lines);
/* Delivers the rest, unless the reader stalls for some seconds, and frees all. */
void lines_close(struct lines *lines);
