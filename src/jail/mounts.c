#include "jail/mounts.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/tree.h"
#include "jail/home_overlay.h"
#include "jail/mount_steps.h"

struct builder {
    const struct sandbox_group *group;
    int stage, root;
    int scratch, cache;
    int memory; /* for the toolchains' upper layers, if the scratch cannot hold them */
    unsigned staged;
    bool is_member;    /* then `cache` is the store of a named group, which other runs are using */
    struct fds shared; /* the group's mounts that have yet to be attached; borrowed */
    struct home_overlay toolchains;
};

static void builder_close(struct builder *builder) {
    fd_close(&builder->stage);
    fd_close(&builder->root);
    fd_close(&builder->scratch);
    fd_close(&builder->cache);
    fd_close(&builder->memory);
    home_overlay_close(&builder->toolchains);
}

/* To be written by root's command, a toolchain has to look like its own. add_host() sees to it that this
 * opens no file that only the owner may read. Without it the toolchain is read-only. */
static void lend_toolchain(struct view_entry *entry, const struct identity *identity) {
    struct stat owner;
    if (fstat(entry->tree, &owner) == 0)
        entry->stranger = identity_lend_to_stranger(identity, entry->tree, &owner);
}

int mounts_lend(struct view *view, const struct sandbox_group *group, struct stores *stores,
                struct error *error) {
    if (!identity_is_shifted(&group->identity))
        return 0;
    stores->holds_layers = scratch_holds_layers(&group->scratch);
    stores->scratch = clone_mounts(group->scratch.fd);
    if (stores->scratch == -EPERM || stores->scratch == -ENOSYS)
        return refuse(error, "root may not make mounts here; run specjail as an ordinary user, or start the "
                             "container with --cap-add SYS_ADMIN; 'specjail doctor' says more");
    CHECK(stores->scratch, error, "cannot lend %s to the sandbox", group->scratch.path);
    if (group->cache_path)
        CHECK(stores->cache = clone_mounts(group->cache), error, "cannot lend %s to the sandbox",
              group->cache_path);
    if (stores->commons)
        CHECK(stores->cache = clone_mounts(stores->commons->store), error, "cannot lend %s to the sandbox",
              stores->commons->store_path);
    FOR_EACH(entry, view) {
        if (entry->kind > VIEW_THROWAWAY)
            continue;
        AUTO_CLOSE int source = open_canonical(entry->path, O_PATH);
        entry->tree = source < 0 ? source : clone_mounts(source);
        if (entry->kind == VIEW_THROWAWAY)
            lend_toolchain(entry, &group->identity);
        if (!entry->optional)
            CHECK(entry->tree, error, "cannot lend %s to the sandbox", entry->path);
    }
    return 0;
}

/* Makes a fresh name on the stage, and opens it. */
static int stage_name(struct builder *builder, bool is_directory, const char *text) {
    char name[16];
    snprintf(name, sizeof name, "%u", builder->staged++);
    TRY(is_directory ? sys(mkdirat(builder->stage, name, 0700))
                     : write_new_file(builder->stage, name, text, strlen(text)));
    return open_beneath(builder->stage, name, O_PATH);
}

/* Opens a host path within the builder's mount namespace, which is where a mount's sources have to be. */
static int open_source(struct builder *builder, const char *path, int tree, bool is_directory) {
    if (!identity_is_shifted(&builder->group->identity))
        return open_canonical(path, O_PATH | (is_directory ? O_DIRECTORY : 0));
    TRY(tree);
    AUTO_CLOSE int place = stage_name(builder, is_directory, "");
    TRY(mount_attach(tree, place));
    return fd_dup(tree);
}

/* As open_source(), for a directory that the supervisor has open, and that a rename must not swap. */
static int reopen(struct builder *builder, const char *path, int tree, int original) {
    struct stat before, now;
    AUTO_CLOSE int fd = open_source(builder, path, tree, true);
    TRY(fd);
    TRY(sys(fstat(original, &before)));
    TRY(sys(fstat(fd, &now)));
    return same_inode(&before, &now) ? fd_take(&fd) : -ESTALE;
}

static int bind_at(struct builder *builder, const struct view_entry *entry, int source, uint64_t attributes) {
    TRY(source);
    AUTO_CLOSE int target = mount_point(builder->root, entry->path, entry->is_directory);
    return mount_bind(source, target, attributes | MOUNT_ATTR_NODEV);
}

static int overlay_at(struct builder *builder, const struct view_entry *entry, int lower, int store,
                      const char *name) {
    AUTO_CLOSE int target = mount_point(builder->root, entry->path, true);
    TRY(lower);
    TRY(target);
    if (name)
        return mount_overlay(lower, store, name, target);
    AUTO_CLOSE int empty = stage_name(builder, true, "");
    return entry->stranger ? mount_sealed_as(entry->stranger, lower, empty, target)
                           : mount_sealed(lower, empty, target);
}

static int home_store(const struct builder *builder) {
    return builder->cache >= 0 ? builder->cache : builder->scratch;
}

static int add_throwaway(struct builder *builder, const struct view_entry *entry, int lower) {
    struct layer_name layer = throwaway_layer_name(entry->path);
    AUTO_CLOSE int twin = home_overlay_open(&builder->toolchains, builder->stage, entry->path, lower);
    if (twin >= 0 && bind_at(builder, entry, twin, 0) == 0)
        return 0;
    if (builder->cache >= 0 && !builder->is_member &&
        overlay_at(builder, entry, lower, builder->cache, layer.text) == 0)
        return 0;
    return overlay_at(builder, entry, lower, builder->memory >= 0 ? builder->memory : builder->scratch,
                      layer.text);
}

/* Where no upper layer can be had, a toolchain is still worth having read-only. */
static int add_toolchain(struct builder *builder, const struct view_entry *entry, int source) {
    if (!entry->stranger)
        return add_throwaway(builder, entry, source) == 0 ? 0 : overlay_at(builder, entry, source, -1, NULL);
    TRY(overlay_at(builder, entry, source, -1, NULL));
    AUTO_CLOSE int public_part = open_beneath(builder->root, entry->path + 1, O_PATH | O_DIRECTORY);
    add_throwaway(builder, entry, public_part);
    return 0;
}

static int attach_shared(struct builder *builder, const char *path) {
    if (!builder->shared.count)
        return -ENOENT;
    int tree = *builder->shared.items++;
    builder->shared.count--;
    AUTO_CLOSE int target = mount_point(builder->root, path, true);
    return mount_attach(tree, target);
}

static int add_host(struct builder *builder, const struct view_entry *entry) {
    if (entry->kind == VIEW_THROWAWAY && attach_shared(builder, entry->path) == 0)
        return 0;
    AUTO_CLOSE int source = open_source(builder, entry->path, entry->tree, entry->is_directory);
    struct stat status;
    TRY(source);
    if (entry->kind == VIEW_RO_BIND) {
        TRY(sys(fstat(source, &status)));
        if (!entry->is_directory && !S_ISREG(status.st_mode))
            return -ESTALE;
        return bind_at(builder, entry, source, MOUNT_ATTR_RDONLY);
    }
    return entry->kind == VIEW_THROWAWAY ? add_toolchain(builder, entry, source)
                                         : overlay_at(builder, entry, source, -1, NULL);
}

int mounts_add_toolchain(const struct sandbox_group *group, const struct view_entry *entry, int stage,
                         int root, int store) {
    AUTO(strings_free) struct strings taken = {0};
    TRY(store);
    TRY(directory_list(stage, &taken));
    /* Each numbered name of the stage is below the count of its names, for as long as none is removed. */
    struct builder builder = {group, stage, root, store, .cache = -1, .memory = -1, .staged = taken.count};
    return add_host(&builder, entry);
}

static int add_root(struct builder *builder, const struct view_entry *entry, const char *layer) {
    const struct root *root = entry->root;
    AUTO_CLOSE int source = root->mode == WORKSPACE_COPY ? open_beneath(builder->scratch, layer, O_PATH)
                                                         : reopen(builder, root->path, root->tree, root->fd);
    TRY(source);
    if (root->mode != WORKSPACE_OVERLAY)
        return bind_at(builder, entry, source, 0);
    return overlay_at(builder, entry, source, builder->scratch, layer);
}

static int add_stored(struct builder *builder, const struct view_entry *entry, int store) {
    if (mkdirat(store, entry->text, strstr(entry->text, "tmp") ? 01777 : 0700) < 0 && errno != EEXIST)
        return last_error();
    AUTO_CLOSE int source = open_beneath(store, entry->text, O_PATH | O_DIRECTORY);
    return bind_at(builder, entry, source, 0);
}

static bool is_common(const struct builder *builder, const struct view_entry *entry) {
    return builder->is_member && view_is_shared(entry);
}

static int add_private(struct builder *builder, const struct view_entry *entry) {
    if (!is_common(builder, entry))
        return add_stored(builder, entry,
                          after_prefix(entry->text, "home") ? home_store(builder) : builder->scratch);
    AUTO_CLOSE int stand_in = stage_name(builder, true, "");
    return bind_at(builder, entry, stand_in, 0);
}

/* A masked directory stays writable until what --unmask puts inside it has its mount point. */
static int add_mask(struct builder *builder, const struct view_entry *entry) {
    AUTO_CLOSE int target = open_beneath(builder->root, entry->path + 1, O_PATH | O_NOFOLLOW);
    if (target == -ENOENT || target == -EACCES)
        return 0; /* the command, which has fewer rights, cannot reach it either */
    AUTO_CLOSE int dummy = stage_name(builder, entry->is_directory, entry->text);
    return mount_bind(dummy, target, entry->is_directory ? 0 : MOUNT_ATTR_RDONLY);
}

static int add_frozen(struct builder *builder, const struct view_entry *entry) {
    AUTO_CLOSE int place = open_beneath(builder->root, entry->path + 1, O_PATH);
    return mount_bind(place, place, entry->kind == VIEW_RO_PINNED ? MOUNT_ATTR_RDONLY : 0);
}

/* A file of a group's home is the group's once it is there, so `git config --global` lasts. */
static bool is_in_place(int parent, const char *name, const struct view_entry *entry) {
    AUTO_FREE char *target = NULL;
    int result = read_link(parent, name, &target);
    return entry->kind == VIEW_LINK ? result == 0 && streq(target, entry->text) : result != -ENOENT;
}

static int add_in_place(struct builder *builder, const struct view_entry *entry) {
    if (entry->is_directory) {
        AUTO_CLOSE int made = mount_point(builder->root, entry->path, true);
        return MIN(made, 0);
    }
    AUTO_FREE char *parent_path = strdup(entry->path);
    if (!parent_path)
        return -ENOMEM;
    path_to_parent(parent_path);
    AUTO_CLOSE int parent = mount_point(builder->root, parent_path, true);
    const char *name = path_last_name(entry->path);
    TRY(parent);
    if (builder->is_member && is_in_place(parent, name, entry))
        return 0;
    /* An earlier attempt has left its own, and a cached home whatever a command put in its place. */
    TRY(tree_remove(parent, name));
    return entry->kind == VIEW_LINK ? sys(symlinkat(entry->text, parent, name))
                                    : write_new_file(parent, name, entry->text, strlen(entry->text));
}

static int add_entry(struct builder *builder, const struct view_entry *entry) {
    switch (entry->kind) {
    case VIEW_ROOT:
        return add_root(builder, entry, entry->text);
    case VIEW_PINNED:
    case VIEW_RO_PINNED:
        return add_frozen(builder, entry);
    case VIEW_PRIVATE:
        return add_private(builder, entry);
    case VIEW_MASK:
        return add_mask(builder, entry);
    case VIEW_PLAIN:
    case VIEW_LINK:
        return add_in_place(builder, entry);
    default:
        return add_host(builder, entry);
    }
}

static int add_entries(struct builder *builder, const struct view *view, struct error *error) {
    FOR_EACH(entry, view) {
        int result = add_entry(builder, entry);
        if (result >= 0 || entry->optional)
            continue;
        bool overlay = entry->root && entry->root->mode == WORKSPACE_OVERLAY;
        error_set(error, result, "cannot %s %s in the sandbox", overlay ? "put an overlay on" : "set up",
                  entry->path);
        return overlay ? NO_OVERLAY : result;
    }
    FOR_EACH(entry, view) {
        if (entry->kind != VIEW_MASK || !entry->is_directory)
            continue;
        AUTO_CLOSE int mask = open_beneath(builder->root, entry->path + 1, O_PATH);
        if (mask != -ENOENT && mask != -EACCES)
            CHECK(mount_seal(mask), error, "cannot make the mask on %s read-only", entry->path);
    }
    return 0;
}

static int open_stage(struct builder *builder, struct stores stores) {
    const struct sandbox_group *group = builder->group;
    TRY(sys(mount("specjail", MOUNT_STAGE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700")));
    TRY(builder->stage = open_at(AT_FDCWD, MOUNT_STAGE, O_PATH | O_DIRECTORY));
    TRY(sys(mkdir(MOUNT_STAGE "/root", 0755)));
    TRY(sys(mount(MOUNT_STAGE "/root", MOUNT_STAGE "/root", NULL, MS_BIND, NULL)));
    TRY(builder->root = open_at(AT_FDCWD, MOUNT_STAGE "/root", O_PATH | O_DIRECTORY));
    TRY(builder->scratch = reopen(builder, group->scratch.path, stores.scratch, group->scratch.fd));
    if (group->cache_path)
        TRY(builder->cache = reopen(builder, group->cache_path, stores.cache, group->cache));
    if (stores.commons)
        TRY(builder->cache =
                reopen(builder, stores.commons->store_path, stores.cache, stores.commons->store));
    return 0;
}

static int open_memory_store(struct builder *builder, const struct view *view, struct stores stores) {
    FOR_EACH(entry, view)
        if (entry->kind == VIEW_THROWAWAY)
            return stores.holds_layers || scratch_holds_layers(&builder->group->scratch)
                       ? 0
                       : (builder->memory = mount_memory_store(builder->root));
    return 0;
}

/* Root gets each toolchain as a mount of its own, and a cache or a group keeps a layer for each. */
static void plan_home_overlay(struct builder *builder, const struct view *view) {
    const struct view_entry *home = view_private_home(view);
    if (!home || identity_is_shifted(&builder->group->identity) || builder->cache >= 0)
        return;
    builder->toolchains.store = builder->memory >= 0 ? builder->memory : builder->scratch;
    builder->toolchains.home = home->path;
}

static int move_over(struct builder *builder, const struct view_entry *entry, int stand_in,
                     const char *name) {
    AUTO_CLOSE int mounted = open_beneath(stand_in, name, O_PATH);
    TRY(mounted);
    AUTO_CLOSE int target = mount_point(builder->root, entry->path, entry->is_directory);
    return mount_attach(mounted, target);
}

/* Puts a directory of the group's over its stand-in, and moves all that was mounted there onto it. */
static int share(struct builder *builder, const struct view *view, const struct view_entry *common,
                 struct error *error) {
    AUTO_CLOSE int stand_in = open_beneath(builder->root, common->path + 1, O_PATH | O_DIRECTORY);
    const char *moved = NULL, *name;
    int result = stand_in < 0 ? stand_in : add_stored(builder, common, builder->cache);
    CHECK(common->optional ? 0 : result, error, "cannot set up the group's %s", common->path);
    for (const struct view_entry *entry = common + 1;
         result == 0 && entry < view->items + view->count && (name = path_below(entry->path, common->path));
         entry++) {
        if (moved && path_below(entry->path, moved))
            continue;
        bool is_mount = entry->kind <= VIEW_MASK;
        int added = is_mount ? move_over(builder, entry, stand_in, name) : add_in_place(builder, entry);
        CHECK(entry->optional ? 0 : added, error, "cannot set up %s in the group's %s", entry->path,
              common->path);
        moved = is_mount && added == 0 ? entry->path : moved;
    }
    return 0;
}

/* Other runs are at work in the group's directories, and by a rename there could make a mask miss its file.
 * So the whole view is first built on private stand-ins, and the real ones come last, from the inside out. */
static int add_as_member(struct builder *builder, const struct view *view, struct fds shared,
                         struct error *error) {
    builder->is_member = true;
    builder->shared = shared;
    if (attach_shared(builder, "/sys") < 0)
        mount_sys(builder->root);
    TRY(add_entries(builder, view, error));
    /* Builders take turns, since they make mount points and files in the same directories. */
    AUTO_CLOSE int turn = open_beneath(builder->cache, "turn", O_WRONLY | O_CREAT);
    CHECK(turn < 0 ? turn : sys(flock(turn, LOCK_EX)), error, "cannot lock the group's home");
    for (size_t i = view->count; i--;)
        if (is_common(builder, &view->items[i]))
            TRY(share(builder, view, &view->items[i], error));
    return 0;
}

/* With both arguments the same, the old root ends up on top of the new one, and is detached from there. */
static int enter(const struct builder *builder) {
    TRY(mount_seal(builder->root));
    TRY(sys(fchdir(builder->root)));
    TRY(sys(syscall(SYS_pivot_root, ".", ".")));
    TRY(sys(umount2(".", MNT_DETACH)));
    return sys(chdir("/"));
}

int mounts_build(const struct view_feed *feed, const struct sandbox_group *group, struct stores stores,
                 uint64_t shm_size, struct netns *netns, struct error *error) {
    AUTO(builder_close)
    struct builder builder = {group, .stage = -1, .root = -1, .scratch = -1, .cache = -1, .memory = -1};
    builder.toolchains = (struct home_overlay){.lower = -1, .top = -1};
    const struct view *view = feed->view;
    mode_t users_umask = umask(0);
    int result = open_stage(&builder, stores);
    if (result == -EPERM || result == -EACCES)
        return refuse(error,
                      "cannot mount in a user namespace: a security module or the container forbids it; "
                      "run 'specjail doctor' for the fix");
    CHECK(result, error, "cannot make the sandbox's root directory");
    TRY(mount_proc_and_dev(builder.root, shm_size, error));
    CHECK(view_feed_await(feed), error, "cannot receive the plan of the sandbox's files");
    CHECK(open_memory_store(&builder, view, stores), error, "cannot make room for the toolchains' changes");
    plan_home_overlay(&builder, view);
    if (netns) {
        TRY(add_entries(&builder, view, error) ?: netns_enter(netns, error));
        mount_sys(builder.root);
    } else {
        TRY(add_as_member(&builder, view, stores.shared, error));
    }
    CHECK(enter(&builder), error, "cannot enter the sandbox's root directory");
    umask(users_umask);
    return 0;
}
