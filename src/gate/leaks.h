/* The secrets that a plan would add to files that git does not ignore, to a repository's branches or to its
 * index. The search runs in the inspector. */
#pragma once

#include "base/helper.h"
#include "changes/changes.h"

/* Larger files, and those with a NUL near their start, are not searched. */
#define LEAKS_MAX_FILE (8 * MIB)
#define LEAKS_PER_FILE 8

struct leak {
    uint32_t entry, line;
    uint32_t kind; /* for secret_kind_name() */
    /* For a secret in one of git's objects, the entry is the branch or the index that leads to it. Else these
     * are empty. */
    char *commit; /* its short id; empty for the index */
    char *file;   /* the absolute path in the work tree; empty for a commit's message */
};

struct leaks {
    struct leak *items;
    size_t count;
};

int leaks_find(struct changes *changes, const struct manifest *plan, const char *home, struct leaks *leaks,
               struct error *error);
void leaks_free(struct leaks *leaks);

helper_function leaks_main;
