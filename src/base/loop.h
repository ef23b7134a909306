/* A single-threaded event loop over descriptors and deadlines. The owner embeds each watch, may change its
 * fields at any time, and removes it before freeing it; a callback may do all that too. */
#pragma once

#include <poll.h>

#include "base/clock.h"
#include "base/list.h"

struct watch {
    int fd;
    short events;     /* for poll(); 0 leaves the descriptor alone */
    int64_t deadline; /* by clock_now(); 0 for none, and reset to 0 when it passes */
    void (*ready)(void *owner);
    void *owner;
    short revents; /* what poll() said; 0 when the deadline passed */
};

struct loop {
    struct watch **items;
    size_t count;
    bool failed; /* there was no memory for a watch, which loop_step() reports */
};

void loop_add(struct loop *loop, struct watch *watch);
/* Accepts a watch that was never added. */
void loop_remove(struct loop *loop, struct watch *watch);
/* Waits until something is ready, and runs its callbacks. */
int loop_step(struct loop *loop);
void loop_free(struct loop *loop);
