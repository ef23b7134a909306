/* Lays a manifest against the host as it is now. The result is a plan: a manifest with the same entries,
 * whose `before` is what is there, whose `after` is what is to be, and whose actions lead from the one to the
 * other. Whatever the host has changed since the run began, and the plan would overwrite, is a conflict. */
#pragma once

#include "changes/changes.h"
#include "changes/commit_locks.h"
#include "changes/conflicts.h"
#include "changes/selection.h"

struct plan_inputs {
    struct changes *changes; /* with its host roots open */
    struct commit_locks *locks;
    const uint8_t *chosen; /* an enum choice for each entry, or NULL for all */
    bool is_undo; /* or a redo: the manifest is an earlier plan turned round, whose swaps must stay as they
                     were */
    bool force;
    bool leaves_git; /* with `force`: every repository stays as the host has it */
    int slots;       /* for an undo: the record's */
    struct strings *notes;
};

int plan_make(const struct plan_inputs *inputs, struct manifest *plan, struct conflicts *conflicts);

/* Whether the plan changes more of an entry than its time. A directory's coming or going does not count. */
bool plan_alters(const struct entry *entry);

/* Whether what is at a place is still that version, going by its type, mode, size and time. */
bool version_matches(const struct version *known, const struct version *now);
/* Caches that any tool makes again, and that are therefore never worth a conflict. */
bool is_disposable(const char *parent, const char *name);
