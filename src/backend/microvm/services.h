/* All that a guest can ask of the host: files, connections and names. Every frame that a guest sends comes
 * through here, and is taken for hostile. */
#pragma once

#include "backend/bridge.h"
#include "backend/microvm/files.h"
#include "net/tunnel.h"
#include "policy/network.h"
#include "proto/guest.h"

/* An honest guest has a few requests outstanding, and some thousand short ones that need no reply. */
#define SERVICES_MAX_REQUESTS (16 * MIB)

struct services {
    const struct bridge *bridge;
    struct {
        struct watch requests, replies, file_events;
        struct buffer unwritten, unframed;
        int failure; /* negative once the server has gone */
    } files;
    bool has_disk_limit; /* the caller sets it, after services_open() */
    struct tunnels tunnels;
    struct watch dns;
    struct published_port {
        struct watch watch;
        struct tunnels *tunnels;
    } published[NETWORK_MAX_PORTS];
};

/* Takes the server's descriptors over. `services` must stay where it is. */
int services_open(struct services *services, struct loop *loop, const struct bridge *bridge,
                  const struct file_server *server, const struct ports *published);
/* As bridge_hooks.from_init. */
int services_handle(struct services *services, struct frame *frame);
/* The loop must not run again. */
void services_close(struct services *services);
