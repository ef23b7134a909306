/* For a target that changes files. Read-only mounts and Landlock let the process change nothing but a
 * temporary directory and the fuzzer's own files. */
#pragma once

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "base/process.h"
#include "base/tree.h"
#include "fuzz.h"
#include "jail/landlock.h"

static char top_path[] = "/dev/shm/specjail-fuzz-XXXXXX";

static void allow(const struct ruleset *ruleset, const char *path, enum access access) {
    AUTO_CLOSE int fd = open_at(AT_FDCWD, path, O_PATH);
    require(fd == -ENOENT || ruleset_allow(ruleset, fd, access) == 0);
}

static void make_writable(const char *path) {
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
    require(mount_setattr(AT_FDCWD, path, 0, &writable, sizeof writable) == 0);
}

/* Landlock does not guard modes and times. */
static void freeze_the_rest(void) {
    struct mount_attr frozen = {.attr_set = MOUNT_ATTR_RDONLY};
    uid_t uid = getuid();
    gid_t gid = getgid();
    require(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && userns_map_self(uid, gid) == 0);
    require(mount(top_path, top_path, NULL, MS_BIND, NULL) == 0);
    bool has_corpus = mount("build-fuzz", "build-fuzz", NULL, MS_BIND, NULL) == 0;
    require(mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &frozen, sizeof frozen) == 0);
    make_writable(top_path);
    if (has_corpus)
        make_writable("build-fuzz");
}

/* A process outside the ruleset removes the directory, once the fuzzer has ended. */
static void arrange_removal(void) {
    int ends[2];
    char nothing;
    require(pipe2(ends, O_CLOEXEC) == 0);
    if (fork() == 0) {
        close(ends[1]);
        BEST_EFFORT(read(ends[0], &nothing, 1));
        _exit(tree_remove(open_at(AT_FDCWD, "/dev/shm", O_PATH), basename(top_path)) < 0);
    }
}

/* Makes the directory, and opens it. */
static int confine_fuzzer(void) {
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    require(mkdtemp(top_path));
    arrange_removal();
    freeze_the_rest();
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
            ruleset_new(&ruleset, CLOSE_ALL_PORTS, &(struct error){0}) == 0);
    allow(&ruleset, "/", ACCESS_READ);
    allow(&ruleset, "/dev/null", ACCESS_DEVICE);
    allow(&ruleset, top_path, ACCESS_WRITE);
    allow(&ruleset, "build-fuzz", ACCESS_WRITE);
    require(ruleset_enforce(&ruleset) == 0);
    return open_at(AT_FDCWD, top_path, O_RDONLY | O_DIRECTORY);
}
