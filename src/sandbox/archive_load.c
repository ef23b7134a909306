#include <sys/xattr.h>

#include "base/tree.h"
#include "sandbox/archive_format.h"

/* A directory in the store, where a file with several names waits until it has them all. */
#define WAITING "links"

struct item {
    char *name, *target;
    struct facts facts;
    struct reader xattrs;
    bool has_origin; /* overlayfs copied it up from a file with one name */
};

/* What has become of an archive's inode. */
struct move {
    uint64_t old_inode, inode;
    int64_t old_born, born, old_changed, changed;
};

struct loader {
    const struct sandbox_inputs *in;
    struct provenance *provenance;
    int store, waiting;
    struct cursor cursor;
    struct item *items; /* the directories that are being filled */
    size_t count;
    struct buffer path;  /* on the host, within an overlaid root; else empty */
    struct buffer found; /* file events of files in their places */
    struct {
        struct move *items;
        size_t count;
    } moves;
    struct matches matches;
};

static void item_free(struct item *item) {
    free(TAKE(item->name));
    free(TAKE(item->target));
}

static void loader_free(struct loader *loader) {
    FOR_EACH(item, loader)
        item_free(item);
    free(loader->items);
    free(loader->moves.items);
    free(loader->matches.items);
    cursor_reset(&loader->cursor);
    buffer_free(&loader->path);
    buffer_free(&loader->found);
    if (loader->waiting >= 0)
        tree_remove(loader->store, WAITING);
    fd_close(&loader->waiting);
}

struct xattr {
    char *key;
    const char *value;
    size_t size;
};

static bool next_xattr(struct reader *in, struct xattr *xattr) {
    free(xattr->key);
    xattr->key = read_string(in);
    if (!xattr->key || !*xattr->key) {
        free(TAKE(xattr->key));
        return false;
    }
    xattr->size = read_u32(in);
    xattr->value = read_bytes(in, xattr->size);
    return true;
}

static int read_item(struct reader *in, struct item *item) {
    const char *facts = read_bytes(in, sizeof item->facts);
    item->target = read_string(in);
    item->xattrs = *in;
    for (struct xattr xattr = {0}; next_xattr(in, &xattr);)
        item->has_origin |= streq(xattr.key, "user.overlay.origin");
    if (in->failed || !facts || !item->target)
        return -EBADMSG;
    memcpy(&item->facts, facts, sizeof item->facts);
    return 0;
}

/* Those of users go first: an access control list can take away the right to set them. */
static int load_xattrs(int directory, const struct item *item, bool of_users) {
    struct reader in = item->xattrs;
    int result = 0;
    for (struct xattr xattr = {0}; next_xattr(&in, &xattr);) {
        if (result < 0 || of_users != (after_prefix(xattr.key, "user.") != NULL))
            continue;
        AUTO_FREE char *path = path_join(fd_path(directory).text, item->name);
        result = path ? sys(lsetxattr(path, xattr.key, xattr.value, xattr.size, 0)) : -ENOMEM;
        /* A security module labels the new file itself. */
        if (after_prefix(xattr.key, "security."))
            result = 0;
    }
    return result;
}

static int load_attributes(const struct loader *loader, int directory, const struct item *item) {
    const struct facts *facts = &item->facts;
    if (identity_is_shifted(&loader->in->group->identity))
        TRY(sys(fchownat(directory, item->name, facts->uid, facts->gid, AT_SYMLINK_NOFOLLOW)));
    TRY(load_xattrs(directory, item, true) ?: load_xattrs(directory, item, false));
    if (!S_ISLNK(facts->mode))
        TRY(sys(fchmodat(directory, item->name, facts->mode & 07777, 0)));
    return sys(utimensat(directory, item->name, facts->times, AT_SYMLINK_NOFOLLOW));
}

/* Init passes over the moves of files that are older than itself. So one that may be the copy of a host file
 * with several names is reported here, where it would have been judged to stand in its original's place. */
static void add_copy_event(struct loader *loader, const struct item *item, const struct move *move) {
    if (!loader->path.size || S_ISDIR(item->facts.mode) || S_ISCHR(item->facts.mode) || item->has_origin)
        return;
    AUTO_FREE char *path = path_join(loader->path.data, item->name);
    struct stat host;
    loader->found.failed |= !path;
    if (path && lstat(path, &host) == 0 && !S_ISDIR(host.st_mode) && host.st_nlink > 1 &&
        (S_ISREG(item->facts.mode) || item->facts.mode != host.st_mode))
        file_event_encode(&loader->found,
                          &(struct file_event){FILE_EVENT_COPY, 0, move->inode, move->born,
                                               status_time(item->facts.times[0]), .path = path});
}

/* Once a file has its last name, and so its final change time. */
static int record(struct loader *loader, int directory, const struct item *item) {
    const struct facts *facts = &item->facts;
    struct statx now;
    TRY(sys(statx(directory, item->name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &now)));
    struct move *move = LIST_ADD(&loader->moves);
    if (!move)
        return -ENOMEM;
    *move = (struct move){facts->inode,      now.stx_ino,    facts->born,
                          statx_birth(&now), facts->changed, statx_time(now.stx_ctime)};
    add_copy_event(loader, item, move);
    if (!S_ISREG(facts->mode))
        return 0;
    struct match *match = LIST_ADD(&loader->matches);
    if (!match)
        return -ENOMEM;
    *match = (struct match){move->inode, move->changed, facts->blob};
    return 0;
}

static int create(const struct loader *loader, int directory, const struct item *item) {
    const struct facts *facts = &item->facts;
    if (S_ISLNK(facts->mode))
        return sys(symlinkat(item->target, directory, item->name));
    if (!S_ISREG(facts->mode))
        return sys(mknodat(directory, item->name, (facts->mode & S_IFMT) | 0600, facts->device));
    AUTO_CLOSE int blob = open_regular(loader->store, blob_file(facts->blob).name);
    TRY(blob);
    AUTO_CLOSE int file = open_beneath(directory, item->name, O_WRONLY | O_CREAT | O_EXCL);
    TRY(file);
    return copy_contents(blob, file);
}

static int load_leaf(struct loader *loader, int directory, const struct item *item) {
    const struct facts *facts = &item->facts;
    struct store_file stash = blob_file((struct blob){0, facts->inode});
    struct stat waiting;
    /* Overlayfs makes its whiteouts as links to one in its work directory. */
    bool has_others = facts->links > 1 && !S_ISCHR(facts->mode);
    if (has_others && loader->waiting < 0)
        TRY(loader->waiting = open_or_make_directory(loader->store, WAITING, 0700));
    if (!has_others) {
        TRY(create(loader, directory, item));
    } else if (fstatat(loader->waiting, stash.name, &waiting, AT_SYMLINK_NOFOLLOW) < 0) {
        TRY(create(loader, directory, item));
        TRY(sys(linkat(directory, item->name, loader->waiting, stash.name, 0)));
        return load_attributes(loader, directory, item);
    } else if (waiting.st_nlink < facts->links) {
        return sys(linkat(loader->waiting, stash.name, directory, item->name, 0));
    } else {
        return sys(renameat(loader->waiting, stash.name, directory, item->name))
                   ?: record(loader, directory, item);
    }
    return load_attributes(loader, directory, item) ?: record(loader, directory, item);
}

static int enter(struct loader *loader, struct item *item) {
    const struct strings *roots = &loader->in->layout->roots;
    int root = loader->count ? -1 : layer_root(item->name, roots->count);
    TRY(sys(mkdirat(cursor_fd(&loader->cursor), item->name, 0700)));
    TRY(cursor_down(&loader->cursor, item->name, loader->path.size));
    if (root >= 0 && !loader->provenance->copies.of[root])
        buffer_add_text(&loader->path, roots->items[root]);
    else if (loader->path.size)
        buffer_addf(&loader->path, "/%s", item->name);
    struct item *slot = LIST_ADD(loader);
    if (!slot)
        return -ENOMEM;
    *slot = *item;
    *item = (struct item){0};
    return buffer_status(&loader->path);
}

static int leave(struct loader *loader) {
    if (!loader->count)
        return -EBADMSG;
    AUTO(item_free) struct item item = loader->items[--loader->count];
    buffer_truncate(&loader->path, loader->cursor.items[loader->count].tag);
    TRY(cursor_up(&loader->cursor));
    int parent = cursor_fd(&loader->cursor);
    return load_attributes(loader, parent, &item) ?: record(loader, parent, &item);
}

static int load_entries(struct loader *loader, struct reader *in) {
    while (in->left) {
        AUTO(item_free) struct item item = {.name = read_string(in)};
        if (!item.name)
            return -EBADMSG;
        if (!*item.name) {
            TRY(leave(loader));
            continue;
        }
        TRY(read_item(in, &item));
        TRY(S_ISDIR(item.facts.mode) ? enter(loader, &item)
                                     : load_leaf(loader, cursor_fd(&loader->cursor), &item));
    }
    return loader->count ? -EBADMSG : 0;
}

static int read_snapshot(struct reader *in, struct snapshot *snapshot) {
    for (uint64_t left = read_u64(in); left && !in->failed; left--) {
        struct snapshot_node *node = LIST_ADD(snapshot);
        if (!node)
            return -ENOMEM;
        node->name = read_string(in);
        node->parent = read_u64(in);
        node->end = read_u64(in);
        node->inode = read_u64(in);
        node->changed = to_timespec((int64_t)read_u64(in));
        node->mode = read_u32(in);
        node->size = read_u64(in);
        node->modified = (int64_t)read_u64(in);
    }
    return in->failed ? -EBADMSG : 0;
}

static const struct move *find_move(const struct loader *loader, uint64_t inode) {
    return loader->moves.count
               ? bsearch(&inode, loader->moves.items, loader->moves.count, sizeof(struct move), by_inode)
               : NULL;
}

/* Snapshots and file events know files by their inodes and times, which are all new. */
static int follow_moves(struct loader *loader, struct reader file_events) {
    struct provenance *provenance = loader->provenance;
    if (loader->moves.count)
        qsort(loader->moves.items, loader->moves.count, sizeof(struct move), by_inode);
    FOR_TABLE(snapshot, provenance->snapshots)
        FOR_EACH(node, snapshot) {
            const struct move *move = find_move(loader, node->inode);
            bool untouched = move && move->old_changed == nanoseconds(node->changed);
            node->inode = untouched ? move->inode : 0;
            node->changed = to_timespec(untouched ? move->changed : 1);
        }
    while (file_events.left) {
        AUTO(file_event_free) struct file_event event = {0};
        TRY(file_event_decode(&file_events, &event));
        const struct move *move = find_move(loader, event.inode);
        bool is_restored = move && move->old_born == event.born;
        if (is_restored) {
            event.inode = move->inode;
            event.born = move->born;
        }
        /* Without a birth time, one of a file that has gone could be taken for a restored file's. */
        if (is_restored || event.born || event.kind != FILE_EVENT_COPY)
            file_event_encode(&provenance->file_events, &event);
    }
    buffer_add(&provenance->file_events, buffer_text(&loader->found), loader->found.size);
    return buffer_status(&loader->found) ?: buffer_status(&provenance->file_events);
}

/* Leaves the reader at the entries. */
static int read_provenance(struct reader *in, size_t roots, struct provenance *provenance,
                           struct reader *file_events) {
    provenance->started = (int64_t)read_u64(in);
    provenance->violation = read_string(in);
    for (size_t i = 0; i < roots; i++) {
        provenance->copies.of[i] = read_u8(in) ? "it was a copy when its files were saved" : NULL;
        TRY(read_snapshot(in, &provenance->snapshots[i]));
    }
    size_t size = read_u64(in);
    *file_events = reader_of(read_bytes(in, size), size);
    return in->failed ? -EBADMSG : 0;
}

static int link_file(int from, const char *from_name, int to, const char *to_name) {
    return linkat(from, from_name, to, to_name, 0) == 0 || errno == EEXIST ? 0 : last_error();
}

int archive_share(struct archive_place from, struct archive_place to, size_t roots) {
    AUTO(buffer_free) struct buffer archive = {0};
    AUTO(provenance_free) struct provenance provenance = {0};
    TRY(read_file(from.store, archive_file(from.number).name, &archive, SIZE_MAX / 2));
    struct reader in = reader_of(archive.data, archive.size), file_events;
    TRY(read_provenance(&in, roots, &provenance, &file_events));
    while (in.left) {
        AUTO(item_free) struct item item = {.name = read_string(&in)};
        TRY(!item.name ? -EBADMSG : *item.name ? read_item(&in, &item) : 0);
        struct store_file blob = blob_file(item.facts.blob);
        if (S_ISREG(item.facts.mode))
            TRY(link_file(from.store, blob.name, to.store, blob.name));
    }
    return link_file(from.store, archive_file(from.number).name, to.store, archive_file(to.number).name);
}

int archive_load(const struct sandbox_inputs *inputs, struct archive_place from,
                 struct provenance *provenance) {
    const struct scratch *scratch = &inputs->group->scratch;
    AUTO(buffer_free) struct buffer archive = {0};
    AUTO(loader_free) struct loader loader = {inputs, provenance, from.store, -1, cursor_at(scratch->fd)};
    bool has_copies = false;
    TRY(read_file(from.store, archive_file(from.number).name, &archive, SIZE_MAX / 2));
    struct reader in = reader_of(archive.data, archive.size), file_events;
    TRY(read_provenance(&in, inputs->layout->roots.count, provenance, &file_events));
    FOR_TABLE(reason, provenance->copies.of)
        has_copies |= *reason != NULL;
    TRY(load_entries(&loader, &in));
    TRY(follow_moves(&loader, file_events));
    /* A snapshot tells a changed file by its change time, so that clock must have moved on. */
    int64_t now;
    TRY(scratch_stamp(scratch, has_copies ? clock_read(CLOCK_REALTIME) : 0, &now));
    return index_write(from.store, &loader.matches, now);
}
