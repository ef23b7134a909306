/* runsc's gofer makes the command's file calls on the host, and so it is the one that needs init's help with
 * an overlay (init/rename.h, init/file_tracker.h). The jail's pid 1 gives that help. */
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "backend/gvisor/gvisor.h"
#include "base/cursor.h"
#include "base/overlay.h"
#include "base/path.h"
#include "init/caller.h"
#include "init/listener.h"
#include "init/rename.h"
#include "jail/seccomp.h"

/* A lift replaces each directory of a tree with a new one, and the gofer holds the old ones open for as long
 * as gVisor caches them. So its descriptors are replaced too. */
struct held {
    struct handle {
        int number;
        char *below; /* the top of the tree */
    } * items;
    size_t count;
};

static void held_free(struct held *held) {
    FOR_EACH(handle, held)
        free(handle->below);
    free(held->items);
}

static void find_held(const struct caller *gofer, const struct place *tree, struct held *held) {
    AUTO(strings_free) struct strings numbers = {0};
    AUTO_CLOSE int top = open_beneath(tree->directory, tree->name, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int table = open_at(gofer->process, "fd", O_PATH | O_DIRECTORY);
    AUTO_FREE char *top_path = NULL;
    if (top < 0 || read_link(AT_FDCWD, fd_path(top).text, &top_path) < 0 ||
        directory_list(table, &numbers) < 0)
        return;
    FOR_EACH(number, &numbers) {
        AUTO_FREE char *path = NULL;
        struct stat status;
        const char *below = read_link(table, *number, &path) == 0 ? path_below(path, top_path) : NULL;
        if (below && fstatat(table, *number, &status, 0) == 0 && S_ISDIR(status.st_mode))
            *LIST_ADD(held) = (struct handle){(int)strtol(*number, NULL, 10), xstrdup(*below ? below : ".")};
    }
}

static void replace_held(int listener, uint64_t call, const struct place *tree, const struct held *held) {
    AUTO_CLOSE int top = open_beneath(tree->directory, tree->name, O_PATH | O_DIRECTORY);
    FOR_EACH(handle, held) {
        AUTO_CLOSE int fresh = open_beneath(top, handle->below, O_RDONLY | O_DIRECTORY);
        if (fresh >= 0)
            ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD,
                  &(struct seccomp_notif_addfd){call, SECCOMP_ADDFD_FLAG_SETFD, fresh, handle->number,
                                                O_CLOEXEC});
    }
}

/* gVisor lets no other file call run during a rename, so the gofer's descriptors hold still. It has no
 * RENAME_EXCHANGE. */
static int serve_rename(int listener, struct file_tracker *tracker, const struct seccomp_notif *notice) {
    const __u64 *call = notice->data.args;
    AUTO(caller_close) struct caller gofer = caller_open(notice);
    AUTO(place_close) struct place from = {.directory = -1};
    AUTO(place_close) struct place to = {.directory = -1};
    AUTO(held_free) struct held held = {0};
    bool is_plain = notice->data.nr == SYS_renameat || (notice->data.nr == SYS_renameat2 && !call[4]);
    if (is_plain && caller_find_place(&gofer, (int)call[0], call[1], &from) >= 0 &&
        is_directory(from.directory, from.name) &&
        caller_find_place(&gofer, (int)call[2], call[3], &to) >= 0) {
        if (overlay_rename(from.directory, from.name, to.directory, to.name, 0) == 0) {
            tracker_directory(tracker, (struct spot){from.directory, from.name},
                              (struct spot){to.directory, to.name}, false);
            return 0;
        }
        find_held(&gofer, &from, &held);
    }
    int result = rename_for(tracker, notice);
    if (held.count && (result == 0 || result == LEFT_TO_KERNEL))
        replace_held(listener, notice->id, result == 0 ? &to : &from, &held);
    return result;
}

/* The gofer links a descriptor, which before Linux 6.10 only the host's root may do. */
static int serve_link(struct file_tracker *tracker, const struct seccomp_notif *notice) {
    const __u64 *call = notice->data.args;
    tracker_link(tracker, notice);
    if (notice->data.nr != SYS_linkat || !(call[4] & AT_EMPTY_PATH))
        return LEFT_TO_KERNEL;
    AUTO(caller_close) struct caller gofer = caller_open(notice);
    AUTO(place_close) struct place to = {.directory = -1};
    AUTO_CLOSE int file = caller_open_file(&gofer, (int)call[0], call[1], false);
    if (file < 0 || caller_find_place(&gofer, (int)call[2], call[3], &to) < 0)
        return LEFT_TO_KERNEL;
    return linkat(AT_FDCWD, fd_path(file).text, to.directory, to.name, AT_SYMLINK_FOLLOW) == 0
               ? 0
               : LEFT_TO_KERNEL;
}

static int assist(int listener, struct file_tracker *tracker, const struct seccomp_notif *notice) {
    if (syscall_is_rename(notice->data.nr))
        return serve_rename(listener, tracker, notice);
    if (syscall_is_link(notice->data.nr) || notice->data.nr == SYS_linkat)
        return serve_link(tracker, notice);
    if (syscall_is_unlink(notice->data.nr))
        tracker_unlink(tracker, notice);
    else if (notice->data.nr == SYS_utimensat)
        tracker_times(tracker, notice);
    else
        return -EPERM;
    return LEFT_TO_KERNEL;
}

void gofer_serve(int listener, struct file_tracker *tracker) {
    struct seccomp_notif notice = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
        return;
    int result = notice.data.arch == NATIVE_ARCH ? assist(listener, tracker, &notice) : -EPERM;
    listener_answer(listener, &notice, result);
}
