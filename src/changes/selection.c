#include "changes/selection.h"

#include "changes/git_dirs.h"
#include "policy/databases.h"

static void choose_entry(const struct manifest *manifest, uint8_t *chosen, uint32_t index) {
    memset(chosen + index, CHOSEN, manifest->items[index].end - index);
    while ((index = manifest->items[index].parent) != NO_ENTRY && !chosen[index])
        chosen[index] = LEADS_TO_CHOSEN;
}

static void choose_database(const struct manifest *manifest, uint8_t *chosen, uint32_t index) {
    AUTO(strings_free) struct strings names = {0};
    const struct entry *entry = &manifest->items[index];
    if (!entry_is_directory(entry))
        database_files(entry->name, &names);
    FOR_EACH(name, &names) {
        uint32_t other = manifest_child(manifest, entry->parent, *name);
        if (other != NO_ENTRY && !entry_is_directory(&manifest->items[other]))
            choose_entry(manifest, chosen, other);
    }
}

static bool is_git_state(const struct entry *entry) {
    return entry->git_part && entry->git_part != GIT_OTHER;
}

/* A ref is of no use without its objects, nor they without the index. Settings and hooks stand alone. */
static void choose_git_state(const struct manifest *manifest, uint8_t *chosen, uint32_t repository) {
    for (uint32_t at = repository; at < manifest->items[repository].end; at++)
        if (is_git_state(&manifest->items[at]) && at + 1 == manifest->items[at].end)
            choose_entry(manifest, chosen, at);
}

static void choose_other_ends(const struct manifest *manifest, uint8_t *chosen) {
    for (uint32_t index = 0; index < manifest->count; index++) {
        const struct entry *entry = &manifest->items[index];
        const uint32_t other_ends[] = {entry->peer, entry->before.same_as, entry->after.same_as};
        FOR_TABLE(other, other_ends)
            if (chosen[index] == CHOSEN && *other && *other != NO_ENTRY)
                choose_entry(manifest, chosen, *other);
    }
}

int selection_make(const struct manifest *manifest, const struct strings *paths, const char *id,
                   uint8_t **chosen, struct error *error) {
    *chosen = xcalloc(manifest->count, 1);
    FOR_EACH(path, paths) {
        uint32_t index = manifest_find(manifest, *path, NULL);
        if (index == NO_ENTRY || manifest->items[index].flags & LANDED)
            return refuse(error, "run %s has no change at %s", id, *path);
        choose_entry(manifest, *chosen, index);
        if (is_git_state(&manifest->items[index]))
            choose_git_state(manifest, *chosen, git_repository_of(manifest, index));
        choose_database(manifest, *chosen, index);
    }
    choose_other_ends(manifest, *chosen);
    return 0;
}

/* A directory that the run removed is still to go, even if all that it held has been chosen. */
static bool is_left_empty(const struct manifest *manifest, const uint8_t *chosen, uint32_t index) {
    if (!chosen || chosen[index] == CHOSEN || manifest->items[index].after.mode ||
        manifest->items[index].flags & LANDED || !S_ISDIR(manifest->items[index].before.mode))
        return false;
    FOR_CHILDREN(child, manifest, index)
        if (chosen[child] != CHOSEN && !(manifest->items[child].flags & LANDED))
            return false;
    return true;
}

void selection_count(const struct manifest *manifest, const uint8_t *chosen, size_t *taken, size_t *left) {
    for (uint32_t index = 0; index < manifest->count; index++)
        if (change_kind(manifest, index) != CHANGE_NONE || is_left_empty(manifest, chosen, index))
            *(!chosen || chosen[index] == CHOSEN ? taken : left) += 1;
}
