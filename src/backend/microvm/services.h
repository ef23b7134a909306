/* All that a guest can ask of the host: files, connections and names. Every frame that a guest sends comes
 * through here, and is taken for hostile. */
#pragma once

#include "backend/bridge.h"
#include "net/port_mirror.h"
#include "proto/guest.h"

struct services {
    const struct bridge *bridge;
    struct link *files;  /* to the file server */
    bool has_disk_limit; /* the caller sets it, after services_open() */
    struct tunnels tunnels;
    struct watch dns;
    struct port_mirror mirror;
};

/* Takes the file server's socket over. `services` must stay where it is, and lasts as long as the process. */
int services_open(struct services *services, const struct bridge *bridge, int server, bool shares_loopback);
/* As bridge_hooks.from_init. */
int services_handle(struct services *services, struct frame *frame);
