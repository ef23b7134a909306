/* Which host paths make up a transaction, and where the command starts. */
#pragma once

#include "policy/places.h"
#include "policy/policy.h"

#define MAX_ROOTS 32

/* All paths are canonical. */
struct layout {
    struct strings roots; /* the workspace first; none lies within another */
    /* The last few roots may be parts of a directory: a file, or a path that did not exist. For each of
     * those, this has the nearest directory above it that did. */
    struct strings holders;
    struct strings stores;   /* git object stores that the workspace borrows from, with the user's trust */
    struct strings withheld; /* and those without */
    struct strings links;    /* the links that lead to any of these */
    char *directory;
    const char *home; /* the places' */
    /* The workspace and the first directory as a command sees them. NULL if that is as the host does. */
    char *workspace_at, *start;
    bool is_empty; /* the workspace lies in an image or in our cache, and nothing may land there */
    /* With `is_empty`, what the layout would have been, since --read may show a part of that. Or NULL. */
    struct layout *left_out;
    bool may_be_read; /* it is left out, but whole, and the policy has a --read */
};

/* Where this command or an earlier one may have written, so that no program of ours is taken from there. */
static inline const struct strings *layout_untrusted(const struct layout *layout) {
    return &(layout->left_out ?: layout)->roots;
}

static inline const char *layout_start(const struct layout *layout) {
    return layout->start ?: layout->directory;
}

/* The workspace in the log and in kept runs, where no directory of the host may be taken for an empty one. */
static inline const char *layout_logged_name(const struct layout *layout) {
    return layout->is_empty ? "(empty)" : layout->roots.count ? layout->roots.items[0] : "";
}

/* The workspace, as reports name it. */
static inline const char *layout_name(const struct layout *layout) {
    return layout->is_empty ? layout->workspace_at : layout->roots.count ? layout->roots.items[0] : NULL;
}

int layout_find(const struct policy *policy, const struct places *places, struct layout *layout,
                struct error *error);
void layout_free(struct layout *layout);
/* The holder of an element of `roots`, or NULL for a whole directory. */
const char *layout_holder(const struct layout *layout, char *const *root);
/* The enclosing git work tree, else the current directory. A new string, or NULL with errno set. */
char *layout_default_workspace(const struct places *places);

struct stat;
/* As lstat(), and true if something is there. */
typedef bool status_lookup(const void *context, const char *path, struct stat *status);
status_lookup status_on_host;
/* The default workspace of any directory, in the tree that `look` shows. NULL if that has no `here`. Both
 * paths are canonical. */
char *layout_workspace_for(const char *here, const char *home, status_lookup *look, const void *context);

struct resolved;
/* Resolves a path that the user gave to `flag`. It must exist, and may not leave a root through a link
 * inside it, since an earlier command may have planted that link. */
int layout_resolve(const struct layout *layout, const struct places *places, const char *flag,
                   const char *given, struct resolved *resolved, struct error *error);
/* Those checks alone, for a path that is resolved already. */
int layout_check(const struct layout *layout, const char *flag, const char *given,
                 const struct resolved *resolved, struct error *error);
/* The link on the way to `resolved` that lies in a root and leads out of them, or NULL. A home that lies in a
 * root is hidden, so a link into it leads out too. */
const char *layout_escaping_link(const struct layout *layout, const struct resolved *resolved);
