/* Only for a confined helper: whether a transcript says that it is the workspace's. */
#pragma once

#include "base/buffer.h"

struct project_label {
    const char *workspace, *where; /* `where` is a profile's clause */
    char *needle;                  /* "WHERE":"WORKSPACE, which the caller frees */
};

struct project_label label_make(const char *workspace, const char *where);
bool label_covers(const struct project_label *label, const char *path);
/* Enough to choose what is shown, but not what is saved. */
bool label_is_in_line(const struct project_label *label, const char *line, size_t size);
/* By its first line. */
bool label_is_in_file(const struct project_label *label, int file);
