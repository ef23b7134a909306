#include "backend/microvm/monitor.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "backend/microvm/kvm.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "jail/confine.h"
#include "jail/landlock.h"
#include "jail/mount_steps.h"

#define MAX_LENT 4
#define FIRST_LENT 3
#define PANIC "Kernel panic"
#define EMULATED_START_TIME (120 * SECOND)
/* Firecracker writes and syncs all of the guest's memory, perhaps to a slow disk. */
#define SAVE_TIME (20 * SECOND)
#define SAVED_MIB_A_SECOND 20

/* What a dynamically linked QEMU reads. */
static const char *const system_places[] = {
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/share/qemu",
    "/usr/share/seabios",
    "/etc/ld.so.cache",
    "/nix/store",
#ifdef __aarch64__
    /* Firecracker describes the host's caches to the guest. */
    "/sys/devices/system/cpu/cpu0",
#endif
};
/* The same beside the directory of a program that is installed elsewhere. */
static const char *const own_places[] = {"lib", "lib64", "share/qemu"};

/* Keeps a detached mount of `source`, which is to appear at `place`. Without a place it is optional, and
 * appears where it is. */
static int show(struct monitor *monitor, const char *source, const char *place, struct error *error) {
    bool is_writable = monitor->launch.is_saving && place && streq(place, MONITOR_STATE);
    int tree = mount_clone(AT_FDCWD, source, MOUNT_ATTR_NODEV | (is_writable ? 0 : MOUNT_ATTR_RDONLY));
    if (!place && (tree == -ENOENT || tree == -EACCES))
        return 0;
    CHECK(fds_add(monitor->trees, tree), error, "cannot show %s to the monitor", source);
    strings_add(&monitor->places, place ?: source);
    return 0;
}

/* Later mounts cover earlier ones, so the program comes after the libraries. */
int monitor_gather(void *self, struct fds *kept, struct error *error) {
    struct monitor *monitor = self;
    const struct launch *launch = &monitor->launch;
    AUTO_FREE char *prefix = xstrdup(launch->program);
    monitor->trees = kept;
    path_to_parent(prefix);
    path_to_parent(prefix);
    bool has_own = !streq(prefix, "/") && !streq(prefix, "/usr") &&
                   after_prefix(path_last_name(launch->program), "qemu");
    FOR_TABLE(name, own_places) {
        AUTO_FREE char *path = path_join(prefix, *name);
        TRY(has_own ? show(monitor, path, NULL, error) : 0);
    }
    FOR_TABLE(path, system_places)
        TRY(show(monitor, *path, NULL, error));
    TRY(show(monitor, launch->program, launch->program, error));
    TRY(show(monitor, launch->image, MONITOR_GUEST, error));
    if (*launch->state)
        TRY(show(monitor, launch->state, MONITOR_STATE, error));
    monitor->state = *launch->state ? kept->items[kept->count - 1] : -EBADF;
    CHECK(launch->kvm < 0 ? 0 : fds_add(kept, launch->kvm), error, "cannot keep /dev/kvm");
    return 0;
}

static int new_tmpfs(void) {
    AUTO_CLOSE int context = sys(fsopen("tmpfs", FSOPEN_CLOEXEC));
    TRY(context);
    TRY(sys(fsconfig(context, FSCONFIG_SET_STRING, "size", "64k", 0)));
    TRY(sys(fsconfig(context, FSCONFIG_SET_STRING, "nr_inodes", "128", 0)));
    TRY(sys(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0)));
    return sys(fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC));
}

static int attach(int root, const char *path, int tree) {
    struct stat status;
    TRY(sys(fstat(tree, &status)));
    AUTO_CLOSE int target = mount_point(root, path, S_ISDIR(status.st_mode));
    return mount_attach(tree, target);
}

static int enter_root(const struct monitor *monitor) {
    AUTO_CLOSE int root = new_tmpfs();
    TRY(root);
    TRY(sys(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)));
    TRY(sys(move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH)));
    TRY(attach(root, MONITOR_SOCKETS, monitor->sockets));
    for (size_t i = 0; i < monitor->places.count; i++)
        TRY(attach(root, monitor->places.items[i], monitor->trees->items[i]));
    return mount_seal(root) ?: mount_pivot(root);
}

/* Leaves the lent descriptors in their places, with `*report` after them, and no other. */
static int arrange_descriptors(const struct fds *lent, int *report) {
    int moved[MAX_LENT + 1], count = (int)lent->count;
    for (int i = 0; i <= count; i++)
        TRY(moved[i] = sys(fcntl(i < count ? lent->items[i] : *report, F_DUPFD, FIRST_LENT + MAX_LENT + 1)));
    for (int i = 0; i <= count; i++)
        TRY(*report = sys(dup3(moved[i], FIRST_LENT + i, i < count ? 0 : O_CLOEXEC)));
    return sys(close_range(*report + 1, ~0U, 0));
}

static int allow_path(const struct ruleset *ruleset, const char *path, enum access access) {
    AUTO_CLOSE int fd = open_canonical(path, O_PATH);
    return fd < 0 ? fd : ruleset_allow(ruleset, fd, access);
}

/* It may read its own root, make sockets in MONITOR_SOCKETS, and while it saves, write the files that exist
 * in MONITOR_STATE. Returns the filter's listener. */
static int confine_monitor(bool is_saving, struct error *error) {
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    AUTO_CLOSE int sockets = open_canonical(MONITOR_SOCKETS, O_PATH);
    struct filter filter;
    TRY(confine_core_dumps(error));
    TRY(confine_no_new_privs(error));
    TRY(confine_undumpable(error));
    TRY(ruleset_new(&ruleset, CLOSE_ALL_PORTS, error));
    CHECK(allow_path(&ruleset, "/", ACCESS_READ), error, "cannot add a Landlock rule for /");
    CHECK(ruleset_allow_sockets(&ruleset, sockets), error, "cannot add a Landlock rule for " MONITOR_SOCKETS);
    if (is_saving)
        CHECK(allow_path(&ruleset, MONITOR_STATE, ACCESS_DEVICE), error,
              "cannot add a Landlock rule for " MONITOR_STATE);
    CHECK(ruleset_enforce(&ruleset), error, "cannot apply Landlock");
    TRY(confine_capabilities(KEEP_NO_CAPABILITY, false, error));
    filter_compile_monitor(&filter);
    int listener = filter_load_listening(&filter);
    CHECK(listener, error, "cannot load the seccomp filter");
    return listener;
}

static int become_monitor(const struct monitor *monitor, char *const *argv, const struct fds *lent,
                          int report, struct error *error) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* If the parent is dead already, the listener goes unanswered and the execve() fails. */
    CHECK(sys(prctl(PR_SET_PDEATHSIG, SIGKILL)), error, "cannot tie the monitor to the jail");
    CHECK(enter_root(monitor), error, "cannot make the monitor's root directory");
    CHECK(arrange_descriptors(lent, &report), error, "cannot arrange the monitor's descriptors");
    int listener = confine_monitor(monitor->launch.is_saving, error);
    TRY(listener);
    CHECK(socket_send(report, "", 1, &(struct fds){&listener, 1}), error, "cannot pass the listener on");
    close(listener);
    execve(*argv, argv, (char *[]){NULL});
    return fail(error, last_error(), "cannot execute %s", *argv);
}

int monitor_execute(struct monitor *monitor, char *const *argv, const struct fds *lent, struct error *error) {
    AUTO(fds_close) struct fds received = {0};
    AUTO_CLOSE int ours = -1, theirs = -1;
    int console[2];
    CHECK(lent->count > MAX_LENT ? -EMFILE : (monitor->sockets = new_tmpfs()), error,
          "cannot prepare the monitor's files");
    CHECK(sys(pipe2(console, O_CLOEXEC)), error, "cannot make a pipe");
    AUTO_CLOSE int output = console[1];
    monitor->console = console[0];
    CHECK(fd_set_nonblocking(monitor->console), error, "cannot set up the console");
    CHECK(socket_pair(SOCK_STREAM, &ours, &theirs), error, "cannot make a link to the monitor");
    monitor->pid = process_clone(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET);
    CHECK(monitor->pid, error, "cannot make namespaces for the monitor");
    if (monitor->pid == 0) {
        if (dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0) {
            become_monitor(monitor, argv, lent, theirs, error);
            write_all(STDERR_FILENO, error->text, strlen(error->text));
        }
        _exit(EXIT_FAILURE);
    }
    fd_close(&theirs);
    fd_close(&output);
    socket_receive(ours, &(char){0}, 1, &received);
    monitor->listener = fds_shift(&received);
    return monitor->listener < 0 ? monitor_lost(monitor, error) : 0;
}

/* Keeps the first complaint of the guest's, or else its first panic, or else the last line. */
static void end_line(struct monitor *monitor) {
    const char *complaint = strstr(monitor->line, GUEST_COMPLAINT), *panic = strstr(monitor->line, PANIC);
    bool is_outranked = after_prefix(monitor->telling, GUEST_COMPLAINT) ||
                        (!complaint && after_prefix(monitor->telling, PANIC));
    if (*monitor->line && !is_outranked)
        snprintf(monitor->telling, sizeof monitor->telling, "%s", complaint ?: panic ?: monitor->line);
    memset(monitor->line, 0, sizeof monitor->line);
}

bool monitor_read_console(struct monitor *monitor) {
    /* Bounded, so that a guest which floods its console cannot hold the caller. */
    for (int round = 0; round < 64; round++) {
        char text[4096];
        ssize_t size = read(monitor->console, text, sizeof text);
        if (size <= 0)
            return size < 0 && (errno == EAGAIN || errno == EINTR);
        for (const char *at = text; at < text + size; at++) {
            size_t length = strlen(monitor->line);
            if (*at == '\n' || *at == '\r' || !*at)
                end_line(monitor);
            else if (length < CONSOLE_LINE_MAX)
                monitor->line[length] = *at;
        }
    }
    return true;
}

int monitor_explain(struct monitor *monitor, const char *what, struct error *error) {
    AUTO(buffer_free) struct buffer shown = {0};
    monitor_read_console(monitor);
    end_line(monitor);
    text_add_safe(&shown, monitor->telling);
    error_set(error, 0, "%s%s%s", what, shown.size ? ": " : "", buffer_text(&shown));
    return -EIO;
}

static bool names(const struct seccomp_notif *call, const char *path) {
    char text[64] = "";
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
    struct iovec theirs = {(void *)(uintptr_t)call->data.args[call->data.nr == SYS_openat], strlen(path) + 1};
    return process_vm_readv((pid_t)call->pid, &(struct iovec){text, sizeof text - 1}, 1, &theirs, 1, 0) > 0 &&
           streq(text, path);
}

/* A call that is let through still has to pass the mounts and Landlock, so a changed path gains nothing. */
static void answer_call(struct monitor *monitor) {
    struct seccomp_notif call = {0};
    if (ioctl(monitor->listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    AUTO_CLOSE int given = -1;
    if (call.data.nr == SYS_execve) {
        if (monitor->has_executed)
            answer = (struct seccomp_notif_resp){.id = call.id, .error = -EPERM};
        monitor->has_executed = true;
    } else if (names(&call, "/dev/kvm")) {
        given = fd_dup(monitor->launch.kvm);
    } else if (!monitor->launch.is_saving && names(&call, MONITOR_STATE "/" STATE_MEMORY)) {
        given = open_regular(monitor->state, STATE_MEMORY);
    }
    struct seccomp_notif_addfd gift = {
        .id = call.id, .flags = SECCOMP_ADDFD_FLAG_SEND, .srcfd = given, .newfd_flags = O_CLOEXEC};
    if (given < 0 || ioctl(monitor->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift) < 0)
        ioctl(monitor->listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

int monitor_await(struct monitor *monitor, int fd, short events, struct error *error) {
    for (;;) {
        struct pollfd watched[] = {{fd, events}, {monitor->listener, POLLIN}, {monitor->console, POLLIN}};
        int64_t left = monitor->deadline - clock_now();
        if (left <= 0)
            return monitor_explain(
                monitor, monitor->has_booted ? "saving took too long" : "the guest did not come up in time",
                error);
        if (poll(watched, COUNT(watched), fd < 0 ? 1 : (int)(left / MILLISECOND) + 1) < 0 && errno != EINTR)
            return fail(error, last_error(), "cannot wait for the monitor");
        if (watched[1].revents & POLLIN)
            answer_call(monitor);
        else if (watched[1].revents)
            fd_close(&monitor->listener);
        if (watched[2].revents && !monitor_read_console(monitor))
            return monitor_explain(monitor, "the machine stopped", error);
        if (fd < 0 || watched[0].revents)
            return 0;
    }
}

int monitor_lost(struct monitor *monitor, struct error *error) {
    for (int64_t end = clock_now() + SECOND; clock_now() < end;)
        TRY(monitor_await(monitor, -1, 0, error));
    return monitor_explain(monitor, "the monitor closed its connection", error);
}

int monitor_read(struct monitor *monitor, int fd, struct buffer *into, size_t most, struct error *error) {
    char *room = buffer_reserve(into, most);
    TRY(room ? monitor_await(monitor, fd, POLLIN, error) : out_of_memory(error));
    ssize_t size = TEMP_FAILURE_RETRY(read(fd, room, most));
    buffer_commit(into, MAX(size, 0));
    return (int)MAX(size, 0);
}

int monitor_read_more(struct monitor *monitor, int fd, struct buffer *into, size_t most,
                      struct error *error) {
    return monitor_read(monitor, fd, into, most, error) ?: monitor_lost(monitor, error);
}

int monitor_await_guest(struct monitor *monitor, struct error *error) {
    AUTO(buffer_free) struct buffer greeting = {0};
    for (size_t left; (left = strlen(GUEST_GREETING) - greeting.size);)
        TRY(monitor_read_more(monitor, monitor->stream, &greeting, left, error));
    monitor->has_booted = streq(buffer_text(&greeting), GUEST_GREETING);
    if (monitor->launch.is_saving)
        monitor->deadline =
            clock_now() + SAVE_TIME + monitor->launch.memory_mib * SECOND / SAVED_MIB_A_SECOND;
    return monitor->has_booted ? 0 : refuse(error, "the guest's init is not ours");
}

int monitor_start(struct monitor *monitor, struct error *error) {
    enum vmm vmm = monitor->launch.vmm;
    monitor->stream = monitor->console = monitor->sockets = monitor->listener = -EBADF;
    monitor->deadline = clock_now() + (vmm == VMM_QEMU_TCG ? EMULATED_START_TIME : kvm_start_time());
    int result = vmm == VMM_FIRECRACKER ? firecracker_drive(monitor, error) : qemu_drive(monitor, error);
    if (result < 0) {
        process_end(&monitor->pid);
        error_prefix(error, "%s", vmm_names[vmm]);
    }
    fds_close(monitor->trees);
    fd_close(&monitor->sockets);
    fd_close(&monitor->listener);
    return MIN(result, 0);
}
