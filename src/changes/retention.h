/* How long undo records, histories, and the kept runs that nobody asked for, stay. specjail-prune(1) has the
 * rules. */
#pragma once

#include "base/list.h"
#include "changes/timeline_prune.h"

#define RETENTION_DAYS 7

/* Drops what has expired, and what must go early. `notes` gets a line for all that goes early. The records
 * and the kept run of `spared_id`, which may be NULL, lose nothing but build output. */
void retention_apply(const struct state *state, const char *spared_id, struct strings *notes);

/* Makes room for so many more bytes in the state directory. -ENOSPC, and nothing is dropped, if it cannot. */
int retention_make_room(const struct state *state, uint64_t bytes, const char *spared_id,
                        struct strings *notes);

struct forgotten {
    size_t entries;         /* of histories */
    struct strings records; /* the ID of each undo record that has gone */
    struct strings kept;    /* the kept runs that have one of the paths; they stay */
};

/* Drops what the user asks for, at once, from the history and the undo records of a workspace, or with NULL
 * of all. */
int retention_forget(const struct state *state, const char *workspace, const struct prune_filter *filter,
                     struct forgotten *forgotten, struct error *error);
void forgotten_free(struct forgotten *forgotten);
