#include "backend/bridge.h"

#include <unistd.h>

#include "jail/confine.h"
#include "jail/seccomp.h"

static int pass_on(struct link *to, struct frame *frame, int (*hook)(void *, struct frame *), void *owner) {
    struct reader whole = frame->payload;
    int verdict = hook ? hook(owner, frame) : 0;
    frame->payload = whole;
    return verdict ? MIN(verdict, 0) : link_forward(to, frame);
}

static int from_supervisor(void *owner, struct frame *frame) {
    struct bridge *bridge = owner;
    return pass_on(bridge->init, frame, bridge->hooks.from_supervisor, bridge->hooks.owner);
}

static int from_init(void *owner, struct frame *frame) {
    struct bridge *bridge = owner;
    return pass_on(bridge->supervisor, frame, bridge->hooks.from_init, bridge->hooks.owner);
}

int bridge_open(struct bridge *bridge, struct loop *loop, int socket, struct bridge_hooks hooks) {
    *bridge = (struct bridge){loop, .hooks = hooks};
    struct link_options options = {socket, socket, true, .is_init = true, from_supervisor, bridge};
    return link_new(loop, &options, &bridge->supervisor);
}

int bridge_connect(struct bridge *bridge, int stream) {
    struct link_options options = {stream, stream, .handle = from_init, bridge};
    return link_new(bridge->loop, &options, &bridge->init);
}

int bridge_finish(struct bridge *bridge, int result, const struct error *error) {
    if (result < 0)
        link_send_failure(bridge->supervisor, 0, error->text);
    while (bridge->init && !link_status(bridge->supervisor) && !link_flushed(bridge->supervisor) &&
           loop_step(bridge->loop) == 0)
        continue;
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int bridge_send_setup(struct bridge *bridge, const struct confinement *confinement) {
    AUTO(buffer_free) struct buffer payload = {0};
    setup_encode(&payload, confinement);
    return link_send(bridge->init, FRAME_SETUP, 0, &payload, NULL);
}

int bridge_confine(struct error *error) {
    struct filter filter;
    TRY(confine_no_new_privs(error));
    TRY(confine_undumpable(error));
    TRY(confine_capabilities(KEEP_DORMANT_LEASE, false, error));
    CHECK(filter_compile(&filter, FILTER_DEFAULT, false, getuid()), error,
          "cannot compile the seccomp filter");
    CHECK(filter_load(&filter), error, "cannot load the seccomp filter");
    return 0;
}
