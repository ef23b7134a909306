/* How long undo records, and the kept runs that nobody asked for, stay. docs/commit.md has the rules. */
#pragma once

#include "base/list.h"
#include "changes/state.h"

#define RETENTION_DAYS 7

/* Drops what has expired, and what must go early. `notes` gets a line for all that goes early. The records
 * and the kept run of `spared_id`, which may be NULL, lose nothing but build output. */
void retention_apply(const struct state *state, const char *spared_id, struct strings *notes);

/* Makes room for so many more bytes in the state directory. -ENOSPC, and nothing is dropped, if it cannot. */
int retention_make_room(const struct state *state, uint64_t bytes, const char *spared_id,
                        struct strings *notes);
