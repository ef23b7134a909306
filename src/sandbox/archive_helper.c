/* The role "checkpoint". It passes over the files' modes, and exits after one request, so it frees little.
 *
 * An archive is a provenance, preceded by its size, and then the entries. An entry is a name, a struct facts,
 * a link's target, and extended attributes up to an empty name. A directory's entries follow it, also up to
 * an empty name. Each name ends in a NUL. */
#include <signal.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/overlay.h"
#include "base/tree.h"
#include "changes/scan.h"
#include "sandbox/archive.h"

/* A directory in the store, where a file with several names waits until it has them all. */
#define WAITING "links"
/* A store's INDEX lists, by inode, the blob that each of the sandbox's files was last seen to equal. */
#define INDEX "index"
#define UNSURE INT64_MIN

struct blob {
    uint64_t batch, inode;
};

struct facts {
    uint64_t inode;
    int64_t born, changed;
    struct timespec times[2];
    struct blob blob;
    uint32_t mode, links, uid, gid;
};

struct match {
    uint64_t inode;
    int64_t changed; /* it still does while it has this change time; UNSURE if only its bytes can tell */
    struct blob blob;
};

/* What has become of an archive's inode. */
struct move {
    uint64_t old_inode, inode;
    int64_t old_born, born, old_changed, changed;
};

struct archiver {
    struct archive_request request;
    struct provenance provenance;
    struct buffer archive;
    struct buffer matches; /* of struct match: the next INDEX */

    /* For saving. */
    struct buffer index;       /* as the last save or load left it */
    uint64_t bytes, unchanged; /* of the new blobs */
    size_t depth;
    bool in_memory;
    int64_t copied_at; /* in a copied root: the last change time that copying gave; else UNSURE */

    /* For loading. */
    struct strings roots;
    struct cursor cursor; /* the tag of a level is where that directory's entry lies in the archive */
    int waiting;
    struct buffer path;  /* on the host, within an overlaid root; else empty */
    struct buffer moves; /* of struct move */
};

static struct short_text blob_file(struct blob blob) {
    return short_format(BATCH_PREFIX "%" PRIx64, blob.batch, blob.inode);
}

static struct short_text archive_file(struct archive_place place) {
    return short_format(ARCHIVE_NAME, place.number);
}

static int link_blob(const struct archive_request *request, struct blob blob) {
    struct short_text file = blob_file(blob);
    if (request->from.store == request->to.store)
        return sys(faccessat(request->to.store, file.text, F_OK, 0));
    int result = sys(linkat(request->from.store, file.text, request->to.store, file.text, 0));
    return result == -EEXIST ? 0 : result;
}

/* For tables of structs that start with an inode. */
static int by_inode(const void *a, const void *b) {
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static const void *find_inode(const struct buffer *table, size_t size, uint64_t inode) {
    return bsearch(&inode, buffer_text(table), table->size / size, size, by_inode);
}

/* A file that changed at `now` or later could change again and keep its time. */
static int write_index(int store, struct buffer *matches, int64_t now) {
    struct match *items = (struct match *)buffer_text(matches);
    size_t count = matches->size / sizeof *items;
    for (size_t i = 0; i < count; i++)
        if (items[i].changed >= now)
            items[i].changed = UNSURE;
    qsort(items, count, sizeof *items, by_inode);
    unlinkat(store, INDEX, 0);
    return write_new_file(store, INDEX, items, matches->size);
}

static int stamp(const struct archiver *archiver, int64_t after, int64_t *now) {
    return scratch_stamp(&(struct scratch){.marker = archiver->request.scratch}, after, now);
}

/* The root whose layer has this name in the scratch directory, or -1. */
static int layer_root(const char *name) {
    for (int root = 0; root < MAX_ROOTS; root++)
        if (streq(name, root_layer_name(root).text))
            return root;
    return -1;
}

static int look_at(int directory, const char *name, struct facts *facts) {
    struct statx status;
    TRY(sys(statx(directory, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status)));
    *facts = (struct facts){
        .inode = status.stx_ino,
        .born = statx_birth(&status),
        .changed = statx_time(status.stx_ctime),
        .times = {{status.stx_atime.tv_sec, status.stx_atime.tv_nsec},
                  {status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec}},
        .mode = status.stx_mode,
        .links = status.stx_nlink,
        .uid = status.stx_uid,
        .gid = status.stx_gid,
    };
    return 0;
}

static void put_name(struct buffer *out, const char *name) {
    buffer_add(out, name, strlen(name) + 1);
}

static const char *read_name(struct reader *in) {
    return read_bytes(in, strnlen(in->data ?: "", in->left) + 1) ?: "";
}

/* Saving */

/* A write through a shared mapping need not move the change time. The kernel refuses a lease while any
 * process has the file open or mapped for writing. */
static bool may_change_unseen(int file) {
    if (fcntl(file, F_SETSIG, SIGURG) < 0 || fcntl(file, F_SETLEASE, F_RDLCK) < 0)
        return true;
    fcntl(file, F_SETLEASE, F_UNLCK);
    return false;
}

static int make_blob(struct archiver *saver, int file, const struct facts *facts) {
    struct stat status;
    AUTO_CLOSE int out =
        open_beneath(saver->request.to.store, blob_file(facts->blob).text, O_WRONLY | O_CREAT | O_EXCL);
    if (out == -EEXIST)
        return 0; /* by another name of the same file */
    TRY(out);
    TRY(sys(fstat(file, &status)) ?: sys(lseek(file, 0, SEEK_SET)));
    saver->bytes += status.st_blocks * 512;
    if (facts->changed <= saver->copied_at)
        saver->unchanged += status.st_blocks * 512;
    return copy_contents(file, out);
}

/* Sets `facts->blob`. */
static int save_contents(struct archiver *saver, int directory, const char *name, struct facts *facts) {
    const struct archive_request *request = &saver->request;
    const struct match *known = find_inode(&saver->index, sizeof *known, facts->inode);
    struct match match = {facts->inode, facts->changed};
    facts->blob = (struct blob){request->batch, facts->inode};
    if (request->links_files && facts->links == 1 &&
        linkat(directory, name, request->to.store, blob_file(facts->blob).text, 0) == 0)
        return 0;
    bool is_stored = known && !saver->in_memory && known->changed == facts->changed &&
                     link_blob(request, known->blob) == 0;
    if (!is_stored) {
        /* Its access time tells the commit which of the host's files it stems from. */
        AUTO_CLOSE int file = open_beneath(directory, name, O_RDONLY | O_NOATIME | O_NONBLOCK);
        AUTO_CLOSE int stored = known ? open_regular(request->from.store, blob_file(known->blob).text) : -1;
        TRY(file);
        if (request->from.store == request->to.store && may_change_unseen(file))
            match.changed = UNSURE;
        is_stored = stored >= 0 && same_contents(stored, file) == 1 && link_blob(request, known->blob) == 0;
        if (!is_stored)
            TRY(make_blob(saver, file, facts));
    }
    match.blob = facts->blob = is_stored ? known->blob : facts->blob;
    buffer_add(&saver->matches, &match, sizeof match);
    return 0;
}

static int save_xattrs(struct buffer *out, int directory, const char *name) {
    AUTO_FREE char *path = path_join(fd_path(directory).text, name);
    char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    /* The kernel allocates as much as it is offered, and most files have none. */
    int total = llistxattr(path, NULL, 0) ? sys(llistxattr(path, names, sizeof names)) : 0;
    if (total != -EOPNOTSUPP)
        TRY(total);
    for (const char *key = names; key < names + MAX(total, 0); key += strlen(key) + 1) {
        int size = sys(lgetxattr(path, key, value, sizeof value));
        TRY(size);
        put_name(out, key);
        buffer_put_u32(out, size);
        buffer_add(out, value, size);
    }
    put_name(out, "");
    return buffer_status(out);
}

static int save_entry(void *context, int directory, const char *name) {
    struct archiver *saver = context;
    AUTO_FREE char *target = NULL;
    struct facts facts;
    if (!saver->depth) {
        int root = layer_root(name);
        if (!archive_covers(name) || strstr(name, ".work"))
            return TREE_NEXT;
        saver->copied_at = UNSURE;
        if (root >= 0)
            FOR_EACH(node, &saver->provenance.snapshots[root])
                saver->copied_at = MAX(saver->copied_at, nanoseconds(node->changed));
    }
    TRY(look_at(directory, name, &facts));
    if (S_ISREG(facts.mode))
        TRY(save_contents(saver, directory, name, &facts));
    if (S_ISLNK(facts.mode))
        TRY(read_link(directory, name, &target));
    /* A link cannot be read without a trace. In a copy, taking that back would make it look changed. */
    if (target && saver->copied_at == UNSURE)
        TRY(sys(utimensat(directory, name, facts.times, AT_SYMLINK_NOFOLLOW)));
    put_name(&saver->archive, name);
    buffer_add(&saver->archive, &facts, sizeof facts);
    put_name(&saver->archive, target ?: "");
    TRY(save_xattrs(&saver->archive, directory, name));
    saver->depth += S_ISDIR(facts.mode);
    return S_ISDIR(facts.mode) ? TREE_DESCEND : TREE_NEXT;
}

static int save_end_of_directory(void *context, int directory, const char *name) {
    struct archiver *saver = context;
    saver->depth--;
    put_name(&saver->archive, "");
    return 0;
}

static int save(struct archiver *saver, struct reader provenance, struct buffer *answer) {
    static const struct tree_visitor visitor = {.visit = save_entry, .leave = save_end_of_directory};
    const struct archive_request *request = &saver->request;
    struct buffer *archive = &saver->archive;
    int64_t now;
    TRY(provenance_decode(provenance, &saver->provenance) ?: stamp(saver, 0, &now));
    saver->in_memory = is_on_tmpfs(request->scratch);
    if (read_file(request->from.store, INDEX, &saver->index, SIZE_MAX / 2) < 0)
        buffer_free(&saver->index);
    buffer_put_u64(archive, provenance.left);
    buffer_add(archive, provenance.data, provenance.left);
    TRY(tree_walk(request->scratch, &visitor, saver) ?: buffer_status(archive));
    TRY(write_new_file(request->to.store, archive_file(request->to).text, archive->data, archive->size));
    buffer_put_u64(answer, saver->unchanged);
    if (request->from.store != request->to.store)
        return 0;
    TRY(write_index(request->to.store, &saver->matches, now));
    /* Otherwise the watchdog would roll back to a checkpoint that breaks the limit, again and again. */
    bool is_over = saver->bytes >= request->measures_from &&
                   scratch_usage(request->scratch) > request->max_usage + saver->unchanged;
    return is_over ? -EDQUOT : 0;
}

/* Loading and sharing */

struct item {
    const char *name, *target; /* an empty name ends a directory */
    struct facts facts;
    struct reader xattrs;
    bool has_origin; /* overlayfs copied it up from a file with one name */
};

static int read_item(struct reader *in, struct item *item) {
    *item = (struct item){read_name(in)};
    const char *facts = *item->name ? read_bytes(in, sizeof item->facts) : NULL;
    if (facts) {
        memcpy(&item->facts, facts, sizeof item->facts);
        item->target = read_name(in);
        item->xattrs = *in;
        for (const char *key; *(key = read_name(in)); read_bytes(in, read_u32(in)))
            item->has_origin |= streq(key, "user.overlay.origin");
    }
    return in->failed ? -EBADMSG : 0;
}

static int read_archive(struct archiver *loader, struct reader *entries) {
    struct archive_place from = loader->request.from;
    TRY(read_file(from.store, archive_file(from).text, &loader->archive, SIZE_MAX / 2));
    *entries = reader_of(loader->archive.data, loader->archive.size);
    size_t size = read_u64(entries);
    const char *provenance = read_bytes(entries, size);
    return provenance ? provenance_decode(reader_of(provenance, size), &loader->provenance) : -EBADMSG;
}

static int share(struct archiver *archiver) {
    struct archive_place from = archiver->request.from, to = archiver->request.to;
    struct reader in;
    TRY(read_archive(archiver, &in));
    for (struct item item; in.left;) {
        TRY(read_item(&in, &item));
        if (S_ISREG(item.facts.mode))
            TRY(link_blob(&archiver->request, item.facts.blob));
    }
    return sys(linkat(from.store, archive_file(from).text, to.store, archive_file(to).text, 0));
}

static int load_attributes(const struct archiver *loader, int directory, const struct item *item) {
    const struct facts *facts = &item->facts;
    struct reader in = item->xattrs;
    if (loader->request.sets_owners)
        TRY(sys(fchownat(directory, item->name, facts->uid, facts->gid, AT_SYMLINK_NOFOLLOW)));
    for (const char *key; *(key = read_name(&in));) {
        AUTO_FREE char *path = path_join(fd_path(directory).text, item->name);
        size_t size = read_u32(&in);
        int result = sys(lsetxattr(path, key, read_bytes(&in, size), size, 0));
        /* A security module labels the new file itself. An access control list that was copied up may name a
         * user whom our namespace does not map. */
        if (!after_prefix(key, "security.") && !(after_prefix(key, "system.") && result == -EINVAL))
            TRY(result);
    }
    if (!S_ISLNK(facts->mode))
        TRY(sys(fchmodat(directory, item->name, facts->mode & 07777, 0)));
    return sys(utimensat(directory, item->name, facts->times, AT_SYMLINK_NOFOLLOW));
}

/* Whether the commit must get a FILE_EVENT_COPY of a restored file, to judge it as it would have before. */
static bool needs_event(const struct item *item, const char *path) {
    const struct facts *facts = &item->facts;
    struct stat host;
    /* It is now born after its last write, as is a copy that was only opened, and which a commit may skip. */
    if (item->has_origin)
        return S_ISREG(facts->mode) && status_time(facts->times[1]) >= facts->born;
    /* It may be the copy of a host file with several names, and init passes over the moves of files that are
     * older than itself. */
    return lstat(path, &host) == 0 && !S_ISDIR(host.st_mode) && host.st_nlink > 1 &&
           (S_ISREG(facts->mode) || facts->mode != host.st_mode);
}

/* Once a file has its last name, and so its final change time. */
static int record(struct archiver *loader, int directory, const struct item *item) {
    const struct facts *old = &item->facts;
    struct facts new;
    TRY(look_at(directory, item->name, &new));
    struct move move = {old->inode, new.inode, old->born, new.born, old->changed, new.changed};
    buffer_add(&loader->moves, &move, sizeof move);
    if (S_ISREG(old->mode))
        buffer_add(&loader->matches, &(struct match){new.inode, new.changed, old->blob},
                   sizeof(struct match));
    if (loader->path.size && !S_ISDIR(old->mode) && !S_ISCHR(old->mode)) {
        AUTO_FREE char *path = path_join(loader->path.data, item->name);
        struct file_event event = {FILE_EVENT_COPY, 0, old->inode, old->born, status_time(old->times[0]),
                                   .path = path};
        struct roots anywhere = {&(struct root){"/", WORKSPACE_OVERLAY}, 1};
        if (needs_event(item, path))
            TRY(scan_record_event(&loader->provenance.file_events, &anywhere, 0, &event));
    }
    return buffer_status(&loader->moves);
}

static int create(const struct archiver *loader, int directory, const struct item *item) {
    const struct facts *facts = &item->facts;
    int store = loader->request.from.store;
    if (S_ISLNK(facts->mode))
        return sys(symlinkat(item->target, directory, item->name));
    /* A device is a whiteout. Landlock may deny mknod() of one, but lets a rename leave one behind. */
    if (S_ISCHR(facts->mode))
        return write_new_file(directory, item->name, "", 0)
                   ?: overlay_rename(directory, item->name, store, "whiteout", RENAME_WHITEOUT);
    if (!S_ISREG(facts->mode))
        return sys(mknodat(directory, item->name, (facts->mode & S_IFMT) | 0600, 0));
    AUTO_CLOSE int blob = open_regular(store, blob_file(facts->blob).text);
    TRY(blob);
    AUTO_CLOSE int file = open_beneath(directory, item->name, O_WRONLY | O_CREAT | O_EXCL);
    TRY(file);
    return copy_contents(blob, file);
}

static int load_leaf(struct archiver *loader, int directory, const struct item *item) {
    struct short_text stash = blob_file((struct blob){0, item->facts.inode});
    struct stat waiting;
    /* Overlayfs makes its whiteouts as links to one in its work directory. */
    bool has_others = item->facts.links > 1 && !S_ISCHR(item->facts.mode);
    if (has_others && loader->waiting < 0)
        TRY(loader->waiting = open_or_make_directory(loader->request.from.store, WAITING, 0700));
    if (!has_others || fstatat(loader->waiting, stash.text, &waiting, AT_SYMLINK_NOFOLLOW) < 0) {
        TRY(create(loader, directory, item));
        if (has_others)
            TRY(sys(linkat(directory, item->name, loader->waiting, stash.text, 0)));
        TRY(load_attributes(loader, directory, item));
        return has_others ? 0 : record(loader, directory, item);
    }
    if (waiting.st_nlink < item->facts.links)
        return sys(linkat(loader->waiting, stash.text, directory, item->name, 0));
    TRY(sys(renameat(loader->waiting, stash.text, directory, item->name)));
    return record(loader, directory, item);
}

static int enter(struct archiver *loader, const char *name) {
    int root = loader->cursor.count ? -1 : layer_root(name);
    TRY(sys(mkdirat(cursor_fd(&loader->cursor), name, 0700)));
    TRY(cursor_down(&loader->cursor, name, name - loader->archive.data));
    if (root >= 0 && (size_t)root < loader->roots.count && !loader->provenance.snapshots[root].count)
        buffer_add_text(&loader->path, loader->roots.items[root]);
    else if (loader->path.size)
        buffer_addf(&loader->path, "/%s", name);
    return buffer_status(&loader->path);
}

/* A directory gets its attributes last: filling it moves its times, and new files inherit its default ACL. */
static int leave(struct archiver *loader) {
    struct cursor *cursor = &loader->cursor;
    struct item item;
    if (!cursor->count)
        return -EBADMSG;
    size_t at = cursor->items[cursor->count - 1].tag;
    TRY(read_item(&(struct reader){loader->archive.data + at, loader->archive.size - at}, &item));
    TRY(cursor_up(cursor));
    if (loader->path.size)
        buffer_truncate(&loader->path, cursor->count ? loader->path.size - strlen(item.name) - 1 : 0);
    return load_attributes(loader, cursor_fd(cursor), &item) ?: record(loader, cursor_fd(cursor), &item);
}

/* Snapshots and file events know files by their inodes and times, which are all new. */
static int follow_moves(struct archiver *loader) {
    struct provenance *provenance = &loader->provenance;
    struct buffer *moves = &loader->moves;
    AUTO(buffer_free) struct buffer before = provenance->file_events;
    provenance->file_events = (struct buffer){.failed = before.failed};
    qsort((char *)buffer_text(moves), moves->size / sizeof(struct move), sizeof(struct move), by_inode);
    FOR_TABLE(snapshot, provenance->snapshots)
        FOR_EACH(node, snapshot) {
            const struct move *move = find_inode(moves, sizeof *move, node->inode);
            bool untouched = move && move->old_changed == nanoseconds(node->changed);
            node->inode = untouched ? move->inode : 0;
            node->changed = to_timespec(untouched ? move->changed : 1);
        }
    for (struct reader in = reader_of(before.data, before.size); in.left;) {
        AUTO(file_event_free) struct file_event event = {0};
        TRY(file_event_decode(&in, &event));
        const struct move *move = find_inode(moves, sizeof *move, event.inode);
        bool is_restored = move && move->old_born == event.born;
        if (is_restored) {
            event.inode = move->inode;
            event.born = move->born;
        }
        /* Without a birth time, one of a file that has gone could be taken for a restored file's. */
        if (is_restored || event.born || event.kind != FILE_EVENT_COPY)
            file_event_encode(&provenance->file_events, &event);
    }
    return 0;
}

static int load(struct archiver *loader, struct reader roots, struct buffer *answer) {
    bool has_copies = false;
    struct reader in;
    int64_t now;
    read_strings(&roots, &loader->roots);
    loader->cursor = cursor_at(loader->request.scratch);
    TRY(reader_finish(&roots) ?: read_archive(loader, &in));
    size_t skipped = 0; /* the depth in a tree that is left out */
    for (struct item item; in.left;) {
        TRY(read_item(&in, &item));
        if (skipped ||
            (loader->request.loads_roots_only && !loader->cursor.count && !after_prefix(item.name, "upper")))
            skipped += *item.name ? S_ISDIR(item.facts.mode) : -1;
        else if (!*item.name)
            TRY(leave(loader));
        else if (S_ISDIR(item.facts.mode))
            TRY(enter(loader, item.name));
        else
            TRY(load_leaf(loader, cursor_fd(&loader->cursor), &item));
    }
    TRY(loader->cursor.count ? -EBADMSG : follow_moves(loader));
    provenance_encode(answer, &loader->provenance);
    FOR_TABLE(snapshot, loader->provenance.snapshots)
        has_copies |= snapshot->count > 0;
    /* A snapshot tells a changed file by its change time, so that clock must have moved on. */
    TRY(stamp(loader, has_copies ? clock_read(CLOCK_REALTIME) : 0, &now));
    return write_index(loader->request.from.store, &loader->matches, now);
}

int archive_main(struct helper_job *job, struct error *error) {
    static struct archiver archiver = {.waiting = -EBADF};
    const void *request = read_bytes(&job->input, sizeof archiver.request);
    if (!request)
        return refuse(error, "the checkpoint helper's request is too short");
    memcpy(&archiver.request, request, sizeof archiver.request);
    /* The user's might shut us out of what we make. */
    umask(077);
    if (archiver.request.operation == ARCHIVE_SAVE) {
        CHECK(save(&archiver, job->input, &job->answer), error, "cannot save the sandbox's files");
    } else if (archiver.request.operation == ARCHIVE_SHARE) {
        CHECK(share(&archiver), error, "cannot share the checkpoint");
    } else {
        int result = load(&archiver, job->input, &job->answer);
        tree_remove(archiver.request.from.store, WAITING);
        CHECK(result, error, "cannot bring the saved files back");
    }
    return 0;
}
