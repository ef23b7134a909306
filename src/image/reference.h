/* What a user calls an image: a name in the store, an id, or a reference as in containers-transports(5). */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define MAX_DOCUMENT (4 * MIB)

enum image_source {
    SOURCE_REGISTRY, /* it is asked only by `image pull` */
    SOURCE_DAEMON,   /* it is asked each time */
    SOURCE_ARCHIVE,
    SOURCE_DIRECTORY /* it needs no skopeo */
};

struct transport {
    const char *prefix;
    enum image_source source;
    const char *top, *blobs; /* in a directory: the first document, and what a digest is appended to */
};

/* The form in which skopeo hands an image over. */
extern const struct transport *const dir_transport;

/* A zeroed one is free. */
struct reference {
    const struct transport *transport;
    const char *text;
    char *key;  /* its name in the store: the text, with a canonical path */
    char *path; /* of an archive or a directory */
    const char *tag;
    /* What must be the same for the stored image to be current: a directory's first document, or an archive's
     * inode, size and times. */
    struct buffer version;
};

bool is_reference(const char *text);
/* The digits of an id, or of 12 or more from its start, with or without IMAGE_ID_PREFIX. Else NULL. */
const char *id_digits(const char *text);
/* Refuses what cannot be a new name. */
int name_check(const char *name, struct error *error);

/* The file or directory need not exist. */
int reference_parse(struct reference *reference, const char *text, struct error *error);
int reference_read_version(struct reference *reference, struct error *error);
void reference_free(struct reference *reference);
