#include "peer.h"

#include "base/fd.h"

static void note_silence(void *owner) {
    *(bool *)owner = true;
}

bool step_patiently(struct loop *loop) {
    bool silent = false;
    struct watch patience = {.deadline = clock_now() + 60 * SECOND, .ready = note_silence, .owner = &silent};
    loop_add(loop, &patience);
    expect_ok(loop_step(loop));
    loop_remove(loop, &patience);
    return !silent;
}

static bool is_busy(const struct loop *loop) {
    FOR_EACH(slot, loop)
        if (*slot && (*slot)->events && poll(&(struct pollfd){(*slot)->fd, (*slot)->events}, 1, 0) > 0)
            return true;
    return false;
}

void settle(struct loop *loop) {
    while (is_busy(loop))
        expect_ok(loop_step(loop));
}

static void finish(struct pump *pump, int error) {
    pump->ended = true;
    pump->error = error;
    pump->watch.events = 0;
    fd_close(&pump->watch.fd);
}

static void readable(void *owner) {
    struct pump *pump = owner;
    char chunk[64 * KIB];
    int size = sys(read(pump->watch.fd, chunk, sizeof chunk));
    if (size > 0)
        buffer_add(&pump->data, chunk, size);
    else if (size != -EAGAIN)
        finish(pump, size);
}

static void writable(void *owner) {
    struct pump *pump = owner;
    int size = sys(write(pump->watch.fd, pump->data.data + pump->written, pump->data.size - pump->written));
    pump->written += MAX(size, 0);
    if (size != -EAGAIN && (size < 0 || pump->written == pump->data.size))
        finish(pump, MIN(size, 0));
}

static void start(struct pump *pump, struct loop *loop, struct watch watch) {
    *pump = (struct pump){.loop = loop, .watch = watch};
    expect_ok(fd_set_nonblocking(watch.fd));
    loop_add(loop, &pump->watch);
}

void pump_read(struct pump *pump, struct loop *loop, int fd) {
    start(pump, loop, (struct watch){fd, POLLIN, .ready = readable, .owner = pump});
}

void pump_write(struct pump *pump, struct loop *loop, int fd, const void *data, size_t size) {
    start(pump, loop, (struct watch){fd, POLLOUT, .ready = writable, .owner = pump});
    buffer_add(&pump->data, data, size);
}

void pump_free(struct pump *pump) {
    if (!pump->loop)
        return;
    loop_remove(pump->loop, &pump->watch);
    fd_close(&pump->watch.fd);
    buffer_free(&pump->data);
    *pump = (struct pump){0};
}
