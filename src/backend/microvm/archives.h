/* Compressed data, Debian packages and cpio archives. libarchive is loaded on first use. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* The most that one file may unpack to. */
#define UNPACKED_MAX GIB

struct archive_member {
    char *name;
    struct buffer bytes;
};

struct archive_members {
    struct archive_member *items;
    size_t count;
};

/* Returns the bytes of a new, empty member. */
struct buffer *members_add(struct archive_members *members, const char *name);
void members_free(struct archive_members *members);

/* Appends what gzip, xz, zstd, lz4 or bzip2 made `data` from. Anything else is appended as it is. */
int archives_decompress(const char *data, size_t size, struct buffer *out, struct error *error);
bool archives_is_package(const struct buffer *bytes);
/* Adds those regular files of a .deb whose paths are wanted. */
int archives_read_package(const struct buffer *package, bool (*is_wanted)(const char *path),
                          struct archive_members *members, struct error *error);
/* Writes an initramfs. A name that ends in a slash is a directory. */
int archives_write_cpio(int fd, const struct archive_members *members, struct error *error);
