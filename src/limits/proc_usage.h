/* What a sandbox's processes use, measured from outside through its own /proc. Init is not counted. */
#pragma once

#include "base/socket.h"

/* Descriptors into a sandbox. The jail opens them before any command runs. */
struct probes {
    int root, proc, shm;
    int segments; /* the table of System V shared memory; negative on a kernel without it */
};

int probes_open(struct fds *fds);
struct probes probes_take(struct fds *fds);
void probes_close(struct probes *probes);

struct proc_usage {
    uint64_t tasks;
    uint64_t resident; /* bytes; an overestimate, since shared pages count once for each process */
    int64_t cpu;       /* nanoseconds, with that of the processes that have been reaped */
};

/* Cheap: one small file for each process. */
struct proc_usage proc_usage_take(const struct probes *probes);
/* Whether there is no process but init. */
bool proc_usage_is_empty(const struct probes *probes);
/* The clock tick since the boot in which the process with that name in /proc started; or 0. */
uint64_t proc_usage_start(int proc, const char *name);
/* Costly: the bytes that the kernel could not simply drop, each counted once. */
uint64_t proc_usage_memory(const struct probes *probes);
/* The bytes of files that are open and have no name: memfds if `in_memory`, and else deleted files. */
uint64_t proc_usage_nameless(const struct probes *probes, bool in_memory);
