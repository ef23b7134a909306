/* The locks under which a login is refreshed: specjail's own, which is flock() on the file's directory, and
 * those that the login's program takes. */
#pragma once

#include "base/socket.h"
#include "policy/login_files.h"

/* A zeroed one holds none. */
struct token_locks {
    int directory; /* borrowed */
    struct fds files;
    struct strings directories;
};

/* `theirs` is the directory of the program's locks, which is another if the file is a link. -ETIMEDOUT at
 * `deadline`. The caller releases them whatever the result. */
int token_locks_take(struct token_locks *locks, int directory, int theirs, const struct login_terms *terms,
                     int64_t deadline);
/* Every few seconds, or the program takes a lock directory for abandoned. */
void token_locks_renew(const struct token_locks *locks);
void token_locks_release(struct token_locks *locks);
