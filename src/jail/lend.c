#include "jail/lend.h"

#include "base/fd.h"
#include "base/path.h"
#include "host/tables.h"

void lend_source(const struct identity *identity, struct plan_mount *mount) {
    AUTO_CLOSE int source = open_canonical(mount->source.path, O_PATH);
    struct stat owner;
    int tree = mount->source.tree = source < 0 ? source : clone_mounts(source);
    /* Overlayfs copies up only files whose owner is mapped, so these must look like the sandbox's own.
     * add_cow() in jail/mounts.c sees to it that this opens no file that only the real owner may read. */
    if (mount->kind == PLAN_COW && fstat(tree, &owner) == 0)
        mount->unmapped_id = identity_lend_but_one(identity, tree, &owner);
}

/* All of an image is root's own, and is shown as the sandbox's. */
static int lend_image(const struct identity *identity, struct plan_source *source, struct fds *trees) {
    AUTO_CLOSE int directory = open_canonical(source->path, O_PATH);
    struct stat owner;
    TRY(directory < 0 ? directory : sys(fstat(directory, &owner)));
    TRY(*LIST_ADD(trees) = source->tree = clone_mounts(directory));
    return identity_lend(identity, source->tree, &owner);
}

int lend_sources(struct jail_plan *plan, struct fds *trees, struct error *error) {
    if (!identity_is_shifted(&plan->identity))
        return 0;
    FOR_TABLE(store, plan->stores) {
        if (!store->path)
            continue;
        *LIST_ADD(trees) = store->tree = clone_mounts(store->fd);
        if (store->tree == -EPERM || store->tree == -ENOSYS)
            return refuse(error,
                          "root may not make mounts here; run specjail as an ordinary user, or start the "
                          "container with --cap-add SYS_ADMIN; 'specjail doctor' says more");
        CHECK(store->tree, error, "cannot lend %s to the sandbox", store->path);
    }
    if (plan->image.path)
        CHECK(lend_image(&plan->identity, &plan->image, trees), error,
              "cannot make an id-mapped mount of the image");
    FOR_EACH(mount, &plan->mounts) {
        if (plan->image.path && mount->kind == PLAN_COW && path_below(mount->source.path, plan->image.path))
            CHECK(lend_image(&plan->identity, &mount->source, trees), error, "cannot lend the image's home");
        if (!mount->source.path || mount->source.tree >= 0 || mount->ready >= 0)
            continue;
        lend_source(&plan->identity, mount);
        *LIST_ADD(trees) = mount->source.tree;
        if (!mount->optional)
            CHECK(mount->source.tree, error, "cannot lend %s to the sandbox", mount->source.path);
    }
    return 0;
}
