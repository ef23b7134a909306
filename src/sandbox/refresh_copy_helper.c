/* The role "refresh-copy". Walks a copied root, its snapshot and the host's directory side by side, and makes
 * the next snapshot. The copy is hostile and may be in use, so a file is made outside it and then renamed in,
 * and a directory is changed only through its descriptor. */
#include <stdio.h>

#include "base/copy.h"
#include "base/path.h"
#include "changes/open_files.h"
#include "changes/stages.h"
#include "changes/synced.h"
#include "sandbox/refresh.h"
#include "sandbox/refresh_copy.h"

/* Names in the scratch directory. */
#define INCOMING "incoming"
#define LINKS "links"

struct syncer {
    struct copy_refresh in;
    struct copy_refreshed out;
    /* Removing one name of a file gives its other names a new change time. */
    struct {
        struct snapshot_node *items;
        size_t count;
    } unlinked;
    struct manifest synced; /* these follow the host by daemon/sync_pull.c */
};

/* One name, in a directory that both sides have open. The host's is negative if it has gone. */
struct item {
    const char *path, *name;
    int copy, host;
    const struct snapshot_node *node; /* in the old snapshot, or NULL */
    size_t parent;                    /* in the next */
    unsigned depth;
    struct stat ours, theirs; /* a mode of 0 for none */
};

static void set_node(struct snapshot_node *node, const struct stat *status) {
    *node = (struct snapshot_node){
        node->name,      node->parent,    node->end,       status->st_ino,
        status->st_ctim, status->st_mode, status->st_size, status_time(status->st_mtim)};
}

/* Appends a node of some snapshot with all below it, which follows it there. */
static void add_nodes(struct syncer *syncer, const struct snapshot *from, const struct snapshot_node *top,
                      size_t parent) {
    size_t first = top - from->items, shift = syncer->out.snapshot.count - first;
    for (const struct snapshot_node *node = top; node < from->items + top->end; node++) {
        struct snapshot_node *added = LIST_ADD(&syncer->out.snapshot);
        *added = *node;
        added->name = xstrdup(node->name);
        added->parent = node == top ? parent : node->parent + shift;
        added->end += shift;
    }
}

static void keep(struct syncer *syncer, const struct item *item) {
    if (item->node)
        add_nodes(syncer, &syncer->in.root.snapshot, item->node, item->parent);
}

static void leave_behind(struct syncer *syncer, const struct item *item, int failure) {
    /* With these the host is in the middle of changing it. */
    bool is_passing = failure == -EAGAIN || failure == -ENOENT;
    *LIST_ADD(&syncer->out.own) = (struct own_path){xstrdup(item->path), true, is_passing ? 0 : -failure};
    keep(syncer, item);
}

static void follow_unlinks(const struct syncer *syncer, struct snapshot_node *node) {
    FOR_EACH(unlinked, &syncer->unlinked)
        if (unlinked->inode == node->inode && unlinked->modified == nanoseconds(node->changed))
            node->changed = unlinked->changed;
}

/* What the copy is to have in place of the host's contents, or NULL. */
static const struct buffer *placeholder_file_for(const struct syncer *syncer, const struct item *item) {
    const struct placeholder_file *file = placeholder_files_find(&syncer->in.files, item->path);
    return file && file->shown.size && S_ISREG(item->theirs.st_mode) ? &file->shown : NULL;
}

static bool is_in_step(const struct syncer *syncer, const struct item *item) {
    const struct stat *theirs = &item->theirs;
    if (!item->node || !theirs->st_mode)
        return !item->node && !theirs->st_mode;
    const struct buffer *shown = placeholder_file_for(syncer, item);
    return item->node->mode == theirs->st_mode &&
           snapshot_is_copy_of(item->node, shown ? shown->size : (size_t)theirs->st_size, theirs->st_mtim) &&
           !manifest_started_before(&(struct manifest){.started = MAX(syncer->in.since, item->node->fetched)},
                                    status_time(theirs->st_ctim));
}

/* Contents are hashed only if they are about to be replaced. */
static bool is_untouched(const struct syncer *syncer, const struct item *item) {
    if (manifest_find(&syncer->synced, item->path, NULL) != NO_ENTRY)
        return false;
    if (!item->node || !item->ours.st_mode)
        return !item->node && !item->ours.st_mode;
    if (streq(item->path, syncer->in.expendable))
        return true;
    struct snapshot_node node = *item->node;
    follow_unlinks(syncer, &node);
    node.hash = is_in_step(syncer, item) ? 0 : node.hash;
    return snapshot_matches(&node, (struct spot){item->copy, item->name}, &item->ours);
}

/* False if the host's file may have gained a secret since the last search. */
static bool is_searched(const struct placeholder_files *files, const char *path) {
    const struct placeholder_file *file = placeholder_files_find(files, path);
    struct stat status;
    if (file)
        return !file->kind || file->shown.size ||
               (lstat(path, &status) == 0 && status_time(status.st_ctim) == file->changed &&
                (size_t)status.st_size == file->real.size);
    return !secret_file_named(path) || !placeholder_files_are_stale(files);
}

static int fetch(struct syncer *syncer, const struct item *item) {
    int scratch = syncer->in.scratch;
    AUTO_CLOSE int links = item->theirs.st_nlink > 1 ? open_or_make_directory(scratch, LINKS, 0700) : -EBADF;
    struct copy_options options = {07777, OWNER_GIVEN, syncer->in.identity.host_uid,
                                   syncer->in.identity.host_gid, .links = links};
    const struct buffer *shown = placeholder_file_for(syncer, item);
    int result = tree_remove(scratch, INCOMING);
    if (result == 0 && shown)
        result = write_new_file(scratch, INCOMING, shown->data, shown->size)
                     ?: copy_attributes(scratch, INCOMING, &item->theirs, &options);
    else if (result == 0)
        result = copy_tree(item->host, item->name, scratch, INCOMING, &options);
    return (links < 0 ? 0 : tree_remove(scratch, LINKS)) ?: result;
}

/* Puts the host's file, or nothing, in the place of a file or of nothing. */
static int replace_leaf(struct syncer *syncer, const struct item *item) {
    int scratch = syncer->in.scratch;
    bool brings = item->theirs.st_mode && !S_ISDIR(item->theirs.st_mode);
    AUTO(snapshot_free) struct snapshot one = {0};
    AUTO_CLOSE int old = open_beneath(item->copy, item->name, O_PATH | O_NOFOLLOW);
    struct stat status;
    TRY(brings ? fetch(syncer, item) ?: snapshot_take_file(scratch, INCOMING, &one) : 0);
    if (brings && S_ISREG(item->theirs.st_mode) && !is_searched(&syncer->in.files, item->path))
        return -EAGAIN;
    /* A process may have written to it while the new one was copied, or be about to. */
    if (old >= 0 &&
        ((S_ISREG(item->ours.st_mode) && is_open_for_writing((struct spot){item->copy, item->name})) ||
         fstat(old, &status) < 0 || !same_time(status.st_ctim, item->ours.st_ctim)))
        return -EBUSY;
    AUTO_CLOSE int new = brings ? open_beneath(scratch, INCOMING, O_PATH | O_NOFOLLOW) : -ENOENT;
    TRY(brings     ? sys(renameat2(scratch, INCOMING, item->copy, item->name, old < 0 ? RENAME_NOREPLACE : 0))
        : old >= 0 ? sys(unlinkat(item->copy, item->name, 0))
                   : 0);
    syncer->out.has_written = true;
    if (old >= 0 && fstat(old, &status) == 0 && status.st_nlink)
        *LIST_ADD(&syncer->unlinked) = (struct snapshot_node){
            .inode = status.st_ino, .changed = status.st_ctim, .modified = nanoseconds(item->ours.st_ctim)};
    else
        syncer->out.removed_bytes += item->ours.st_blocks * 512;
    if (brings && fstat(new, &status) == 0) {
        free(one.items->name);
        one.items->name = xstrdup(item->name);
        one.items->changed = status.st_ctim;
        one.items->fetched = syncer->in.now;
        add_nodes(syncer, &one, one.items, item->parent);
        syncer->out.added_bytes += status.st_blocks * 512;
    }
    return 0;
}

static void sync_item(struct syncer *syncer, struct item *item);

// NOLINTNEXTLINE(misc-no-recursion): bounded by BASELINES_MAX_DEPTH
static void sync_names(struct syncer *syncer, const struct item *item, struct strings *names, int copy,
                       int host) {
    const struct snapshot_node *nodes = syncer->in.root.snapshot.items;
    size_t own = syncer->out.snapshot.count - 1, next = item->node ? item->node - nodes + 1 : 0,
           end = item->node ? item->node->end : 0;
    for (size_t child = next; child < end; child = nodes[child].end)
        strings_add(names, nodes[child].name);
    strings_sort(names);
    FOR_EACH(name, names) {
        if (name > names->items && streq(name[0], name[-1]))
            continue;
        AUTO_FREE char *path = path_join(item->path, *name);
        const struct snapshot_node *node = next < end && streq(nodes[next].name, *name) ? &nodes[next] : NULL;
        next = node ? node->end : next;
        sync_item(syncer, &(struct item){path, *name, copy, host, node, own, item->depth + 1});
    }
    syncer->out.snapshot.items[own].end = syncer->out.snapshot.count;
}

/* The copy has a directory here. `is_new` if that has just been made for the host's. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by BASELINES_MAX_DEPTH
static int sync_directory(struct syncer *syncer, const struct item *item, bool is_new) {
    const struct identity *identity = &syncer->in.identity;
    AUTO(strings_free) struct strings names = {0};
    bool on_host = S_ISDIR(item->theirs.st_mode);
    AUTO_CLOSE int copy = open_beneath(item->copy, item->name, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int host = on_host ? open_beneath(item->host, item->name, O_PATH | O_DIRECTORY) : -ENOENT;
    struct stat now;
    TRY(copy < 0 ? copy : item->depth > BASELINES_MAX_DEPTH ? -ENAMETOOLONG : sys(fstat(copy, &now)));
    TRY(directory_list(copy, &names) ?: on_host ? directory_list(host, &names) : 0);
    TRY(is_new ? identity_give(identity, copy) : 0);
    size_t own = syncer->out.snapshot.count;
    struct snapshot_node *node = LIST_ADD(&syncer->out.snapshot);
    *node = item->node ? *item->node : (struct snapshot_node){.mode = item->theirs.st_mode};
    node->name = xstrdup(item->node ? item->node->name : item->name);
    node->parent = item->parent;
    bool untouched = is_new || (node->inode == now.st_ino && same_time(node->changed, now.st_ctim));
    bool has_own_mode = !is_new && node->mode != now.st_mode;
    /* A root's mode is compared with the one that it had at the start. */
    mode_t mode = on_host && !has_own_mode && item->depth ? item->theirs.st_mode : now.st_mode;
    if (has_own_mode)
        *LIST_ADD(&syncer->out.own) = (struct own_path){xstrdup(item->path)};
    sync_names(syncer, item, &names, copy, host);
    node = &syncer->out.snapshot.items[own];
    if (mode != now.st_mode && fchmod(copy, mode & 07777) == 0)
        node->mode = mode;
    if (untouched && on_host && status_time(item->theirs.st_mtim) != node->modified)
        futimens(copy, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, item->theirs.st_mtim});
    if (untouched && fstat(copy, &now) == 0) {
        syncer->out.has_written |= !same_time(node->changed, now.st_ctim);
        set_node(node, &now);
    }
    return 0;
}

static bool holds_fixed(const struct syncer *syncer, const char *directory) {
    FOR_EACH(path, &syncer->in.fixed)
        if (path_below(*path, directory))
            return true;
    return false;
}

/* What the first copy would have left out counts as absent. So does a commit's stage, which has the project's
 * real secrets under other names. */
static struct stat look_at_host(const struct syncer *syncer, const struct item *item) {
    struct stat status = {0};
    if (fstatat(item->host, item->name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (!item->node && S_ISDIR(status.st_mode) && after_prefix(item->name, STAGE_PREFIX)))
        return (struct stat){0};
    mode_t mode = status.st_mode;
    int needed = S_ISDIR(mode) ? R_OK | X_OK : R_OK;
    bool is_copied =
        S_ISLNK(mode) || S_ISFIFO(mode) ||
        ((S_ISREG(mode) || S_ISDIR(mode)) && ((item->node && item->node->mode == mode) ||
                                              faccessat(item->host, item->name, needed, AT_EACCESS) == 0));
    return is_copied ? status : (struct stat){0};
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by BASELINES_MAX_DEPTH
static void sync_item(struct syncer *syncer, struct item *item) {
    if ((syncer->in.is_partial && !refresh_is_named(&syncer->in.only, item->path)) ||
        strings_contain(&syncer->in.fixed, item->path) ||
        (!root_holds(&syncer->in.root, item->path) && !root_leads_to_part(&syncer->in.root, item->path))) {
        keep(syncer, item);
        return;
    }
    if (fstatat(item->copy, item->name, &item->ours, AT_SYMLINK_NOFOLLOW) < 0)
        item->ours = (struct stat){0};
    item->theirs = look_at_host(syncer, item);
    bool is_shared =
        S_ISDIR(item->ours.st_mode) && S_ISDIR(item->node ? item->node->mode : item->theirs.st_mode);
    size_t own = syncer->out.snapshot.count;
    if (is_shared) {
        /* The sandbox may have closed it, which is a change of its own. */
        if (sync_directory(syncer, item, false) < 0) {
            leave_behind(syncer, item, 0);
            return;
        }
        if (S_ISDIR(item->theirs.st_mode) || syncer->out.snapshot.count > own + 1 ||
            holds_fixed(syncer, item->path) || unlinkat(item->copy, item->name, AT_REMOVEDIR) < 0)
            return;
        free(syncer->out.snapshot.items[--syncer->out.snapshot.count].name);
        item->node = NULL;
        item->ours = (struct stat){0};
    }
    if (!is_untouched(syncer, item)) {
        leave_behind(syncer, item, 0);
    } else if (is_in_step(syncer, item)) {
        keep(syncer, item);
    } else {
        int result = replace_leaf(syncer, item);
        if (result == 0 && S_ISDIR(item->theirs.st_mode)) {
            item->node = NULL;
            result = sys(mkdirat(item->copy, item->name, 0700)) ?: sync_directory(syncer, item, true);
        }
        if (result < 0)
            leave_behind(syncer, item, result);
    }
}

int refresh_copy_main(struct helper_job *job, struct error *error) {
    static struct syncer syncer;
    const struct root *root = &syncer.in.root;
    copy_refresh_code(&(struct codec){.in = &job->input}, &syncer.in);
    TRY(reader_finish(&job->input));
    CHECK(synced_load(syncer.in.scratch, &syncer.synced), error, "cannot read what has been synced");
    AUTO_CLOSE int copy =
        open_beneath(syncer.in.scratch, root_layer_name(syncer.in.number).text, O_PATH | O_DIRECTORY);
    struct item top = {root->path, ".", copy, root->fd, root->snapshot.items};
    if (fstat(root->fd, &top.theirs) < 0 || sync_directory(&syncer, &top, false) < 0)
        leave_behind(&syncer, &top, 0);
    FOR_EACH(node, &syncer.out.snapshot)
        follow_unlinks(&syncer, node);
    copy_refreshed_code(&(struct codec){&job->answer}, &syncer.out);
    return 0;
}
