/* Where init runs on a kernel of its own, the jail's pid 1 stands between it and the supervisor, and passes
 * their frames on. So the bytes that the other kernel sends are parsed inside the jail. */
#pragma once

#include "base/error.h"
#include "proto/link.h"

#define BRIDGE_TAKEN 1

/* Each may be NULL, and sees a frame before it goes on. It returns 0 to pass the frame as it came,
 * BRIDGE_TAKEN if it has dealt with it, or a negative errno, which breaks that link. */
struct bridge_hooks {
    int (*from_supervisor)(void *owner, struct frame *frame);
    int (*from_init)(void *owner, struct frame *frame);
    void *owner;
};

struct bridge {
    struct loop *loop;
    struct link *supervisor; /* passes descriptors */
    struct link *init;       /* tunnels them */
    struct bridge_hooks hooks;
};

/* Takes the socket over. `bridge` must stay where it is, and lasts as long as the process. */
int bridge_open(struct bridge *bridge, struct loop *loop, int socket, struct bridge_hooks hooks);
/* Takes the stream to init over. It must come before the loop's first step. */
int bridge_connect(struct bridge *bridge, int stream);
/* Tells the supervisor of a failure, if `result` is one, and sends what is queued. Returns an exit status. */
int bridge_finish(struct bridge *bridge, int result, const struct error *error);
/* Sends init its first frame: how it is to confine itself on its own kernel. */
int bridge_send_setup(struct bridge *bridge, const struct confinement *confinement);
/* For the jail's pid 1, once it has started the other kernel, and before it reads from that. It has no
 * capability afterwards, and the commands' seccomp filter, whose violations fail with ENOSYS. */
int bridge_confine(struct error *error);
