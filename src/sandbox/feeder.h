/* Carries the host's standard input to a command. Bare, what a command does not read stays for the next one,
 * as in `while read f; do cmd; done`. So the start of a pipe or file is only copied, and is taken from the
 * host once the command has read it. */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"

struct feeder {
    struct loop *loop; /* NULL unless it is running */
    struct watch from, to;
    enum {
        SOURCE_PLAIN,
        SOURCE_PEEK_PIPE,
        SOURCE_PEEK_FILE,
        SOURCE_TERMINAL,
    } source;
    bool to_terminal;
    bool owns_keys; /* the caller's to set; else a pager further down the pipeline may be reading them */
    size_t offered; /* copied to the command, and not yet taken from the host */
    size_t taken;
    struct buffer pending;
    int64_t last_input; /* by clock_now() */
    bool saw_interrupt; /* the last input from a terminal held a Ctrl-C */
};

/* Takes `to` over, also on failure; `from` stays the caller's. `to_terminal`: it leads to a pty. */
int feeder_start(struct feeder *feeder, struct loop *loop, int from, int to, bool to_terminal);
/* It stops by itself at the end of the input. Accepts one that is not running. */
void feeder_stop(struct feeder *feeder);
