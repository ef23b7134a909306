#include "guest/exits.h"

#include "base/fd.h"
#include "base/process.h"

#define DELIVERY (2 * SECOND)
/* Other commands may keep the files busy for ever. The kernel's queue is first in, first out, and it lets far
 * fewer pages than this be under write-back at once. */
#define ENOUGH_REPLIES 16384

static void flushed(void *owner) {
    struct guest_exits *exits = owner;
    if (read(exits->flusher.fd, &(char){0}, 1) != 1)
        exits->failure = -ESRCH;
    exits->is_synced = true;
    exits->answered = exits->files->answered;
    exits->patience.deadline = clock_now() + DELIVERY;
}

static void do_nothing(void *owner) {
}

int guest_exits_prepare(struct guest_exits *exits) {
    int ends[2];
    TRY(sys(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)));
    AUTO_CLOSE int theirs = ends[1];
    exits->flusher = (struct watch){ends[0], POLLIN, .ready = flushed, .owner = exits};
    exits->patience = (struct watch){.ready = do_nothing};
    pid_t pid = helper_fork(&theirs, 1);
    if (pid)
        return MIN(pid, 0);
    while (read(theirs, &(char){0}, 1) == 1) {
        sync();
        if (write_all(theirs, "", 1) < 0)
            break;
    }
    _exit(EXIT_FAILURE);
}

int guest_exits_begin(struct guest_exits *exits, struct loop *loop) {
    return loop_add(loop, &exits->flusher) ?: loop_add(loop, &exits->patience);
}

int guest_exits_hold(struct guest_exits *exits, struct frame *frame) {
    struct held_exit *held = LIST_ADD(&exits->held);
    if (!held)
        return -ENOMEM;
    held->id = frame->id;
    exits->last_has_ended |= frame->id == exits->last_id;
    return ending_decode(&frame->payload, &held->ending);
}

/* sync() returns when FUSE has queued its writes, not when they are done. */
static bool has_arrived(struct guest_exits *exits) {
    const struct tunnels *tunnels = &exits->net->tunnels;
    bool files_are_shared =
        !exits->last_has_ended && exits->files->answered - exits->answered > ENOUGH_REPLIES;
    if (!files_are_shared && !guest_files_idle(exits->files))
        return false;
    /* While other processes live, their connections go on. */
    bool is_sending = exits->last_has_ended && tunnels_sending(tunnels);
    if (is_sending && tunnels->delivered != exits->delivered)
        exits->patience.deadline = clock_now() + DELIVERY;
    exits->delivered = tunnels->delivered;
    return !exits->patience.deadline || (!is_sending && listen_sockets_are_idle(&exits->net->listening));
}

static int release(struct guest_exits *exits) {
    guest_limits_check(exits->limits);
    for (size_t i = 0; i < exits->flushing; i++) {
        AUTO(buffer_free) struct buffer payload = {0};
        ending_encode(&payload, &exits->held.items[i].ending);
        TRY(link_send(exits->host, FRAME_EXIT, exits->held.items[i].id, &payload, NULL));
    }
    exits->held.count -= exits->flushing;
    memmove(exits->held.items, exits->held.items + exits->flushing,
            exits->held.count * sizeof *exits->held.items);
    exits->flushing = 0;
    return 0;
}

int guest_exits_advance(struct guest_exits *exits) {
    TRY(exits->failure);
    if (exits->flushing && exits->is_synced && has_arrived(exits))
        TRY(release(exits));
    if (exits->flushing || !exits->held.count)
        return 0;
    exits->flushing = exits->held.count;
    exits->is_synced = false;
    return write_all(exits->flusher.fd, "", 1);
}
