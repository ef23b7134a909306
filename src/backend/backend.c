#include "backend/backend.h"

#include "backend/gvisor/gvisor.h"
#include "backend/microvm/microvm.h"
#include "jail/jail.h"

static int process_open(struct backend *backend, const struct backend_inputs *inputs, struct error *error) {
    *backend = (struct backend){.role = JAIL_ROLE};
    return 0;
}

static int (*const openers[SANDBOX_MICROVM + 1])(struct backend *, const struct backend_inputs *,
                                                 struct error *) = {
    [SANDBOX_PROCESS] = process_open,
    [SANDBOX_GVISOR] = gvisor_open,
    [SANDBOX_MICROVM] = microvm_open,
};

int backend_open(struct backend *backend, enum sandbox_kind kind, const struct backend_inputs *inputs,
                 struct error *error) {
    *backend = (struct backend){0};
    int result = openers[kind](backend, inputs, error);
    backend->kind = kind;
    return result;
}

void backend_close(struct backend *backend) {
    if (backend->close)
        backend->close(backend->self);
    json_decref(backend->facts);
    *backend = (struct backend){0};
}
