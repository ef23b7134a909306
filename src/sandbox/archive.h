/* A sandbox's files at one moment. An archive lists every name with its attributes, and lies in a store: a
 * directory whose blobs hold the files' contents, once for all its archives. Nothing in a store outlives the
 * scratch directory that holds it, no sandbox sees one, and only the build that wrote it reads it. */
#pragma once

#include <inttypes.h>

#include "base/helper.h"
#include "sandbox/sandbox.h"

/* The names in a store: of an archive by its number, and the start of a blob's by its batch. */
#define ARCHIVE_NAME "archive.%u"
#define BATCH_PREFIX "%016" PRIx64 "-"

/* What a sandbox knows of its files, and has to know again. */
struct provenance {
    int64_t started;
    char *violation;
    struct snapshot snapshots[MAX_ROOTS]; /* empty unless that root is a copy */
    struct buffer file_events;
    struct baselines baselines;
};
void provenance_encode(struct buffer *out, struct provenance *provenance);
int provenance_decode(struct reader in, struct provenance *provenance);
void provenance_free(struct provenance *provenance);

struct archive_place {
    int store;
    unsigned number;
};

struct archive_request {
    enum {
        /* The sandbox must stand still. `from.store` is its own store or negative; what that holds is shared,
         * not copied. The input is a provenance. The answer is the number of new bytes that a copied root
         * held from the start. -EDQUOT if saving in its own store passes `max_usage`. */
        ARCHIVE_SAVE,
        /* Gives `to` the archive, and links to its blobs. */
        ARCHIVE_SHARE,
        /* Fills a scratch directory that has none of the archive's names. The input is the roots' paths, and
         * the answer a provenance. */
        ARCHIVE_LOAD
    } operation;
    int scratch;
    struct archive_place from, to;
    uint64_t batch;         /* names the new blobs, and must be unique */
    uint64_t max_usage;     /* of the scratch directory */
    uint64_t measures_from; /* that is checked only for this many new bytes, or more */
    /* The files become the blobs, by link(), which takes no space. They are then fit only to be removed. */
    bool links_files;
    bool sets_owners;
    bool loads_roots_only; /* and not the home, /tmp or the toolchains' layers */
};

/* Has the role "checkpoint" do it, while the sandbox's limits stay watched. The sandbox may be closed. */
int archive_call(struct sandbox *sandbox, const struct archive_request *request, const struct buffer *input,
                 struct buffer *answer, struct error *error);
helper_function archive_main;
/* Takes back a save, whether or not that was finished. */
void archive_unsave(const struct archive_request *request);
/* Whether a name in the scratch directory holds what the sandbox has written. */
bool archive_covers(const char *name);
