/* The file server's operations. A path under /proc/self/fd leads to the descriptor's own file, even if that
 * is a symbolic link, and opens nothing. Only regular files and directories are ever opened: the guest's
 * kernel runs its own FIFOs and sockets. */
#include <dirent.h>
#include <stdio.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "backend/microvm/files_service.h"
#include "init/rename.h"

/* The host may change either kind of place below a running guest, but seldom a toolchain. */
#define READ_ONLY_SECONDS 60.0
#define WRITABLE_SECONDS 1.0
#define OPEN_FLAGS (O_ACCMODE | O_TRUNC | O_SYNC)
/* Longer than any step of the clock that stamps files. */
#define TICK (20 * MILLISECOND)
/* Other requests wait while one is served. */
#define MAX_COPY (16 * MIB)
#define MAX_SHARED_HANDLES 1024

/* Answers with a negative errno and leaves the operation, if `call` gives one. */
#define OR_REPLY(request, call)                                                                              \
    do {                                                                                                     \
        int answer = (call);                                                                                 \
        if (answer < 0) {                                                                                    \
            reply_status(request, answer);                                                                   \
            return;                                                                                          \
        }                                                                                                    \
    } while (0)

static char scratch[FILES_MAX_DATA];

/* Answers with success, or with a negative errno. */
static void reply_status(fuse_req_t request, int result) {
    libfuse.reply_err(request, result < 0 ? -result : 0);
}

/* How many seconds the guest may believe a node's attributes. */
static double patience(const struct node *node) {
    return node->mount.is_read_only ? READ_ONLY_SECONDS : WRITABLE_SECONDS;
}

/* The same for the names that a directory has or lacks. A compiler seeks each header in every -I directory.
 * To ask an overlay again would tell nothing of the host's changes, since it caches lookups itself. */
static double patience_with_names(const struct node *directory) {
    return server.is_exclusive ? READ_ONLY_SECONDS : patience(directory);
}

/* The lookup counts as the guest's. After a failure `entry` is as it was. */
static int look_up(struct node *parent, int directory, const char *name, struct fuse_entry_param *entry) {
    struct node *node;
    TRY(directory);
    TRY(node_look_up(&server.nodes, parent, directory, name, &node, &entry->attr));
    *entry = (struct fuse_entry_param){node->id, 0, entry->attr, patience(node), patience_with_names(parent)};
    return 0;
}

static struct handle *find_handle(const struct fuse_file_info *info, mode_t kind) {
    struct handle *handle = roster_get(&server.handles, (uint32_t)info->fh);
    return handle && handle->node->file.kind == kind ? handle : NULL;
}

static void close_handle(uint32_t number) {
    AUTO_FREE struct handle *handle = roster_get(&server.handles, number);
    roster_remove(&server.handles, number);
    fd_close(&handle->fd);
    handle->node->handles--;
    node_forget(&server.nodes, handle->node, 0);
}

/* The descriptor of an open regular file, or -EBADF. */
static int handle_file(const struct fuse_file_info *info) {
    const struct handle *handle = find_handle(info, S_IFREG);
    return handle ? handle->fd : -EBADF;
}

/* No locks are asked for, so the guest's kernel keeps them. Nor is its write-back cache: what a write() has
 * written is on the host. */
static void negotiate(void *owner, struct fuse_conn_info *connection) {
    connection->max_write = FILES_MAX_DATA;
    connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
    connection->time_gran = 1;
}

static void on_lookup(fuse_req_t request, fuse_ino_t id, const char *name) {
    /* Node 0 is an absence that the guest may remember. */
    struct fuse_entry_param entry = {.entry_timeout = patience_with_names(server.node)};
    int result = server.node->mount.is_hollow ? -ENOENT : look_up(server.node, server.fd, name, &entry);
    OR_REPLY(request, result == -ENOENT ? 0 : result);
    libfuse.reply_entry(request, &entry);
}

static void forget(struct node *node, uint64_t lookups) {
    uint32_t shared = lookups >= node->lookups ? node->shared_handle : 0;
    if (shared) {
        node->shared_handle = 0;
        server.shared_handles--;
    }
    node_forget(&server.nodes, node, lookups);
    if (shared)
        close_handle(shared);
}

static void on_forget_many(fuse_req_t request, size_t count, struct fuse_forget_data *forgets) {
    for (size_t i = 0; i < count; i++) {
        struct node *node = roster_get(&server.nodes.by_id, forgets[i].ino);
        if (node)
            forget(node, forgets[i].nlookup);
    }
    libfuse.reply_none(request);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups) {
    on_forget_many(request, 1, &(struct fuse_forget_data){id, lookups});
}

/* `result` is that of making `name`. */
static void reply_made(fuse_req_t request, const char *name, int result) {
    struct fuse_entry_param entry;
    OR_REPLY(request, result ?: look_up(server.node, server.fd, name, &entry));
    libfuse.reply_entry(request, &entry);
}

static void on_mknod(fuse_req_t request, fuse_ino_t id, const char *name, mode_t mode, dev_t device) {
    /* Device 0:0, which needs no capability, is an overlay's mark for a deleted file. */
    OR_REPLY(request, S_ISREG(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) ? 0 : -EPERM);
    reply_made(request, name, sys(mknodat(server.fd, name, mode & (S_IFMT | ALLPERMS), 0)));
}

static void on_mkdir(fuse_req_t request, fuse_ino_t id, const char *name, mode_t mode) {
    reply_made(request, name, sys(mkdirat(server.fd, name, mode & ALLPERMS)));
}

static void on_symlink(fuse_req_t request, const char *text, fuse_ino_t id, const char *name) {
    reply_made(request, name, sys(symlinkat(text, server.fd, name)));
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent_id, const char *name) {
    struct node *node = roster_get(&server.nodes.by_id, id);
    AUTO_CLOSE int file = node_open(&server.nodes, node);
    OR_REPLY(request, file);
    /* A package manager's attempt to link from its cache must not copy the cache up. */
    if (node->mount.id == server.node->mount.id) {
        tracker_file(&server.tracker, file, false);
        tracker_name(&server.tracker, FILE_EVENT_ARRIVAL, server.fd, name);
    }
    /* This follows the descriptor to the file, and no further if that is a symbolic link. */
    OR_REPLY(request, sys(linkat(AT_FDCWD, fd_path(file).text, server.fd, name, AT_SYMLINK_FOLLOW)));
    reply_made(request, name, node_linked(&server.nodes, node, server.node, name));
}

static int remove_name(const char *name, int flags) {
    AUTO_CLOSE int hold = node_hold(&server.nodes, server.node, server.fd, name);
    tracker_name(&server.tracker, FILE_EVENT_REMOVAL, server.fd, name);
    TRY(sys(unlinkat(server.fd, name, flags)));
    node_unlinked(&server.nodes, server.node, name, &hold);
    return 0;
}

static void on_unlink(fuse_req_t request, fuse_ino_t id, const char *name) {
    reply_status(request, remove_name(name, 0));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t id, const char *name) {
    reply_status(request, remove_name(name, AT_REMOVEDIR));
}

static void on_rename(fuse_req_t request, fuse_ino_t from_id, const char *from_name, fuse_ino_t to_id,
                      const char *to_name, unsigned flags) {
    struct node *to = roster_get(&server.nodes.by_id, to_id);
    AUTO_CLOSE int target = node_open(&server.nodes, to);
    OR_REPLY(request, target);
    OR_REPLY(request, flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE) ? -EINVAL : 0);
    AUTO_CLOSE int hold = node_hold(&server.nodes, to, target, to_name);
    int result = rename_names(&server.tracker, server.fd, from_name, target, to_name, flags);
    if (result == LEFT_TO_KERNEL)
        result = sys(renameat2(server.fd, from_name, target, to_name, flags));
    if (result == 0)
        node_renamed(&server.nodes, server.node, from_name, to, to_name, flags & RENAME_EXCHANGE, &hold);
    reply_status(request, result);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
    struct stat status;
    OR_REPLY(request, node_status(&server.nodes, server.node, server.fd, &status));
    libfuse.reply_attr(request, &status, patience(server.node));
}

static int set_size(const struct fuse_file_info *info, off_t size) {
    if (!info)
        return sys(truncate(fd_path(server.fd).text, size));
    /* A handle keeps its right to write, whatever the mode has become. */
    int fd = handle_file(info);
    return fd < 0 ? fd : sys(ftruncate(fd, size));
}

static struct timespec choose_time(struct timespec given, bool is_set, bool is_now) {
    return is_now ? (struct timespec){0, UTIME_NOW} : is_set ? given : (struct timespec){0, UTIME_OMIT};
}

static int set_times(const struct stat *wanted, int which) {
    const struct timespec times[] = {
        choose_time(wanted->st_atim, which & FUSE_SET_ATTR_ATIME, which & FUSE_SET_ATTR_ATIME_NOW),
        choose_time(wanted->st_mtim, which & FUSE_SET_ATTR_MTIME, which & FUSE_SET_ATTR_MTIME_NOW)};
    tracker_file(&server.tracker, server.fd, true);
    return sys(utimensat(AT_FDCWD, fd_path(server.fd).text, times, 0));
}

static int set_attributes(const struct stat *wanted, int which, const struct fuse_file_info *info) {
    if (which & FUSE_SET_ATTR_MODE)
        TRY(S_ISLNK(server.node->file.kind)
                ? -EOPNOTSUPP
                : sys(chmod(fd_path(server.fd).text, wanted->st_mode & ALLPERMS)));
    if (which & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID))
        TRY(sys(fchownat(server.fd, "", which & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1,
                         which & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1, AT_EMPTY_PATH)));
    if (which & FUSE_SET_ATTR_SIZE)
        TRY(set_size(info, wanted->st_size));
    return which & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME) ? set_times(wanted, which) : 0;
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int which,
                       struct fuse_file_info *info) {
    OR_REPLY(request, set_attributes(wanted, which, info));
    on_getattr(request, id, info);
}

static void on_access(fuse_req_t request, fuse_ino_t id, int mask) {
    if (server.node->mount.is_hollow)
        reply_status(request, mask & W_OK ? -EROFS : 0);
    else
        reply_status(request, sys(access(fd_path(server.fd).text, mask)));
}

static void on_readlink(fuse_req_t request, fuse_ino_t id) {
    AUTO_FREE char *text = NULL;
    OR_REPLY(request, read_link(server.fd, "", &text));
    libfuse.reply_readlink(request, text);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id) {
    struct statvfs system;
    OR_REPLY(request, sys(fstatvfs(server.fd, &system)));
    libfuse.reply_statfs(request, &system);
}

/* The others mean something to a kernel. Told that they are unsupported, `ls` stops asking for each file's.
 */
static int check_attribute(const char *name) {
    return after_prefix(name, FILES_ATTRIBUTE_PREFIX) ? server.fd : -EOPNOTSUPP;
}

/* The value is in `scratch`. */
static void reply_value(fuse_req_t request, int length, size_t room) {
    OR_REPLY(request, room && length > (int)room ? -ERANGE : length);
    if (room)
        libfuse.reply_buf(request, scratch, length);
    else
        libfuse.reply_xattr(request, length);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t room) {
    OR_REPLY(request, check_attribute(name));
    reply_value(request, sys(getxattr(fd_path(server.fd).text, name, scratch, room)), room);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t room) {
    char *names = scratch;
    int length = sys(listxattr(fd_path(server.fd).text, names, XATTR_LIST_MAX)), kept = 0;
    OR_REPLY(request, length);
    names[length] = '\0';
    for (int at = 0, size; at < length; at += size) {
        size = (int)strlen(names + at) + 1;
        if (check_attribute(names + at) >= 0) {
            memmove(names + kept, names + at, size);
            kept += size;
        }
    }
    reply_value(request, kept, room);
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value, size_t size,
                        int flags) {
    OR_REPLY(request, check_attribute(name));
    reply_status(request, sys(setxattr(fd_path(server.fd).text, name, value, size, flags)));
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name) {
    OR_REPLY(request, check_attribute(name));
    reply_status(request, sys(removexattr(fd_path(server.fd).text, name)));
}

/* Whether the file is as it was when the guest last opened it. */
static bool is_unchanged(struct node *node, int fd) {
    struct version_seen before = node->cached;
    struct stat status;
    node->cached = (struct version_seen){0};
    /* A second change within one tick would not show. */
    if (fstat(fd, &status) < 0 || llabs(clock_read(CLOCK_REALTIME) - status_time(status.st_ctim)) < TICK)
        return false;
    node->cached = (struct version_seen){status.st_ino, status.st_size, status_time(status.st_ctim)};
    return memcmp(&before, &node->cached, sizeof before) == 0;
}

/* Takes `*fd` over if it succeeds. */
static int add_handle(struct node *node, int *fd, struct fuse_file_info *info) {
    /* An open file is reached wherever it goes. A directory is not: a rename may have to rebuild it. */
    bool must_hold = S_ISREG(node->file.kind) && node->fd < 0;
    AUTO_CLOSE int hold = must_hold ? fd_dup(*fd) : -1;
    if (must_hold)
        TRY(hold);
    int number = roster_add(&server.handles, sizeof(struct handle), server.max_handles);
    TRY(number);
    struct handle *handle = roster_get(&server.handles, number);
    *handle = (struct handle){fd_take(fd), node};
    if (must_hold)
        node->fd = fd_take(&hold);
    node->handles++;
    info->fh = number;
    info->noflush = true;
    info->keep_cache = is_unchanged(node, handle->fd);
    return 0;
}

/* A compiler opens the same headers and libraries again and again. The guest may do that without asking, for
 * a file that neither the sandbox nor its user can change, and that nobody has changed lately. */
static void share_handle(struct node *node, const struct stat *status, struct fuse_file_info *info) {
    int64_t now = clock_read(CLOCK_REALTIME) / SECOND, seconds = (int64_t)READ_ONLY_SECONDS;
    if (!node->mount.is_read_only || status->st_uid == getuid() || status->st_ctime > now - seconds)
        return;
    if (node->shared_handle) {
        close_handle(info->fh);
    } else if (server.shared_handles < MIN(MAX_SHARED_HANDLES, server.max_handles / 8)) {
        node->shared_handle = info->fh;
        server.shared_handles++;
    } else {
        return;
    }
    info->fh = node->shared_handle | (uint64_t)(now + seconds) << FILES_EXPIRY_SHIFT;
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
    struct stat status;
    OR_REPLY(request, sys(fstat(server.fd, &status)));
    OR_REPLY(request, S_ISDIR(status.st_mode) ? -EISDIR : 0);
    OR_REPLY(request, S_ISREG(status.st_mode) && S_ISREG(server.node->file.kind) ? 0 : -EACCES);
    if (info->flags & O_APPEND && !(info->flags & O_TRUNC))
        tracker_append(&server.tracker, server.fd, -EBADF, NULL);
    AUTO_CLOSE int fd = open_at(AT_FDCWD, fd_path(server.fd).text, info->flags & OPEN_FLAGS);
    OR_REPLY(request, fd < 0 ? fd : add_handle(server.node, &fd, info));
    share_handle(server.node, &status, info);
    libfuse.reply_open(request, info);
}

static void on_create(fuse_req_t request, fuse_ino_t id, const char *name, mode_t mode,
                      struct fuse_file_info *info) {
    struct fuse_entry_param entry;
    if (info->flags & O_APPEND && !(info->flags & O_TRUNC))
        tracker_append(&server.tracker, -ENOENT, server.fd, name);
    AUTO_CLOSE int fd = sys(
        openat(server.fd, name, (info->flags & OPEN_FLAGS) | O_CREAT | O_EXCL | O_CLOEXEC, mode & ALLPERMS));
    /* The guest remembered an absence that is no more. This makes it look again. */
    OR_REPLY(request, fd == -EEXIST && !(info->flags & O_EXCL) ? -ESTALE : fd);
    OR_REPLY(request, look_up(server.node, server.fd, name, &entry));
    struct node *node = roster_get(&server.nodes.by_id, entry.ino);
    int result = S_ISREG(node->file.kind) ? add_handle(node, &fd, info) : -ESTALE;
    if (result < 0)
        node_forget(&server.nodes, node, 1);
    OR_REPLY(request, result);
    libfuse.reply_create(request, &entry, info);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
    AUTO_CLOSE int fd = -1;
    OR_REPLY(request, S_ISDIR(server.node->file.kind) ? 0 : -ENOTDIR);
    if (!server.node->mount.is_hollow)
        OR_REPLY(request, fd = open_at(AT_FDCWD, fd_path(server.fd).text, O_RDONLY | O_DIRECTORY));
    OR_REPLY(request, add_handle(server.node, &fd, info));
    info->cache_readdir = server.node->mount.is_read_only;
    libfuse.reply_open(request, info);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
    const struct handle *handle = roster_get(&server.handles, (uint32_t)info->fh);
    OR_REPLY(request, handle ? 0 : -EBADF);
    if (handle->node->shared_handle != (uint32_t)info->fh)
        close_handle(info->fh);
    reply_status(request, 0);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *info) {
    int length = sys(pread(handle_file(info), scratch, size, offset));
    OR_REPLY(request, length);
    libfuse.reply_buf(request, scratch, length);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info) {
    /* The guest may not know where the end is by now. A mapping's pages go where they belong. */
    int flags = info->flags & O_APPEND && !info->writepage ? RWF_APPEND : 0;
    int length = sys(pwritev2(handle_file(info), &(struct iovec){(void *)data, size}, 1, offset, flags));
    OR_REPLY(request, length);
    libfuse.reply_write(request, length);
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int only_data, struct fuse_file_info *info) {
    const struct handle *handle = roster_get(&server.handles, (uint32_t)info->fh);
    reply_status(request, !handle ? -EBADF : sys(only_data ? fdatasync(handle->fd) : fsync(handle->fd)));
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info) {
    reply_status(request, sys(fallocate(handle_file(info), mode, offset, length)));
}

static void on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
                     struct fuse_file_info *info) {
    off_t found = lseek(handle_file(info), offset, whence);
    OR_REPLY(request, found < 0 ? last_error() : 0);
    libfuse.reply_lseek(request, found);
}

static void on_copy(fuse_req_t request, fuse_ino_t from_id, off_t from_offset, struct fuse_file_info *from,
                    fuse_ino_t to_id, off_t to_offset, struct fuse_file_info *to, size_t size, int flags) {
    int length = sys(copy_file_range(handle_file(from), &from_offset, handle_file(to), &to_offset,
                                     MIN(size, MAX_COPY), 0));
    OR_REPLY(request, length);
    libfuse.reply_write(request, length);
}

/* Returns the entry's size, and has added it only if that fits. */
static size_t add_entry(fuse_req_t request, struct node *parent, int directory, const struct dirent64 *found,
                        bool with_attributes, char *at, size_t room) {
    const char *name = found->d_name;
    struct fuse_entry_param entry = {.attr.st_ino =
                                         nodes_number(&server.nodes, parent->file.device, found->d_ino),
                                     .attr.st_mode = DTTOIF(found->d_type)};
    if (!with_attributes)
        return libfuse.add_direntry(request, at, room, name, &entry.attr, found->d_off);
    size_t size = libfuse.add_direntry_plus(request, NULL, 0, name, &entry, 0);
    if (size > room)
        return size;
    /* One that cannot be looked up is listed all the same, as node 0. */
    if (!streq(name, ".") && !streq(name, ".."))
        look_up(parent, directory, name, &entry);
    return libfuse.add_direntry_plus(request, at, room, name, &entry, found->d_off);
}

static void list(fuse_req_t request, size_t room, off_t offset, const struct fuse_file_info *info,
                 bool with_attributes) {
    static _Alignas(struct dirent64) char listing[FILES_MAX_DATA];
    const struct handle *handle = find_handle(info, S_IFDIR);
    int length = 0;
    size_t used = 0;
    OR_REPLY(request, handle ? 0 : -EBADF);
    if (handle->fd >= 0) {
        OR_REPLY(request, lseek(handle->fd, offset, SEEK_SET) < 0 ? last_error() : 0);
        OR_REPLY(request, length = sys(getdents64(handle->fd, listing, room)));
    }
    /* Names are looked up in the directory as it is now, which a rename may have rebuilt. */
    AUTO_CLOSE int directory = with_attributes && length ? node_open(&server.nodes, handle->node) : -1;
    for (int at = 0; at < length;) {
        const struct dirent64 *found = (struct dirent64 *)(listing + at);
        size_t size =
            add_entry(request, handle->node, directory, found, with_attributes, scratch + used, room - used);
        if (size > room - used)
            break;
        used += size;
        at += found->d_reclen;
    }
    libfuse.reply_buf(request, scratch, used);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t room, off_t offset,
                       struct fuse_file_info *info) {
    list(request, room, offset, info, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t room, off_t offset,
                           struct fuse_file_info *info) {
    list(request, room, offset, info, true);
}

const struct fuse_lowlevel_ops file_operations = {
    .init = negotiate,
    .lookup = on_lookup,
    .forget = on_forget,
    .forget_multi = on_forget_many,
    .mknod = on_mknod,
    .mkdir = on_mkdir,
    .symlink = on_symlink,
    .link = on_link,
    .unlink = on_unlink,
    .rmdir = on_rmdir,
    .rename = on_rename,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .access = on_access,
    .readlink = on_readlink,
    .statfs = on_statfs,
    .getxattr = on_getxattr,
    .listxattr = on_listxattr,
    .setxattr = on_setxattr,
    .removexattr = on_removexattr,
    .open = on_open,
    .create = on_create,
    .opendir = on_opendir,
    .release = on_release,
    .releasedir = on_release,
    .read = on_read,
    .write = on_write,
    .fsync = on_fsync,
    .fsyncdir = on_fsync,
    .fallocate = on_fallocate,
    .lseek = on_lseek,
    .copy_file_range = on_copy,
    .readdir = on_readdir,
    .readdirplus = on_readdirplus,
};
