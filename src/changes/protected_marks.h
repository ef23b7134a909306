/* Within the search for protected paths: the marks that its rules put on a plan's entries. */
#pragma once

#include "changes/planned_tree.h"
#include "changes/protected_paths.h"

struct marker {
    struct planned_tree planned;
    uint8_t *marks; /* an enum protection for each entry; a directory's goes for all below it */
    const char *home;
    const struct watched *watched;
    bool inventory; /* mark what could be changed for the worse, not only what was */
    int supervisor; /* for host_ask() */
    int failure;    /* a negative errno if a mark may be missing, which fails the search */
};

/* Marks a directory's entries that differ from `name` in case alone: some file systems take them for it. */
void mark_variants(struct marker *marker, uint32_t directory, const char *name, enum protection kind);
/* Resolves a path in the planned tree, and marks the links and the variants on the way. */
int mark_way(struct marker *marker, const char *path, enum protection kind, struct resolved *resolved);
/* The same, and marks where it ends. */
void mark_path(struct marker *marker, const char *path, enum protection kind);

/* Marks the hooks, dangerous settings and redirections of every repository that the plan touches.
 * `user_configs` are git's system and global files. */
void mark_repositories(struct marker *marker, const struct strings *user_configs);
