/* The directories of a transaction, and how each takes the sandbox's writes: in an overlay's upper layer, in
 * a copy, or directly. The first two leave their result in the scratch directory, under root_layer_name(). */
#pragma once

#include "policy/layout.h"
#include "scratch/group.h"
#include "scratch/snapshot.h"

struct root {
    const char *path;         /* the layout's */
    enum workspace_mode mode; /* never WORKSPACE_AUTO */
    const char *why_copied;   /* if the user did not ask for it */
    int fd;                   /* the host's directory */
    struct stat status;
    int tree;    /* for root: a detached mount of it, lent to the sandbox; else negative */
    int overlay; /* its top in the jail, held until the scan for what was looked up through it; or negative */
    struct snapshot snapshot; /* of the copy before the run */
    /* If there are any, the root is partial: a copy of these canonical paths alone, which need not exist. The
     * rest of its layer is scratch space, where a file can be made and renamed into place. */
    struct strings parts;
};

/* Whether a canonical path is in the root's share of the transaction. */
bool root_holds(const struct root *root, const char *path);
/* Whether it is a directory above a part. */
bool root_leads_to_part(const struct root *root, const char *path);

struct roots {
    struct root *items;
    size_t count;
};

/* The one that holds a canonical path, or NULL. */
const struct root *root_of(const struct roots *roots, const char *path);

static inline struct short_text root_layer_name(size_t index) {
    return short_format("upper%zu", index);
}

/* For each root, why an earlier attempt found that it needs a copy, or NULL. */
struct copy_reasons {
    const char *of[MAX_ROOTS];
};

/* Opens each root and settles its mode. */
int roots_open(struct roots *roots, const struct layout *layout, enum workspace_mode asked,
               const struct copy_reasons *reasons, const struct sandbox_group *group,
               const struct strings *mounts, struct error *error);
struct placeholder_files;
/* Makes the copies. What `masked` names is left empty in them. */
int roots_copy(struct roots *roots, const struct sandbox_group *group, const struct strings *masked,
               const struct placeholder_files *placeholder_files, struct error *error);
/* Once the overlays are mounted: removes the markers that they leave against being mounted again. They are
 * half of the work of removing a scratch directory, which is then done while the command runs. */
void roots_tidy(const struct roots *roots, const struct sandbox_group *group);
/* The last close unmounts an overlay, and is due before its layer is used again. */
void roots_release_overlays(struct roots *roots);
void roots_free(struct roots *roots);
