#include "changes/changes.h"

#include "base/digest.h"
#include "base/memory_file.h"
#include "base/process.h"

struct short_text store_name(uint32_t index, enum side side) {
    return short_format("%u.%s", index, side == BEFORE ? "before" : "after");
}

bool store_holds(const struct entry *entry, enum side side) {
    return S_ISREG(version_on(entry, side)->mode) &&
           (side == AFTER || (!(entry->flags & SAME_CONTENT) && entry->peer == NO_ENTRY));
}

static int open_stored(const struct changes *changes, uint32_t index, enum side side) {
    const struct entry *entry = &changes->manifest.items[index];
    struct short_text name = store_holds(entry, side)
                                 ? store_name(index, side)
                                 : store_name(entry->peer == NO_ENTRY ? index : entry->peer, AFTER);
    AUTO_CLOSE int fd = open_regular(changes->store, name.text);
    struct stat status;
    TRY(fd < 0 ? fd : sys(fstat(fd, &status)));
    return (uint64_t)status.st_size == version_on(entry, side)->size ? fd_take(&fd) : -EBADMSG;
}

static int open_in_memory(const struct buffer *contents) {
    AUTO_CLOSE int fd = memory_file("restored", contents);
    TRY(fd);
    TRY(sys(lseek(fd, 0, SEEK_SET)));
    return fd_take(&fd);
}

static int add_text(struct buffer *into, const struct buffer *text) {
    buffer_add(into, text->data, text->size);
    return buffer_status(into);
}

/* Opens the file that has a version of a history, at that version's start. */
static int seek_in_history(const struct changes *changes, uint32_t index, enum side side) {
    const struct stored_version *stored = &changes->stored[index][side];
    struct stat status;
    AUTO_CLOSE int fd = !stored->path         ? -ENOENT
                        : stored->is_borrowed ? AS_OWNER(open_canonical(stored->path, O_RDONLY | O_NONBLOCK))
                                              : open_regular(changes->store, stored->path);
    TRY(fd);
    if (stored->offset != NO_OFFSET)
        return lseek(fd, (off_t)stored->offset, SEEK_SET) < 0 ? last_error() : fd_take(&fd);
    TRY(sys(fstat(fd, &status)));
    return (uint64_t)status.st_size == version_on(&changes->manifest.items[index], side)->size ? fd_take(&fd)
                                                                                               : -EBADMSG;
}

static int read_from_history(const struct changes *changes, uint32_t index, enum side side,
                             struct buffer *into) {
    size_t size = version_on(&changes->manifest.items[index], side)->size;
    AUTO_CLOSE int fd = seek_in_history(changes, index, side);
    TRY(fd);
    char *room = buffer_reserve(into, size);
    ssize_t got = room ? read_full(fd, room, size) : -ENOMEM;
    if (got != (ssize_t)size)
        return got < 0 ? (int)got : -EBADMSG;
    buffer_commit(into, size);
    return 0;
}

static int open_in_history(const struct changes *changes, uint32_t index, enum side side) {
    AUTO(buffer_free) struct buffer packed = {0};
    if (changes->stored[index][side].offset == NO_OFFSET)
        return seek_in_history(changes, index, side);
    /* A prune may have erased these bytes since they were last checked. A helper is told no digest. */
    const char *wanted = changes->stored[index][side].digest;
    struct digest digest = {""};
    TRY(read_from_history(changes, index, side, &packed));
    TRY(*wanted ? digest_bytes(&packed, &digest, &(struct error){0}) : 0);
    return streq(digest.hex, wanted) ? open_in_memory(&packed) : -EBADMSG;
}

int changes_open(struct changes *changes, uint32_t index, enum side side) {
    bool is_merged = changes->manifest.items[index].flags & MERGED;
    if (side == BEFORE && changes->manifest.items[index].flags & GIVEN &&
        changes->manifest.items[index].texts)
        return open_in_memory(&changes->manifest.items[index].texts->shown[BEFORE]);
    if (changes->stored && !is_merged)
        return open_in_history(changes, index, side);
    if (changes->is_kept && !is_merged)
        return open_stored(changes, index, side);
    if (side == AFTER && is_restored(&changes->manifest.items[index]))
        return open_in_memory(&changes->manifest.items[index].texts->restored);
    return root_fds_open_file(side == BEFORE ? &changes->host : &changes->layers, &changes->manifest, index);
}

int changes_read(struct changes *changes, uint32_t index, enum side side, struct buffer *into, size_t limit) {
    const struct version *version = version_on(&changes->manifest.items[index], side);
    if (S_ISLNK(version->mode)) {
        buffer_add_text(into, version->target);
        return buffer_status(into);
    }
    if (version->size > limit)
        return -EFBIG;
    if (side == AFTER && is_restored(&changes->manifest.items[index]))
        return add_text(into, &changes->manifest.items[index].texts->restored);
    if (changes->stored && !(changes->manifest.items[index].flags & MERGED))
        return read_from_history(changes, index, side, into);
    if (changes->proposed && side == AFTER) {
        buffer_add_text(into, changes->proposed[index] ?: "");
        return changes->proposed[index] ? buffer_status(into) : -ENODATA;
    }
    AUTO_CLOSE int fd = changes_open(changes, index, side);
    return fd < 0 ? fd : read_all(fd, into, limit);
}

int changes_read_shown(struct changes *changes, uint32_t index, enum side side, struct buffer *into,
                       size_t limit) {
    const struct entry_texts *texts = changes->manifest.items[index].texts;
    return texts && texts->shown[side].size ? add_text(into, &texts->shown[side])
                                            : changes_read(changes, index, side, into, limit);
}

void changes_free(struct changes *changes) {
    for (size_t i = 0; changes->stored && i < changes->manifest.count; i++)
        FOR_TABLE(stored, changes->stored[i])
            free(stored->path);
    free(TAKE(changes->stored));
    manifest_free(&changes->manifest);
    root_fds_close(&changes->host);
    root_fds_close(&changes->layers);
    if (changes->is_kept)
        fd_close(&changes->store);
    changes->is_kept = false;
}
