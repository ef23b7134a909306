/* Makes an image of another one and the upper layers of overlays on it. Each is applied by the role
 * "image-save". */
#pragma once

#include "base/codec.h"
#include "base/helper.h"
#include "image/store.h"

struct saved_layer {
    int directory;
    char *place;   /* where it goes in the image; canonical */
    bool is_whole; /* it is no overlay's, and takes the place of all that is there */
    /* A directory of files that specjail showed over the image's, or negative. Where the layer has a mere
     * copy of one, the base's file stays. */
    int supplied;
    /* Canonical paths in the image. At the first the base's file stays too. The second, and the directories
     * on the way to either, are made only if the layer puts something there. */
    struct strings covered, made;
};
void code_saved_layer(struct codec *codec, struct saved_layer *layer);

/* Copies the base's tree into the draft. */
int image_save_begin(const struct image_draft *draft, const struct image *base, struct error *error);
int image_save_layer(const struct image_draft *draft, const struct image *base, struct saved_layer *layer,
                     struct error *error);
/* Publishes it with the base's configuration. `id` gets a new string. */
int image_save_finish(struct image_draft *draft, const struct image *base, const char *name, char **id,
                      struct error *error);

/* It is handed the draft, the base's tree and the layer's descriptors. The input is the layer. */
helper_function image_copy_main;
