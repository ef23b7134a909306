#include "proxy/token_locks.h"

#include <poll.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/fd.h"

#define RETRY_MS 20
/* A holder renews its directory's time every few seconds. */
#define ABANDONED_AFTER (60 * SECOND)

static int wait_to_retry(int64_t deadline) {
    poll(NULL, 0, RETRY_MS);
    return clock_now() < deadline ? 0 : -ETIMEDOUT;
}

static int take_file(struct token_locks *locks, int file, int64_t deadline) {
    TRY(fds_add(&locks->files, file));
    while (flock(file, LOCK_EX | LOCK_NB) < 0) {
        TRY(errno == EWOULDBLOCK ? wait_to_retry(deadline) : last_error());
        token_locks_renew(locks);
    }
    return 0;
}

/* The protocol of npm's proper-lockfile: whoever makes the directory has the lock. */
static int take_directory(struct token_locks *locks, const char *name, int64_t deadline) {
    for (struct stat status; mkdirat(locks->directory, name, 0700) < 0;) {
        TRY(errno == EEXIST ? wait_to_retry(deadline) : last_error());
        token_locks_renew(locks);
        if (fstatat(locks->directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            status_time(status.st_mtim) < clock_read(CLOCK_REALTIME) - ABANDONED_AFTER)
            unlinkat(locks->directory, name, AT_REMOVEDIR);
    }
    strings_add(&locks->directories, name);
    return 0;
}

int token_locks_take(struct token_locks *locks, int directory, int theirs, const struct login_terms *terms,
                     int64_t deadline) {
    locks->directory = theirs;
    /* NFS locks nothing that is not open for writing, so there it takes a file. */
    int result = take_file(locks, open_at(directory, ".", O_RDONLY | O_DIRECTORY), deadline);
    if (result == -EBADF || result == -ENOLCK)
        result = take_file(locks, open_beneath(directory, ".specjail.lock", O_RDWR | O_CREAT), deadline);
    TRY(result);
    FOR_EACH(name, &terms->lock_directories)
        TRY(take_directory(locks, *name, deadline));
    FOR_EACH(name, &terms->lock_files)
        TRY(take_file(locks, open_beneath(theirs, *name, O_RDWR | O_CREAT | O_NONBLOCK), deadline));
    return 0;
}

void token_locks_renew(const struct token_locks *locks) {
    FOR_EACH(name, &locks->directories)
        utimensat(locks->directory, *name, NULL, AT_SYMLINK_NOFOLLOW);
}

void token_locks_release(struct token_locks *locks) {
    FOR_EACH(name, &locks->directories)
        unlinkat(locks->directory, *name, AT_REMOVEDIR);
    strings_free(&locks->directories);
    fds_close(&locks->files);
}
