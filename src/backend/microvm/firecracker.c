/* Firecracker, through its API: HTTP on a Unix socket. The guest's vsock connection arrives on another. */
#include <poll.h>
#include <stdio.h>
#include <sys/un.h>

#include "backend/microvm/driver.h"
#include "base/fd.h"
#include "proto/guest.h"

#define API "api"
#define VSOCK "vsock"
#define GUEST_CID 3
#define MAX_ANSWER (64 * KIB)
/* A reboot through the keyboard controller is what ends the process. Nothing else is wanted of that. */
#define KERNEL_OPTIONS "console=ttyS0 reboot=k i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd"

struct api {
    struct cell *cell;
    int socket;
    json_t *answer; /* the last one's body */
};

static void api_free(struct api *api) {
    fd_close(&api->socket);
    json_decref(api->answer);
}

static int api_connect(struct api *api, struct error *error) {
    struct sockaddr_un address = socket_address_in(api->cell->sockets, API);
    CHECK(api->socket = sys(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)), error, "cannot make a socket");
    while (connect(api->socket, (struct sockaddr *)&address, sizeof address) < 0) {
        if (errno != ENOENT && errno != ECONNREFUSED)
            return fail(error, last_error(), "cannot reach its API");
        TRY(cell_await(api->cell, -1, 0, error));
    }
    return 0;
}

/* Where the body starts, once all of it is there. An answer without a length has none. */
static const char *find_body(const struct buffer *answer) {
    static const char header[] = "\r\nContent-Length:";
    const char *text = buffer_text(answer), *gap = strstr(text, "\r\n\r\n"),
               *field = strcasestr(text, header);
    if (!gap)
        return NULL;
    size_t length = field && field < gap ? strtoul(field + strlen(header), NULL, 10) : 0;
    return strlen(gap + 4) >= length ? gap + 4 : NULL;
}

/* Takes `body` over. Only a GET has none. */
static int api_call(struct api *api, const char *request, json_t *body, struct error *error) {
    AUTO(buffer_free) struct buffer message = {0};
    AUTO(buffer_free) struct buffer answer = {0};
    AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    const char *start;
    json_decref(body);
    buffer_addf(&message, "%s HTTP/1.1\r\nAccept: application/json\r\n", request);
    if (text)
        buffer_addf(&message, "Content-Type: application/json\r\nContent-Length: %zu\r\n", strlen(text));
    buffer_addf(&message, "\r\n%s", text ?: "");
    if (message.failed || (!text && !after_prefix(request, "GET")))
        return out_of_memory(error);
    if (socket_send(api->socket, message.data, message.size, NULL) != (int)message.size)
        return cell_lost(api->cell, error);
    while (!(start = find_body(&answer))) {
        if (answer.size > MAX_ANSWER)
            return refuse(error, "its answer to %s is too long", request);
        TRY(cell_read_more(api->cell, api->socket, &answer, 4 * KIB, error));
    }
    json_decref(api->answer);
    api->answer = json_loads(start, 0, NULL);
    const char *status = strchr(buffer_text(&answer), ' ');
    if (status && status[1] == '2')
        return 0;
    return refuse(error, "it refused %s: %s", request, json_get_text(api->answer, "fault_message"));
}

static int listen_for_guest(const struct cell *cell) {
    char name[32];
    snprintf(name, sizeof name, VSOCK "_%d", GUEST_VSOCK_PORT);
    struct sockaddr_un address = socket_address_in(cell->sockets, name);
    AUTO_CLOSE int listener = sys(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    TRY(listener);
    TRY(sys(bind(listener, (struct sockaddr *)&address, sizeof address)) ?: sys(listen(listener, 1)));
    return fd_take(&listener);
}

static int boot(struct api *api, struct machine_size size, struct error *error) {
    AUTO_FREE char *command_line = guest_command_line(KERNEL_OPTIONS, GUEST_VSOCK);
    TRY(api_call(api, "PUT /machine-config",
                 json_pack("{s:i,s:i}", "vcpu_count", (int)size.vcpus, "mem_size_mib", (int)size.memory_mib),
                 error));
    TRY(api_call(api, "PUT /boot-source",
                 json_pack("{s:s,s:s,s:s}", "kernel_image_path", CELL_GUEST "/kernel", "initrd_path",
                           CELL_GUEST "/initramfs", "boot_args", command_line),
                 error));
    TRY(api_call(api, "PUT /vsock",
                 json_pack("{s:i,s:s}", "guest_cid", GUEST_CID, "uds_path", CELL_SOCKETS "/" VSOCK), error));
    return api_call(api, "PUT /actions", json_pack("{s:s}", "action_type", "InstanceStart"), error);
}

static int save(struct api *api, struct error *error) {
    TRY(api_call(api, "PATCH /vm", json_pack("{s:s}", "state", "Paused"), error));
    return api_call(api, "PUT /snapshot/create",
                    json_pack("{s:s,s:s,s:s}", "snapshot_type", "Full", "snapshot_path",
                              CELL_STATE "/" STATE_DEVICES, "mem_file_path", CELL_STATE "/" STATE_MEMORY),
                    error);
}

/* Firecracker maps the memory privately, and resets the guest's connections. */
static int restore(struct api *api, struct error *error) {
    return api_call(api, "PUT /snapshot/load",
                    json_pack("{s:s,s:{s:s,s:s},s:b}", "snapshot_path", CELL_STATE "/" STATE_DEVICES,
                              "mem_backend", "backend_type", "File", "backend_path",
                              CELL_STATE "/" STATE_MEMORY, "resume_vm", true),
                    error);
}

int firecracker_drive(struct cell *cell, const struct launch *launch, struct fds *kept,
                      struct outcome_of_launch *outcome, struct error *error) {
    char *argv[] = {(char *)launch->plan.program, "--api-sock", (CELL_SOCKETS "/" API), NULL};
    AUTO(api_free) struct api api = {cell, -1};
    TRY(cell_start(cell, &launch->plan, kept, argv, &(struct fds){0}, error));
    AUTO_CLOSE int listener = listen_for_guest(cell);
    CHECK(listener, error, "cannot listen for the guest");
    TRY(api_connect(&api, error) ?: api_call(&api, "GET /version", NULL, error));
    snprintf(outcome->version, sizeof outcome->version, "%s",
             json_get_text(api.answer, "firecracker_version"));
    TRY(launch_restores(launch) ? restore(&api, error) : boot(&api, launch->size, error));
    TRY(cell_await(cell, listener, POLLIN, error));
    CHECK(cell->machine->stream = sys(accept4(listener, NULL, NULL, SOCK_CLOEXEC)), error,
          "cannot accept the guest's connection");
    TRY(launch_restores(launch) ? 0 : guest_await(cell, error));
    outcome->has_booted = true;
    TRY(launch->plan.is_saving ? save(&api, error) : 0);
    /* Nobody can give it orders from here on. */
    unlinkat(cell->sockets, API, 0);
    return 0;
}
