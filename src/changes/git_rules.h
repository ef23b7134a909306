/* A git repository is one database. These rules of a plan look at it as a whole, where the others go by path.
 */
#pragma once

#include "changes/plan.h"

/* Whether the host has committed or checked out in a git directory since the run began. */
bool git_head_moved(const struct plan_inputs *inputs, const struct manifest *plan, uint32_t directory);

/* Whether the run removes the git directory of a linked worktree that still exists, at or below an entry. git
 * does that to one which the jail hides, as it takes it for deleted. */
bool git_prunes_live_worktree(struct changes *changes, uint32_t index);

/* Adds the conflicts between different files of a repository, and gives all that lie in one their remedy. If
 * the plan is forced, it leaves each repository in which that would overwrite a ref as the host has it. */
int git_rules_apply(const struct plan_inputs *inputs, struct manifest *plan, struct conflicts *conflicts);
