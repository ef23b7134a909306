/* A sandbox's files at one moment. An archive lists every name with its attributes, and lies in a store: a
 * directory whose blobs hold the files' contents, once for all its archives. Nothing in a store outlives the
 * scratch directory that holds it, and no sandbox sees one. */
#pragma once

#include "sandbox/sandbox.h"

struct archive_place {
    int store;
    unsigned number;
};

/* What a sandbox knows of its files, and has to know again. */
struct provenance {
    int64_t started;
    char *violation;
    struct copy_reasons copies;
    struct snapshot snapshots[MAX_ROOTS];
    struct buffer sightings;
};
void provenance_free(struct provenance *provenance);

/* Whether a name in the scratch directory holds what the sandbox has written. */
bool archive_covers(const char *name);

struct archive_cost {
    uint64_t bytes;
    uint64_t unchanged; /* the part of them that a copied root held from the start */
};

/* The sandbox must stand still. `own` is its own store or negative; what that holds is shared, not copied.
 * `batch` names the new blobs, and must be unique. -EACCES if a mode shuts the caller out. After a fault the
 * files become the blobs, by link(), which takes no space. If that succeeds they are fit only to be removed.
 */
int archive_save(const struct sandbox *sandbox, int own, struct archive_place to, uint64_t batch,
                 struct archive_cost *cost);
/* Takes back a save, whether or not that was finished. */
void archive_unsave(struct archive_place place, uint64_t batch);
/* Gives another store an archive of a sandbox with that many roots, and links to its blobs. */
int archive_share(struct archive_place from, struct archive_place to, size_t roots);
/* Fills a scratch directory that has none of those names. */
int archive_load(const struct sandbox_inputs *inputs, struct archive_place from,
                 struct provenance *provenance);
