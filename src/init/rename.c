#include "init/rename.h"

#include <stdio.h>
#include <sys/syscall.h>

#include "base/cursor.h"
#include "base/overlay.h"

#define MAX_SAVED (16 * MIB)

static int try_rename(const struct spot *from, const struct spot *to, unsigned flags) {
    return overlay_rename(from->directory, from->name, to->directory, to->name, flags);
}

static bool holds_names(const struct spot *place) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int directory = open_beneath(place->directory, place->name, O_PATH | O_DIRECTORY);
    return directory >= 0 && directory_list(directory, &names) == 0 && names.count;
}

static void moving(void *tracker, int directory, const char *name) {
    tracker_departure(tracker, (struct spot){directory, name}, NULL);
}

static int rename_directory(struct file_tracker *tracker, const struct spot *from, const struct spot *to,
                            unsigned flags) {
    const struct lift_watcher watcher = {moving, tracker};
    /* The caller may have fewer rights than init, so the kernel must judge its own call. */
    if (tracker->saw_own_rules) {
        if (is_on_overlay(from->directory) && overlay_lift(from->directory, from->name, &watcher) == 0 &&
            flags & RENAME_EXCHANGE)
            overlay_lift(to->directory, to->name, &watcher);
        return LEFT_TO_KERNEL;
    }
    /* Only the rename itself tells whether a directory is in the lower layer. */
    int result = try_rename(from, to, flags);
    if (result != -EXDEV)
        return result == 0 ? 0 : LEFT_TO_KERNEL;
    /* The kernel has made every check but this one. A lift in vain would strand whoever is inside. */
    if (!(flags & RENAME_EXCHANGE) && holds_names(to))
        return -ENOTEMPTY;
    if (overlay_lift(from->directory, from->name, &watcher) < 0 ||
        (flags & RENAME_EXCHANGE && overlay_lift(to->directory, to->name, &watcher) < 0))
        return LEFT_TO_KERNEL;
    return try_rename(from, to, flags) == 0 ? 0 : LEFT_TO_KERNEL;
}

static void leaves(struct file_tracker *tracker, const struct spot *from, const struct spot *to) {
    tracker_departure(tracker, *from, to);
    tracker_name(tracker, FILE_EVENT_ARRIVAL, to->directory, to->name);
}

/* The kernel renames nothing over a mount point. The one writable file that is mounted by itself is the copy
 * of a login, which programs save in just that way, so it gets the new file's contents. */
static int save_into_mount(struct file_tracker *tracker, const struct spot *from, const struct spot *to) {
    struct statx status;
    if (statx(to->directory, to->name, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &status) < 0 ||
        !S_ISREG(status.stx_mode) || !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) ||
        streq(from->name, to->name))
        return LEFT_TO_KERNEL;
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_CLOSE int source = open_regular(from->directory, from->name);
    if (source < 0 || read_all(source, &bytes, MAX_SAVED) < 0)
        return LEFT_TO_KERNEL;
    AUTO_CLOSE int target = open_beneath(to->directory, to->name, O_WRONLY | O_TRUNC | O_NONBLOCK);
    if (target < 0)
        return LEFT_TO_KERNEL;
    TRY(write_all(target, bytes.data, bytes.size));
    tracker_name(tracker, FILE_EVENT_REMOVAL, from->directory, from->name);
    return sys(syscall(SYS_unlinkat, from->directory, from->name, 0, 0, 0, INIT_CALL_MARK));
}

int rename_names(struct file_tracker *tracker, int from_directory, const char *from_name, int to_directory,
                 const char *to_name, unsigned flags) {
    const struct spot from = {from_directory, from_name}, to = {to_directory, to_name};
    struct stat source, target;
    if (fstatat(from.directory, from.name, &source, AT_SYMLINK_NOFOLLOW) < 0 ||
        !same_mount(from.directory, to.directory))
        return LEFT_TO_KERNEL;
    /* mv tries this first. It will fail, so nothing arrives. */
    if (flags & RENAME_NOREPLACE && fstatat(to.directory, to.name, &target, AT_SYMLINK_NOFOLLOW) == 0)
        return LEFT_TO_KERNEL;
    int saved = flags || tracker->saw_own_rules ? LEFT_TO_KERNEL : save_into_mount(tracker, &from, &to);
    if (saved != LEFT_TO_KERNEL)
        return saved;
    /* Renaming one name of a file to another does nothing, but an overlay takes them for two files. */
    bool may_be_same = !S_ISDIR(source.st_mode) && !flags &&
                       fstatat(to.directory, to.name, &target, AT_SYMLINK_NOFOLLOW) == 0 &&
                       target.st_nlink > 1;
    if (may_be_same && same_inode(&source, &target))
        return 0;
    if (flags & RENAME_EXCHANGE)
        leaves(tracker, &to, &from);
    else if (!(flags & RENAME_NOREPLACE))
        tracker_name(tracker, FILE_EVENT_REMOVAL, to.directory, to.name);
    if (!S_ISDIR(source.st_mode))
        leaves(tracker, &from, &to);
    /* As in rename_directory(), init must not make a call that the caller's own rules might forbid. */
    if (may_be_same && !tracker->saw_own_rules) {
        /* A name that the run linked to a file of the host has another inode number. The overlay finds out
         * only in its upper layer, and then answers ESTALE. */
        int result = try_rename(&from, &to, flags);
        return result == 0 || result == -ESTALE ? 0 : LEFT_TO_KERNEL;
    }
    if (!S_ISDIR(source.st_mode) && !(flags & RENAME_EXCHANGE))
        return LEFT_TO_KERNEL;
    int result = rename_directory(tracker, &from, &to, flags);
    if (result == 0 || tracker->saw_own_rules)
        tracker_directory(tracker, from, to, flags & RENAME_EXCHANGE);
    return result;
}

int rename_for(struct file_tracker *tracker, const struct seccomp_notif *notice) {
    const __u64 *given = notice->data.args;
    bool with_directories = notice->data.nr == SYS_renameat || notice->data.nr == SYS_renameat2;
    const __u64 *call = with_directories ? given : (__u64[]){AT_FDCWD, given[0], AT_FDCWD, given[1]};
    unsigned flags = notice->data.nr == SYS_renameat2 ? given[4] : 0;

    AUTO(caller_close) struct caller caller = tracker_caller(tracker, notice);
    AUTO(place_close) struct place from = {.directory = -1};
    AUTO(place_close) struct place to = {.directory = -1};
    if (caller_find_place(&caller, (int)call[0], call[1], &from) < 0 ||
        caller_find_place(&caller, (int)call[2], call[3], &to) < 0)
        return LEFT_TO_KERNEL;
    return rename_names(tracker, from.directory, from.name, to.directory, to.name, flags);
}
