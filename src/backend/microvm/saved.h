/* Saved states: a guest that has booted and has not yet heard from the host. There is one for each image,
 * monitor and size, and for each boot of the host, whose processor or KVM may have changed with it. */
#pragma once

#include "backend/microvm/image.h"
#include "backend/microvm/monitor.h"
#include "base/helper.h"

/* Finds the state for the monitor's launch, or makes it in a jail of its own. Fills in the monitor's version
 * and the launch's state, which stays empty if the guest boots but cannot be saved, as is remembered, and
 * adds the state's shared lock to `locks`. Fails if the guest does not boot. */
int saved_find(struct monitor *monitor, const struct guest_image *image, const struct backend_inputs *inputs,
               struct fds *locks, struct error *error);

/* Notes that this launch's guest did not boot, for a day or until its state would be made again.
 * saved_find() takes no notice of that, and a state that it makes replaces the note. */
void saved_remember_no_boot(const struct launch *launch, const struct guest_image *image, const char *why);
bool saved_recall_no_boot(const struct launch *launch, const struct guest_image *image, struct error *why);

/* Boots the guest once, and saves it. */
helper_function saved_main;
