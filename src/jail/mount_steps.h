/* Single mounts, all by descriptor, so that no path needs escaping and none can be swapped half way.
 * A descriptor that is a negative errno is returned as the failure. */
#pragma once

#include "base/error.h"

/* Opens `path` below `root` without following a link, and makes what is missing of it. */
int mount_point(int root, const char *path, bool is_directory);

/* A detached copy of the mounts at `path`: recursive, private and nosuid, with these MOUNT_ATTR_ flags on
 * top. */
int mount_clone(int directory, const char *path, uint64_t attributes);
int mount_attach(int tree, int target);
/* Both of these. */
int mount_bind(int source, int target, uint64_t attributes);
/* Makes one mount read-only. */
int mount_seal(int mount);
/* Makes `root` the root directory, and detaches every mount outside it. */
int mount_pivot(int root);

/* A writable overlay, whose upper layer is `name` in `store`. That gets the mode and times of `lower`,
 * unless it exists and `keeps_upper` is set. `middle_name`, unless NULL, is a second lower layer in `store`,
 * above `lower`. */
int mount_overlay(int lower, int store, const char *name, const char *middle_name, bool keeps_upper,
                  int target);
/* A read-only one. It takes two layers, so the second is an empty directory. */
int mount_ro_overlay(int lower, int empty, int target);

/* The same, but whoever reads through it gets no more than this uid and gid may. */
int mount_ro_overlay_as(unsigned id, int lower, int empty, int target);
/* If `mount` is the top of an overlay, sends a context for reconfiguring it (fspick(2)), with one byte that
 * says whether it is read-only. */
int mount_hand_out(int mount, int socket);
/* A directory that the command cannot see, on the file system of its /dev/shm and so within its memory limit.
 */
int mount_memory_store(int root);

int mount_proc_and_dev(int root, uint64_t shm_size, struct error *error);
/* It shows the caller's network namespace. A sandbox can do without it. */
void mount_sys(int root);
