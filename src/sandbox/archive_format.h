/* What sandbox/archive_save.c and archive_load.c agree on. Only one build reads an archive, so
 * structs are written as they are.
 *
 * An archive is: the start time; the violation; for each root a byte that says whether it is a copy, and its
 * snapshot; the file events; and then the entries. An entry is its name, a struct facts, a link's target, and
 * its extended attributes up to an empty name. A directory's entries follow it, also up to an empty name. */
#pragma once

#include <inttypes.h>
#include <stdio.h>

#include "sandbox/archive.h"

struct blob {
    uint64_t batch, inode;
};

struct facts {
    uint64_t inode, device;
    int64_t born, changed;
    struct timespec times[2];
    struct blob blob;
    uint32_t mode, links, uid, gid;
};

/* A store's INDEX lists, by inode, the blob that each of the sandbox's files was last seen to equal. */
#define INDEX "index"
#define UNSURE INT64_MIN

struct match {
    uint64_t inode;
    int64_t changed; /* it still does while it has this change time; UNSURE if only its bytes can tell */
    struct blob blob;
};

struct matches {
    struct match *items;
    size_t count;
};

struct store_file {
    char name[40];
};

static inline struct store_file blob_file(struct blob blob) {
    struct store_file file;
    snprintf(file.name, sizeof file.name, "%016" PRIx64 "-%" PRIx64, blob.batch, blob.inode);
    return file;
}

static inline struct store_file archive_file(unsigned number) {
    struct store_file file;
    snprintf(file.name, sizeof file.name, "archive-v1.%u", number);
    return file;
}

/* For structs that start with an inode. */
static inline int by_inode(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* A file that changed at `now` or later could change again and keep its time. */
int index_write(int store, struct matches *matches, int64_t now);
/* The root whose layer has this name in the scratch directory, or -1. */
int layer_root(const char *name, size_t roots);
