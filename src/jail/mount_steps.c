#include "jail/mount_steps.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/path.h"
#include "base/socket.h"
#include "base/tree.h"

#define SAFE (MS_NOSUID | MS_NODEV | MS_NOEXEC)
/* All devpts mounts draw on one pool of 4,096 terminals. */
#define DEVPTS_OPTIONS "newinstance,ptmxmode=0666,mode=0620,max=256"

static int make_name(int directory, const char *name, bool is_directory) {
    int made = is_directory ? mkdirat(directory, name, 0755) : mknodat(directory, name, S_IFREG | 0600, 0);
    if (made < 0 && errno != EEXIST)
        return last_error();
    return open_beneath(directory, name, O_PATH | (is_directory ? O_DIRECTORY : 0));
}

int mount_point(int root, const char *path, bool is_directory) {
    AUTO_CLOSE int at = open_beneath(root, path[1] ? path + 1 : ".", O_PATH);
    if (at != -ENOENT)
        return fd_take(&at);
    AUTO_FREE char *existing = xstrdup(path);
    while (at == -ENOENT && path_to_parent(existing) && existing[1])
        at = open_beneath(root, existing + 1, O_PATH | O_DIRECTORY);
    if (at < 0 && at != -ENOENT)
        return at;
    for (path = path_below(path, existing); *path; path += *path == '/') {
        char name[NAME_MAX + 1];
        int length = (int)strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", length, path);
        path += length;
        int next = make_name(at < 0 ? root : at, name, *path || is_directory);
        TRY(next);
        fd_close(&at);
        at = next;
    }
    return fd_take(&at);
}

int mount_attach(int tree, int target) {
    TRY(target);
    return sys(move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH));
}

int mount_clone(int directory, const char *path, uint64_t attributes) {
    AUTO_CLOSE int tree =
        sys(open_tree(directory, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE));
    TRY(tree);
    struct mount_attr change = {.attr_set = attributes | MOUNT_ATTR_NOSUID, .propagation = MS_PRIVATE};
    TRY(sys(mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change)));
    return fd_take(&tree);
}

int mount_bind(int source, int target, uint64_t attributes) {
    TRY(source);
    AUTO_CLOSE int tree = mount_clone(source, "", attributes);
    return tree < 0 ? tree : mount_attach(tree, target);
}

int mount_seal(int mount) {
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};
    TRY(mount);
    return sys(mount_setattr(mount, "", AT_EMPTY_PATH, &change, sizeof change));
}

/* pivot_root(new, old) moves the present root mount to `old`, which must lie at or below `new`. With "." for
 * both, no directory is needed for it: the old root ends up stacked on top of the new one, at the same place.
 * umount2(".") takes the topmost mount there, so it detaches the old root with all of the host's mounts below
 * it (pivot_root(2), "NOTES"). MNT_DETACH is needed because our own descriptors keep those busy. From then on
 * no path leads to them, not even for a process with every capability. */
int mount_pivot(int root) {
    TRY(sys(fchdir(root)));
    TRY(sys(syscall(SYS_pivot_root, ".", ".")));
    TRY(sys(umount2(".", MNT_DETACH)));
    return sys(chdir("/"));
}

/* The top of an overlay has the mode and times of its upper layer, so that takes after the lower one. */
static int make_upper(int lower, int store, const char *name, bool keeps_upper) {
    struct stat status;
    if (keeps_upper && is_directory(store, name))
        return open_beneath(store, name, O_RDONLY | O_DIRECTORY);
    TRY(sys(fstat(lower, &status)));
    AUTO_CLOSE int upper = open_or_make_directory(store, name, 0700);
    TRY(upper);
    TRY(sys(futimens(upper, (struct timespec[]){status.st_atim, status.st_mtim})));
    TRY(sys(fchmod(upper, status.st_mode & 07777)));
    return fd_take(&upper);
}

static int make_work(int store, const char *upper_name) {
    char name[64];
    snprintf(name, sizeof name, "%s.work", upper_name);
    /* A volatile overlay leaves a marker behind that forbids mounting it again. */
    if (mkdirat(store, name, 0700) < 0)
        TRY(tree_remove(store, name) ?: sys(mkdirat(store, name, 0700)));
    return open_beneath(store, name, O_PATH | O_DIRECTORY);
}

int mount_overlay(int lower, int store, const char *name, const char *middle_name, bool keeps_upper,
                  int target) {
    char options[256];
    AUTO_CLOSE int upper = make_upper(lower, store, name, keeps_upper);
    TRY(upper);
    AUTO_CLOSE int work = make_work(store, name);
    TRY(work);
    AUTO_CLOSE int middle = middle_name ? open_beneath(store, middle_name, O_PATH | O_DIRECTORY) : -ENOENT;
    TRY(middle_name ? middle : 0);
    /* In a user namespace overlayfs may not write trusted.* attributes, so "userxattr" has it use user.*.
     * Without "volatile", unmounting would sync the whole file system that holds the scratch. With
     * noatime a copied-up file keeps its original's access time, by which changes/origins.h knows it. */
    snprintf(options, sizeof options, "lowerdir=%s%s%s,upperdir=%s,workdir=%s,userxattr,volatile",
             middle_name ? fd_path(middle).text : "", middle_name ? ":" : "", fd_path(lower).text,
             fd_path(upper).text, fd_path(work).text);
    return sys(
        mount("specjail", fd_path(target).text, "overlay", MS_NOSUID | MS_NODEV | MS_NOATIME, options));
}

int mount_ro_overlay(int lower, int empty, int target) {
    char options[128];
    TRY(empty);
    snprintf(options, sizeof options, "lowerdir=%s:%s,userxattr", fd_path(lower).text, fd_path(empty).text);
    return sys(mount("specjail", fd_path(target).text, "overlay", MS_NOSUID | MS_NODEV | MS_RDONLY, options));
}

/* Each call returns the id from before it, and has no other way to fail. */
static int act_as(unsigned id) {
    setfsgid(id);
    setfsuid(id);
    return (unsigned)setfsgid(-1) == id && (unsigned)setfsuid(-1) == id ? 0 : -EPERM;
}

/* Overlayfs keeps its mounter's credentials, and checks each access to a layer against them as well
 * (overlayfs.rst, "Permission model"). setfsuid() away from 0 drops CAP_DAC_OVERRIDE and its like from the
 * effective set, so the overlay can read only what `id` can. It also clears the parent-death signal. */
int mount_ro_overlay_as(unsigned id, int lower, int empty, int target) {
    int death_signal;
    TRY(empty);
    TRY(sys(chmod(fd_path(empty).text, 0755)));
    TRY(sys(prctl(PR_GET_PDEATHSIG, &death_signal)));
    int result = act_as(id) ?: mount_ro_overlay(lower, empty, target);
    return act_as(0) ?: sys(prctl(PR_SET_PDEATHSIG, death_signal)) ?: result;
}

int mount_hand_out(int mount, int socket) {
    struct statfs system;
    TRY(mount < 0 ? mount : sys(fstatfs(mount, &system)));
    if (system.f_type != OVERLAYFS_SUPER_MAGIC)
        return 0;
    AUTO_CLOSE int context = sys(fspick(mount, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH));
    TRY(context);
    TRY(socket_send(socket, &(bool){system.f_flags & ST_RDONLY}, 1, &(struct fds){&context, 1}));
    return 0;
}

int mount_memory_store(int root) {
    AUTO_CLOSE int shm = open_beneath(root, "dev/shm", O_PATH | O_DIRECTORY);
    TRY(shm);
    AUTO_CLOSE int shown = open_or_make_directory(shm, "shown", 01777);
    TRY(mount_bind(shown, shm, 0));
    return fd_take(&shm);
}

static int mount_new(int root, const char *path, const char *type, unsigned long flags, const char *options) {
    AUTO_CLOSE int target = mount_point(root, path, true);
    return target < 0 ? target : sys(mount(type, fd_path(target).text, type, flags, options));
}

static int bind_host(int root, const char *path, bool is_directory) {
    AUTO_CLOSE int source = open_at(AT_FDCWD, path, O_PATH);
    TRY(source);
    AUTO_CLOSE int target = mount_point(root, path, is_directory);
    /* A device can still be written on a read-only mount, but its mode and times cannot. */
    return mount_bind(source, target, MOUNT_ATTR_RDONLY);
}

static int make_dev_links(int root) {
    static const struct {
        const char *path, *target;
    } links[] = {{"dev/fd", "/proc/self/fd"},
                 {"dev/stdin", "/proc/self/fd/0"},
                 {"dev/stdout", "/proc/self/fd/1"},
                 {"dev/stderr", "/proc/self/fd/2"},
                 {"dev/ptmx", "pts/ptmx"}};
    FOR_TABLE(link, links)
        TRY(sys(symlinkat(link->target, root, link->path)));
    return 0;
}

static int mount_dev(int root, uint64_t shm_size) {
    static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                          "/dev/random", "/dev/urandom", "/dev/tty"};
    char options[96];
    FOR_TABLE(device, devices)
        TRY(bind_host(root, *device, false));
    TRY(make_dev_links(root));
    TRY(mount_new(root, "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, DEVPTS_OPTIONS));
    snprintf(options, sizeof options, "mode=1777,size=%" PRIu64 ",nr_inodes=65536", shm_size);
    return mount_new(root, "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, options);
}

int mount_proc_and_dev(int root, uint64_t shm_size, struct error *error) {
    int result = mount_new(root, "/proc", "proc", SAFE, NULL);
    if (result == -EPERM)
        return refuse(error, "cannot mount a private /proc, because parts of this one are covered; start the "
                             "container with --security-opt systempaths=unconfined (Podman: unmask=ALL)");
    CHECK(result, error, "cannot mount /proc");
    CHECK(mount_dev(root, shm_size), error, "cannot set up /dev");
    return 0;
}

void mount_sys(int root) {
    /* Where a container covers parts of /sys, runtimes still get the part from which they count processors.
     */
    if (mount_new(root, "/sys", "sysfs", SAFE | MS_RDONLY, NULL) < 0)
        bind_host(root, "/sys/devices/system/cpu", true);
}
