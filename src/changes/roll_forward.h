/* Once a commit that broke off has swapped a git index or a ref, the user may have committed on top of it, or
 * pushed it. Taking it back would cut the ground from under that work, so recovery completes it instead. */
#pragma once

#include "changes/journal.h"
#include "changes/root_fds.h"

/* For a journal in PHASE_APPLYING. Brings it to PHASE_LANDED if it had come that far, and else does nothing.
 * What the user has changed since stays as it is, and is left out of the plan. */
int roll_forward(struct journal *journal, struct root_fds *host, struct strings *notes);
