#include "changes/changes.h"

#include <stdio.h>

#include "base/process.h"

struct store_name store_name(uint32_t index, enum side side) {
    struct store_name name;
    snprintf(name.text, sizeof name.text, "%u.%s", index, side == BEFORE ? "before" : "after");
    return name;
}

bool store_holds(const struct entry *entry, enum side side) {
    return S_ISREG(version_on(entry, side)->mode) &&
           (side == AFTER || (!(entry->flags & SAME_CONTENT) && entry->peer == NO_ENTRY));
}

static int open_stored(int store, struct store_name name, const struct version *version) {
    AUTO_CLOSE int fd = open_regular(store, name.text);
    struct stat status;
    TRY(fd < 0 ? fd : sys(fstat(fd, &status)));
    return (uint64_t)status.st_size == version->size ? fd_take(&fd) : -EBADMSG;
}

int changes_open(struct changes *changes, uint32_t index, enum side side) {
    const struct entry *entry = &changes->manifest.items[index];
    if (changes->is_kept && !store_holds(entry, side))
        return open_stored(changes->store, store_name(entry->peer == NO_ENTRY ? index : entry->peer, AFTER),
                           version_on(entry, side));
    if (changes->is_kept)
        return open_stored(changes->store, store_name(index, side), version_on(entry, side));
    struct spot spot =
        root_fds_find(side == BEFORE ? &changes->host : &changes->layers, &changes->manifest, index);
    return spot.directory < 0 ? spot.directory : AS_OWNER(open_regular(spot.directory, spot.name));
}

int changes_read(struct changes *changes, uint32_t index, enum side side, struct buffer *into, size_t limit) {
    const struct version *version = version_on(&changes->manifest.items[index], side);
    if (S_ISLNK(version->mode)) {
        buffer_add_text(into, version->target);
        return buffer_status(into);
    }
    if (version->size > limit)
        return -EFBIG;
    if (changes->proposed && side == AFTER) {
        buffer_add_text(into, changes->proposed[index] ?: "");
        return changes->proposed[index] ? buffer_status(into) : -ENODATA;
    }
    AUTO_CLOSE int fd = changes_open(changes, index, side);
    return fd < 0 ? fd : read_all(fd, into, limit);
}

void changes_free(struct changes *changes) {
    manifest_free(&changes->manifest);
    root_fds_close(&changes->host);
    root_fds_close(&changes->layers);
    if (changes->is_kept)
        fd_close(&changes->store);
    changes->is_kept = false;
}
