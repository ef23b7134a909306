#include "scratch/group.h"

#include <inttypes.h>
#include <sys/file.h>

#include "base/path.h"
#include "base/private.h"
#include "base/text.h"
#include "base/tree.h"
#include "host/container.h"

int group_create(struct sandbox_group *group, struct error *error) {
    TRY(identity_choose(&group->identity, error));
    TRY(container_check_root(&group->identity, error));
    TRY(scratch_create(&group->scratch, error));
    CHECK(identity_give(&group->identity, group->scratch.fd), error, "cannot hand %s to the sandbox",
          group->scratch.path);
    return 0;
}

int group_use_cache(struct sandbox_group *group, const struct places *places, const char *workspace,
                    const char *name, int lock, struct error *error) {
    AUTO_FREE char *homes = place_cache(places, "homes-v1");
    AUTO_FREE char *key = xasprintf("%016" PRIx64 "-%s", hash_text(workspace), name);
    AUTO_CLOSE int base = private_directory_open(homes, error);
    TRY(base);
    AUTO_CLOSE int cache = open_or_make_directory(base, key, 0700);
    CHECK(cache, error, "cannot open the cache %s/%s", homes, key);
    /* The kernel would let two overlays share an upper layer, and corrupt it. */
    if (flock(cache, lock | LOCK_NB) < 0)
        return refuse(error, "--cache %s is in use by another run; wait for it, or give another name", name);
    CHECK(identity_give(&group->identity, cache)
              ?: read_link(AT_FDCWD, fd_path(cache).text, &group->cache_path),
          error, "cannot use the cache %s/%s", homes, key);
    group->cache = fd_take(&cache);
    return 0;
}

void group_drop_cache(struct sandbox_group *group) {
    AUTO(strings_free) struct strings names = {0};
    if (!group->cache_path)
        return;
    directory_list(group->cache, &names);
    FOR_EACH(name, &names)
        tree_remove(group->cache, *name);
}

void group_destroy(struct sandbox_group *group) {
    if (group->cache_path)
        fd_close(&group->cache);
    free(TAKE(group->cache_path));
    scratch_remove(&group->scratch);
}
