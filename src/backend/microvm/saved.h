/* Saved states: a guest that has booted and has not yet heard from the host. There is one for each image,
 * monitor and size, and for each boot of the host, whose processor or KVM may have changed with it. */
#pragma once

#include "backend/microvm/driver.h"
#include "backend/microvm/image.h"
#include "base/helper.h"

struct saved {
    char *path;    /* NULL if the guest boots but could not be saved */
    int directory; /* with a shared lock */
    struct outcome_of_launch outcome;
};

/* Finds the state for `launch`, whose plan names none, or makes it in a jail of its own. Fails if the guest
 * does not boot. saved_close() is due whatever the result. */
int saved_open(struct saved *saved, const struct launch *launch, const struct image *image,
               const struct backend_inputs *inputs, struct error *error);
void saved_close(struct saved *saved);

/* Boots the guest once, and saves it. */
helper_function saved_main;
