/* Limits through cgroups, where this process may make one below its own: v2 if that is delegated or systemd
 * grants a scope, else v1. What they do not cover is left to limits/watchdog.h. */
#pragma once

#include "policy/policy.h"
#include "scratch/scratch.h"

enum resource {
    RESOURCE_MEMORY,
    RESOURCE_CPU,
    RESOURCE_PIDS,
    /* No cgroup limits these. */
    RESOURCE_DISK,
    RESOURCE_FREE_SPACE, /* of the scratch directory's file system, whoever uses it up */
};
#define CGROUP_RESOURCES RESOURCE_DISK

struct cgroup {
    int version;                   /* 0 if there is none */
    char *paths[CGROUP_RESOURCES]; /* of the cgroup that limits each resource, or NULL */
    char *leaf;            /* v2: the cgroup that the supervisor and its forks have stepped down into */
    const char *within;    /* v2, if set beforehand: an empty cgroup to use in place of our own */
    const char *unlimited; /* v2, if set afterwards: one more to enter, where no limit has one */
    bool was_busy;         /* cgroup_destroy() had to leave one, which still held a process */
};

/* Makes what it can. Asking systemd takes longer than a whole run, so it does that only with `may_ask`. */
void cgroup_create(struct cgroup *cgroup, const struct limits *limits, bool may_ask,
                   const struct scratch *scratch);
/* How often the kernel has had to kill for memory, or to refuse a process. */
uint64_t cgroup_count_hits(const struct cgroup *cgroup, enum resource resource);
/* Once its processes have gone. */
void cgroup_destroy(struct cgroup *cgroup);
/* Removes one that a killed supervisor left. -EBUSY while it has processes. */
int cgroup_remove_stale(const char *path);

/* Where version 2 is mounted, alone or beside version 1, and this process's cgroup there. NULL if it is not.
 */
const char *cgroup_top_v2(void);
char *cgroup_own_v2(void);
/* The limits' cgroup if that is of version 2, or NULL. */
const char *cgroup_path_v2(const struct cgroup *cgroup);
/* Makes one without limits, which a sweep will find. `*path` is the caller's to remove and free. */
int cgroup_make_plain(const char *parent, const char *role, const struct scratch *scratch, char **path);
/* Moves the calling process into one of version 2. */
int cgroup_join(const char *path);

static inline bool cgroup_limits(const struct cgroup *cgroup, enum resource resource) {
    return resource < CGROUP_RESOURCES && cgroup->paths[resource];
}
