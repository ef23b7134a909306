/* Which of a run's changes a commit takes if some must stay behind: all but those, and all that cannot land
 * apart from them. */
#pragma once

#include "changes/objections.h"
#include "changes/selection.h"

/* An array with one of these for each entry says what must stay behind, each with all below it. */
enum withheld {
    NOT_WITHHELD,
    WITHHELD,
    WITHHELD_SECRET, /* git's new objects may have the same secret */
};

/* The entry that an objection is about, or the deepest one on the way there. The workspace if it has no path.
 */
uint32_t objection_entry(const struct manifest *manifest, const struct objection *objection);
/* Returns false if that entry was withheld already. */
bool withhold(const struct manifest *manifest, const struct objection *objection, uint8_t *withheld);

/* A new array with an enum choice for each entry. git_classify() must have seen the manifest. With
 * `frees_work_trees` a repository that stays does not hold the other files back, unless git itself has
 * replaced those. */
uint8_t *selection_without(const struct manifest *manifest, const uint8_t *withheld, bool frees_work_trees);
