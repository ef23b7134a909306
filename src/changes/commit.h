/* Committing a run's changes, undoing a commit and redoing it: all or nothing, and never over an edit made
 * meanwhile. A commit locks the roots and compares the changes with the host; builds and syncs the new
 * versions in a stage; writes a journal and takes git's locks; exchanges each path with its staged version by
 * a rename, checking the old file once more; and marks the journal as landed. That mark is the moment of the
 * commit. Appends to files in use come after it, so recovery completes them and never takes them back. */
#pragma once

#include "changes/journal.h"
#include "changes/objections.h"
#include "changes/timeline.h"
#include "changes/unit.h"

struct timeline_gaps;

/* Adds what stands in the way of a plan's landing. */
typedef int commit_judge(const void *context, struct changes *changes, const struct manifest *plan,
                         struct objections *held, struct error *error);

struct commit_request {
    const struct state *state;
    const char *id;
    const struct strings *paths; /* canonical, but for their last names; empty or NULL for everything */
    commit_judge *judge;         /* an undo needs none */
    const void *context;
    bool force;
    bool continues;     /* the run has been synced, and this joins that record of the history */
    bool keeps_nothing; /* the old files are not kept, so it cannot be undone */
    bool only_judges;   /* it stops at the judge's objections, and nothing lands */
    struct progress progress;
    /* For a kept run, in place of `paths`: see changes/withheld.h. The result then names all objections. */
    const uint8_t *withheld;
    bool frees_work_trees;
    bool only_plans;       /* it looks for holds and conflicts, and nothing lands */
    bool merges;           /* see changes/merge.h */
    const uint8_t *merged; /* in its place: for each entry, whether to merge it. `force` spares those. */
    /* For the history: what audit_describe() says of the run. A kept run has its own. */
    const json_t *description;
    const struct timeline_times *reverts; /* makes it a rewind of these entries; else NULL */
    const struct timeline_gaps *gaps;     /* of a rewind, or NULL */
    const char *record;                   /* for commit_revert(): its name */
    bool lists;                           /* the result is to name its `changes` */
};

enum landing {
    LANDING_DONE,
    LANDING_CONFLICT,
    LANDING_HELD
};

struct commit_result {
    enum landing landing;
    struct objections objections;
    struct strings notes; /* lines for the user, also after a failure */
    size_t landed;        /* changes */
    size_t remaining;     /* changes that a kept run still has */
    bool can_be_undone;
    char *workspace;
    char id[16];
    /* Only after changes/partial.h has landed a part. */
    struct objections in_use;
    struct strings waiting; /* the changes that are left, in words */
    /* Only of an undo, redo or rewind: each change with its kind, and the conflicts that `force` overrode. */
    struct objections changes, overwritten;
};

/* A failure, like a conflict, leaves the roots as they were. A kept run goes once all of it has landed. */
int commit(struct changes *changes, const struct commit_request *request, struct commit_result *result,
           struct error *error);

/* JOURNAL_UNDO reverts the record of a commit, and JOURNAL_REDO that of an undo. */
int commit_revert(enum journal_kind kind, const struct commit_request *request, struct commit_result *result,
                  struct error *error);

void commit_result_free(struct commit_result *result);
