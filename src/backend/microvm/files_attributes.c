/* The operations on what a file is, as opposed to what it holds. A path under /proc/self/fd leads to the
 * descriptor's own file, even if that is a symbolic link, and opens nothing. */
#include <linux/limits.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "backend/microvm/files_service.h"

static void reply_attributes(fuse_req_t request, const struct target *file) {
    struct stat status;
    if (file->node && file->node->mount.is_hollow) {
        node_hollow_status(file->node, &status);
    } else {
        OR_REPLY(request, file->fd);
        OR_REPLY(request, node_status(&file->service->nodes, file->node, file->fd, &status));
    }
    libfuse.reply_attr(request, &status, node_patience(file->node));
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
    TARGET file = target_open(request, id);
    reply_attributes(request, &file);
}

static int set_size(const struct target *file, const struct fuse_file_info *info, off_t size) {
    if (!info)
        return sys(truncate(fd_path(file->fd).text, size));
    /* A handle keeps its right to write, whatever the mode has become. */
    int fd = handle_file(file->service, info);
    return fd < 0 ? fd : sys(ftruncate(fd, size));
}

static struct timespec choose_time(struct timespec given, bool is_set, bool is_now) {
    return is_now ? (struct timespec){0, UTIME_NOW} : is_set ? given : (struct timespec){0, UTIME_OMIT};
}

static int set_times(const struct target *file, const struct stat *wanted, int which) {
    const struct timespec times[] = {
        choose_time(wanted->st_atim, which & FUSE_SET_ATTR_ATIME, which & FUSE_SET_ATTR_ATIME_NOW),
        choose_time(wanted->st_mtim, which & FUSE_SET_ATTR_MTIME, which & FUSE_SET_ATTR_MTIME_NOW)};
    tracker_file(&file->service->tracker, file->fd, true);
    return sys(utimensat(AT_FDCWD, fd_path(file->fd).text, times, 0));
}

static int set_attributes(const struct target *file, const struct stat *wanted, int which,
                          const struct fuse_file_info *info) {
    TRY(file->fd);
    if (which & FUSE_SET_ATTR_MODE)
        TRY(S_ISLNK(file->node->file.kind) ? -EOPNOTSUPP
                                           : sys(chmod(fd_path(file->fd).text, wanted->st_mode & ALLPERMS)));
    if (which & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID))
        TRY(sys(fchownat(file->fd, "", which & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1,
                         which & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1, AT_EMPTY_PATH)));
    if (which & FUSE_SET_ATTR_SIZE)
        TRY(set_size(file, info, wanted->st_size));
    return which & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME) ? set_times(file, wanted, which) : 0;
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int which,
                       struct fuse_file_info *info) {
    TARGET file = target_open(request, id);
    OR_REPLY(request, set_attributes(&file, wanted, which, info));
    reply_attributes(request, &file);
}

static void on_access(fuse_req_t request, fuse_ino_t id, int mask) {
    TARGET file = target_open(request, id);
    if (file.node && file.node->mount.is_hollow)
        reply_status(request, mask & W_OK ? -EROFS : 0);
    else
        reply_status(request, file.fd < 0 ? file.fd : sys(access(fd_path(file.fd).text, mask)));
}

static void on_readlink(fuse_req_t request, fuse_ino_t id) {
    TARGET file = target_open(request, id);
    AUTO_FREE char *text = NULL;
    OR_REPLY(request, file.fd);
    OR_REPLY(request, read_link(file.fd, "", &text));
    libfuse.reply_readlink(request, text);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id) {
    TARGET file = target_open(request, id);
    struct statvfs system;
    OR_REPLY(request, file.fd);
    OR_REPLY(request, sys(fstatvfs(file.fd, &system)));
    libfuse.reply_statfs(request, &system);
}

/* The others mean something to a kernel. Told that they are unsupported, `ls` stops asking for each file's.
 */
static int check_attribute(const struct target *file, const char *name) {
    return after_prefix(name, FILES_ATTRIBUTE_PREFIX) ? file->fd : -EOPNOTSUPP;
}

static void reply_value(fuse_req_t request, const char *value, int length, size_t room) {
    OR_REPLY(request, room && length > (int)room ? -ERANGE : length);
    if (room)
        libfuse.reply_buf(request, value, length);
    else
        libfuse.reply_xattr(request, length);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t room) {
    TARGET file = target_open(request, id);
    char *value = file.service->data;
    OR_REPLY(request, check_attribute(&file, name));
    reply_value(request, value, sys(getxattr(fd_path(file.fd).text, name, value, room)), room);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t room) {
    TARGET file = target_open(request, id);
    char *names = file.service->data;
    OR_REPLY(request, file.fd);
    int length = sys(listxattr(fd_path(file.fd).text, names, XATTR_LIST_MAX)), kept = 0;
    OR_REPLY(request, length);
    names[length] = '\0';
    for (int at = 0, size; at < length; at += size) {
        size = (int)strlen(names + at) + 1;
        if (check_attribute(&file, names + at) >= 0) {
            memmove(names + kept, names + at, size);
            kept += size;
        }
    }
    reply_value(request, names, kept, room);
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value, size_t size,
                        int flags) {
    TARGET file = target_open(request, id);
    OR_REPLY(request, check_attribute(&file, name));
    reply_status(request, sys(setxattr(fd_path(file.fd).text, name, value, size, flags)));
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name) {
    TARGET file = target_open(request, id);
    OR_REPLY(request, check_attribute(&file, name));
    reply_status(request, sys(removexattr(fd_path(file.fd).text, name)));
}

void add_attribute_operations(struct fuse_lowlevel_ops *operations) {
    operations->getattr = on_getattr;
    operations->setattr = on_setattr;
    operations->access = on_access;
    operations->readlink = on_readlink;
    operations->statfs = on_statfs;
    operations->getxattr = on_getxattr;
    operations->listxattr = on_listxattr;
    operations->setxattr = on_setxattr;
    operations->removexattr = on_removexattr;
}
