/* Getting rid of a directory of ours without making the caller wait for a large one. */
#pragma once

#include <sys/types.h>

#include "base/helper.h"

#define TRASH_SUFFIX ".trash"

/* Opens a directory and locks it. -EAGAIN if someone else has. */
int lock_directory(int parent, const char *name);
/* The same with a shared lock, for which it waits. -ENOENT if the directory has gone meanwhile. */
int share_directory(int parent, const char *name);
/* For a name that is ours alone. Another process's tidying can take the directory before it is locked, so
 * this waits for that, and makes it again. */
int make_locked_directory(int parent, const char *name);

/* Removes a small tree at once. A large one gets TRASH_SUFFIX, and is removed by a process that inherits
 * `lock` and ends by itself. If that does not finish, the directory is left unlocked for a later call. */
void dispose(int parent, const char *name, int lock);

/* The last reference to an overlay unmounts it, which blocks while the kernel frees each cached inode. This
 * closes one. If the tree `layers` is large, the `unmount` helper holds another until this process has ended.
 */
void dispose_mount(int mount, int layers);

/* Renames it, and gives the new name. */
int move_to_trash(int parent, const char *name, char trash[NAME_MAX + 1]);
/* Gives the name TRASH_SUFFIX first, so that the directory goes as a whole even in a crash. */
int dispose_atomically(int parent, const char *name);
/* Disposes of each unlocked directory whose name ends in `suffix`. */
void dispose_leftovers(int parent, const char *suffix);

helper_function reaper_main, unmount_main, limit_lifetime;
