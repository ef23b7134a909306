/* QEMU, with KVM or in software. A saved state is the guest's memory as a file, which a restored machine maps
 * privately and so reads only as far as it touches it, and a migration stream with all the rest. */
#include <poll.h>
#include <stdio.h>

#include "backend/microvm/monitor.h"
#include "base/fd.h"

#define MAX_MESSAGE (64 * KIB)

#ifdef __x86_64__
#include <x86intrin.h>
/* Its option ROMs stay on: the firmware enters the kernel through one of them. */
#define MACHINE "microvm"
/* With cx16, guests of Linux 6.12 crash in QEMU 7.2. */
#define EMULATED_CPU "qemu64,+rdrand,-cx16"
/* Nested virtualisation would show the guest much more of KVM. */
#define HOST_CPU "host,vmx=off,svm=off"
#define KERNEL_OPTIONS "console=ttyS0 reboot=t"

/* An emulated guest sees the host's counter, and often hangs if it measures the rate on a busy host. */
static unsigned counter_khz(void) {
    int64_t times[2], best[2] = {INT64_MAX, INT64_MAX};
    uint64_t counts[2];
    for (int end = 0; end < 2; end++) {
        usleep(end * 5000);
        for (int try = 0; try < 16; try++) {
            int64_t before = clock_read(CLOCK_MONOTONIC_RAW);
            uint64_t count = __rdtsc();
            int64_t span = clock_read(CLOCK_MONOTONIC_RAW) - before;
            if (span < best[end])
                best[end] = span, times[end] = before + span / 2, counts[end] = count;
        }
    }
    return (unsigned)((double)(counts[1] - counts[0]) * MILLISECOND / (double)(times[1] - times[0]));
}
#else
#define MACHINE "virt,gic-version=max"
#define EMULATED_CPU "cortex-a72"
/* The machine has no EL2 unless it is asked to. */
#define HOST_CPU "host"
#define KERNEL_OPTIONS "console=ttyAMA0"

static unsigned counter_khz(void) {
    return 0;
}
#endif

/* QEMU's control protocol: one JSON object a line. */
struct qmp {
    struct monitor *monitor;
    int socket;
    struct buffer input;
    bool has_migrated;
};

static void qmp_free(struct qmp *qmp) {
    fd_close(&qmp->socket);
    buffer_free(&qmp->input);
}

static int qmp_next(struct qmp *qmp, json_t **message, struct error *error) {
    const char *end;
    while (!(end = strchr(buffer_text(&qmp->input), '\n'))) {
        if (qmp->input.size > MAX_MESSAGE)
            return refuse(error, "its answer is too long");
        TRY(monitor_read_more(qmp->monitor, qmp->socket, &qmp->input, 4 * KIB, error));
    }
    size_t size = end + 1 - buffer_text(&qmp->input);
    *message = json_loadb(qmp->input.data, size, 0, NULL);
    buffer_drop_front(&qmp->input, size);
    if (!*message)
        return refuse(error, "its answer is not JSON");
    if (json_object_get(*message, "error"))
        return refuse(error, "%s", json_get_text(json_object_get(*message, "error"), "desc"));
    const char *status = json_get_text(json_object_get(*message, "data"), "status");
    qmp->has_migrated |= streq(status, "completed");
    return streq(status, "failed") ? monitor_lost(qmp->monitor, error) : 0;
}

/* `fd` goes along with the command, unless it is negative. */
static int qmp_call(struct qmp *qmp, const char *command, const char *arguments, int fd,
                    struct error *error) {
    char line[512];
    int size = snprintf(line, sizeof line, "{\"execute\":\"%s\",\"arguments\":{%s}}\n", command, arguments);
    if (socket_send(qmp->socket, line, size, &(struct fds){&fd, fd >= 0}) != size)
        return monitor_lost(qmp->monitor, error);
    for (;;) {
        AUTO_JSON json_t *message = NULL;
        TRY(qmp_next(qmp, &message, error));
        if (json_object_get(message, "return"))
            return 0;
    }
}

static int qmp_greet(struct qmp *qmp, struct error *error) {
    AUTO_JSON json_t *greeting = NULL;
    int major, minor, micro;
    TRY(qmp_next(qmp, &greeting, error));
    if (json_unpack(greeting, "{s:{s:{s:{s:i,s:i,s:i}}}}", "QMP", "version", "qemu", "major", &major, "minor",
                    &minor, "micro", &micro) < 0)
        return refuse(error, "it does not greet as QEMU does");
    snprintf(qmp->monitor->version, VERSION_MAX, "%d.%d.%d", major, minor, micro);
    return qmp_call(qmp, "qmp_capabilities", "", -1, error);
}

static int make_pair(int *ours, struct fds *theirs) {
    int other;
    TRY(socket_pair(SOCK_STREAM, ours, &other));
    return fds_add(theirs, other);
}

static int start_migration(struct qmp *qmp, const char *command, int *socket, struct error *error) {
    AUTO(fds_close) struct fds theirs = {0};
    CHECK(make_pair(socket, &theirs), error, "cannot make a socket");
    TRY(qmp_call(qmp, "migrate-set-capabilities",
                 "\"capabilities\":[{\"capability\":\"x-ignore-shared\",\"state\":true},"
                 "{\"capability\":\"events\",\"state\":true}]",
                 -1, error));
    TRY(qmp_call(qmp, "getfd", "\"fdname\":\"state\"", *theirs.items, error));
    return qmp_call(qmp, command, "\"uri\":\"fd:state\"", -1, error);
}

static int await_migration(struct qmp *qmp, struct error *error) {
    while (!qmp->has_migrated) {
        AUTO_JSON json_t *message = NULL;
        TRY(qmp_next(qmp, &message, error));
    }
    return 0;
}

/* The machine is saved while it runs, so that it runs again as soon as it is restored. */
static int save(struct qmp *qmp, struct error *error) {
    AUTO(buffer_free) struct buffer devices = {0};
    AUTO_CLOSE int socket = -1;
    int size;
    TRY(start_migration(qmp, "migrate", &socket, error));
    while ((size = monitor_read(qmp->monitor, socket, &devices, 64 * KIB, error)) > 0)
        if (devices.size > STATE_MAX_DEVICES)
            return refuse(error, "the state of its devices is too large");
    TRY(size ?: await_migration(qmp, error));
    AUTO_CLOSE int file = open_beneath(qmp->monitor->state, STATE_DEVICES, O_WRONLY);
    CHECK(file < 0 ? file : write_all(file, devices.data, devices.size), error, "cannot write the state");
    return 0;
}

static int restore(struct qmp *qmp, struct error *error) {
    AUTO(buffer_free) struct buffer devices = {0};
    AUTO_CLOSE int socket = -1;
    CHECK(read_file(qmp->monitor->state, STATE_DEVICES, &devices, STATE_MAX_DEVICES), error,
          "cannot read the state");
    TRY(start_migration(qmp, "migrate-incoming", &socket, error));
    for (size_t sent = 0; sent < devices.size;) {
        TRY(monitor_await(qmp->monitor, socket, POLLOUT, error));
        ssize_t size = send(socket, devices.data + sent, devices.size - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (size < 0 && errno != EAGAIN)
            break;
        sent += MAX(size, 0);
    }
    shutdown(socket, SHUT_WR);
    return await_migration(qmp, error);
}

static void add_start(const struct launch *launch, struct strings *argv) {
    const char *const booting[] = {"-kernel", (MONITOR_GUEST "/kernel"), "-initrd",
                                   (MONITOR_GUEST "/initramfs"), "-append"};
    char options[128] = "";
    if (launch_restores(launch)) {
        strings_add(argv, "-incoming");
        strings_add(argv, "defer");
        return;
    }
    /* Emulation does not speculate, and is no boundary anyway. On a busy host the guest misses timer ticks.
     * Its watchdog would blame the counter, and keep time by those ticks from then on. */
    if (launch->vmm == VMM_QEMU_TCG)
        snprintf(options, sizeof options, " mitigations=off init_on_alloc=0 tsc=reliable tsc_early_khz=%u",
                 counter_khz());
    FOR_TABLE(word, booting)
        strings_add(argv, *word);
    strings_addf(argv, KERNEL_OPTIONS "%s" GUEST_COMMAND_LINE GUEST_SERIAL, options);
}

static void make_arguments(const struct launch *launch, struct strings *argv) {
    bool is_emulated = launch->vmm == VMM_QEMU_TCG;
    char size[16], vcpus[16], memory[160];
    snprintf(size, sizeof size, "%uM", launch->memory_mib);
    snprintf(vcpus, sizeof vcpus, "%u", launch->vcpus);
    snprintf(memory, sizeof memory, "memory-backend-%s,id=ram,size=%s,merge=off,%s",
             *launch->state ? "file,mem-path=" MONITOR_STATE "/" STATE_MEMORY : "ram", size,
             launch->is_saving ? "share=on" : "share=off");
    // clang-format off
    const char *const words[] = {
        launch->program, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none",
        "-machine", (MACHINE ",memory-backend=ram"), "-m", size, "-object", memory, "-smp", vcpus,
        "-accel", is_emulated ? "tcg,tb-size=128" : "kvm", "-cpu", is_emulated ? EMULATED_CPU : HOST_CPU,
        "-serial", "stdio", "-global", "virtio-mmio.force-legacy=false",
        "-chardev", "socket,id=stream,fd=3", "-device", "virtio-serial-device,max_ports=2",
        "-device", "virtserialport,chardev=stream",
        "-chardev", "socket,id=control,fd=4", "-qmp", "chardev:control"};
    // clang-format on
    FOR_TABLE(word, words)
        strings_add(argv, *word);
    add_start(launch, argv);
}

int qemu_drive(struct monitor *monitor, struct error *error) {
    AUTO(strings_free) struct strings argv = {0};
    AUTO(fds_close) struct fds lent = {0};
    AUTO(qmp_free) struct qmp qmp = {monitor, -1};
    make_arguments(&monitor->launch, &argv);
    CHECK(make_pair(&monitor->stream, &lent) ?: make_pair(&qmp.socket, &lent), error,
          "cannot prepare its start");
    TRY(monitor_execute(monitor, argv.items, &lent, error));
    TRY(qmp_greet(&qmp, error));
    if (launch_restores(&monitor->launch))
        return restore(&qmp, error);
    TRY(monitor_await_guest(monitor, error));
    return monitor->launch.is_saving ? save(&qmp, error) : 0;
}
