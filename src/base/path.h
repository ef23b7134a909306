/* Absolute paths as text, and resolving them. "Canonical" means no link, ".", ".." or doubled slash. */
#pragma once

#include "base/list.h"

/* `path` relative to `directory` ("" if they are the same), or NULL if it lies elsewhere. Both canonical. */
const char *path_below(const char *path, const char *directory);
bool path_below_any(const char *path, const struct strings *directories);
/* A new string. */
char *path_join(const char *directory, const char *name) NEVER_NULL;
/* Cuts the last name off in place. Returns false at "/". */
bool path_to_parent(char *path);
const char *path_last_name(const char *path);
/* Opens the directory that holds a canonical path. */
int open_parent_of(const char *path);
/* Orders paths so that a directory is directly followed by all that it holds. */
int path_compare(const char *a, const char *b);

struct resolved {
    char *path;           /* canonical */
    struct strings links; /* the canonical place of each link that was followed */
    unsigned mode;        /* of what is there; 0 if nothing is */
};

/* Like realpath(), but it names the links on the way, and the end of the path need not exist. */
int path_resolve(const char *path, struct resolved *resolved);
/* Reads the link at a canonical path into a new string. -EINVAL if something else is there, or nothing. */
typedef int link_reader(void *context, const char *path, char **target);
/* The same, in a tree that `read` describes. `mode` stays 0. */
int path_resolve_in(const char *path, link_reader *read, void *context, struct resolved *resolved);
int read_host_link(void *context, const char *path, char **target);
/* Finds none, so that a path is resolved by its spelling alone. */
int read_no_link(void *context, const char *path, char **target);
bool resolved_has_link_in(const struct resolved *place, const struct strings *directories);
void resolved_free(struct resolved *resolved);
