/* The steps that change a root, and their reversal. What a slot holds tells whether its swap has happened, so
 * taking a commit back needs no record of how far it came, and can itself be interrupted and repeated. */
#pragma once

#include "changes/objections.h"
#include "changes/steps.h"
#include "changes/unit.h"

/* Makes the swaps and adjustments, and syncs them. -ESTALE, with a conflict, if the host got in between. */
int swap_apply(struct journal *journal, struct root_fds *host, const struct progress *progress,
               struct objections *conflicts);

/* Takes them back, and syncs that. A path that someone has edited since is left alone, with its old version
 * beside it; `notes` gets a line for each. Git objects that have landed stay. */
int swap_revert(struct journal *journal, struct root_fds *host, struct strings *notes);

/* The parts of going on after a crash. swap_was_taken() is step_is_done(), once an exchange that broke off
 * has been settled. swap_resume() takes a step, or gives -ESTALE and a note if its place was edited since. */
int swap_was_taken(struct journal *journal, struct root_fds *host, const struct step *step,
                   struct strings *notes);
int swap_resume(struct journal *journal, struct root_fds *host, const struct step *step,
                struct strings *notes);
int swap_complete(struct journal *journal, struct root_fds *host);
