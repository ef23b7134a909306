/* A directory that the run renamed is renamed on the host, so that a shell, an editor or a server inside it
 * stays inside it. That changes only how a plan lands: the names and contents come out the same without it.
 */
#pragma once

#include "changes/changes.h"
#include "changes/conflicts.h"
#include "changes/journal.h"

/* Sets `same_as` in a commit's plan for each such directory, and for all that is unchanged in it. */
void moves_plan(struct changes *changes, struct manifest *plan, const struct conflicts *conflicts);
/* For the plan of an undo or redo. Its record has no copy of what was renamed, so that must still be there.
 * `is_overtaken` says that the workspace has a later commit. */
int moves_check(struct root_fds *host, struct manifest *plan, enum journal_kind kind, bool is_overtaken,
                struct conflicts *conflicts);
