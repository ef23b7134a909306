/* One directory for each root of a manifest, such as the host's or the upper layers, and the way to any
 * entry's place among them. Visiting entries in order, or in reverse, costs a step or so each. */
#pragma once

#include "base/error.h"
#include "changes/manifest.h"
#include "policy/layout.h"

struct root_fds {
    int tops[MAX_ROOTS];
    size_t count;
    struct cursor cursor;
    uint8_t current; /* the root that the cursor is in */
};

/* Takes `fd` over. A negative one is returned as the failure. */
int root_fds_add(struct root_fds *roots, int fd);
/* Opens the roots on the host. -ESTALE if one is no longer the directory that the manifest was made from. */
int root_fds_open_host(struct root_fds *roots, const struct manifest *manifest, struct error *error);
void root_fds_close(struct root_fds *roots);

/* The descriptor of a directory entry, valid until the next call. */
int root_fds_enter(struct root_fds *roots, const struct manifest *manifest, uint32_t directory);

/* An entry's place, valid until the next call. */
struct spot root_fds_find(struct root_fds *roots, const struct manifest *manifest, uint32_t index);

/* Opens the regular file at an entry's place for reading. */
int root_fds_open_file(struct root_fds *roots, const struct manifest *manifest, uint32_t index);
/* What is at an entry's place. If that cannot be reached, it fails and the mode is 0. */
int root_fds_look(struct root_fds *roots, const struct manifest *manifest, uint32_t index,
                  struct version *now);

/* Whether a call failed because somebody else has changed what is at a place, or on the way there. */
static inline bool is_interference(int result) {
    return result == -ESTALE || result == -ENOENT || result == -EEXIST || result == -ELOOP ||
           result == -ENOTDIR;
}

/* What is at a place, without a link's target. If nothing is, the mode is 0. */
int version_at(int directory, const char *name, struct version *version);
