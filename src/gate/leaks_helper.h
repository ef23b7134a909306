/* What the parts of the search in gate/leaks.h share. */
#pragma once

#include "changes/git_objects.h"
#include "changes/ignore.h"
#include "changes/planned_tree.h"
#include "gate/leaks.h"

static inline bool brings_text(const struct entry *entry) {
    return entry->action >= ACTION_SWAP && S_ISREG(entry->after.mode) && entry->after.size &&
           entry->after.size <= LEAKS_MAX_FILE && !(entry->flags & SAME_CONTENT);
}

static inline bool is_new_git_object(const struct manifest *plan, const struct entry *entry) {
    if (entry->git_part != GIT_OBJECT || !is_swapped(entry) || !S_ISREG(entry->after.mode))
        return false;
    const struct entry *holder = &plan->items[entry->parent];
    return holder->git_part == GIT_OBJECT && git_holds_objects(plan, holder);
}

/* Appends the texts in which a secret must stand to count as one that was there before. */
typedef void old_versions_reader(void *context, struct buffer *old);

/* Appends to the answer each secret that the old versions lack. `where` says what the text is. */
void leaks_search_text(struct reader text, old_versions_reader *read_old, void *context, struct leak where,
                       struct buffer *answer);

/* Searches the objects that the plan adds to a repository. `view` is their directory in a kept run's store.
 */
int leaks_search_repository(const struct planned_tree *planned, const struct ignorer *ignorer,
                            uint32_t repository, const char *view, struct buffer *answer);
