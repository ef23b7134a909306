/* git changes a ref, its index or its configuration only while it holds NAME.lock, which it creates with
 * O_EXCL. A commit takes the same locks for all that it swaps, so the host's git cannot come in between. */
#pragma once

#include "base/helper.h"
#include "changes/journal.h"
#include "changes/objections.h"
#include "changes/root_fds.h"

/* Waits a moment for each lock, and then gives -ESTALE and a conflict. git_locks_release() is due whatever
 * the result. `guard` is a helper that releases them if we are killed, so that git is not blocked until
 * recovery. */
int git_locks_take(const struct journal *journal, struct helper *guard, struct objections *conflicts);
/* Removes those that are this journal's, also after a crash. `guard` may be NULL. */
void git_locks_release(const struct journal *journal, struct helper *guard);

helper_function git_locks_guard_main;
