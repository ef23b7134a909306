/* A rootless overlay cannot rename a directory that exists in its lower layer. Init rebuilds such a directory
 * in the upper layer first. It does so through the sandbox's own mounts and with a command's own rights. */
#pragma once

#include "init/file_tracker.h"

#define LEFT_TO_KERNEL 1

/* Returns the call's result, 0 or a negative errno, if init has settled it. With LEFT_TO_KERNEL the kernel is
 * to run it, and to give its own answer. */
int rename_for(struct file_tracker *tracker, const struct seccomp_notif *notice);
/* The same, for two names whose directories are at hand. */
int rename_names(struct file_tracker *tracker, int from_directory, const char *from_name, int to_directory,
                 const char *to_name, unsigned flags);
