/* What the runs of a named group have in common, as descriptors that its keeper hands to each. The user
 * namespace only owns the other two: each run still makes one of its own, and with it its own count of
 * processes. */
#pragma once

#include "base/socket.h"
#include "host/identity.h"
#include "jail/netns.h"

struct commons {
    int user, net;
    int mounts;       /* a mount namespace that holds the overlays on the toolchains */
    int store;        /* the directory behind the home, /tmp and those overlays */
    char *store_path; /* canonical; NULL for a run that is in no group */
};

/* Work that enters namespaces, which a process cannot leave again. It adds its results to `made`. */
struct excursion {
    int (*run)(const void *context, struct fds *made, struct error *error);
    const void *context;
    const struct identity *identity;
    int user; /* the user namespace in which it runs, with every capability; negative for a new one */
};

/* Does it in a helper, and waits. */
int excursion_run(const struct excursion *excursion, struct fds *made, struct error *error);

/* Makes `user` and `net`. */
int commons_create(struct commons *commons, const struct identity *identity, struct furnisher furnisher,
                   struct error *error);
/* As clone(2) with these flags, but the child starts in the group's network namespace. */
pid_t commons_clone(const struct commons *commons, const struct identity *identity, int flags);
