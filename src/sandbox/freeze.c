#include "sandbox/freeze.h"

#include <signal.h>

/* It covers another kernel's boot, and the writing out of its caches. */
#define PATIENCE (120 * SECOND)

void sandbox_poll(struct sandbox *sandbox) {
    if (sandbox->link)
        link_receive_now(sandbox->link);
    if (sandbox->watchdog && !sandbox->fault)
        watchdog_poll(sandbox->watchdog);
}

bool sandbox_await(struct sandbox *sandbox, int fd) {
    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, HEARTBEAT_PERIOD / MILLISECOND) > 0)
        return true;
    if (sandbox->link && sandbox->heartbeat.deadline)
        link_send(sandbox->link, FRAME_HEARTBEAT, 0, NULL, NULL);
    /* A stopped process can wake itself with a timer. */
    sandbox_poll(sandbox);
    return false;
}

int sandbox_freeze(struct sandbox *sandbox, struct error *error) {
    /* Then there is no process. */
    if (!sandbox->link || !sandbox->last_id)
        return 0;
    /* A micro-VM is throttled as a whole, and could not answer. */
    if (sandbox->is_throttled)
        sandbox_signal(sandbox, NULL, SIGCONT);
    sandbox->freeze = FREEZE_ASKED;
    link_send(sandbox->link, FRAME_FREEZE, ++sandbox->last_id, NULL, NULL);
    int64_t deadline = clock_now() + PATIENCE;
    while (sandbox->freeze == FREEZE_ASKED && !link_status(sandbox->link) && clock_now() < deadline)
        if (sandbox_await(sandbox, sandbox->link_fd))
            link_receive_now(sandbox->link);
    if (sandbox->freeze == FREEZE_DONE && !sandbox->fault)
        return 0;
    sandbox_thaw(sandbox);
    return refuse(error, sandbox->fault || link_status(sandbox->link)
                             ? "the sandbox was ended while it was being frozen"
                             : "cannot freeze the sandbox: one of its processes does not stop");
}

void sandbox_thaw(struct sandbox *sandbox) {
    if (sandbox->freeze && sandbox->link)
        link_send(sandbox->link, FRAME_THAW, 0, NULL, NULL);
    sandbox->freeze = FREEZE_NONE;
}
