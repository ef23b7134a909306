/* The operations that find, make, move and remove names. */
#include <stdio.h>

#include "backend/microvm/files_service.h"
#include "init/rename.h"

static void reply_entry(fuse_req_t request, const struct target *parent, const char *name) {
    struct fuse_entry_param entry;
    OR_REPLY(request, target_entry(parent, name, &entry));
    libfuse.reply_entry(request, &entry);
}

static void on_lookup(fuse_req_t request, fuse_ino_t id, const char *name) {
    TARGET parent = target_open(request, id);
    struct fuse_entry_param entry = {0};
    int result = parent.node && parent.node->mount.is_hollow ? -ENOENT : target_entry(&parent, name, &entry);
    /* Node 0 is an absence that the guest may remember. */
    if (result == -ENOENT && parent.node)
        entry.entry_timeout = node_patience(parent.node);
    else
        OR_REPLY(request, result);
    libfuse.reply_entry(request, &entry);
}

static void on_forget_many(fuse_req_t request, size_t count, struct fuse_forget_data *forgets) {
    struct service *service = libfuse.req_userdata(request);
    for (size_t i = 0; i < count; i++) {
        struct node *node = roster_get(&service->nodes.by_id, forgets[i].ino);
        if (node)
            node_forget(&service->nodes, node, forgets[i].nlookup);
    }
    libfuse.reply_none(request);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups) {
    on_forget_many(request, 1, &(struct fuse_forget_data){id, lookups});
}

static void on_mknod(fuse_req_t request, fuse_ino_t id, const char *name, mode_t mode, dev_t device) {
    TARGET parent = target_open(request, id);
    OR_REPLY(request, parent.fd);
    /* Device 0:0, which needs no capability, is an overlay's mark for a deleted file. */
    OR_REPLY(request, S_ISREG(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) ? 0 : -EPERM);
    OR_REPLY(request, sys(mknodat(parent.fd, name, mode & (S_IFMT | ALLPERMS), 0)));
    reply_entry(request, &parent, name);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t id, const char *name, mode_t mode) {
    TARGET parent = target_open(request, id);
    OR_REPLY(request, parent.fd);
    OR_REPLY(request, sys(mkdirat(parent.fd, name, mode & ALLPERMS)));
    reply_entry(request, &parent, name);
}

static void on_symlink(fuse_req_t request, const char *text, fuse_ino_t id, const char *name) {
    TARGET parent = target_open(request, id);
    OR_REPLY(request, parent.fd);
    OR_REPLY(request, sys(symlinkat(text, parent.fd, name)));
    reply_entry(request, &parent, name);
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent_id, const char *name) {
    TARGET file = target_open(request, id);
    TARGET parent = target_open(request, parent_id);
    OR_REPLY(request, file.fd);
    OR_REPLY(request, parent.fd);
    /* A package manager's attempt to link from its cache must not copy the cache up. */
    if (file.node->mount.id == parent.node->mount.id) {
        tracker_file(&file.service->tracker, file.fd, false);
        tracker_name(&file.service->tracker, FILE_EVENT_ARRIVAL, parent.fd, name);
    }
    /* This follows the descriptor to the file, and no further if that is a symbolic link. */
    OR_REPLY(request, sys(linkat(AT_FDCWD, fd_path(file.fd).text, parent.fd, name, AT_SYMLINK_FOLLOW)));
    OR_REPLY(request, node_linked(&file.service->nodes, file.node, parent.node, name));
    reply_entry(request, &parent, name);
}

static int remove_from(fuse_req_t request, fuse_ino_t id, const char *name, int flags) {
    TARGET parent = target_open(request, id);
    TRY(parent.fd);
    AUTO_CLOSE int hold = node_hold(&parent.service->nodes, parent.node, parent.fd, name);
    tracker_name(&parent.service->tracker, FILE_EVENT_REMOVAL, parent.fd, name);
    TRY(sys(unlinkat(parent.fd, name, flags)));
    node_unlinked(&parent.service->nodes, parent.node, name, &hold);
    return 0;
}

static void on_unlink(fuse_req_t request, fuse_ino_t id, const char *name) {
    reply_status(request, remove_from(request, id, name, 0));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t id, const char *name) {
    reply_status(request, remove_from(request, id, name, AT_REMOVEDIR));
}

static void on_rename(fuse_req_t request, fuse_ino_t from_id, const char *from_name, fuse_ino_t to_id,
                      const char *to_name, unsigned flags) {
    TARGET from = target_open(request, from_id);
    TARGET to = target_open(request, to_id);
    OR_REPLY(request, from.fd);
    OR_REPLY(request, to.fd);
    OR_REPLY(request, flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE) ? -EINVAL : 0);
    struct service *service = from.service;
    AUTO_CLOSE int hold = node_hold(&service->nodes, to.node, to.fd, to_name);
    int result = rename_names(&service->tracker, from.fd, from_name, to.fd, to_name, flags);
    if (result == LEFT_TO_KERNEL)
        result = sys(renameat2(from.fd, from_name, to.fd, to_name, flags));
    if (result == 0)
        node_renamed(&service->nodes, from.node, from_name, to.node, to_name, flags & RENAME_EXCHANGE, &hold);
    reply_status(request, result);
}

void add_name_operations(struct fuse_lowlevel_ops *operations) {
    operations->lookup = on_lookup;
    operations->forget = on_forget;
    operations->forget_multi = on_forget_many;
    operations->mknod = on_mknod;
    operations->mkdir = on_mkdir;
    operations->symlink = on_symlink;
    operations->link = on_link;
    operations->unlink = on_unlink;
    operations->rmdir = on_rmdir;
    operations->rename = on_rename;
}
