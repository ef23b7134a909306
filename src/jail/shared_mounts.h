/* The mounts that the runs of a group have in common. Two overlays on one upper layer would corrupt it, so
 * each toolchain's is mounted once, in a mount namespace of the group's, and a run gets a clone of it. */
#pragma once

#include "jail/commons.h"
#include "plan/view.h"

/* Makes `commons->mounts`, for the store that is there. */
int shared_mounts_create(struct commons *commons, const struct identity *identity, struct error *error);
/* Gives detached mounts: /sys, and then one for each VIEW_THROWAWAY in the view's order. What cannot be had
 * is a descriptor that cannot be attached, or is missing at the end. */
int shared_mounts_borrow(const struct commons *commons, const struct sandbox_group *group,
                         const struct view *view, struct fds *trees, struct error *error);
