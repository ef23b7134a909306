/* Takes a journal whose plan has no conflict as far as PHASE_LANDED. journal_conclude() does the rest, or
 * after a failure takes it back. */
#pragma once

#include "base/helper.h"
#include "changes/journal.h"
#include "changes/objections.h"
#include "changes/unit.h"

struct landing_job {
    const struct state *state;
    struct journal *journal;
    struct changes *changes;
    const struct progress *progress;
    bool only_in_roots; /* no stage is to be in the state directory */
    struct objections *conflicts;
    struct strings *notes;
    struct helper guard; /* of git's locks; the caller stops it once the journal is concluded */
    /* Why it failed, where the caller can do something about that. */
    uint64_t lacks_room; /* the bytes of old files that the state directory cannot take */
    bool git_came_first; /* the host's git wrote a file before we had its lock */
    bool lacks_objects;
};

/* -ESTALE, with a conflict, if the host got in between. */
int land(struct landing_job *job);
