/* Tells a tool's edit from other changes to the same file, where the file is not simply what the call
 * proposed: the client has matched the texts loosely, the file is a notebook, or the user has edited it too.
 */
#pragma once

#include "base/helper.h"
#include "changes/proposal.h"

struct edit_match {
    struct proposal proposal;
    struct buffer base, now; /* what the call started from, and what the host has */
    bool has_succeeded;      /* the client says so. Otherwise the file must show that the tool has run. */
};

/* Fills the empty `own` with the file as the tool alone would have left it. False if no change is the tool's.
 */
bool edit_match_find(struct edit_match *match, struct buffer *own);

/* The confined role "match-edit". */
helper_function edit_match_main;
/* Its part for a PROPOSAL_CELL, in edit_match_notebook.c. Returns 1 or 0 as above, or -EINVAL if the base is
 * no notebook that the call fits. */
int edit_match_notebook(const struct edit_match *match, struct buffer *own);
