#include "host/identity.h"

#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/process.h"

/* In the span that systemd's table of uids leaves unused, and above what useradd hands out as subuids. */
#define OWN_IDS 0x7a5b0000U
#define OWN_RANGE 65536U
/* In a container that has only the first 65,536 ids: the one below "nobody". */
#define LAST_FREE_ID 65533U

static bool is_mapped(const char *file, unsigned first, unsigned count) {
    char text[4096];
    if (read_small(AT_FDCWD, file, text, sizeof text) < 0)
        return false;
    for (char *at = text;;) {
        uint64_t start = strtoull(at, &at, 10);
        (void)strtoull(at, &at, 10); /* where the range lies outside */
        uint64_t length = strtoull(at, &at, 10);
        if (!length)
            return false;
        if (start <= first && (uint64_t)first + count <= start + length)
            return true;
    }
}

static bool can_become(unsigned first, unsigned count) {
    return is_mapped("/proc/self/uid_map", first, count) && is_mapped("/proc/self/gid_map", first, count);
}

int identity_choose(struct identity *identity, struct error *error) {
    uid_t uid = geteuid();
    if (uid == 0 && can_become(OWN_IDS, OWN_RANGE)) {
        *identity = (struct identity){.host_uid = OWN_IDS, .host_gid = OWN_IDS, .range = OWN_RANGE};
        return 0;
    }
    if (uid == 0 && can_become(LAST_FREE_ID, 1)) {
        *identity = (struct identity){.host_uid = LAST_FREE_ID, .host_gid = LAST_FREE_ID, .range = 1};
        return 0;
    }
    /* /proc belongs to the host's uid 0, by whatever number this namespace knows it. */
    struct stat proc;
    CHECK(sys(stat("/proc/self/..", &proc)), error, "cannot work without /proc");
    if (proc.st_uid == uid)
        return refuse(error, "the command would be the host's root, since this user namespace has no other "
                             "uid to give it; run specjail outside the namespace, or as an ordinary user");
    *identity = (struct identity){.uid = uid, .host_uid = uid, .gid = getegid(), .host_gid = getegid()};
    return 0;
}

void identity_rename(struct identity *identity, uid_t uid, gid_t gid) {
    identity->uid = uid;
    identity->gid = gid;
    identity->range = MIN(identity->range, 1);
}

/* Maps `owner` to the first of the range. It trades places with id 0, and the others keep their offsets. */
static int write_map(pid_t pid, const char *file, unsigned owner, unsigned first, unsigned range) {
    AUTO(buffer_free) struct buffer map = {0};
    buffer_addf(&map, "%u %u 1\n", owner, first);
    if (owner && owner < range)
        buffer_addf(&map, "0 %u 1\n", first + owner);
    if (MIN(owner, range) > 1)
        buffer_addf(&map, "1 %u %u\n", first + 1, MIN(owner, range) - 1);
    if (owner < range - 1)
        buffer_addf(&map, "%u %u %u\n", owner + 1, first + owner + 1, range - owner - 1);
    return buffer_status(&map)
               ?: write_setting(AT_FDCWD, short_format("/proc/%d/%s", pid, file).text, map.data);
}

static int write_maps(const struct identity *identity, pid_t pid, uid_t uid, gid_t gid) {
    return write_map(pid, "uid_map", uid, identity->host_uid, identity->range)
               ?: write_map(pid, "gid_map", gid, identity->host_gid, identity->range);
}

static int namespace_failure(int code, struct error *error) {
    const char *why = code == -ENOSPC   ? "a limit in /proc/sys/user is 0 or has been reached"
                      : code == -EINVAL ? "this kernel was built without them"
                      : code == -EPERM || code == -EACCES || code == -ENOSYS
                          ? "this system or container forbids them"
                          : strerror(-code);
    return refuse(error, "cannot create user namespaces: %s; run 'specjail doctor' for the fix", why);
}

/* A process may map its own uid by itself. Any other map takes CAP_SETUID in the parent namespace
 * (user_namespaces(7)), which the child has just left, so it waits on a pipe while the parent writes that. */
int identity_clone(const struct identity *identity, int flags, pid_t *pid, struct error *error) {
    int ends[2];
    CHECK(sys(pipe2(ends, O_CLOEXEC)), error, "cannot make a pipe");
    AUTO_CLOSE int waiting = ends[0], mapped = ends[1];
    if ((*pid = process_clone(flags | CLONE_NEWUSER)) < 0)
        return namespace_failure(*pid, error);
    if (!identity_is_shifted(identity))
        return 0;
    if (*pid == 0) {
        fd_close(&mapped);
        if (read_full(waiting, &(char){0}, 1) != 1)
            _exit(EXIT_FAILURE);
        return 0;
    }
    CHECK(write_maps(identity, *pid, identity->uid, identity->gid) ?: write_all(mapped, "", 1), error,
          "cannot give the sandbox a uid of its own");
    return 0;
}

static int set_ids(const struct identity *identity) {
    if (!identity_is_shifted(identity))
        return userns_map(identity->uid, identity->gid, identity->host_uid, identity->host_gid);
    if (getgroups(0, NULL) != 0)
        TRY(sys(setgroups(0, NULL)));
    TRY(sys(setresgid(identity->gid, identity->gid, identity->gid)));
    return sys(setresuid(identity->uid, identity->uid, identity->uid));
}

int identity_assume(const struct identity *identity, struct error *error) {
    /* A change of ids clears the parent-death signal (prctl(2)), so that is set after it. */
    int result = set_ids(identity) ?: sys(prctl(PR_SET_PDEATHSIG, SIGKILL));
    return result < 0 ? namespace_failure(result, error) : 0;
}

static int leave_at_once(void *unused) {
    return 0;
}

/* A user namespace lasts as long as the zombie of the process that made it, and then as its descriptor. */
static int open_mapping(const struct identity *identity, const struct stat *owner) {
    _Alignas(16) char stack[16 * KIB];
    pid_t pid = sys(clone(leave_at_once, stack + sizeof stack, CLONE_NEWUSER | CLONE_VM | CLONE_VFORK, NULL));
    TRY(pid);
    struct short_text path = short_format("/proc/%d/ns/user", pid);
    int result =
        write_maps(identity, pid, owner->st_uid, owner->st_gid) ?: open_at(AT_FDCWD, path.text, O_RDONLY);
    waitpid(pid, NULL, __WALL);
    return result;
}

int identity_lend(const struct identity *identity, int tree, const struct stat *owner) {
    AUTO_CLOSE int mapping = open_mapping(identity, owner);
    TRY(mapping);
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = mapping};
    return sys(mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof attributes));
}

unsigned identity_lend_but_one(const struct identity *identity, int tree, const struct stat *owner) {
    struct identity all_but_last = *identity;
    all_but_last.range--;
    return all_but_last.range && identity_lend(&all_but_last, tree, owner) == 0 ? all_but_last.range : 0;
}

int identity_give(const struct identity *identity, int fd) {
    return identity_is_shifted(identity) ? sys(fchown(fd, identity->host_uid, identity->host_gid)) : 0;
}
