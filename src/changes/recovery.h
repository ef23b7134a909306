/* Brings a journal to its end from any phase: back to wholly old before PHASE_LANDED, unless git has shown
 * the commit already, and on to wholly new from it. A commit ends through the same code as one that was found
 * after a crash. */
#pragma once

#include <signal.h>

#include "changes/commit_locks.h"
#include "changes/journal.h"
#include "changes/root_fds.h"

/* Recovery would cope with a signal, but the workspace would be half new until it ran. So each that can wait
 * does, while a root is being changed. */
sigset_t signals_block(void);
void signals_restore(const sigset_t *before);

/* `is_ours` unless its owner has died. After a failure the journal stays, for another try. */
int journal_conclude(const struct state *state, struct journal *journal, struct root_fds *host, bool is_ours,
                     struct strings *notes, struct error *error);

/* Concludes every journal whose owner has died, with a line in `notes` for each. It fails only if one that
 * concerns `roots` (which may be NULL) cannot be concluded. */
int recover(const struct state *state, const struct strings *roots, struct strings *notes,
            struct error *error);

/* For a journal in PHASE_APPLYING. Brings it to PHASE_LANDED if it had come that far, and else does nothing.
 * What the user has changed since stays as it is, and is left out of the plan. */
int roll_forward(struct journal *journal, struct root_fds *host, struct strings *notes);
