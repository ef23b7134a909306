/* The steps by which a process gives up its rights for good. jail/jail.c has their order. After a failure the
 * process is half confined, and must exit without running anything. */
#pragma once

#include "base/confinement.h"
#include "base/error.h"

struct confined {
    int listener; /* for seccomp notifications */
    int landlock_abi;
};

enum kept_capability {
    KEEP_NO_CAPABILITY,
    /* For pid 1. The kernel lets no process change the priority or the processors of one that has a permitted
     * capability which it lacks, so commands cannot starve it. CAP_LEASE is checked only in the first user
     * namespace, and so grants nothing here. */
    KEEP_DORMANT_LEASE
};

/* RLIMIT_NPROC and RLIMIT_FSIZE, and confine_core_dumps(). */
int confine_limits(const struct confinement *confinement, struct error *error);
/* Keeps the dumps of this process and its children from the host's handler. */
int confine_core_dumps(struct error *error);
int confine_no_new_privs(struct error *error);
/* Keeps processes of the same uid out of this one's memory and descriptors. */
int confine_undumpable(struct error *error);
/* Landlock. */
int confine_files(const struct confinement *confinement, int *abi, struct error *error);
/* With `overrides_modes`, CAP_DAC_OVERRIDE stays too, also for the commands. It holds only for a file whose
 * owner and group the user namespace maps (capabilities(7)), and not against a read-only mount. So no mode
 * keeps a secret from it: only a mask does. */
int confine_capabilities(enum kept_capability kept, bool overrides_modes, struct error *error);
/* Where files land on the host at once: a seccomp filter that refuses to make any setuid. */
int confine_setuid_files(const struct confinement *confinement, struct error *error);
/* For an image's root, who has only one uid: a filter that skips each change of owner, user or group, and
 * answers that it worked. */
int confine_fake_ids(const struct confinement *confinement, struct error *error);
/* The seccomp allow-list of the commands. */
int confine_calls(const struct confinement *confinement, int *listener, struct error *error);

/* Steps 5 to 7 of the jail, for init on a kernel of its own. gVisor's, where init `is_traced`, has neither
 * Landlock nor seccomp listeners. */
int confine_guest(const struct confinement *confinement, bool is_traced, struct confined *confined,
                  struct error *error);
