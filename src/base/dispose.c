#include "base/dispose.h"

#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "base/tree.h"

/* How many names are removed while the caller waits. What has been renamed is out of the way already. */
#define INLINE_BUDGET 2000
#define RENAMED_BUDGET 200
/* Removing a name costs far more than counting it, so after this many the rest are counted first. */
#define UNCOUNTED 50
#define REAPER_SECONDS 600

static int lock_with(int parent, const char *name, int operation) {
    AUTO_CLOSE int fd = open_beneath(parent, name, O_RDONLY | O_DIRECTORY);
    struct stat locked, named;
    TRY(fd);
    TRY(sys(TEMP_FAILURE_RETRY(flock(fd, operation))));
    /* The last holder may have removed it, and somebody else made another of its name. */
    TRY(sys(fstat(fd, &locked)));
    TRY(sys(fstatat(parent, name, &named, AT_SYMLINK_NOFOLLOW)));
    return same_inode(&locked, &named) ? fd_take(&fd) : -ENOENT;
}

int lock_directory(int parent, const char *name) {
    return lock_with(parent, name, LOCK_EX | LOCK_NB);
}

int share_directory(int parent, const char *name) {
    return lock_with(parent, name, LOCK_SH);
}

int make_locked_directory(int parent, const char *name) {
    int fd = -ENOENT;
    for (int attempt = 0; attempt < 100 && fd == -ENOENT; attempt++) {
        if (mkdirat(parent, name, 0700) < 0 && errno != EEXIST)
            return last_error();
        fd = lock_with(parent, name, LOCK_EX);
    }
    return fd;
}

/* SIGALRM ends a daemon that would otherwise hang on, as on a file system that no longer answers. */
int limit_lifetime(struct helper_job *job, struct error *error) {
    signal(SIGALRM, SIG_DFL);
    alarm(REAPER_SECONDS);
    return 0;
}

int reaper_main(struct helper_job *job, struct error *error) {
    AUTO_FREE char *name = read_string(&job->input);
    return reader_finish(&job->input) ?: tree_remove(fds_shift(&job->fds), name);
}

/* It holds `lock` until it is done. If it cannot start, a later call finds the directory unlocked. */
static void start_reaper(int parent, const char *name, int lock) {
    AUTO(buffer_free) struct buffer input = {0};
    struct error ignored;
    buffer_put_string(&input, name);
    helper_call(&(struct helper_request){"reaper", &input, (int[]){parent, lock}, 2}, NULL, &ignored);
}

int move_to_trash(int parent, const char *name, char trash[NAME_MAX + 1]) {
    snprintf(trash, NAME_MAX + 1, "%s%s", name, ends_with(name, TRASH_SUFFIX) ? "" : TRASH_SUFFIX);
    return sys(renameat(parent, name, parent, trash));
}

void dispose(int parent, const char *name, int lock) {
    char trash[NAME_MAX + 1];
    size_t budget = (ends_with(name, TRASH_SUFFIX) ? RENAMED_BUDGET : INLINE_BUDGET) - UNCOUNTED;
    if (tree_remove_small(parent, name, UNCOUNTED) == -E2BIG &&
        (tree_exceeds(parent, name, budget) || tree_remove_small(parent, name, budget) == -E2BIG))
        start_reaper(parent, move_to_trash(parent, name, trash) == 0 ? trash : name, lock);
}

void dispose_mount(int mount, int layers) {
    AUTO_CLOSE int held = mount;
    if (held < 0 || !tree_exceeds(layers, ".", INLINE_BUDGET))
        return;
    AUTO_CLOSE int us = sys(syscall(SYS_pidfd_open, getpid(), 0));
    struct error ignored;
    if (us >= 0)
        helper_call(&(struct helper_request){"unmount", NULL, (int[]){us, held}, 2}, NULL, &ignored);
}

/* The first descriptor is the caller's pidfd. The second holds the mounts until this process exits. */
int unmount_main(struct helper_job *job, struct error *error) {
    return fd_wait_readable(fds_shift(&job->fds), 0);
}

int dispose_atomically(int parent, const char *name) {
    char trash[NAME_MAX + 1];
    int result = move_to_trash(parent, name, trash);
    if (result == -ENOTEMPTY)
        result = tree_remove(parent, trash) ?: move_to_trash(parent, name, trash);
    TRY(result);
    AUTO_CLOSE int lock = lock_directory(parent, trash);
    dispose(parent, trash, lock);
    return 0;
}

void dispose_leftovers(int parent, const char *suffix) {
    AUTO(strings_free) struct strings names = {0};
    directory_list(parent, &names);
    FOR_EACH(name, &names) {
        AUTO_CLOSE int lock = ends_with(*name, suffix) ? lock_directory(parent, *name) : -ENOENT;
        if (lock >= 0)
            dispose(parent, *name, lock);
    }
}
