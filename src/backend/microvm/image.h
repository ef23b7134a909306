/* The guest: a distribution's kernel, and an initramfs of our init and a few modules, kept in the user's
 * cache. Any number of processes may ask for it at once. */
#pragma once

#include "backend/backend.h"
#include "backend/microvm/kernel.h"

#define IMAGE_KERNEL "kernel"
#define IMAGE_INITRAMFS "initramfs"

struct guest_image {
    char *path;    /* of its directory */
    int directory; /* with a shared lock, which keeps it from being pruned */
    char release[RELEASE_MAX];
};

/* Builds what is missing. Unless `sources` is NULL, it replaces the present kernel: with those, which are
 * what kernel_add() takes, or with the distribution's if there are none. Of `inputs` it uses the places and
 * `tell`. */
int guest_image_open(struct guest_image *image, const struct backend_inputs *inputs,
                     const struct strings *sources, struct error *error);
/* Whether the distribution offers a later release than the guest's, which is "" before the first run. */
bool guest_kernel_is_old(const struct places *places, char release[RELEASE_MAX], char offered[RELEASE_MAX]);
/* Accepts a zeroed one. */
void guest_image_close(struct guest_image *image);
