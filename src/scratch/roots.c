#include "scratch/roots.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/copy.h"
#include "base/path.h"
#include "base/tree.h"
#include "host/tables.h"
#include "scratch/placeholder_files.h"

static const char *overlay_obstacle(const struct root *root, const struct sandbox_group *group,
                                    const struct strings *mounts) {
    if (mount_inside(mounts, root->path))
        return "it has a mount inside";
    if (!scratch_holds_layers(&group->scratch))
        return "the scratch directory's file system cannot hold an overlay's upper layer";
    return NULL;
}

static bool is_on_nfs(const struct root *root) {
    struct statfs system;
    return fstatfs(root->fd, &system) == 0 && system.f_type == NFS_SUPER_MAGIC;
}

static int lend(struct root *root, const struct identity *identity) {
    if (!identity_is_shifted(identity))
        return 0;
    AUTO_CLOSE int tree = clone_mounts(root->fd);
    TRY(tree);
    TRY(identity_lend(identity, tree, &root->status));
    root->tree = fd_take(&tree);
    return 0;
}

bool root_holds(const struct root *root, const char *path) {
    return root->parts.count ? path_below_any(path, &root->parts) : path_below(path, root->path) != NULL;
}

const struct root *root_of(const struct roots *roots, const char *path) {
    FOR_EACH(root, roots)
        if (root_holds(root, path))
            return root;
    return NULL;
}

bool root_leads_to_part(const struct root *root, const char *path) {
    FOR_EACH(part, &root->parts)
        if (*(path_below(*part, path) ?: ""))
            return true;
    return false;
}

/* Parts with the same holder share a root. */
static struct root *find_root(const struct roots *roots, const char *path) {
    FOR_EACH(root, roots)
        if (streq(root->path, path))
            return root;
    return NULL;
}

int roots_open(struct roots *roots, const struct layout *layout, enum workspace_mode asked,
               const struct copy_reasons *reasons, const struct sandbox_group *group,
               const struct strings *mounts, struct error *error) {
    FOR_EACH(path, &layout->roots) {
        const char *holder = layout_holder(layout, path);
        struct root *root = holder ? find_root(roots, holder) : NULL;
        if (!root) {
            root = LIST_ADD(roots);
            *root = (struct root){holder ?: *path, asked ?: WORKSPACE_OVERLAY, .tree = -1, .overlay = -1};
            CHECK(root->fd = open_canonical(root->path, O_RDONLY | O_DIRECTORY), error, "cannot open %s",
                  root->path);
            CHECK(sys(fstat(root->fd, &root->status)), error, "cannot look at %s", root->path);
        }
        if (holder) {
            root->mode = WORKSPACE_COPY;
            strings_add(&root->parts, *path);
        }
        const char *why = NULL;
        if (root->mode == WORKSPACE_OVERLAY)
            why = reasons->of[roots->count - 1] ?: overlay_obstacle(root, group, mounts);
        if (!why && !holder && asked == WORKSPACE_AUTO && is_on_nfs(root))
            why = "it is on NFS";
        if (!why && root->mode != WORKSPACE_COPY && lend(root, &group->identity) < 0)
            why = "root cannot make an id-mapped mount of it here";
        if (why && asked != WORKSPACE_AUTO)
            return refuse(error, "--workspace-mode %s cannot serve %s: %s; use --workspace-mode copy",
                          workspace_mode_names[asked], *path, why);
        if (why) {
            root->mode = WORKSPACE_COPY;
            root->why_copied = why;
        }
    }
    return 0;
}

/* Copies the parts at or below `path`, which is at `from` on the host, and the directories that lead to them.
 */
// NOLINTNEXTLINE(misc-no-recursion): only as deep as a path that the user has named
static int copy_parts(const struct root *root, const char *path, struct spot from, struct spot to,
                      const struct strings *masked, struct copy_options options) {
    AUTO(strings_free) struct strings names = {0};
    struct stat status;
    if (fstatat(from.directory, from.name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : last_error();
    if (root_holds(root, path)) {
        FOR_EACH(each, masked)
            if (path_below(*each, path))
                strings_add(&names, path_below(*each, path));
        options.hollow = &names;
        options.skip_unreadable = S_ISDIR(status.st_mode);
        return copy_tree(from.directory, from.name, to.directory, to.name, &options);
    }
    AUTO_CLOSE int source = open_beneath(from.directory, from.name, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int copy = source < 0 ? source : open_or_make_directory(to.directory, to.name, 0700);
    TRY(copy);
    FOR_EACH(part, &root->parts) {
        const char *rest = path_below(*part, path) ?: "";
        AUTO_FREE char *name = xstrndup(rest, strcspn(rest, "/"));
        AUTO_FREE char *below = path_join(path, name);
        if (!*name || strings_contain(&names, name))
            continue;
        strings_add(&names, name);
        TRY(copy_parts(root, below, (struct spot){source, name}, (struct spot){copy, name}, masked, options));
    }
    return copy_attributes(to.directory, to.name, &status, &options);
}

static int copy_root(struct root *root, const char *name, const struct sandbox_group *group,
                     const struct strings *masked, const struct placeholder_files *placeholder_files) {
    AUTO(strings_free) struct strings hollow = {0};
    FOR_EACH(path, masked)
        if (path_below(*path, root->path))
            strings_add(&hollow, path_below(*path, root->path));
    FOR_EACH(file, placeholder_files)
        if (placeholder_file_differs(file) && path_below(file->path, root->path))
            strings_add(&hollow, path_below(file->path, root->path));
    int scratch = group->scratch.fd;
    AUTO_CLOSE int links = open_or_make_directory(scratch, "links", 0700);
    TRY(links);
    struct copy_options options = {
        .mode_mask = 07777,
        .owner = OWNER_GIVEN,
        .uid = group->identity.host_uid,
        .gid = group->identity.host_gid,
        .skip_unreadable = true,
        .hollow = &hollow,
        .links = links,
    };
    /* An attempt with an overlay may have left its upper layer under this name. */
    TRY(tree_remove(scratch, name));
    TRY(root->parts.count ? copy_parts(root, root->path, (struct spot){root->fd, "."},
                                       (struct spot){scratch, name}, masked, options)
                          : copy_tree(root->fd, ".", scratch, name, &options));
    TRY(tree_remove(scratch, "links"));
    TRY(placeholder_files_write(placeholder_files, root, name, group));
    TRY(snapshot_take(scratch, name, &root->snapshot));
    /* The snapshot tells a changed file by its change time, so that clock must have moved on. */
    int64_t stamp;
    return scratch_stamp(&group->scratch, clock_read(CLOCK_REALTIME), &stamp);
}

int roots_copy(struct roots *roots, const struct sandbox_group *group, const struct strings *masked,
               const struct placeholder_files *placeholder_files, struct error *error) {
    FOR_EACH(root, roots)
        FOR_EACH(part, &root->parts)
            if (path_below_any(*part, masked))
                return refuse(error,
                              "--write cannot take %s, which is masked or has secrets that are; for a "
                              "credential, add --unmask",
                              *part);
    FOR_EACH(root, roots)
        if (root->mode == WORKSPACE_COPY)
            CHECK(
                copy_root(root, root_layer_name(root - roots->items).text, group, masked, placeholder_files),
                error, "cannot copy %s to %s", root->path, group->scratch.base_path);
    return 0;
}

void roots_tidy(const struct roots *roots, const struct sandbox_group *group) {
    FOR_EACH(root, roots) {
        struct short_text path = short_format("%s.work/work", root_layer_name(root - roots->items).text);
        AUTO_CLOSE int work = open_beneath(group->scratch.fd, path.text, O_PATH | O_DIRECTORY);
        if (work >= 0 && chmod(fd_path(work).text, S_IRWXU) == 0)
            tree_remove(work, "incompat");
    }
}

void roots_release_overlays(struct roots *roots) {
    FOR_EACH(root, roots)
        fd_close(&root->overlay);
}

void roots_free(struct roots *roots) {
    roots_release_overlays(roots);
    FOR_EACH(root, roots) {
        fd_close(&root->fd);
        fd_close(&root->tree);
        snapshot_free(&root->snapshot);
        strings_free(&root->parts);
    }
    free(roots->items);
    *roots = (struct roots){0};
}
