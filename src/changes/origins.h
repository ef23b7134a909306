/* What an overlay's upper layer leaves unsaid, and init's sightings tell: which of the host's files one of
 * its files was copied from, and what the run found at a name that it replaced. A copy keeps its original's
 * place and access time, since the overlay is mounted with noatime. Where the run changed either, the first
 * sighting of the file has what they were. */
#pragma once

#include "base/sighting.h"
#include "changes/changes.h"
#include "scratch/roots.h"

/* Appends a sighting to those of a sandbox, if it can matter to a commit. */
int origins_record(struct buffer *sightings, const struct roots *roots, int64_t started,
                   struct sighting *sighting);

struct sightings {
    struct sighting *items; /* in the order in which they came */
    size_t count;
    struct first_sighting {
        const struct sighting *sighting;
    } * by_file; /* sorted by inode and birth time: the first SIGHTING_COPY of each file */
    size_t files;
    bool missed_some, missed_appends;
};

/* A NULL `encoded` stands for a run of which none were kept. */
int sightings_decode(const struct buffer *encoded, struct sightings *sightings);
void sightings_free(struct sightings *sightings);

/* Whether a name in a layer has one of overlayfs's attributes. `value`, if given, gets its one byte. */
int overlay_mark(int directory, const char *name, const char *mark, char *value);

static inline bool has_other_names(const struct version *version) {
    return version->mode && !S_ISDIR(version->mode) && version->links > 1;
}

/* The entry whose old version, a file with several names, was copied to the sighted file; or NO_ENTRY. */
uint32_t origin_of(const struct manifest *manifest, const struct sightings *sightings,
                   const struct sighting *sighting);
/* For each entry of a root whose new version is the copy of a file with several names, sets `origins` to an
 * entry whose old version is that file. For the root's other entries it sets NO_ENTRY. */
int origins_trace(struct changes *changes, uint32_t root, const struct sightings *sightings,
                  uint32_t *origins);

/* Settles WAS_THERE, APPENDED and EXCHANGED, by what the run first did at each name. */
int origins_explain(struct manifest *manifest, const struct roots *roots, const struct sightings *sightings);
