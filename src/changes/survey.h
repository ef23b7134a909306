/* Direct roots have no layer to scan. A survey is a manifest of what they hold now, as if each file had been
 * added. It walks the whole tree, but for dependencies and git's objects.
 *
 * One at the start finds the hooks and settings that direct mode mounts read-only. */
#pragma once

#include "base/helper.h"
#include "changes/changes.h"
#include "scratch/roots.h"

int changes_survey(struct changes *changes, const struct roots *roots, struct error *error);
/* After a run: only the files that it may have written or moved. It could not move `frozen`. */
int changes_survey_since(struct changes *changes, const struct roots *roots, int64_t since,
                         const struct strings *frozen, struct error *error);

/* The role "survey", which does the walk. */
#define SURVEY_ALL INT64_MIN
struct survey_request {
    int64_t since; /* or SURVEY_ALL */
    struct strings frozen;
    struct roots roots;
};
void survey_request_code(struct codec *codec, struct survey_request *request);
helper_function survey_prepare, survey_main;
