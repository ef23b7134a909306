/* Watches a sandbox's limits from the supervisor's loop. Where a cgroup enforces one, it only notices that it
 * was hit. Otherwise it measures, the more often the nearer the limit is.
 *
 * Memory is the sum of each process's share of its pages. That misses kernel memory, and a memfd that no
 * process which we can inspect has open or mapped. Processor time is held by stopping and continuing all
 * processes, which misses short-lived children that nobody waits for. Disk use is found by walking the
 * scratch directory once its file system has grown enough, and with --disk also by the clock. That misses a
 * deleted file which is only mapped or is open in an undumpable process, and without --disk a flood of empty
 * files. */
#pragma once

#include "base/helper.h"
#include "base/loop.h"
#include "limits/cgroup.h"
#include "limits/proc_usage.h"

/* Adds the rlimits that back the watchdog up between two looks. With --pids, RLIMIT_NPROC refuses the second
 * task over the limit. Without, it is twice the limit, so that a look comes before any fork is refused.
 * RLIMIT_FSIZE is just above --disk, so not even a sparse file can be larger. */
void limits_backstop(const struct limits *limits, const struct limits *asked, const struct cgroup *cgroup,
                     struct confinement *confinement);

struct watchdog_options {
    struct loop *loop;
    const struct limits *limits, *asked;
    const struct cgroup *cgroup;
    struct probes probes;       /* taken over */
    int stores[2];              /* the directories that take the sandbox's writes; negative for none */
    uint64_t max_memfds;        /* a limit of their own on the bytes in memfds, or 0 */
    const uint64_t *free_bytes; /* of the stores, which do not count */
    void (*exceeded)(void *owner, enum resource resource);
    void (*throttle)(void *owner, bool stopped);
    void *owner;
};

struct watchdog;

struct watchdog *watchdog_new(const struct watchdog_options *options);
/* A last look, for what happened since the one before. `leftovers` outlived the command, and `file_too_large`
 * says that SIGXFSZ ended it. */
void watchdog_settle(struct watchdog *watchdog, uint32_t leftovers, bool file_too_large);
/* The same, in a sandbox that goes on. */
void watchdog_check(struct watchdog *watchdog, bool file_too_large);
/* The memory and pids limits alone, for a caller that keeps the loop waiting. */
void watchdog_poll(struct watchdog *watchdog);
/* Measures whether the sandbox is over its memory limit now. One that a cgroup limits never is. */
bool watchdog_is_over_memory(struct watchdog *watchdog);
/* While no command runs, a sandbox that is found empty stays so, and is seldom looked at. */
void watchdog_set_idle(struct watchdog *watchdog, bool is_idle);
void watchdog_free(struct watchdog *watchdog);

/* The role "disk-usage". */
helper_function disk_usage_prepare, disk_usage_main;
