/* The sandbox's processes, as its own /proc shows them to init. */
#pragma once

#include <sys/types.h>

#include "base/macros.h"

/* From the least alive to the most. */
enum process_state {
    GONE, /* a zombie too */
    STOPPED,
    TRACED,
    ASLEEP,
    RUNNING
};

struct process {
    pid_t pid, parent, group;
    enum process_state state; /* of its liveliest thread */
    uint64_t started;         /* in clock ticks since boot */
    uint64_t rss;             /* bytes */
    uint32_t command;         /* for init/lineage.c */
};

struct processes {
    struct process *items;
    size_t count;
};

/* All but init, in the order of their names in /proc. */
int processes_list(struct processes *processes);
void processes_free(struct processes *processes);
/* That of its first thread. */
enum process_state process_state(pid_t pid);
