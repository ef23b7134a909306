/* The host's directories that are watched for a sandbox, with one inotify instance. In an overlay these are
 * the ones that it has cached, since nothing below any other can be stale, and the ones that a process in the
 * sandbox watches. In a copy they are all.
 *
 * RESOLVE_CACHED lookups find the cached ones. Showing init every lookup would slow each, and dropping the
 * cache by the clock would renumber directories under a running `rm -r`. */
#pragma once

#include "scratch/roots.h"

struct sandbox;

struct host_dir {
    char *path;
    const struct root *root;
    struct host_dir *parent, *children, *next;
    int wd;           /* 0 if it is not watched; then its subdirectories are not known */
    bool is_absent;   /* from the host, or unreadable */
    bool is_wanted;   /* a process in the sandbox watches it, or something below it */
    bool is_complete; /* nothing at or below it is left to find */
};

struct host_dirs {
    struct sandbox *sandbox;
    int inotify; /* negative if there is none to be had */
    struct host_dir *tops;
    void *by_path, *by_wd; /* for tsearch() */
    size_t count, watched;
    int64_t since; /* the overlays have cached nothing from before this time */
    /* For the caller to clear: a change may have gone unseen, in an overlay and in a copy. */
    bool missed_overlay, missed_copy;
};

void host_dirs_open(struct host_dirs *dirs, struct sandbox *sandbox);
void host_dirs_close(struct host_dirs *dirs);
/* Whether a path is in the root's share of the transaction or leads there, and is not masked. */
bool host_dirs_cover(const struct host_dirs *dirs, const struct root *root, const char *path);
/* NULL for a watch that has been removed. */
struct host_dir *host_dirs_find(const struct host_dirs *dirs, int wd);
/* Watches what the sandbox has looked at since the last call, and returns whether there was any. Only this
 * frees a struct host_dir. */
bool host_dirs_discover(struct host_dirs *dirs);
/* From now on watches this directory of an overlay whenever the host has it. The path may be hostile. */
void host_dirs_want(struct host_dirs *dirs, const char *path);
/* For a path at which the host has made, removed or replaced a directory. `source` is where that has been
 * moved from, or NULL. */
void host_dirs_renew(struct host_dirs *dirs, const struct root *root, const char *path, const char *source);
