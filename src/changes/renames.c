/* Finds the two ends of each rename in a manifest. */
#include "base/path.h"
#include "base/text.h"
#include "changes/origins.h"

/* Enough to tell most files of one size apart. A pair is compared in full. */
#define HASHED_BYTES (16 * KIB)
/* Each is followed through all the others. More land as copies, with new inodes. */
#define MAX_DIRECTORY_RENAMES 10000
/* Likewise. One is enough for a conflict, but the run may have deleted most of them again. */
#define MAX_LOST_SOURCES 1000

struct candidate {
    uint64_t key; /* the root and the size, and later the start of the contents too */
    enum side side;
    const char *name;
    uint32_t index;
};

struct candidates {
    struct candidate *items;
    size_t count;
};

/* By name within a key, so that a directory's identical files each keep theirs. */
static int by_key(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    int order = COMPARE(a->key, b->key) ?: COMPARE(a->side, b->side);
    return order ?: strcmp(a->name, b->name) ?: COMPARE(a->index, b->index);
}

static int by_index(const void *left, const void *right) {
    return (int)((const struct candidate *)left)->index - (int)((const struct candidate *)right)->index;
}

/* Sorts, and keeps those whose key has both a deleted and an added file. */
static void keep_matched(struct candidates *candidates) {
    struct candidate *items = candidates->items;
    size_t kept = 0;
    LIST_SORT(candidates, by_key);
    for (size_t first = 0, end = 0; first < candidates->count; first = end) {
        while (end < candidates->count && items[end].key == items[first].key)
            end++;
        if (items[first].side == items[end - 1].side)
            continue;
        memmove(items + kept, items + first, (end - first) * sizeof *items);
        kept += end - first;
    }
    candidates->count = kept;
}

static void hash_start(struct changes *changes, struct candidate *candidate) {
    char start[HASHED_BYTES];
    AUTO_CLOSE int fd = changes_open(changes, candidate->index, candidate->side);
    ssize_t size = fd < 0 ? 0 : read_full(fd, start, sizeof start);
    candidate->key = hash_bytes(candidate->key, start, MAX(size, 0));
}

static void pair_if_same(struct changes *changes, uint32_t deleted, uint32_t added) {
    struct entry *items = changes->manifest.items;
    AUTO_CLOSE int before = changes_open(changes, deleted, BEFORE);
    AUTO_CLOSE int after = changes_open(changes, added, AFTER);
    if (before >= 0 && after >= 0 && items[deleted].root == items[added].root &&
        same_contents(before, after) == 1) {
        items[deleted].peer = added;
        items[added].peer = deleted;
    }
}

void renames_find(struct changes *changes) {
    AUTO_LIST struct candidates candidates = {0};
    FOR_EACH(entry, &changes->manifest) {
        enum side side = entry->after.mode ? AFTER : BEFORE;
        const struct version *version = version_on(entry, side);
        if (!(entry->before.mode && entry->after.mode) && S_ISREG(version->mode) && version->size &&
            !(entry->flags & LANDED))
            *LIST_ADD(&candidates) = (struct candidate){version->size * MAX_ROOTS + entry->root, side,
                                                        entry->name, entry - changes->manifest.items};
    }
    keep_matched(&candidates);
    LIST_SORT(&candidates, by_index);
    FOR_EACH(candidate, &candidates)
        hash_start(changes, candidate);
    keep_matched(&candidates);

    const struct candidate *items = candidates.items;
    for (size_t first = 0, middle = 0, end = 0; first < candidates.count; first = middle = end) {
        while (items[middle].side == BEFORE)
            middle++;
        for (end = middle; end < candidates.count && items[end].key == items[first].key; end++)
            if (first + end - middle < middle)
                pair_if_same(changes, items[first + end - middle].index, items[end].index);
    }
}

/* Where a directory's path leads after a rename, or with `backwards` where it led before. */
static void follow(char **path, const struct file_event *rename, bool backwards) {
    const char *from = backwards ? rename->other : rename->path,
               *to = backwards ? rename->path : rename->other;
    const char *rest = path_below(*path, from);
    if (!rest && rename->kind == FILE_EVENT_EXCHANGE && (rest = path_below(*path, to)))
        to = from;
    if (!rest)
        return;
    AUTO_FREE char *old = *path;
    *path = path_join(to, rest);
}

/* For the directory that was at `name` just before the rename number `at`. */
static void pair_directory(struct manifest *manifest, const struct file_event **renames, size_t count,
                           size_t at, const char *name) {
    AUTO_FREE char *first = xstrdup(name), *last = xstrdup(name);
    for (size_t i = at; i < count; i++)
        follow(&last, renames[i], false);
    uint32_t to = manifest_find(manifest, last, NULL);
    if (to == NO_ENTRY || !S_ISDIR(manifest->items[to].after.mode) || manifest->items[to].after.same_as)
        return;
    for (size_t i = at; i--;)
        follow(&first, renames[i], true);
    uint32_t from = manifest_find(manifest, first, NULL);
    if (from != NO_ENTRY && from != to && from && to && S_ISDIR(manifest->items[from].before.mode) &&
        !manifest->items[from].before.same_as) {
        manifest->items[from].before.same_as = to;
        manifest->items[to].after.same_as = from;
    }
}

void renames_find_directories(struct manifest *manifest, const struct file_events *file_events) {
    AUTO_FREE const struct file_event **renames =
        xcalloc(file_events->count + 1, sizeof(const struct file_event *));
    size_t count = 0;
    FOR_EACH(event, file_events)
        if (event->kind == FILE_EVENT_RENAME || event->kind == FILE_EVENT_EXCHANGE)
            renames[count++] = event;
    /* The last to arrive at a name is the one that is there. */
    for (size_t at = count <= MAX_DIRECTORY_RENAMES ? count : 0; at--;) {
        pair_directory(manifest, renames, count, at, renames[at]->path);
        if (renames[at]->kind == FILE_EVENT_EXCHANGE)
            pair_directory(manifest, renames, count, at, renames[at]->other);
    }
}

void renames_find_lost_sources(struct manifest *manifest, const struct roots *roots,
                               const struct file_events *file_events) {
    for (size_t at = 0, lost = 0; at < file_events->count && lost < MAX_LOST_SOURCES; at++) {
        const struct file_event *event = &file_events->items[at];
        bool was_hosts = event->flags & FILE_ON_HOST || (event->kind == FILE_EVENT_DEPARTURE && event->born &&
                                                         event->born < manifest->started);
        if (!was_hosts || event->kind == FILE_EVENT_REMOVAL)
            continue;
        uint32_t index = manifest_find(manifest, event->path, NULL);
        if (index == NO_ENTRY ? roots_have(roots, event->path) : manifest->items[index].before.mode)
            continue;
        lost++;
        AUTO_FREE char *destination = xstrdup(event->path);
        for (; event < file_events->items + file_events->count; event++)
            if (*event->other)
                follow(&destination, event, false);
        index = manifest_find(manifest, destination, NULL);
        if (index != NO_ENTRY && manifest->items[index].after.mode)
            manifest->items[index].flags |= SOURCE_GONE;
    }
}
