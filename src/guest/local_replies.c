#include "guest/local_replies.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "proto/guest.h"

/* Only the reply to FUSE_OPEN has a handle. */
static bool reply(int device, const struct fuse_in_header *request, int error, uint64_t handle) {
    struct {
        struct fuse_out_header header;
        struct fuse_open_out open;
    } message = {{handle ? sizeof message : sizeof message.header, error, request->unique},
                 {handle, FOPEN_KEEP_CACHE}};
    BEST_EFFORT(write(device, &message, message.header.len));
    return true;
}

static struct reusable_handle *slot_of(struct local_replies *replies, uint64_t node) {
    return &replies->handles[node % REUSABLE_HANDLES];
}

static bool can_reuse(const struct reusable_handle *slot, const struct fuse_in_header *request) {
    const struct fuse_open_in *open = (const void *)(request + 1);
    return slot->node == request->nodeid && (open->flags & (O_ACCMODE | O_TRUNC)) == O_RDONLY &&
           clock_read(CLOCK_REALTIME) / SECOND < (int64_t)(slot->handle >> FILES_EXPIRY_SHIFT);
}

static bool keep(struct reusable_handle *slot, const struct fuse_in_header *request) {
    uint64_t handle = ((const struct fuse_release_in *)(request + 1))->fh;
    if (!(handle >> FILES_EXPIRY_SHIFT))
        return false;
    /* A file that was open for long brings an older time. */
    if (slot->node != request->nodeid || slot->handle < handle)
        *slot = (struct reusable_handle){request->nodeid, handle};
    return true;
}

static void forget_batch(struct local_replies *replies, const struct fuse_batch_forget_in *batch) {
    const struct fuse_forget_one *forgets = (const void *)(batch + 1);
    for (uint32_t i = 0; i < batch->count; i++)
        slot_of(replies, forgets[i].nodeid)->node = 0;
}

bool reply_locally(struct local_replies *replies, int device, const struct fuse_in_header *request) {
    struct reusable_handle *slot = slot_of(replies, request->nodeid);
    const char *arguments = (const char *)(request + 1);
    switch (request->opcode) {
    /* The server would refuse these two, and the kernel never stops asking: for each isatty(), and for the
     * capabilities of each file that it first writes to. */
    case FUSE_IOCTL:
        return reply(device, request, -ENOTTY, 0);
    case FUSE_GETXATTR:
        return !after_prefix(arguments + sizeof(struct fuse_getxattr_in), FILES_ATTRIBUTE_PREFIX) &&
               reply(device, request, -EOPNOTSUPP, 0);
    case FUSE_OPEN:
        return can_reuse(slot, request) && reply(device, request, 0, slot->handle);
    case FUSE_RELEASE:
        return keep(slot, request) && reply(device, request, 0, 0);
    case FUSE_FORGET:
        slot->node = 0;
        return false;
    case FUSE_BATCH_FORGET:
        forget_batch(replies, (const void *)arguments);
        return false;
    default:
        return false;
    }
}
