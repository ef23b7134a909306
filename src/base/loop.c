#include "base/loop.h"

void loop_add(struct loop *loop, struct watch *watch) {
    struct watch **slot = LIST_TRY_ADD(loop); // NOLINT(bugprone-sizeof-expression): an array of pointers
    if (slot)
        *slot = watch;
    loop->failed |= !slot;
}

void loop_remove(struct loop *loop, struct watch *watch) {
    /* The slot is set to NULL and not removed, since loop_step() may be iterating over the list. */
    FOR_EACH(slot, loop)
        if (*slot == watch)
            *slot = NULL;
}

static void compact(struct loop *loop) {
    size_t kept = 0;
    FOR_EACH(slot, loop)
        if (*slot)
            loop->items[kept++] = *slot;
    loop->count = kept;
}

int loop_step(struct loop *loop) {
    compact(loop);
    size_t count = loop->count;
    AUTO_FREE struct pollfd *polled = calloc(count + 1, sizeof *polled);
    if (!polled || loop->failed)
        return -ENOMEM;
    int64_t first = INT64_MAX;
    for (size_t i = 0; i < count; i++) {
        const struct watch *watch = loop->items[i];
        polled[i] = (struct pollfd){.fd = watch->events ? watch->fd : -1, .events = watch->events};
        if (watch->deadline)
            first = MIN(first, watch->deadline);
    }
    int64_t left = first - clock_now();
    struct timespec wait = to_timespec(MAX(left, 0));
    if (ppoll(polled, count, first == INT64_MAX ? NULL : &wait, NULL) < 0)
        return errno == EINTR ? 0 : last_error();

    int64_t now = clock_now();
    for (size_t i = 0; i < count; i++) {
        struct watch *watch = loop->items[i];
        if (!watch)
            continue;
        watch->revents = (short)(watch->events && watch->fd == polled[i].fd ? polled[i].revents : 0);
        if (watch->deadline && watch->deadline <= now)
            watch->deadline = watch->revents = 0;
        else if (!watch->revents)
            continue;
        watch->ready(watch->owner);
    }
    return 0;
}

void loop_free(struct loop *loop) {
    free(loop->items);
    *loop = (struct loop){0};
}
