/* What the kernel says about the host's mounts and sockets. */
#pragma once

#include "base/list.h"

/* Adds every mount point. */
int host_mounts(struct strings *mounts);
/* A mount point that lies inside `directory`, or NULL. */
const char *mount_inside(const struct strings *mounts, const char *directory);

/* Adds the path of every Unix socket that is bound in this network namespace. */
int host_sockets(struct strings *sockets);
