/* Opens entries of a history as one `struct changes`, which the patch, the summary and a commit all take. */
#pragma once

#include "changes/changes.h"
#include "changes/objections.h"
#include "changes/timeline.h"

/* A path that something other than the chosen entries changed between two of them. */
struct timeline_gap {
    char *path;   /* absolute */
    size_t entry; /* the one that found it changed */
    /* That edit, by side: what the earlier entry left, and what this one found. Links have no targets. */
    struct version versions[2];
    struct stored_version stored[2];
    bool was_moved; /* an entry renamed the file, so the edit may be under another name now */
};

struct timeline_gaps {
    struct timeline_gap *items;
    size_t count;
};
void timeline_gaps_free(struct timeline_gaps *gaps);
/* Opens one side of a gap in these changes. -ENOENT if it is no stored file, and -EBADMSG if it is damaged.
 */
int timeline_gap_open(const struct changes *changes, const struct timeline_gap *gap, enum side side);

/* The net change of the chosen entries: each path goes from what the first found to what the last left. At a
 * gap that includes somebody else's edit, so the path has the flag EXCHANGED. `gaps` may be NULL. It refuses
 * entries that are pruned or damaged, and checks every stored version that it names against its digest.
 * changes_read_shown() gives no secret that a run saw a placeholder for, and ops/log_secrets.h hides the
 * others. The host's roots are open if they are all still there. A version that was not kept gives -ENOENT.
 */
int timeline_compose(const struct timeline *timeline, const bool *chosen, struct changes *changes,
                     struct timeline_gaps *gaps, struct error *error);
/* Adds the line that stands for a version of which nothing can be shown. */
void timeline_show_nothing(struct buffer *shown, enum side side);

/* Makes a composition into the changes that revert it, for commit() with a new ID, `reverts` and `gaps`. A
 * gap, or an edit since, is then a conflict. git's objects stay. So does each file whose old contents were
 * not kept, and `lacking` gets its path. changes/timeline_turn.c */
int timeline_turn_round(struct changes *changes, const struct timeline_gaps *gaps, struct strings *lacking,
                        struct error *error);
/* Adds a conflict for each edit that the plan may remove under the name that a later entry gave its file. */
void timeline_object_to_moves(const struct timeline_gaps *gaps, const struct manifest *plan,
                              struct conflicts *conflicts);

/* An entry's manifest as it was recorded, for a list of paths: it is cheap, as it checks no contents. What
 * has ACTION_SKIP is no part of it. changes/timeline_files.c */
int timeline_load(const struct timeline *timeline, size_t index, struct changes *changes,
                  struct error *error);
