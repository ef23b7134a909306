/* A file that a host program has open for writing cannot be replaced, but what the run appended to it can be
 * appended on the host too. That cannot be taken back once the program has written more, so it is done after
 * the journal has landed, and recovery completes it. */
#pragma once

#include "changes/changes.h"
#include "changes/journal.h"

/* If the run did nothing to this file but append: makes that the plan, and returns 1. Else 0. */
int append_plan(struct changes *changes, struct manifest *plan, uint32_t index);
/* Writes the appended bytes into their slot, in the journal's own stage. */
int append_fill(struct journal *journal, struct changes *changes, uint32_t index);

/* Makes all the appends. For an undo it cuts them off again, where the file is not in use and ends in them;
 * `notes` gets a line for each of the others. After a crash it first looks for what is there already. */
int appends_apply(struct journal *journal, struct root_fds *host, bool after_crash, struct strings *notes);
