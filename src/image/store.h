/* The directory that holds the images and their names. docs/formats.md describes it. */
#pragma once

#include "base/digest.h"
#include "image/image.h"

/* The tree, in an image's directory. */
#define IMAGE_ROOT "root"

/* A zeroed one is not open. */
struct image_store {
    char *path;
    int fd;
};
int store_open(struct image_store *store, const struct places *places, struct error *error);
void store_close(struct image_store *store);

/* Waits until no other process works on `key`. Closing the result lets the next one in. */
int store_lock(const struct image_store *store, const char *key, struct error *error);

/* These give -ENOENT, without a message, for what is not there. `version` is as in struct reference, or NULL
 * for any. `digits` may be the start of an id. */
int store_find_name(const struct image_store *store, const char *name, const struct buffer *version,
                    struct image *image, struct error *error);
int store_find_id(const struct image_store *store, const char *digits, struct image *image,
                  struct error *error);
/* Either of them, with a message. */
int store_find(const struct image_store *store, const char *wanted, struct image *image, struct error *error);

/* The image that had the name before is removed, unless it has another or is in use. */
int store_set_name(const struct image_store *store, const char *name, const struct buffer *version,
                   const struct image *image, struct error *error);

/* A new directory in the store. If its maker dies, a later one removes it. A zeroed one does not exist. */
struct image_draft {
    const struct image_store *store;
    struct short_text name;
    int fd;
};
int draft_create(struct image_draft *draft, const struct image_store *store, struct error *error);
void draft_remove(struct image_draft *draft);
/* Puts a draft that holds IMAGE_ROOT on disk, and makes it the image `id`. `image` has all that a run needs
 * to know, and gets its id, root and lock. */
int draft_publish(struct image_draft *draft, const struct digest *id, struct image *image,
                  struct error *error);

struct stored_image {
    char *id;
    struct strings names;
    uint64_t size;
    int64_t stored;
    bool in_use;
};
struct stored_images {
    struct stored_image *items;
    size_t count;
};
int store_list(const struct image_store *store, struct stored_images *images, struct error *error);
void stored_images_free(struct stored_images *images);

/* Takes a name, a reference or an id away. `removed` gets the image if that has gone too. */
int store_remove(const struct image_store *store, const char *wanted, struct stored_images *removed,
                 struct error *error);
