#include "jail/mounts.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/mount.h>

#include "base/path.h"
#include "base/socket.h"
#include "base/tree.h"
#include "host/tables.h"
#include "jail/jail.h"
#include "jail/mount_steps.h"

#define OUTER_PLACE "outer"

struct builder {
    const struct jail_plan *plan;
    int stage, root; /* the tmpfs on MOUNT_STAGE, which no command sees, and the future "/" within it */
    int stores[STORES];
    unsigned staged;            /* how many names stage_name() has made */
    int outer_lower, outer_top; /* negative until the outer overlay is mounted */
    bool outer_failed;
};

static void builder_close(struct builder *builder) {
    FOR_TABLE(store, builder->stores)
        fd_close(store);
    fd_close(&builder->stage);
    fd_close(&builder->root);
    fd_close(&builder->outer_lower);
    fd_close(&builder->outer_top);
}

/* Makes a fresh name on the stage, and opens it. */
static int stage_name(struct builder *builder, bool is_directory, const char *text) {
    char name[16];
    snprintf(name, sizeof name, "%u", builder->staged++);
    TRY(is_directory ? sys(mkdirat(builder->stage, name, 0700))
                     : write_new_file(builder->stage, name, text, strlen(text)));
    return open_beneath(builder->stage, name, O_PATH);
}

static int attach_on_stage(struct builder *builder, int tree, bool is_directory) {
    TRY(tree);
    AUTO_CLOSE int place = stage_name(builder, is_directory, "");
    TRY(mount_attach(tree, place));
    return fd_dup(tree);
}

/* The kernel takes the source of a bind or an overlay only from the caller's mount namespace. So a descriptor
 * from before the clone() will not do: the path is opened again, or the detached mount is attached. */
static int open_source(struct builder *builder, const struct plan_source *source, bool is_directory) {
    struct stat planned, found;
    AUTO_CLOSE int fd = identity_is_shifted(&builder->plan->identity)
                            ? attach_on_stage(builder, source->tree, is_directory)
                            : open_canonical(source->path, O_PATH | (is_directory ? O_DIRECTORY : 0));
    TRY(fd);
    TRY(sys(fstat(fd, &found)));
    /* The host may have put a socket or a device in a file's place, or renamed a directory, since the plan.
     */
    if (!is_directory && !S_ISREG(found.st_mode))
        return -ESTALE;
    if (source->fd >= 0 && (fstat(source->fd, &planned) < 0 || !same_inode(&planned, &found)))
        return -ESTALE;
    return fd_take(&fd);
}

static int bind_at(struct builder *builder, const struct plan_mount *mount, int source, uint64_t attributes) {
    TRY(source);
    AUTO_CLOSE int target = mount_point(builder->root, mount->target, mount->is_directory);
    return mount_bind(source, target, attributes | MOUNT_ATTR_NODEV);
}

static int overlay_at(struct builder *builder, const struct plan_mount *mount, int lower, enum store store) {
    AUTO_CLOSE int target = mount_point(builder->root, mount->target, true);
    TRY(lower);
    TRY(target);
    bool is_result = mount->kind == PLAN_OVERLAY;
    return mount_overlay(lower, builder->stores[store], mount->name, is_result ? mount->text : NULL,
                         is_result, target);
}

static int ro_overlay_at(struct builder *builder, const struct plan_mount *mount, int lower) {
    AUTO_CLOSE int target = mount_point(builder->root, mount->target, true);
    AUTO_CLOSE int empty = stage_name(builder, true, "");
    TRY(target);
    return mount->unmapped_id ? mount_ro_overlay_as(mount->unmapped_id, lower, empty, target)
                              : mount_ro_overlay(lower, empty, target);
}

static int attach_at(struct builder *builder, int tree, const char *path) {
    TRY(tree);
    AUTO_CLOSE int target = mount_point(builder->root, path, true);
    return mount_attach(tree, target);
}

/* The kernel refuses with EINVAL if the lower directory has a mount inside, which it would uncover. */
static int mount_outer(struct builder *builder) {
    const struct jail_plan *plan = builder->plan;
    TRY(builder->outer_lower = open_canonical(plan->outer.lower, O_PATH | O_DIRECTORY));
    AUTO_CLOSE int place = mount_point(builder->stage, "/" OUTER_PLACE, true);
    TRY(place);
    TRY(mount_overlay(builder->outer_lower, builder->stores[plan->outer.store], plan->outer.name, NULL, false,
                      place));
    return builder->outer_top = open_beneath(builder->stage, OUTER_PLACE, O_PATH | O_DIRECTORY);
}

static int bind_from_outer(struct builder *builder, const struct plan_mount *mount, int source) {
    if (builder->outer_top < 0 && !builder->outer_failed)
        builder->outer_failed = mount_outer(builder) < 0;
    if (builder->outer_failed || !same_mount(builder->outer_lower, source))
        return -EXDEV;
    AUTO_CLOSE int within = open_beneath(
        builder->outer_top, path_below(mount->source.path, builder->plan->outer.lower), O_PATH | O_DIRECTORY);
    return bind_at(builder, mount, within, 0);
}

static int try_stores(struct builder *builder, const struct plan_mount *mount, int lower) {
    int result = overlay_at(builder, mount, lower, mount->store);
    return result < 0 && mount->second_store != mount->store
               ? overlay_at(builder, mount, lower, mount->second_store)
               : result;
}

static int hand_out(struct builder *builder, const struct plan_mount *mount) {
    if (!builder->plan->confinement.follows_host || mount->kind < PLAN_RO_OVERLAY ||
        mount->kind > PLAN_OVERLAY)
        return 0;
    AUTO_CLOSE int top = open_beneath(builder->root, mount->target + 1, O_PATH);
    return mount_hand_out(top, builder->plan->report);
}

static int add_cow(struct builder *builder, const struct plan_mount *mount, int source) {
    if (mount->within_outer && bind_from_outer(builder, mount, source) == 0)
        return 0;
    if (!mount->unmapped_id)
        return try_stores(builder, mount, source) == 0 ? 0 : ro_overlay_at(builder, mount, source);
    /* The sandbox seems to own this source. Through a read-only overlay with the rights of an id that owns
     * nothing there, only what is public can be read, and that overlay is the lower layer of the writable
     * one. */
    TRY(ro_overlay_at(builder, mount, source) ?: hand_out(builder, mount));
    AUTO_CLOSE int public_part = open_beneath(builder->root, mount->target + 1, O_PATH | O_DIRECTORY);
    try_stores(builder, mount, public_part);
    return 0;
}

static int add_from_host(struct builder *builder, const struct plan_mount *mount) {
    if (attach_at(builder, mount->ready, mount->target) == 0)
        return 0;
    AUTO_CLOSE int source = open_source(builder, &mount->source, mount->is_directory);
    TRY(source);
    switch (mount->kind) {
    case PLAN_RO_OVERLAY:
        return ro_overlay_at(builder, mount, source);
    case PLAN_COW:
        return add_cow(builder, mount, source);
    case PLAN_OVERLAY:
        return overlay_at(builder, mount, source, mount->store);
    default:
        return bind_at(builder, mount, source, mount->kind == PLAN_BIND ? 0 : MOUNT_ATTR_RDONLY);
    }
}

int mounts_add_cow(const struct jail_plan *plan, const struct plan_mount *mount, int stage, int root,
                   int store) {
    AUTO(strings_free) struct strings taken = {0};
    TRY(store);
    TRY(directory_list(stage, &taken));
    /* Each numbered name of the stage is below the count of its names, for as long as none is removed. */
    struct builder builder = {plan,        stage, root, {store, store, store},
                              taken.count, -1,    -1,   .outer_failed = true};
    return add_from_host(&builder, mount);
}

/* A store that has been used before may hold an empty mount point of the other kind. */
static void clear_mount_point(struct builder *builder, const struct plan_mount *mount) {
    AUTO_FREE char *above = xstrdup(mount->target);
    const char *name = path_last_name(mount->target);
    struct stat status;
    path_to_parent(above);
    AUTO_CLOSE int parent = open_beneath(builder->root, above + 1, O_PATH | O_DIRECTORY);
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        (mount->is_directory ? S_ISREG(status.st_mode) && !status.st_size : S_ISDIR(status.st_mode)))
        unlinkat(parent, name, mount->is_directory ? 0 : AT_REMOVEDIR);
}

static int add_stored(struct builder *builder, const struct plan_mount *mount) {
    int store = builder->stores[mount->store];
    if (mount->mode && mkdirat(store, mount->name, mount->mode) < 0 && errno != EEXIST)
        return last_error();
    AUTO_CLOSE int source =
        open_beneath(store, mount->name, O_PATH | (mount->is_directory ? O_DIRECTORY : 0));
    if (!mount->mode)
        clear_mount_point(builder, mount);
    if (!mount->text)
        return bind_at(builder, mount, source, 0);
    AUTO_CLOSE int target = source < 0 ? source : mount_point(builder->root, mount->target, true);
    TRY(target);
    TRY(mount_overlay(source, builder->stores[STORE_SCRATCH], mount->text, NULL, true, target));
    return hand_out(builder, &(struct plan_mount){PLAN_OVERLAY, .target = mount->target});
}

static int add_stand_in(struct builder *builder, const struct plan_mount *mount) {
    AUTO_CLOSE int stand_in = stage_name(builder, true, "");
    return bind_at(builder, mount, stand_in, 0);
}

/* A masked directory stays writable until the mounts inside it have their mount points; see seal_masks(). */
static int add_mask(struct builder *builder, const struct plan_mount *mount) {
    AUTO_CLOSE int target = open_beneath(builder->root, mount->target + 1, O_PATH | O_NOFOLLOW);
    if (target == -ENOENT || target == -EACCES)
        return 0; /* the command, which has fewer rights, cannot reach it either */
    AUTO_CLOSE int dummy = stage_name(builder, mount->is_directory, mount->text);
    if (mount->is_unreadable || mount->mode)
        TRY(sys(chmod(fd_path(dummy).text, mount->mode)));
    return mount_bind(dummy, target, mount->is_directory ? 0 : MOUNT_ATTR_RDONLY);
}

static int add_pin(struct builder *builder, const struct plan_mount *mount) {
    AUTO_CLOSE int place =
        open_beneath(builder->root, (*mount->text ? mount->text : mount->target) + 1, O_PATH);
    if (*mount->text)
        return bind_at(builder, mount, place, MOUNT_ATTR_RDONLY);
    if (place == -ENOENT && mount->kind == PLAN_PIN)
        return 0; /* a copy lacks what the host has made since, and so the masked file in it too */
    return mount_bind(place, place, mount->kind == PLAN_RO_PIN ? MOUNT_ATTR_RDONLY : 0);
}

static int add_directory(struct builder *builder, const struct plan_mount *mount) {
    AUTO_CLOSE int made = mount_point(builder->root, mount->target, true);
    return MIN(made, 0);
}

static bool is_in_place(int parent, const char *name, const struct plan_mount *mount) {
    AUTO_FREE char *target = NULL;
    int result = read_link(parent, name, &target);
    return mount->kind == PLAN_LINK ? result == 0 && streq(target, mount->text) : result != -ENOENT;
}

static int add_file_or_link(struct builder *builder, const struct plan_mount *mount) {
    AUTO_FREE char *parent_path = xstrdup(mount->target);
    path_to_parent(parent_path);
    AUTO_CLOSE int parent = mount_point(builder->root, parent_path, true);
    const char *name = path_last_name(mount->target);
    TRY(parent);
    if (mount->keeps_existing && is_in_place(parent, name, mount))
        return 0;
    /* A store that has been used before may hold anything under this name. */
    TRY(tree_remove(parent, name));
    if (mount->kind == PLAN_LINK)
        return sys(symlinkat(mount->text, parent, name));
    TRY(write_new_file(parent, name, mount->text, strlen(mount->text)));
    return mount->mode ? sys(fchmodat(parent, name, mount->mode, 0)) : 0;
}

static int add(struct builder *builder, const struct plan_mount *mount) {
    switch (mount->kind) {
    case PLAN_RO_BIND:
    case PLAN_RO_OVERLAY:
    case PLAN_COW:
    case PLAN_OVERLAY:
    case PLAN_BIND:
        return add_from_host(builder, mount);
    case PLAN_STORED:
        return mount->is_shared ? add_stand_in(builder, mount) : add_stored(builder, mount);
    case PLAN_PIN:
    case PLAN_RO_PIN:
        return add_pin(builder, mount);
    case PLAN_MASK:
        return add_mask(builder, mount);
    case PLAN_DIRECTORY:
        return add_directory(builder, mount);
    case PLAN_FILE:
    case PLAN_LINK:
        return add_file_or_link(builder, mount);
    }
    return -EINVAL;
}

static int add_all(struct builder *builder, struct error *error) {
    FOR_EACH(mount, &builder->plan->mounts) {
        int result = add(builder, mount);
        CHECK(result < 0 ? 0 : hand_out(builder, mount), error, "cannot keep hold of %s", mount->target);
        if (result >= 0 || mount->optional)
            continue;
        bool is_overlay = mount->kind == PLAN_OVERLAY;
        error_set(error, result, "cannot %s %s in the sandbox", is_overlay ? "put an overlay on" : "set up",
                  mount->target);
        return is_overlay ? NO_OVERLAY : result;
    }
    return 0;
}

static int seal_masks(struct builder *builder, struct error *error) {
    FOR_EACH(mount, &builder->plan->mounts) {
        if (mount->kind != PLAN_MASK || !mount->is_directory)
            continue;
        AUTO_CLOSE int mask = open_beneath(builder->root, mount->target + 1, O_PATH);
        if (mask != -ENOENT && mask != -EACCES)
            CHECK(mount_seal(mask), error, "cannot make the mask on %s read-only", mount->target);
    }
    return 0;
}

static int move_over(struct builder *builder, const struct plan_mount *mount, int stand_in,
                     const char *name) {
    AUTO_CLOSE int mounted = open_beneath(stand_in, name, O_PATH);
    TRY(mounted);
    if (mount->kind == PLAN_STORED && !mount->mode)
        clear_mount_point(builder, mount);
    AUTO_CLOSE int target = mount_point(builder->root, mount->target, mount->is_directory);
    return mount_attach(mounted, target);
}

/* Puts a shared directory over its stand-in, and moves all that was mounted there onto it. */
static int replace_stand_in(struct builder *builder, const struct plan_mount *shared, struct error *error) {
    const struct plan_mount *end = builder->plan->mounts.items + builder->plan->mounts.count;
    AUTO_CLOSE int stand_in = open_beneath(builder->root, shared->target + 1, O_PATH | O_DIRECTORY);
    const char *moved = NULL, *name;
    int result = stand_in < 0 ? stand_in : add_stored(builder, shared);
    CHECK(shared->optional ? 0 : result, error, "cannot set up the shared %s", shared->target);
    for (const struct plan_mount *mount = shared + 1;
         result == 0 && mount < end && (name = path_below(mount->target, shared->target)); mount++) {
        if (moved && path_below(mount->target, moved))
            continue;
        int added = plan_is_mount(mount) ? move_over(builder, mount, stand_in, name) : add(builder, mount);
        CHECK(mount->optional ? 0 : added, error, "cannot set up %s in the shared %s", mount->target,
              shared->target);
        moved = plan_is_mount(mount) && added == 0 ? mount->target : moved;
    }
    return 0;
}

/* Other sandboxes are running in a shared directory. If one renamed a mount point's parent between our
 * mounting a source and masking a file in it, the mask would miss. So the tree is built on private stand-ins,
 * and the shared directories come last, from the inside out, when every mask is on. */
static int replace_stand_ins(struct builder *builder, struct error *error) {
    AUTO_CLOSE int turn = -1;
    for (size_t i = builder->plan->mounts.count; i--;) {
        const struct plan_mount *mount = &builder->plan->mounts.items[i];
        if (!mount->is_shared)
            continue;
        /* Jails take turns, since they make mount points and files under the same names. */
        if (turn < 0) {
            turn = open_beneath(builder->stores[mount->store], "turn", O_WRONLY | O_CREAT);
            CHECK(turn < 0 ? turn : sys(flock(turn, LOCK_EX)), error, "cannot lock the shared %s",
                  mount->target);
        }
        TRY(replace_stand_in(builder, mount, error));
    }
    return 0;
}

/* pivot_root() wants the new root to be a mount point, which a bind onto itself makes it. */
static int open_stage(struct builder *builder) {
    TRY(sys(mount("specjail", MOUNT_STAGE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700")));
    TRY(builder->stage = open_at(AT_FDCWD, MOUNT_STAGE, O_PATH | O_DIRECTORY));
    TRY(sys(mkdir(MOUNT_STAGE "/root", 0755)));
    TRY(sys(mount(MOUNT_STAGE "/root", MOUNT_STAGE "/root", NULL, MS_BIND, NULL)));
    TRY(builder->root = open_at(AT_FDCWD, MOUNT_STAGE "/root", O_PATH | O_DIRECTORY));
    for (size_t i = 0; i < COUNT(builder->plan->stores); i++)
        if (builder->plan->stores[i].path)
            TRY(builder->stores[i] = open_source(builder, &builder->plan->stores[i], true));
    return 0;
}

/* The image is hostile, and mount_point() follows none of its links. It gets a /dev of its own, which the
 * overlay's "nodev" does not reach and the commands cannot write in. */
static int mount_image(struct builder *builder) {
    AUTO_CLOSE int lower = open_source(builder, &builder->plan->image, true);
    TRY(lower);
    TRY(mount_overlay(lower, builder->stores[STORE_SCRATCH], IMAGE_LAYER, IMAGE_FILES, true, builder->root));
    fd_close(&builder->root);
    TRY(builder->root = open_at(AT_FDCWD, MOUNT_STAGE "/root", O_PATH | O_DIRECTORY));
    AUTO_CLOSE int dev = stage_name(builder, true, "");
    TRY(dev < 0 ? dev : sys(chmod(fd_path(dev).text, 0755)));
    return bind_at(builder, &(struct plan_mount){.target = "/dev", .is_directory = true}, dev, 0);
}

/* The supervisor gets it too, to name what was written there. */
static int open_memory_store(struct builder *builder) {
    int *store = &builder->stores[STORE_MEMORY];
    FOR_EACH(mount, &builder->plan->mounts) {
        if (mount->second_store != STORE_MEMORY)
            continue;
        TRY(*store = mount_memory_store(builder->root));
        return socket_send(builder->plan->report, &(uint16_t){0}, sizeof(uint16_t), &(struct fds){store, 1});
    }
    return 0;
}

int mounts_build(const struct jail_plan *plan, struct error *error) {
    AUTO(builder_close)
    struct builder builder = {plan, -1, -1, {-1, -1, -1}, .outer_lower = -1, .outer_top = -1};
    mode_t users_umask = umask(0);
    int result = open_stage(&builder);
    if (result == -EPERM || result == -EACCES)
        return refuse(error,
                      "cannot mount in a user namespace: a security module or the container forbids it; "
                      "run 'specjail doctor' for the fix");
    CHECK(result, error, "cannot make the sandbox's root directory");
    CHECK(plan->image.path ? mount_image(&builder) : 0, error, "cannot mount the image");
    TRY(mount_proc_and_dev(builder.root, plan->shm_size, error));
    if (attach_at(&builder, plan->sysfs, "/sys") < 0)
        mount_sys(builder.root);
    CHECK(open_memory_store(&builder), error, "cannot make room in memory for the overlays' changes");
    TRY(add_all(&builder, error));
    TRY(seal_masks(&builder, error));
    TRY(replace_stand_ins(&builder, error));
    AUTO_CLOSE int ours = open_beneath(builder.root, plan->image.path ? "dev" : ".", O_PATH);
    CHECK(mount_seal(ours), error, "cannot make the sandbox's root directory read-only");
    umask(users_umask);
    return fd_take(&builder.root);
}
