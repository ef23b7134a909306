/* The role "image-manifest" follows an index to the manifest for this machine, and reads its configuration.
 */
#pragma once

#include "base/codec.h"
#include "base/digest.h"
#include "base/helper.h"

#define MAX_LAYERS 256

struct layer {
    char *file;    /* in the image's directory */
    char *digest;  /* of that file, in hexadecimal digits */
    char *diff_id; /* of the tar archive that it holds */
    uint64_t size;
};

struct layers {
    struct layer *items;
    size_t count;
};
void code_layers(struct codec *codec, struct layers *layers);
void layers_free(struct layers *layers);

struct image_manifest {
    struct buffer config; /* its digest is the image's id */
    struct layers layers;
    struct strings environment;
    char *working_directory, *user; /* as the configuration spells them */
};
void code_image_manifest(struct codec *codec, struct image_manifest *manifest);
void image_manifest_free(struct image_manifest *manifest);

/* The input is the string that a digest is appended to for its file, the tag as a string, and the first
 * document. It is handed the image's directory, and answers with a struct image_manifest. */
helper_function image_manifest_main, image_manifest_prepare;

/* Opens a blob, or says why not. */
int blob_open(int directory, const char *file, struct error *error);
