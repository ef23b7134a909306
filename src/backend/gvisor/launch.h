/* Starts runsc from the jail's pid 1, in a user and a mount namespace below the jail's. It is root there, as
 * it demands, but the jail's mounts are locked for it. */
#pragma once

#include "backend/gvisor/runsc.h"
#include "base/buffer.h"

struct launch {
    struct runsc runsc;
    char *config;        /* the OCI one */
    bool writes_through; /* direct mode: others see and change the same files */
    bool is_in_group;    /* other runs change its home and /tmp */
};

/* The ends that stay with pid 1. */
struct launched {
    int init, tracer; /* links */
    int complaints;   /* runsc's stderr */
    int listener;     /* for the calls of the gofer that an overlay needs help with */
};

/* Where the gofer has the jail's root, in its own mount namespace. */
#define GOFER_ROOT "/root"

/* Makes the OCI configuration. `arguments` are the tracer's. */
int launch_configure(struct launch *launch, const struct strings *arguments);
int launch_start(const struct launch *launch, int program, struct launched *launched, struct error *error);
