#include "backend/backend.h"

#include "backend/gvisor/gvisor.h"
#include "backend/microvm/microvm.h"
#include "jail/jail.h"

int backend_open(struct backend *backend, enum sandbox_kind kind, const struct backend_inputs *inputs,
                 struct error *error) {
    *backend = (struct backend){JAIL_ROLE, .is_bridged = kind != SANDBOX_PROCESS, .kind = kind};
    if (kind == SANDBOX_GVISOR)
        return gvisor_open(backend, inputs, error);
    return kind == SANDBOX_MICROVM ? microvm_open(backend, inputs, error) : 0;
}

void backend_close(struct backend *backend) {
    buffer_free(&backend->request);
    fds_close(&backend->passed);
    fds_close(&backend->locks);
    json_decref(backend->facts);
    *backend = (struct backend){0};
}
