/* The builder: a short-lived process that makes a sandbox's namespaces and root directory, and then becomes
 * whatever the back end runs in them, as pid 1. When that process ends, the kernel ends all the others. */
#pragma once

#include "jail/commons.h"
#include "jail/netns.h"
#include "limits/cgroup.h"
#include "limits/watchdog.h"
#include "plan/view.h"

/* What the builder becomes. Both functions run in it, with all capabilities of its user namespace. */
struct tenant {
    /* May be NULL. Runs while the host's files are still in sight, and adds what it needs of them to `kept`.
     */
    int (*gather)(void *self, struct fds *kept, struct error *error);
    /* Runs in the finished jail, with only its end of the link and `kept` open. Returns an exit status. */
    int (*enter)(void *self, int link, struct fds *kept);
    void *self;
};

struct jail_plan {
    const struct sandbox_group *group;
    struct view *view;
    const struct cgroup *cgroup;
    uint64_t memory, descriptors;
    struct furnisher network;
    struct tenant tenant;
    const struct commons *commons; /* of a named group, whose network is furnished already; else NULL */
    /* Set if the view is still empty, and will follow through jail_send_view(). Not for root or a group,
     * whose builders inherit mounts that the view calls for. */
    const struct roots *unplanned;
};

struct jail {
    pid_t pid;
    int link;   /* the supervisor's end of a stream socket */
    int report; /* on which the builder says how it went */
};

/* Starts the builder, and returns while it works. */
int jail_start(const struct jail_plan *plan, struct jail *jail, struct error *error);
/* Before anything else is written to the link. */
int jail_send_view(const struct jail *jail, const struct jail_plan *plan, struct error *error);
/* Waits until the root directory stands. May give NO_OVERLAY. */
int jail_await(struct jail *jail, struct probes *probes, struct error *error);
/* Kills pid 1, and returns while the kernel takes the jail apart. jail_end() is still due. */
void jail_kill(const struct jail *jail);
/* Kills pid 1, and returns when every process of the jail has gone. Accepts one that was never started. */
void jail_end(struct jail *jail);
