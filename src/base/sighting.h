/* What init saw of a file just before a call changed it. An overlay's upper layer shows only how things
 * ended, and these say how they began. init/witness.h sends them, and changes/origins.h draws the
 * conclusions. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/reader.h"

enum sighting_kind {
    SIGHTING_COPY,      /* a file of the upper layer is to be moved, linked or given new times */
    SIGHTING_REMOVAL,   /* this name is to be unlinked, or another renamed over it */
    SIGHTING_DEPARTURE, /* it is to be renamed */
    SIGHTING_ARRIVAL,   /* a file is to be renamed or linked to this name */
    SIGHTING_APPEND,    /* it is to be opened with O_APPEND */
    SIGHTING_RENAME,    /* this directory has been renamed to `other` */
    SIGHTING_EXCHANGE,  /* or exchanged with it */
    SIGHTING_MISSED,    /* init could not look at a call; it has no path */
    SIGHTING_KINDS
};

enum {
    SIGHTED_UNTOUCHED = 1, /* for an append: the run has not changed the file yet */
    SIGHTED_WRITER = 2,    /* for a removal: a process has it open for writing */
    SIGHTED_ON_HOST = 4,   /* added by the supervisor: the host had this name then */
};

struct sighting {
    uint8_t kind, flags;
    uint64_t inode;
    int64_t born; /* 0 where the file system does not say */
    int64_t accessed, modified;
    uint64_t size;
    uint32_t mode, links; /* a mode of 0 if there is no such file */
    char *path, *other;
};

void sighting_encode(struct buffer *out, const struct sighting *sighting);
/* Reads one, and leaves the reader at the next. */
int sighting_decode(struct reader *in, struct sighting *sighting);
void sighting_free(struct sighting *sighting);

/* One with no path yet. */
struct sighting sighting_of(enum sighting_kind kind, const struct statx *status);

/* As status_time() gives them. */
int64_t statx_time(struct statx_timestamp time);
int64_t statx_birth(const struct statx *status);
