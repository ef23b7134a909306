/* Firecracker, through its API: HTTP on a Unix socket. The guest's vsock connection arrives on another. */
#include <poll.h>
#include <stdio.h>
#include <sys/un.h>

#include "backend/microvm/monitor.h"
#include "base/fd.h"

#define API "api"
#define VSOCK "vsock"
#define GUEST_CID 3
#define MAX_ANSWER (64 * KIB)
/* A reboot through the keyboard controller is what ends the process. Nothing else is wanted of that. */
#define KERNEL_OPTIONS "console=ttyS0 reboot=k i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd"

struct api {
    struct monitor *monitor;
    int socket;
    json_t *answer; /* the last one's body */
};

static void api_free(struct api *api) {
    fd_close(&api->socket);
    json_decref(api->answer);
}

static int api_connect(struct api *api, struct error *error) {
    struct sockaddr_un address = socket_address_in(api->monitor->sockets, API);
    CHECK(api->socket = sys(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)), error, "cannot make a socket");
    while (connect(api->socket, (struct sockaddr *)&address, sizeof address) < 0) {
        if (errno != ENOENT && errno != ECONNREFUSED)
            return fail(error, last_error(), "cannot reach its API");
        TRY(monitor_await(api->monitor, -1, 0, error));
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
        return monitor_lost(api->monitor, error);
    while (!(start = find_body(&answer))) {
        if (answer.size > MAX_ANSWER)
            return refuse(error, "its answer to %s is too long", request);
        TRY(monitor_read_more(api->monitor, api->socket, &answer, 4 * KIB, error));
    }
    json_decref(api->answer);
    api->answer = json_loads(start, 0, NULL);
    const char *status = strchr(buffer_text(&answer), ' ');
    if (status && status[1] == '2')
        return 0;
    return refuse(error, "it refused %s: %s", request, json_get_text(api->answer, "fault_message"));
}

static int listen_for_guest(const struct monitor *monitor) {
    struct sockaddr_un address =
        socket_address_in(monitor->sockets, short_format(VSOCK "_%d", GUEST_VSOCK_PORT).text);
    AUTO_CLOSE int listener = sys(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    TRY(listener);
    TRY(sys(bind(listener, (struct sockaddr *)&address, sizeof address)) ?: sys(listen(listener, 1)));
    return fd_take(&listener);
}

static int boot(struct api *api, const struct launch *launch, struct error *error) {
    TRY(api_call(
        api, "PUT /machine-config",
        json_pack("{s:i,s:i}", "vcpu_count", (int)launch->vcpus, "mem_size_mib", (int)launch->memory_mib),
        error));
    TRY(api_call(api, "PUT /boot-source",
                 json_pack("{s:s,s:s,s:s}", "kernel_image_path", MONITOR_GUEST "/kernel", "initrd_path",
                           MONITOR_GUEST "/initramfs", "boot_args",
                           KERNEL_OPTIONS GUEST_COMMAND_LINE GUEST_VSOCK),
                 error));
    TRY(api_call(api, "PUT /vsock",
                 json_pack("{s:i,s:s}", "guest_cid", GUEST_CID, "uds_path", MONITOR_SOCKETS "/" VSOCK),
                 error));
    return api_call(api, "PUT /actions", json_pack("{s:s}", "action_type", "InstanceStart"), error);
}

static int save(struct api *api, struct error *error) {
    TRY(api_call(api, "PATCH /vm", json_pack("{s:s}", "state", "Paused"), error));
    return api_call(api, "PUT /snapshot/create",
                    json_pack("{s:s,s:s,s:s}", "snapshot_type", "Full", "snapshot_path",
                              MONITOR_STATE "/" STATE_DEVICES, "mem_file_path",
                              MONITOR_STATE "/" STATE_MEMORY),
                    error);
}

/* Firecracker maps the memory privately, and resets the guest's connections. */
static int restore(struct api *api, struct error *error) {
    return api_call(api, "PUT /snapshot/load",
                    json_pack("{s:s,s:{s:s,s:s},s:b}", "snapshot_path", MONITOR_STATE "/" STATE_DEVICES,
                              "mem_backend", "backend_type", "File", "backend_path",
                              MONITOR_STATE "/" STATE_MEMORY, "resume_vm", true),
                    error);
}

/* The distributions' kernels find its devices only by ACPI, which came with 1.8. */
static int check_version(const char *version, struct error *error) {
    char *rest;
    unsigned long major = strtoul(version, &rest, 10), minor = *rest == '.' ? strtoul(rest + 1, NULL, 10) : 0;
    return major > 1 || (major == 1 && minor >= 8)
               ? 0
               : refuse(error, "its version is '%s', and 1.8 or later is needed; install a newer release",
                        version);
}

int firecracker_drive(struct monitor *monitor, struct error *error) {
    const struct launch *launch = &monitor->launch;
    char *argv[] = {monitor->launch.program, "--api-sock", (MONITOR_SOCKETS "/" API), NULL};
    AUTO(api_free) struct api api = {monitor, -1};
    TRY(monitor_execute(monitor, argv, &(struct fds){0}, error));
    AUTO_CLOSE int listener = listen_for_guest(monitor);
    CHECK(listener, error, "cannot listen for the guest");
    TRY(api_connect(&api, error) ?: api_call(&api, "GET /version", NULL, error));
    snprintf(monitor->version, sizeof monitor->version, "%s",
             json_get_text(api.answer, "firecracker_version"));
    TRY(check_version(monitor->version, error));
    TRY(launch_restores(launch) ? restore(&api, error) : boot(&api, launch, error));
    TRY(monitor_await(monitor, listener, POLLIN, error));
    CHECK(monitor->stream = sys(accept4(listener, NULL, NULL, SOCK_CLOEXEC)), error,
          "cannot accept the guest's connection");
    TRY(launch_restores(launch) ? 0 : monitor_await_guest(monitor, error));
    TRY(launch->is_saving ? save(&api, error) : 0);
    /* Nobody can give it orders from here on. */
    unlinkat(monitor->sockets, API, 0);
    return 0;
}
