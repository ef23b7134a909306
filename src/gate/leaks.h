/* The secrets that a plan would add to files that git does not ignore. The search runs in the inspector. */
#pragma once

#include "base/helper.h"
#include "changes/changes.h"

/* Larger files, and those with a NUL near their start, are not searched. */
#define LEAKS_MAX_FILE (8 * MIB)
#define LEAKS_PER_FILE 8

struct leak {
    uint32_t entry, line;
    uint32_t kind; /* for secret_kind_name() */
};

struct leaks {
    struct leak *items;
    size_t count;
};

int leaks_find(struct changes *changes, const struct manifest *plan, const char *home, struct leaks *leaks,
               struct error *error);

helper_function leaks_main;
