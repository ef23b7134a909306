/* A FIFO that a command makes under gVisor is in gVisor's memory alone: its gofer makes only regular files.
 * The tracer keeps each one open, to know its name after any rename. Before the supervisor looks at the
 * files, init has the tracer send those names to the bridge (backend/gvisor/fifos.c). */
#pragma once

#include <linux/seccomp.h>
#include <sys/types.h>

#include "proto/link.h"

struct fifos {
    struct {
        struct mknod_call {
            pid_t pid; /* 0 if this slot is free */
            int base, stops;
            uint64_t address;
        } * items;
        size_t count;
    } calls;
    struct {
        int *items; /* with O_PATH */
        size_t count;
    } made;
};

/* For the tracer, at the seccomp stop of a mknod() or a mknodat(). Lets the call run. */
void fifos_follow_call(struct fifos *fifos, pid_t pid, const struct seccomp_data *call);
/* At the stops that this leads to. `proc` is the tracer's /proc. `has_succeeded` counts at the last. */
void fifos_take_stop(struct fifos *fifos, int proc, pid_t pid, bool has_succeeded);
/* Sends a FRAME_FIFO for each. */
int fifos_send(struct fifos *fifos, int proc, struct link *link);

/* For init. Returns once the tracer has sent them. Without a tracer it does nothing. */
void fifos_request(void);
