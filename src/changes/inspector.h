/* The inspector: a confined helper with a deadline, in which all parsing of a run's files happens. It can
 * read, compute and answer, and nothing else. */
#pragma once

#include "base/error.h"
#include "base/helper.h"
#include "changes/changes.h"
#include "changes/libgit2.h"

struct inspection {
    /* Runs in the inspector, and writes its answer to `out`. `git` is NULL unless `needs_git`. */
    int (*job)(struct changes *changes, const struct libgit2 *git, const void *argument, int out);
    const void *argument;
    bool needs_git;
    bool reads_host; /* beyond the transaction's own directories */
    int64_t timeout; /* for the inspector's own work; time spent in `receive` does not count */
    /* Runs in the caller, for each piece of the answer. */
    int (*receive)(void *context, const char *data, size_t size);
    void *context;
};

/* -ETIMEDOUT if the job took too long, else what the job or `receive` returned. */
int inspect(struct changes *changes, const struct inspection *inspection, struct error *error);

/* Its context is a struct capture. */
int receive_into_capture(void *context, const char *data, size_t size);
