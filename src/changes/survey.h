/* Direct roots have no layer to scan. A survey is a manifest of what they hold now, as if each file had been
 * added. It walks the whole tree, but for dependencies and git's objects. */
#pragma once

#include "changes/changes.h"
#include "scratch/roots.h"

int changes_survey(struct changes *changes, const struct roots *roots, struct error *error);
/* After a run: only the files that it may have written or moved. It could not move `frozen`. */
int changes_survey_since(struct changes *changes, const struct roots *roots, int64_t since,
                         const struct strings *frozen, struct error *error);
