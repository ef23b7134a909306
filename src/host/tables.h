/* What the kernel says about the host's mounts, its sockets and Landlock. */
#pragma once

#include "base/list.h"

/* Adds every mount point. */
int host_mounts(struct strings *mounts);
/* A mount point that lies inside `directory`, or NULL. */
const char *mount_inside(const struct strings *mounts, const char *directory);
/* A private, detached copy of the mount at a descriptor, with all mounts below it. */
int clone_mounts(int fd);

/* Adds the path of every Unix socket that is bound in this network namespace. */
int host_sockets(struct strings *sockets);

/* The first ABI that keeps a process from connecting to a named Unix socket outside its domain. */
#define LANDLOCK_ABI_SOCKETS 9

/* The kernel's Landlock ABI, or a negative errno. */
int landlock_abi(void);
