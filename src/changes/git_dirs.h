/* Finds the git directories among a manifest's entries, going by names alone (gitrepository-layout(5)). */
#pragma once

#include "changes/root_fds.h"

/* Sets each entry's `git_part` and `git_directory`. */
void git_classify(struct manifest *manifest, struct root_fds *host);

/* The git directory that has the objects and branches for an entry: that of a linked worktree has none of its
 * own. NO_ENTRY outside any. */
uint32_t git_repository_of(const struct manifest *manifest, uint32_t index);
/* Whether an entry lies in a repository that the host has, and that the plan leaves in its place. */
bool git_repository_stays(const struct manifest *plan, uint32_t index);

/* Whether an entry is a git directory, or has one below it. */
bool git_holds_directory(const struct manifest *manifest, uint32_t index);

/* Leaves out the lock files and half-written objects that the run left. Their owners have ended with it, and
 * a lock would stop the host's git for good. */
void git_drop_leftovers(struct manifest *manifest);

/* Whether the host has written a ref, a reflog or an index of a repository since the plan's run began, other
 * than by landing this plan. True if that cannot be told. */
bool git_host_wrote_state(const struct manifest *plan, struct root_fds *host, uint32_t repository);
/* The same for adding or removing an object, but it cannot tell who did that. */
bool git_objects_changed(const struct manifest *plan, struct root_fds *host, uint32_t repository);
