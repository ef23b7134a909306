/* One overlay for all the toolchains in a home, since each overlay costs about a millisecond to mount and
 * remove. It lies on the builder's stage, which no command can reach, and only the toolchains are bound from
 * it. */
#pragma once

#include "plan/view.h"

struct home_overlay {
    const char *home; /* NULL if it is not to be used */
    int store;        /* borrowed; takes the upper layer */
    int lower, top;   /* negative until the first toolchain */
};

/* The name in a store of the upper layer of a throw-away overlay on `path`. */
struct layer_name throwaway_layer_name(const char *path);

/* Opens the copy-on-write twin of the toolchain at `path`, which the caller has open as `source`. A failure
 * means that the toolchain needs an overlay of its own. */
int home_overlay_open(struct home_overlay *overlay, int stage, const char *path, int source);
void home_overlay_close(struct home_overlay *overlay);
