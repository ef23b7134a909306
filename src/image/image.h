/* OCI images, each flattened into one directory of the user's. specjail-image-pull(1) says how. */
#pragma once

#include "policy/places.h"

#define IMAGE_ID_PREFIX "sha256:"

/* A zeroed one is not open. Its texts and its tree are the image's own, and so hostile. */
struct image {
    char *name; /* as it was asked for */
    char *id;   /* IMAGE_ID_PREFIX and 64 hexadecimal digits */
    /* Canonical. It never changes, and holds no device, set-id bit or extended attribute of overlayfs. */
    char *root;
    struct strings environment; /* NAME=VALUE, each name once */
    char *working_directory;    /* absolute and normalised, or NULL; it need not exist */
    char *home;                 /* likewise, but never NULL: "/" for a user without one */
    uid_t uid;
    gid_t gid;
    uint64_t size; /* on disk */
    int lock;      /* a shared flock(). While any copy of it is open, the tree is not removed. */
};

struct image_options {
    int progress; /* gets lines of text while an image is fetched and unpacked; 0 for none */
    /* Where a command may have written, so that skopeo is not taken from there. May be NULL. */
    const struct strings *roots;
};

/* Opens a stored image by its name or id, or a reference such as docker://NAME or oci:DIR:TAG, which is
 * pulled unless the store has it. A registry is not asked whether that is still current. */
int image_open(struct image *image, const struct places *places, const char *wanted,
               const struct image_options *options, struct error *error);
/* The same for a reference alone, whose source is always asked. `name` may be NULL. */
int image_pull(struct image *image, const struct places *places, const char *reference, const char *name,
               const struct image_options *options, struct error *error);
void image_close(struct image *image);

/* Rounded up, as in "34M" or "1.2G". */
struct short_text image_format_size(uint64_t bytes);
