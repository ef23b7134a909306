/* What the user lets land with --allow-change: the paths that match now, and the contents that `specjail
 * commit` has let through before. The same bytes at the same path are not held again. docs/formats.md
 * describes the records. */
#pragma once

#include "changes/planned_tree.h"
#include "changes/protected_paths.h"
#include "changes/state.h"

/* Whether one of the globs covers the entry. */
bool change_is_allowed(const struct manifest *plan, uint32_t index, const struct strings *allowed);
/* The same for an absolute path. With a `workspace`, relative globs start there. */
bool path_is_allowed(const char *full, const char *workspace, const struct strings *allowed);
/* Whether what the file does follows from its own bytes. A link, or a setting that names further files, could
 * come back after a run has put something else at the other end. */
bool change_speaks_for_itself(enum protection kind, const char *text, size_t size);

/* What one commit approves. */
struct approval {
    struct strings globs;
    struct strings records; /* their names, which the gate adds */
};

/* For these two, PROTECTED_NONE stands for a secret in the file. `state_path` may be NULL. */
bool approval_exists(const char *state_path, const struct planned_tree *planned, uint32_t index,
                     enum protection kind);
void approval_add(struct approval *approval, const struct planned_tree *planned, uint32_t index,
                  enum protection kind);
/* Once the changes have landed. */
int approval_save(const struct approval *approval, const struct state *state);
void approval_free(struct approval *approval);
