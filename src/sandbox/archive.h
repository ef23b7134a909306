/* A sandbox's files at one moment. An archive lists every name with its attributes, and lies in a store: a
 * directory whose blobs hold the files' contents, once for all its archives. Nothing in a store outlives the
 * scratch directory that holds it, and no sandbox sees one. */
#pragma once

#include "base/helper.h"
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
    struct buffer file_events;
};
void provenance_free(struct provenance *provenance);

/* Whether a name in the scratch directory holds what the sandbox has written. */
bool archive_covers(const char *name);

/* The sandbox must stand still. `own` is its own store or negative; what that holds is shared, not copied.
 * `batch` names the new blobs, and must be unique. `*unchanged` gets the bytes of them that a copied root
 * held from the start. -EDQUOT if saving in `own` passes the disk limit. After a fault the files become the
 * blobs, by link(), which takes no space; if that succeeds they are fit only to be removed. */
int archive_save(struct sandbox *sandbox, int own, struct archive_place to, uint64_t batch,
                 uint64_t *unchanged, struct error *error);
/* The role "checkpoint", which does that. A process that passes over its user's modes can build no more
 * jails. */
helper_function archive_save_main;
/* Takes back a save, whether or not that was finished. */
void archive_unsave(struct archive_place place, uint64_t batch);
/* Gives another store an archive of a sandbox with that many roots, and links to its blobs. */
int archive_share(struct archive_place from, struct archive_place to, size_t roots);
/* Fills a scratch directory that has none of those names. */
int archive_load(const struct sandbox_inputs *inputs, struct archive_place from,
                 struct provenance *provenance);
