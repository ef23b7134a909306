/* Runs skopeo, which knows registries, their logins and the other transports. It has the user's rights and
 * environment. */
#pragma once

#include "image/store.h"

/* Leaves the image for this machine in the directory SKOPEO_COPY of `draft`, as `dir:` has it. */
#define SKOPEO_COPY "copy"
int skopeo_copy(const char *reference, const struct image_draft *draft, const struct image_options *options,
                struct error *error);
/* The id that the image would get. It fetches no layer. */
int skopeo_find_id(const char *reference, const struct image_draft *draft,
                   const struct image_options *options, struct digest *id, struct error *error);
