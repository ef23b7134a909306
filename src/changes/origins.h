/* What an overlay's upper layer leaves unsaid: which of the host's files one of its files was copied from.
 * A copy keeps its original's place and access time, since the overlay is mounted with noatime. Where the run
 * changed either, init's first sighting of the file has what they were. */
#pragma once

#include "changes/changes.h"
#include "scratch/roots.h"

/* Whether a name in a layer has one of overlayfs's attributes. `value`, if given, gets its one byte. */
int overlay_mark(int directory, const char *name, const char *mark, char *value);

static inline bool has_other_names(const struct version *version) {
    return version->mode && !S_ISDIR(version->mode) && version->links > 1;
}

/* For each entry of a root whose new version is the copy of a file with several names, sets `origins` to an
 * entry whose old version is that file. For the root's other entries it sets NO_ENTRY. */
int origins_trace(struct changes *changes, uint32_t root, const struct buffer *sightings, uint32_t *origins);

/* A copied-up file at a name that the host lacks was either deleted by the host, or moved there by the run.
 * This clears WAS_THERE wherever it could be the latter. */
int origins_explain_moves(struct manifest *manifest, const struct roots *roots);
