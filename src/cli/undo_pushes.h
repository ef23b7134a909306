/* What an undo cannot take back. */
#pragma once

#include "changes/timeline.h"

/* The details of each push in the history since the earliest of `reverts`, or since run `id` (which may be
 * NULL), or in the same conversation as that entry if `in_conversation`. They may have the reverted changes.
 */
json_t *undo_find_pushes(const struct timeline *timeline, const struct timeline_times *reverts,
                         const char *id, bool in_conversation);
/* Also with --quiet. */
void undo_say_pushes(const json_t *pushes);
