/* Finds the files that a system call names, as the process that waits in it would. */
#pragma once

#include <limits.h>
#include <linux/seccomp.h>

#include "base/fd.h"

struct caller {
    int process, memory; /* in /proc; negative if init may not look */
    bool lacks_openat2;  /* it runs on gVisor's kernel */
};

struct caller caller_open(const struct seccomp_notif *notice);
void caller_close(struct caller *caller);

/* A name in a directory. */
struct place {
    int directory;
    const char *name;
    char path[PATH_MAX + 1];
};

void place_close(struct place *place);
/* `base` and `address` are the call's directory descriptor and path. */
int caller_find_place(const struct caller *caller, int base, uint64_t address, struct place *place);
/* Opens the file itself, with O_PATH. No path, or an empty one, means `base`. */
int caller_open_file(const struct caller *caller, int base, uint64_t address, bool follow);
/* The same for a call that takes no directory, and fails as the kernel would. */
int caller_open_path(const struct caller *caller, uint64_t address, bool follow);
