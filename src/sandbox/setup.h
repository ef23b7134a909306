/* The steps from a policy to a running jail, and back. Only sandbox/sandbox.c takes them. */
#pragma once

#include "sandbox/sandbox.h"

/* What the jail's parts report to. Each gets the sandbox as its owner. */
struct setup_callbacks {
    int (*frame)(void *owner, struct frame *frame);
    void (*exceeded)(void *owner, enum resource resource);
    void (*throttle)(void *owner, bool stopped);
    void (*network_event)(void *owner, bool is_refusal, const char *detail, const char *hint);
};

/* Joins the group, makes the cgroups, plans and starts the jail, and connects its link, watchdog and network.
 * setup_destroy() is due whatever the result. */
int setup_build(struct sandbox *sandbox, const struct setup_callbacks *callbacks, struct error *error);
/* Kills what still runs, and releases all that setup_build() made. */
void setup_destroy(struct sandbox *sandbox);
