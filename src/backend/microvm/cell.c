#include "backend/microvm/cell.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "backend/microvm/seccomp_monitor.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "jail/confine.h"
#include "jail/landlock.h"
#include "jail/mount_steps.h"

#define MAX_LENT 4
#define FIRST_LENT 3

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

enum {
    PLACE_STATE,
    PLACE_IMAGE,
    PLACE_PROGRAM,
    PLACE_OTHERS,
    PLACES = PLACE_OTHERS + COUNT(system_places) + COUNT(own_places)
};

/* Where a place is in the cell. False if this plan has no use for it. */
static bool locate(const struct cell_plan *plan, size_t place, char path[PATH_MAX]) {
    const char *const fixed[] = {CELL_STATE, CELL_GUEST, plan->program};
    size_t own = PLACE_OTHERS + COUNT(system_places);
    snprintf(path, PATH_MAX, "%s",
             place < PLACE_OTHERS ? fixed[place]
             : place < own        ? system_places[place - PLACE_OTHERS]
                                  : plan->program);
    if (place < own)
        return place != PLACE_STATE || plan->state;
    path_to_parent(path);
    path_to_parent(path);
    if (streq(path, "/") || streq(path, "/usr") || !after_prefix(path_last_name(plan->program), "qemu"))
        return false;
    snprintf(path + strlen(path), PATH_MAX - strlen(path), "/%s", own_places[place - own]);
    return true;
}

static int copy_tree(const char *path, bool is_writable) {
    AUTO_CLOSE int tree = sys(open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
    struct mount_attr change = {.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                                            (is_writable ? 0 : MOUNT_ATTR_RDONLY),
                                .propagation = MS_PRIVATE};
    TRY(tree);
    TRY(sys(mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change)));
    return fd_take(&tree);
}

/* One descriptor for /dev/kvm and one for each place, with an end of a pipe for whatever is absent. */
int cell_gather(const struct cell_plan *plan, struct fds *kept, struct error *error) {
    int ends[2];
    CHECK(sys(pipe2(ends, O_CLOEXEC)), error, "cannot make a pipe");
    close(ends[1]);
    AUTO_CLOSE int absent = ends[0];
    CHECK(fds_add(kept, fd_dup(plan->kvm < 0 ? absent : plan->kvm)), error, "cannot keep /dev/kvm");
    for (size_t place = 0; place < PLACES; place++) {
        char path[PATH_MAX];
        bool is_used = locate(plan, place, path);
        const char *source = place == PLACE_STATE ? plan->state : place == PLACE_IMAGE ? plan->image : path;
        int tree = is_used ? copy_tree(source, place == PLACE_STATE && plan->is_saving) : fd_dup(absent);
        if (place >= PLACE_OTHERS && (tree == -ENOENT || tree == -EACCES))
            tree = fd_dup(absent);
        CHECK(fds_add(kept, tree), error, "cannot show %s to the monitor", is_used ? source : path);
    }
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
    if (S_ISFIFO(status.st_mode))
        return 0;
    AUTO_CLOSE int target = mount_point(root, path, S_ISDIR(status.st_mode));
    return mount_attach(tree, target);
}

static int enter_root(const struct cell *cell, const struct cell_plan *plan, const struct fds *trees) {
    AUTO_CLOSE int root = new_tmpfs();
    TRY(root);
    TRY(sys(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)));
    TRY(sys(move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH)));
    TRY(attach(root, CELL_SOCKETS, cell->sockets));
    /* Backwards, so that nothing covers the program. */
    for (size_t place = trees->count; place--;) {
        char path[PATH_MAX];
        TRY(locate(plan, place, path) ? attach(root, path, trees->items[place]) : 0);
    }
    return mount_pivot(root);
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

/* It may read its own root, make sockets in CELL_SOCKETS, and while it saves, write the files that exist in
 * CELL_STATE. Returns the filter's listener. */
static int confine_monitor(bool is_saving, struct error *error) {
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    AUTO_CLOSE int sockets = open_canonical(CELL_SOCKETS, O_PATH);
    struct filter filter;
    TRY(confine_core_dumps(error));
    TRY(confine_no_new_privs(error));
    TRY(confine_undumpable(error));
    TRY(ruleset_new(&ruleset, CLOSE_ALL_PORTS, error));
    CHECK(allow_path(&ruleset, "/", ACCESS_READ), error, "cannot add a Landlock rule for /");
    CHECK(ruleset_allow_sockets(&ruleset, sockets), error, "cannot add a Landlock rule for " CELL_SOCKETS);
    if (is_saving)
        CHECK(allow_path(&ruleset, CELL_STATE, ACCESS_DEVICE), error,
              "cannot add a Landlock rule for " CELL_STATE);
    CHECK(ruleset_enforce(&ruleset), error, "cannot apply Landlock");
    TRY(confine_capabilities(KEEP_NO_CAPABILITY, error));
    filter_compile_monitor(&filter);
    int listener = filter_load_listening(&filter);
    CHECK(listener, error, "cannot load the seccomp filter");
    return listener;
}

static int become_monitor(const struct cell *cell, const struct cell_plan *plan, const struct fds *trees,
                          char *const *argv, const struct fds *lent, int report, struct error *error) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* If the parent is dead already, the listener goes unanswered and the execve() fails. */
    CHECK(sys(prctl(PR_SET_PDEATHSIG, SIGKILL)), error, "cannot tie the monitor to the jail");
    CHECK(enter_root(cell, plan, trees), error, "cannot make the monitor's root directory");
    CHECK(arrange_descriptors(lent, &report), error, "cannot arrange the monitor's descriptors");
    int listener = confine_monitor(plan->is_saving, error);
    TRY(listener);
    CHECK(socket_send(report, "", 1, &(struct fds){&listener, 1}), error, "cannot pass the listener on");
    close(listener);
    execve(plan->program, argv, (char *[]){NULL});
    return fail(error, last_error(), "cannot execute %s", plan->program);
}

static int take_gathered(struct cell *cell, struct fds *kept, struct fds *trees) {
    TRY(cell->kvm = fds_shift(kept));
    for (size_t place = 0; place < PLACES; place++) {
        TRY(fds_add(trees, fds_shift(kept)));
        TRY(place == PLACE_STATE ? cell->state = fd_dup(trees->items[place]) : 0);
    }
    return cell->sockets = new_tmpfs();
}

int cell_start(struct cell *cell, const struct cell_plan *plan, struct fds *kept, char *const *argv,
               const struct fds *lent, struct error *error) {
    AUTO(fds_close) struct fds trees = {0};
    AUTO(fds_close) struct fds received = {0};
    struct machine *machine = cell->machine;
    int console[2], report[2];
    cell->is_saving = plan->is_saving;
    CHECK(lent->count > MAX_LENT ? -EMFILE : take_gathered(cell, kept, &trees), error,
          "cannot prepare the monitor's files");
    if (plan->kvm < 0)
        fd_close(&cell->kvm);
    CHECK(sys(pipe2(console, O_CLOEXEC)), error, "cannot make a pipe");
    AUTO_CLOSE int output = console[1];
    machine->console = console[0];
    CHECK(fd_set_nonblocking(machine->console), error, "cannot set up the console");
    CHECK(sys(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, report)), error,
          "cannot make a link to the monitor");
    AUTO_CLOSE int ours = report[0];
    pid_t pid = process_clone(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET);
    if (pid == 0) {
        if (dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0) {
            become_monitor(cell, plan, &trees, argv, lent, report[1], error);
            write_all(STDERR_FILENO, error->text, strlen(error->text));
        }
        _exit(EXIT_FAILURE);
    }
    close(report[1]);
    fd_close(&output);
    CHECK(pid, error, "cannot make namespaces for the monitor");
    machine->pid = pid;
    socket_receive(ours, &(char){0}, 1, &received);
    cell->listener = fds_shift(&received);
    return cell->listener < 0 ? cell_lost(cell, error) : 0;
}

static bool names(const struct seccomp_notif *call, const char *path) {
    char text[64] = "";
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
    struct iovec theirs = {(void *)(uintptr_t)call->data.args[call->data.nr == SYS_openat], strlen(path) + 1};
    return process_vm_readv((pid_t)call->pid, &(struct iovec){text, sizeof text - 1}, 1, &theirs, 1, 0) > 0 &&
           streq(text, path);
}

/* A call that is let through still has to pass the mounts and Landlock, so a changed path gains nothing. */
static void answer_call(struct cell *cell) {
    struct seccomp_notif call = {0};
    if (ioctl(cell->listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    AUTO_CLOSE int given = -1;
    if (call.data.nr == SYS_execve) {
        if (cell->has_executed)
            answer = (struct seccomp_notif_resp){.id = call.id, .error = -EPERM};
        cell->has_executed = true;
    } else if (names(&call, "/dev/kvm")) {
        given = fd_dup(cell->kvm);
    } else if (!cell->is_saving && names(&call, CELL_STATE "/" STATE_MEMORY)) {
        given = open_regular(cell->state, STATE_MEMORY);
    }
    struct seccomp_notif_addfd gift = {
        .id = call.id, .flags = SECCOMP_ADDFD_FLAG_SEND, .srcfd = given, .newfd_flags = O_CLOEXEC};
    if (given < 0 || ioctl(cell->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift) < 0)
        ioctl(cell->listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

static int stopped(struct cell *cell, const char *how, struct error *error) {
    error_set(error, 0, "%s", how);
    machine_explain(cell->machine, error);
    return -EIO;
}

int cell_await(struct cell *cell, int fd, short events, struct error *error) {
    for (;;) {
        struct pollfd watched[] = {{fd, events}, {cell->listener, POLLIN}, {cell->machine->console, POLLIN}};
        int64_t left = cell->deadline - clock_now();
        if (left <= 0)
            return stopped(cell, "the guest did not come up in time", error);
        if (poll(watched, COUNT(watched), fd < 0 ? 1 : (int)(left / MILLISECOND) + 1) < 0 && errno != EINTR)
            return fail(error, last_error(), "cannot wait for the monitor");
        if (watched[1].revents & POLLIN)
            answer_call(cell);
        else if (watched[1].revents)
            fd_close(&cell->listener);
        if (watched[2].revents && !machine_read_console(cell->machine))
            return stopped(cell, "the machine stopped", error);
        if (fd < 0 || watched[0].revents)
            return 0;
    }
}

int cell_lost(struct cell *cell, struct error *error) {
    for (int64_t end = clock_now() + SECOND; clock_now() < end;)
        TRY(cell_await(cell, -1, 0, error));
    return stopped(cell, "the monitor closed its connection", error);
}

int cell_read(struct cell *cell, int fd, struct buffer *into, size_t most, struct error *error) {
    char *room = buffer_reserve(into, most);
    TRY(room ? cell_await(cell, fd, POLLIN, error) : out_of_memory(error));
    ssize_t size = TEMP_FAILURE_RETRY(read(fd, room, most));
    buffer_commit(into, MAX(size, 0));
    return (int)MAX(size, 0);
}

int cell_read_more(struct cell *cell, int fd, struct buffer *into, size_t most, struct error *error) {
    return cell_read(cell, fd, into, most, error) ?: cell_lost(cell, error);
}

void cell_close(struct cell *cell) {
    fd_close(&cell->sockets);
    fd_close(&cell->state);
    fd_close(&cell->listener);
    fd_close(&cell->kvm);
}
