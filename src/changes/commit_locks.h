/* What the commits of one user know of each other: who holds which directory, and when they were at work. */
#pragma once

#include "changes/manifest.h"
#include "changes/state.h"

struct commit_locks {
    int fd; /* byte-range locks on one file, so that they all go at once when their holder dies */
    bool is_open;
    struct buffer periods;
    bool periods_read;
    const struct state *state;
};

int commit_locks_open(struct commit_locks *locks, const struct state *state);
void commit_locks_close(struct commit_locks *locks);

/* Waits until no other commit works in these roots, below them or above them. */
int commit_locks_take_roots(struct commit_locks *locks, const struct strings *roots);
/* Locks any name. Without `wait`, -EAGAIN if someone else has it. */
int commit_locks_take(struct commit_locks *locks, const char *name, bool wait);

/* A commit changes the change times of the directories that it works in. Recording when it did so keeps a
 * later commit from taking that for the user's doing. `landed` is its plan, or NULL if nothing came of it. */
int64_t commit_period_begin(void);
void commit_period_end(struct commit_locks *locks, int64_t begun, const struct manifest *landed);
bool changed_by_commit(struct commit_locks *locks, int64_t change_time);
/* Whether a commit has moved this directory into place since then. The files in it can be older. */
bool moved_by_commit(struct commit_locks *locks, uint64_t inode, int64_t since);
