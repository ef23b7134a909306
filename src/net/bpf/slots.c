#include "net/bpf/slots.h"

#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "net/bpf/programs.h"

/* systemd lets only root into /sys/fs/bpf. */
#define PINS "/run/specjail-ebpf"
#define SLOTS_NAME "specjail-ebpf"
#define MAX_DEPTH 8
#define AGAIN "run `sudo specjail setup ebpf` again"

static struct short_text pin_path(uid_t user, const char *name) {
    return short_format(PINS "/%u/%s", user, name);
}

static struct short_text map_path(uid_t user, int slot, const char *map) {
    return pin_path(user, short_format("%d-%s", slot, map).text);
}

static int open_cgroup(int parent, const char *name) {
    return open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
}

static struct short_text slot_name(int slot) {
    return short_format("%d", slot);
}

static int lock_slot(int top, int slot) {
    AUTO_CLOSE int fd = open_cgroup(top, slot_name(slot).text);
    TRY(fd);
    TRY(sys(flock(fd, LOCK_EX | LOCK_NB)));
    return fd_take(&fd);
}

bool slots_exist(uid_t user) {
    struct stat status;
    return lstat(pin_path(user, "cgroup").text, &status) == 0;
}

int slot_claim(struct slot *slot, struct fds *maps, struct error *error) {
    uid_t user = geteuid();
    AUTO_FREE char *format = NULL;
    AUTO_FREE char *path = NULL;
    if (read_link(AT_FDCWD, pin_path(user, "format").text, &format) < 0 || !streq(format, EBPF_FORMAT) ||
        read_link(AT_FDCWD, pin_path(user, "cgroup").text, &path) < 0)
        return refuse(error, "it was set up by another version of specjail; " AGAIN);
    AUTO_CLOSE int top = open_canonical(path, O_RDONLY | O_DIRECTORY);
    for (int number = 0; number < EBPF_SLOTS; number++) {
        AUTO_CLOSE int lock = top < 0 ? top : lock_slot(top, number);
        if (lock == -EWOULDBLOCK)
            continue;
        if (lock < 0)
            return refuse(error, "cannot open the cgroup %s/%d: %s; " AGAIN, path, number, strerror(-lock));
        FOR_TABLE(name, ebpf_map_names)
            CHECK(fds_add(maps, map_open_pinned(map_path(user, number, *name).text)), error, "cannot open %s",
                  map_path(user, number, *name).text);
        slot->cgroup = path_join(path, slot_name(number).text);
        slot->lock = fd_take(&lock);
        return 0;
    }
    return refuse(error, "all %d of this user's filters are in use", EBPF_SLOTS);
}

void slot_release(struct slot *slot) {
    if (slot->cgroup)
        fd_close(&slot->lock);
    free(TAKE(slot->cgroup));
}

/* With the cgroups below it, which killed runs may have left. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static int remove_cgroup(int parent, const char *name, int depth) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int fd = open_cgroup(parent, name);
    if (fd == -ENOENT)
        return 0;
    TRY(fd < 0 ? fd : directory_list(fd, &names));
    FOR_EACH(child, &names)
        if (depth < MAX_DEPTH && is_directory(fd, *child))
            TRY(remove_cgroup(fd, *child, depth + 1));
    return sys(unlinkat(parent, name, AT_REMOVEDIR));
}

static bool is_on(int fd, unsigned long magic) {
    struct statfs system;
    return fstatfs(fd, &system) == 0 && (unsigned long)system.f_type == magic;
}

static int remove_slot_cgroups(int delegated, struct error *error) {
    AUTO(fds_close) struct fds locks = {0};
    AUTO_CLOSE int top = open_cgroup(delegated, SLOTS_NAME);
    for (int number = 0; top >= 0 && number < EBPF_SLOTS; number++)
        if (fds_add(&locks, lock_slot(top, number)) == -EWOULDBLOCK)
            return refuse(error, "a sandbox is using the filter; try again when it has ended");
    CHECK(remove_cgroup(delegated, SLOTS_NAME, 0), error, "cannot remove the cgroup " SLOTS_NAME);
    return 0;
}

int slots_remove(uid_t user, struct error *error) {
    AUTO_FREE char *path = NULL;
    struct short_text pins = pin_path(user, "");
    if (read_link(AT_FDCWD, pin_path(user, "cgroup").text, &path) == 0 && path_to_parent(path)) {
        AUTO_CLOSE int delegated = open_canonical(path, O_RDONLY | O_DIRECTORY);
        if (is_on(delegated, CGROUP2_SUPER_MAGIC))
            TRY(remove_slot_cgroups(delegated, error));
    }
    umount2(pins.text, MNT_DETACH);
    if (rmdir(pins.text) < 0 && errno != ENOENT)
        return fail(error, last_error(), "cannot remove %s", pins.text);
    rmdir(PINS); /* unless another user has some */
    return 0;
}

/* Never one that was there already: programs are attached only to cgroups of our making. */
static int make_cgroup(int parent, const char *name, const struct stat *owner) {
    static const char *const delegated[] = {".", "cgroup.procs", "cgroup.subtree_control"};
    /* Whoever can open a slot can lock it. */
    TRY(sys(mkdirat(parent, name, 0700)));
    AUTO_CLOSE int fd = open_cgroup(parent, name);
    TRY(fd);
    FOR_TABLE(file, delegated)
        TRY(sys(fchownat(fd, *file, owner->st_uid, owner->st_gid, 0)));
    return fd_take(&fd);
}

static int make_slot(int top, int number, const struct stat *owner, struct error *error) {
    AUTO(fds_close) struct fds programs = {0};
    AUTO(fds_close) struct fds maps = {0};
    AUTO_CLOSE int cgroup = make_cgroup(top, slot_name(number).text, owner);
    CHECK(cgroup, error, "cannot make a cgroup");
    TRY(programs_load(&programs, &maps, error));
    TRY(programs_attach(&programs, cgroup, error));
    for (size_t i = 0; i < maps.count; i++) {
        struct short_text path = map_path(owner->st_uid, number, ebpf_map_names[i]);
        CHECK(map_pin(maps.items[i], path.text)
                  ?: sys(chmod(path.text, 0600)) ?: sys(chown(path.text, owner->st_uid, 0)),
              error, "cannot pin %s", path.text);
    }
    return 0;
}

static int mount_pins(uid_t user, const char *cgroup) {
    struct short_text pins = pin_path(user, "");
    if (mkdir(PINS, 0755) < 0 && errno != EEXIST)
        return last_error();
    TRY(sys(chmod(PINS, 0755)) ?: sys(mkdir(pins.text, 0755)));
    TRY(sys(mount("specjail", pins.text, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0755")));
    return sys(symlink(cgroup, pin_path(user, "cgroup").text));
}

static int make_all(int delegated, const char *path, const struct stat *owner, struct error *error) {
    AUTO_FREE char *top_path = path_join(path, SLOTS_NAME);
    CHECK(mount_pins(owner->st_uid, top_path), error, "cannot mount a bpffs in " PINS);
    AUTO_CLOSE int top = make_cgroup(delegated, SLOTS_NAME, owner);
    CHECK(top, error, "cannot make %s", top_path);
    for (int number = 0; number < EBPF_SLOTS; number++)
        TRY(make_slot(top, number, owner, error));
    /* This comes last: a run takes a slot only if this exists, so none takes a half-built one. */
    CHECK(sys(symlink(EBPF_FORMAT, pin_path(owner->st_uid, "format").text)), error, "cannot write in " PINS);
    return 0;
}

int slots_make(uid_t user, const char *delegated, struct error *error) {
    struct stat owner;
    struct error ignored;
    TRY(programs_check_build(error));
    AUTO_FREE char *path = realpath(delegated, NULL);
    AUTO_CLOSE int fd = path ? open_canonical(path, O_RDONLY | O_DIRECTORY) : last_error();
    CHECK(fd < 0 ? fd : sys(fstat(fd, &owner)), error, "cannot open %s", delegated);
    if (!is_on(fd, CGROUP2_SUPER_MAGIC))
        return refuse(error, "%s is not a cgroup of version 2", delegated);
    if (owner.st_uid != user)
        return refuse(error, "%s is not delegated to uid %u: it belongs to uid %u", delegated, user,
                      owner.st_uid);
    TRY(slots_remove(user, error) ?: remove_slot_cgroups(fd, error));
    int result = make_all(fd, path, &owner, error);
    if (result < 0)
        slots_remove(user, &ignored);
    return result;
}
