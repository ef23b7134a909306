/* The few rows that sum a run's changes up for a person. */
#pragma once

#include "base/helper.h"
#include "changes/changes.h"

enum row_kind {
    ROW_FILE,
    ROW_BINARY,
    ROW_UNCOUNTED, /* a change without lines, or whose lines could not be counted */
    /* These stand for `added` changes in one directory. */
    ROW_WHOLE,   /* it is new or gone, with all that it holds */
    ROW_IGNORED, /* or for one ignored file, if it is alone there */
    ROW_GIT,
};

struct row {
    enum row_kind kind;
    uint32_t entry;
    uint32_t added, removed;
};

struct overview {
    struct row *items;
    size_t count;
    size_t more; /* changes that no row stands for */
};

/* Makes up to `limit` rows, and after them up to half as many for ignored files and git's own, which thus
 * never crowd the others out. The ignore rules are the host's, so a run cannot hide its work by adding one.
 * If the inspector fails, the rows are plain. `global_rules` is the text of the user's own ignore file. */
void overview_make(struct changes *changes, const char *global_rules, size_t limit,
                   struct overview *overview);
void overview_free(struct overview *overview);

helper_function overview_main;
