/* A group is one trust domain, and the longest of the three lifetimes. It owns what its sandboxes share: the
 * identity in the user namespace, and the storage behind the home and /tmp. */
#pragma once

#include "host/identity.h"
#include "policy/places.h"
#include "scratch/scratch.h"

struct sandbox_group {
    struct identity identity;
    struct scratch scratch;
    /* With --cache: a locked directory that takes the home's changes in place of the scratch. */
    char *cache_path;
    int cache;
};

int group_create(struct sandbox_group *group, struct error *error);
/* Opens the cache of that name for this workspace. It fails unless it gets that kind of flock(). */
int group_use_cache(struct sandbox_group *group, const struct places *places, const char *workspace,
                    const char *name, int lock, struct error *error);
/* Throws the cache's contents away, after a run whose effects must not last. */
void group_drop_cache(struct sandbox_group *group);
void group_destroy(struct sandbox_group *group);
