/* What --image, --empty and --workspace-at make of a run's layout. */
#pragma once

#include "image/image.h"
#include "policy/layout.h"

/* As layout_find(), but for --empty it only notes what is left out, if the run would need that. */
int run_layout_find(const struct policy *policy, const struct places *places, struct layout *layout,
                    struct error *error);
/* Adds to what that has found, or for --empty makes the layout. `image` is NULL without one. */
int run_layout_place(const struct policy *policy, const struct places *places, const struct image *image,
                     struct layout *layout, struct error *error);
/* The first of those options that the policy has, or NULL. */
const char *run_layout_option(const struct policy *policy);
/* The mode of what a command would find at a path of the image, or 0. `place` may be NULL. */
mode_t image_look_at(const struct image *image, const char *path, char **place);
