/* The FUSE requests that a guest answers itself, which saves each a round trip to the host. */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>

#define REUSABLE_HANDLES 4096

struct local_replies {
    /* By the node's number, modulo their count. See FILES_EXPIRY_SHIFT. */
    struct reusable_handle {
        uint64_t node, handle;
    } handles[REUSABLE_HANDLES];
};

/* Must be shown every request that is read from `device`. False if this one is for the host. */
bool reply_locally(struct local_replies *replies, int device, const struct fuse_in_header *request);
