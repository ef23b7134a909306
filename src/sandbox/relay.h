/* Carries a command's standard streams from and to the host's descriptors, which never enter the jail itself.
 * Others share those, so their flags stay as they are; yet a peer that stalls must not stall the supervisor.
 */
#pragma once

#include "base/capture.h"
#include "base/loop.h"

struct relay {
    struct loop *loop; /* NULL unless it is running */
    struct watch from, to;
    enum {
        OUTLET_NONE,
        OUTLET_PLAIN, /* a write does not wait */
        OUTLET_SPLICE,
        OUTLET_SOCKET,
        OUTLET_NARROW /* a write may wait, unless it is small and poll() has allowed it */
    } outlet;
    struct capture *capture;
    struct buffer pending;
    size_t written;   /* of `pending` */
    uint64_t carried; /* all that it has read */
    bool saw_escape;  /* the output may have changed a terminal's modes */
    int error;        /* why the host's descriptor took no more, or 0 */
};

/* Takes `from` over, also on failure. `to` stays the caller's and may be negative; `capture` may be NULL. */
int relay_start(struct relay *relay, struct loop *loop, int from, int to, struct capture *capture);
/* Delivers what the command has written so far, with a bounded wait. Accepts one that is not running. */
void relay_drain(struct relay *relay);
/* Stops it, and returns the descriptor that it read. Negative, and it goes on, if it has something to
 * deliver; what is still to be read counts only until it has carried `enough`. */
int relay_leave(struct relay *relay, uint64_t enough);
/* It stops by itself at the end of the stream. Accepts one that is not running. */
void relay_stop(struct relay *relay);

/* A relay for standard input. Bare, what a command does not read stays for the next one, as in
 * `while read f; do cmd; done`. So the start of a pipe or file is only copied, and is taken from the host
 * once the command has read it. */
struct feeder {
    struct relay relay; /* first, so that it leads to the feeder */
    enum {
        SOURCE_PLAIN,
        SOURCE_PEEK_PIPE,
        SOURCE_PEEK_FILE,
        SOURCE_TERMINAL,
    } source;
    bool to_terminal;
    bool owns_keys;     /* the caller's to set; else a pager further down the pipeline may be reading them */
    size_t offered;     /* copied to the command, and not yet taken from the host */
    int64_t last_input; /* by clock_now() */
    bool saw_interrupt; /* the last input from a terminal held a Ctrl-C */
};

/* Takes `to` over, also on failure; `from` stays the caller's. `to_terminal`: it leads to a pty. */
int feeder_start(struct feeder *feeder, struct loop *loop, int from, int to, bool to_terminal);
/* As relay_stop(). */
void feeder_stop(struct feeder *feeder);
