/* Reads a layer's entries with libarchive, in one pass that also checks both of its digests. */
#pragma once

#include <sys/types.h>

#include "image/manifest.h"

/* Of all of an image's layers together, once they are decompressed. */
#define MAX_IMAGE_BYTES (64 * GIB)

struct layer_entry {
    const char *path;
    const char *hard_link, *symbolic_link; /* or NULL */
    mode_t mode;
    struct timespec modified;
};

struct layer_reader;
typedef int layer_visitor(void *context, struct layer_reader *reader, const struct layer_entry *entry,
                          struct error *error);

/* Before the confinement. */
int layer_load_libraries(struct error *error);
/* Whatever the visitor has done may be used only if this succeeds. `bytes` counts towards MAX_IMAGE_BYTES. */
int layer_read(int directory, const struct layer *layer, uint64_t *bytes, layer_visitor *visit, void *context,
               struct error *error);
/* For the visitor: writes the entry's contents to an empty file. */
int layer_copy_contents(struct layer_reader *reader, int file);
