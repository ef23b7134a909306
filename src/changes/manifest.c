#include "changes/manifest.h"

#include "base/codec.h"
#include "base/path.h"

const char *const change_kind_names[] = {"none", "added", "modified", "deleted", "renamed", "mode", "type"};

enum change_kind change_kind(const struct manifest *manifest, size_t index) {
    const struct entry *entry = &manifest->items[index];
    bool alone = entry->end == index + 1, renamed = entry->peer != NO_ENTRY;
    if (entry->flags & LANDED)
        return CHANGE_NONE;
    if (!entry->before.mode)
        return renamed ? CHANGE_RENAMED : alone ? CHANGE_ADDED : CHANGE_NONE;
    if (!entry->after.mode)
        return alone && !renamed ? CHANGE_DELETED : CHANGE_NONE;
    if (!same_type(&entry->before, &entry->after))
        return CHANGE_TYPE;
    if (!S_ISDIR(entry->after.mode) && !(entry->flags & SAME_CONTENT))
        return CHANGE_MODIFIED;
    return portable_mode(entry->before.mode) == entry->after.mode ? CHANGE_NONE : CHANGE_MODE;
}

size_t manifest_count_changes(const struct manifest *manifest) {
    size_t count = 0;
    for (size_t i = 0; i < manifest->count; i++)
        count += change_kind(manifest, i) != CHANGE_NONE;
    return count;
}

struct version version_of(const struct stat *status) {
    return (struct version){
        .mode = status->st_mode,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .links = status->st_nlink,
        .size = status->st_size,
        .inode = status->st_ino,
        .modified = status->st_mtim,
        .changed = status_time(status->st_ctim),
        .accessed = status_time(status->st_atim),
        .blocks = status->st_blocks,
    };
}

uint64_t version_bytes(const struct version *version) {
    return version->mode ? version->blocks * 512 / (S_ISDIR(version->mode) ? 1 : MAX(version->links, 1)) : 0;
}

mode_t portable_mode(mode_t mode) {
    return mode & ~(S_ISDIR(mode) ? S_ISUID : S_ISUID | S_ISGID);
}

/* A file system that keeps whole seconds rounds a change down, to before the start. */
/* Some file systems keep only whole seconds. */
static bool is_since(int64_t time, int64_t change_time) {
    return change_time >= (change_time % SECOND ? time : time - time % SECOND);
}

bool manifest_started_before(const struct manifest *manifest, int64_t change_time) {
    return is_since(manifest->started, change_time);
}

bool entry_seen_before(const struct manifest *manifest, const struct entry *entry, int64_t change_time) {
    return is_since(entry_seen(manifest, entry), change_time);
}

int manifest_add(struct manifest *manifest, uint32_t parent, const char *name) {
    if (manifest->count == MANIFEST_MAX)
        return -E2BIG;
    struct entry *entry = LIST_ADD(manifest);
    *entry = (struct entry){.name = xstrdup(name),
                            .parent = parent,
                            .end = manifest->count,
                            .peer = NO_ENTRY,
                            .git_directory = NO_ENTRY,
                            .appended_at = NO_OFFSET};
    if (manifest->count > 1)
        entry->root = entry[-1].root + (parent == NO_ENTRY);
    return (int)manifest->count - 1;
}

void manifest_drop_last(struct manifest *manifest) {
    struct entry *entry = &manifest->items[--manifest->count];
    free(entry->name);
    free(entry->before.target);
    free(entry->after.target);
    if (!entry->texts)
        return;
    FOR_TABLE(text, entry->texts->shown)
        buffer_free(text);
    buffer_free(&entry->texts->restored);
    buffer_free(&entry->texts->base);
    free(entry->texts);
}

void manifest_skip(struct manifest *plan, uint32_t index) {
    for (uint32_t at = index; at < plan->items[index].end; at++)
        plan->items[at].action = ACTION_SKIP;
}

void manifest_copy(const struct manifest *from, struct manifest *to) {
    *to = (struct manifest){.started = from->started};
    FOR_EACH(entry, from) {
        struct entry *copy = LIST_ADD(to);
        *copy = *entry;
        copy->flags &= ~(HAS_TEXTS | HAS_BASE);
        copy->texts = NULL;
        copy->name = xstrdup(entry->name);
        copy->before.target = entry->before.target ? xstrdup(entry->before.target) : NULL;
        copy->after.target = entry->after.target ? xstrdup(entry->after.target) : NULL;
    }
}

void manifest_free(struct manifest *manifest) {
    while (manifest->count)
        manifest_drop_last(manifest);
    free(TAKE(manifest->items));
}

const char *manifest_root_path(const struct manifest *manifest, size_t index) {
    uint32_t root = 0;
    while (manifest->items[root].end <= index)
        root = manifest->items[root].end;
    return manifest->items[root].name;
}

static char *join_names(const struct manifest *manifest, size_t index, bool with_root) {
    const struct entry *items = manifest->items;
    size_t size = 0;
    for (uint32_t at = index; at != NO_ENTRY && (with_root || items[at].parent != NO_ENTRY);
         at = items[at].parent)
        size += strlen(items[at].name) + 1;
    char *path = xcheck(size ? malloc(size) : strdup("."));
    for (uint32_t at = index; size; at = items[at].parent) {
        size_t length = strlen(items[at].name);
        path[--size] = at == index ? '\0' : '/';
        memcpy(path + (size -= length), items[at].name, length);
    }
    return path;
}

char *manifest_path(const struct manifest *manifest, size_t index) {
    return join_names(manifest, index, false);
}

char *manifest_full_path(const struct manifest *manifest, size_t index) {
    return join_names(manifest, index, true);
}

char *manifest_shown_path(const struct manifest *manifest, size_t index) {
    return join_names(manifest, index, manifest->items[index].root != 0);
}

static bool contains(const struct manifest *manifest, size_t ancestor, uint32_t index) {
    return ancestor <= index && index < manifest->items[ancestor].end;
}

int manifest_seek(const struct manifest *manifest, struct cursor *cursor, uint32_t directory) {
    while (cursor->count && !contains(manifest, cursor->items[cursor->count - 1].tag, directory))
        TRY(cursor_up(cursor));
    uint32_t here = cursor->count ? cursor->items[cursor->count - 1].tag : NO_ENTRY;
    size_t steps = 0;
    for (uint32_t at = directory; at != here && manifest->items[at].parent != NO_ENTRY;
         at = manifest->items[at].parent)
        steps++;
    if (!steps)
        return cursor_fd(cursor);
    AUTO_FREE uint32_t *way = xcalloc(steps, sizeof *way);
    for (size_t i = 0; i < steps; i++)
        way[i] = i ? manifest->items[way[i - 1]].parent : directory;
    while (steps--)
        TRY(cursor_down(cursor, manifest->items[way[steps]].name, way[steps]));
    return cursor_fd(cursor);
}

enum secret_file manifest_secret_file(const struct manifest *manifest, const struct entry *entry) {
    const char *above = entry->parent == NO_ENTRY ? "" : path_last_name(manifest->items[entry->parent].name);
    AUTO_FREE char *path = *above == '.' ? path_join(above, entry->name) : NULL;
    return secret_file_named(path ?: entry->name);
}
