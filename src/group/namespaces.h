/* The namespaces that the runs of a group have in common. A process cannot leave a user namespace again, so
 * helpers make and visit them. Two overlays on one upper layer would corrupt it, so each toolchain's is
 * mounted once, in the group's mount namespace, and a run gets a clone of it.
 *
 * Each run still has a user namespace of its own, since the kernel counts RLIMIT_NPROC by those. */
#pragma once

#include "base/helper.h"
#include "plan/planner.h"

/* Makes `user` and `net`, and sends the listening sockets that every policy has to `listening`. */
int group_make_network(struct group_fds *group, const struct identity *identity, int listening,
                       struct error *error);
/* Makes `mounts`, for the store that is there. */
int group_make_mounts(struct group_fds *group, const struct identity *identity, struct error *error);
/* Gives the plan the group's /sys, and its overlay for each PLAN_COW that can have one. `trees` owns them. */
int group_borrow_mounts(const struct group_fds *group, struct jail_plan *plan, const struct strings *unmasked,
                        struct fds *trees, struct error *error);

helper_function group_network_main, group_mounts_main, group_borrow_main;
