/* The inspector: the helpers that parse a run's files. Each is handed the manifest, and the directories that
 * hold its contents, and can read nothing else. See helper/roles.c for their roles.
 *
 * libgit2 is given only buffers and object files, never a repository or its configuration. */
#pragma once

#include "base/helper.h"
#include "changes/changes.h"

struct inspection {
    const char *role;
    const struct manifest *plan;   /* or NULL */
    const struct buffer *argument; /* what the helper finds left in its input */
    int64_t timeout;
};

/* Starts the helper. helper_finish() gets its answer. */
int inspector_start(struct helper *helper, const struct changes *changes, const struct inspection *inspection,
                    struct error *error);
/* Does both. */
int inspect(const struct changes *changes, const struct inspection *inspection, helper_receive *receive,
            void *context, struct error *error);
/* For an argument: the path of the workspace's git index, which need not exist. */
void inspector_put_index_path(struct buffer *argument, const struct changes *changes);
/* Its context is a struct capture. */
helper_receive receive_into_capture;

/* The helper's side. It lasts until the process exits. */
struct inspected {
    struct changes changes;
    struct manifest plan; /* the manifest itself, if no plan was handed over */
};
int inspector_accept(struct helper_job *job, struct inspected *inspected, struct error *error);
