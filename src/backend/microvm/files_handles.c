/* The operations on open files and directories. Nothing else is ever opened: the guest's kernel runs its own
 * FIFOs and sockets. */
#include <dirent.h>
#include <sys/uio.h>

#include "backend/microvm/files_service.h"

#define OPEN_FLAGS (O_ACCMODE | O_TRUNC | O_SYNC)
/* Longer than any step of the clock that stamps files. */
#define TICK (20 * MILLISECOND)
/* Other requests wait while one is served. */
#define MAX_COPY (16 * MIB)

static struct handle *find_handle(const struct service *service, const struct fuse_file_info *info,
                                  mode_t kind) {
    struct handle *handle = roster_get(&service->handles, info->fh);
    return handle && handle->node->file.kind == kind ? handle : NULL;
}

int handle_file(const struct service *service, const struct fuse_file_info *info) {
    const struct handle *handle = find_handle(service, info, S_IFREG);
    return handle ? handle->fd : -EBADF;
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
static int add_handle(struct service *service, struct node *node, int *fd, struct fuse_file_info *info) {
    /* An open file is reached wherever it goes. A directory is not: a rename may have to rebuild it. */
    bool must_hold = S_ISREG(node->file.kind) && node->fd < 0;
    AUTO_CLOSE int hold = must_hold ? fd_dup(*fd) : -1;
    if (must_hold)
        TRY(hold);
    struct handle *handle = malloc(sizeof *handle);
    int number = handle ? roster_add(&service->handles, handle, service->max_handles) : -ENOMEM;
    if (number < 0) {
        free(handle);
        return number;
    }
    *handle = (struct handle){fd_take(fd), node};
    if (must_hold)
        node->fd = fd_take(&hold);
    node->handles++;
    info->fh = number;
    info->noflush = true;
    info->keep_cache = is_unchanged(node, handle->fd);
    return 0;
}

static int open_file(struct service *service, const struct node *node, int flags) {
    AUTO_CLOSE int place = node_open(&service->nodes, node);
    struct stat status;
    TRY(place);
    TRY(sys(fstat(place, &status)));
    if (!S_ISREG(status.st_mode) || !S_ISREG(node->file.kind))
        return S_ISDIR(status.st_mode) ? -EISDIR : -EACCES;
    if (flags & O_APPEND && !(flags & O_TRUNC))
        tracker_append(&service->tracker, place, -EBADF, NULL);
    return open_at(AT_FDCWD, fd_path(place).text, flags & OPEN_FLAGS);
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
    struct service *service = libfuse.req_userdata(request);
    struct node *node = roster_get(&service->nodes.by_id, id);
    AUTO_CLOSE int fd = open_file(service, node, info->flags);
    OR_REPLY(request, fd);
    OR_REPLY(request, add_handle(service, node, &fd, info));
    libfuse.reply_open(request, info);
}

static void on_create(fuse_req_t request, fuse_ino_t id, const char *name, mode_t mode,
                      struct fuse_file_info *info) {
    TARGET parent = target_open(request, id);
    struct nodes *nodes = &parent.service->nodes;
    struct fuse_entry_param entry;
    OR_REPLY(request, parent.fd);
    if (info->flags & O_APPEND && !(info->flags & O_TRUNC))
        tracker_append(&parent.service->tracker, -ENOENT, parent.fd, name);
    AUTO_CLOSE int fd = sys(
        openat(parent.fd, name, (info->flags & OPEN_FLAGS) | O_CREAT | O_EXCL | O_CLOEXEC, mode & ALLPERMS));
    /* The guest remembered an absence that is no more. This makes it look again. */
    OR_REPLY(request, fd == -EEXIST && !(info->flags & O_EXCL) ? -ESTALE : fd);
    OR_REPLY(request, target_entry(&parent, name, &entry));
    struct node *node = roster_get(&nodes->by_id, entry.ino);
    int result = S_ISREG(node->file.kind) ? add_handle(parent.service, node, &fd, info) : -ESTALE;
    if (result < 0)
        node_forget(nodes, node, 1);
    OR_REPLY(request, result);
    libfuse.reply_create(request, &entry, info);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
    TARGET directory = target_open(request, id);
    AUTO_CLOSE int fd = -1;
    OR_REPLY(request, !directory.node ? -ESTALE : S_ISDIR(directory.node->file.kind) ? 0 : -ENOTDIR);
    if (!directory.node->mount.is_hollow) {
        OR_REPLY(request, directory.fd);
        OR_REPLY(request, fd = open_at(AT_FDCWD, fd_path(directory.fd).text, O_RDONLY | O_DIRECTORY));
    }
    OR_REPLY(request, add_handle(directory.service, directory.node, &fd, info));
    info->cache_readdir = directory.node->mount.is_read_only;
    libfuse.reply_open(request, info);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
    struct service *service = libfuse.req_userdata(request);
    AUTO_FREE struct handle *handle = roster_get(&service->handles, info->fh);
    OR_REPLY(request, handle ? 0 : -EBADF);
    roster_remove(&service->handles, info->fh);
    fd_close(&handle->fd);
    handle->node->handles--;
    node_forget(&service->nodes, handle->node, 0);
    reply_status(request, 0);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *info) {
    struct service *service = libfuse.req_userdata(request);
    int length = sys(pread(handle_file(service, info), service->data, size, offset));
    OR_REPLY(request, length);
    libfuse.reply_buf(request, service->data, length);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info) {
    /* The guest may not know where the end is by now. A mapping's pages go where they belong. */
    int flags = info->flags & O_APPEND && !info->writepage ? RWF_APPEND : 0;
    int length = sys(pwritev2(handle_file(libfuse.req_userdata(request), info),
                              &(struct iovec){(void *)data, size}, 1, offset, flags));
    OR_REPLY(request, length);
    libfuse.reply_write(request, length);
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int only_data, struct fuse_file_info *info) {
    const struct service *service = libfuse.req_userdata(request);
    const struct handle *handle = roster_get(&service->handles, info->fh);
    reply_status(request, !handle ? -EBADF : sys(only_data ? fdatasync(handle->fd) : fsync(handle->fd)));
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info) {
    reply_status(request,
                 sys(fallocate(handle_file(libfuse.req_userdata(request), info), mode, offset, length)));
}

static void on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
                     struct fuse_file_info *info) {
    off_t found = lseek(handle_file(libfuse.req_userdata(request), info), offset, whence);
    OR_REPLY(request, found < 0 ? last_error() : 0);
    libfuse.reply_lseek(request, found);
}

static void on_copy(fuse_req_t request, fuse_ino_t from_id, off_t from_offset, struct fuse_file_info *from,
                    fuse_ino_t to_id, off_t to_offset, struct fuse_file_info *to, size_t size, int flags) {
    const struct service *service = libfuse.req_userdata(request);
    int length = sys(copy_file_range(handle_file(service, from), &from_offset, handle_file(service, to),
                                     &to_offset, MIN(size, MAX_COPY), 0));
    OR_REPLY(request, length);
    libfuse.reply_write(request, length);
}

/* Returns the entry's size, and has added it only if that fits. */
static size_t add_entry(fuse_req_t request, const struct target *directory, const struct dirent64 *found,
                        bool with_attributes, char *at, size_t room) {
    const char *name = found->d_name;
    struct fuse_entry_param entry = {
        .attr.st_ino = nodes_number(&directory->service->nodes, directory->node->file.device, found->d_ino),
        .attr.st_mode = DTTOIF(found->d_type)};
    if (!with_attributes)
        return libfuse.add_direntry(request, at, room, name, &entry.attr, found->d_off);
    size_t size = libfuse.add_direntry_plus(request, NULL, 0, name, &entry, 0);
    if (size > room)
        return size;
    /* One that cannot be looked up is listed all the same, as node 0. */
    if (!streq(name, ".") && !streq(name, ".."))
        target_entry(directory, name, &entry);
    return libfuse.add_direntry_plus(request, at, room, name, &entry, found->d_off);
}

static void list(fuse_req_t request, size_t room, off_t offset, const struct fuse_file_info *info,
                 bool with_attributes) {
    struct service *service = libfuse.req_userdata(request);
    const struct handle *handle = find_handle(service, info, S_IFDIR);
    int length = 0;
    size_t used = 0;
    OR_REPLY(request, handle ? 0 : -EBADF);
    if (handle->fd >= 0) {
        OR_REPLY(request, lseek(handle->fd, offset, SEEK_SET) < 0 ? last_error() : 0);
        OR_REPLY(request, length = sys(getdents64(handle->fd, service->listing, room)));
    }
    /* Names are looked up in the directory as it is now, which a rename may have rebuilt. */
    TARGET directory = {service, handle->node,
                        with_attributes && length ? node_open(&service->nodes, handle->node) : -1};
    for (int at = 0; at < length;) {
        const struct dirent64 *found = (struct dirent64 *)(service->listing + at);
        size_t size =
            add_entry(request, &directory, found, with_attributes, service->data + used, room - used);
        if (size > room - used)
            break;
        used += size;
        at += found->d_reclen;
    }
    libfuse.reply_buf(request, service->data, used);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t room, off_t offset,
                       struct fuse_file_info *info) {
    list(request, room, offset, info, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t room, off_t offset,
                           struct fuse_file_info *info) {
    list(request, room, offset, info, true);
}

void add_handle_operations(struct fuse_lowlevel_ops *operations) {
    operations->open = on_open;
    operations->create = on_create;
    operations->opendir = on_opendir;
    operations->release = operations->releasedir = on_release;
    operations->read = on_read;
    operations->write = on_write;
    operations->fsync = operations->fsyncdir = on_fsync;
    operations->fallocate = on_fallocate;
    operations->lseek = on_lseek;
    operations->copy_file_range = on_copy;
    operations->readdir = on_readdir;
    operations->readdirplus = on_readdirplus;
}
