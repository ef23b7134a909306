/* Looks into a repository's files and directories, which are hostile, for the rules in git_rules.c. */
#pragma once

#include "changes/plan.h"

/* For the git directory of a linked worktree: whether that worktree exists, and stays. */
bool git_is_live_worktree(struct changes *changes, uint32_t index);
/* Whether the host has made or deleted a reflog in the directory `logs` since the run saw it. */
bool git_reflogs_came_or_went(struct manifest *plan, int logs);
/* `packed` is the text of packed-refs. True if that is empty, as when it could not be read. */
bool git_ref_is_packed(const struct buffer *packed, const struct manifest *plan, uint32_t repository,
                       uint32_t index);
/* For a name that the host has added to a directory that would go. */
bool git_holds_repository(const struct plan_inputs *inputs, const struct manifest *plan,
                          const struct conflict *conflict);
/* Tells the user where the run had put a ref that does not land. */
void git_note_branch(const struct plan_inputs *inputs, uint32_t index);
