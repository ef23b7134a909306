#include "changes/withheld.h"

#include "base/path.h"
#include "changes/changes.h"
#include "policy/databases.h"

uint32_t objection_entry(const struct manifest *manifest, const struct objection *objection) {
    AUTO_FREE char *path = *objection->path == '/' ? xstrdup(objection->path)
                                                   : path_join(manifest->items[0].name, objection->path);
    uint32_t nearest;
    manifest_find(manifest, path, &nearest);
    return nearest == NO_ENTRY ? 0 : nearest;
}

bool withhold(const struct manifest *manifest, const struct objection *objection, uint8_t *withheld) {
    uint8_t *mark = &withheld[objection_entry(manifest, objection)], before = *mark;
    *mark = MAX(before, objection->hold == HOLD_SECRET ? WITHHELD_SECRET : WITHHELD);
    return *mark != before;
}

struct binder {
    const struct manifest *manifest;
    bool *stays, *leads; /* for each entry: it stays behind; something below it does */
    uint32_t *next_link; /* for each entry: the next name of the same file, in a ring; or 0 */
    uint32_t *pending;   /* those that stay, and whose partners have not been looked for */
    size_t count;
    bool frees_work_trees, repositories_stay;
};

static void stay(struct binder *binder, uint32_t top) {
    for (uint32_t index = top; index < binder->manifest->items[top].end;)
        if (binder->stays[index]) {
            index = binder->manifest->items[index].end;
        } else {
            binder->stays[index] = true;
            binder->pending[binder->count++] = index++;
        }
}

static int by_inode(const void *left, const void *right) {
    const struct entry *a = *(const struct entry *const *)left, *b = *(const struct entry *const *)right;
    return COMPARE(a->root, b->root) ?: COMPARE(a->after.inode, b->after.inode);
}

static void find_hard_links(struct binder *binder) {
    const struct entry *items = binder->manifest->items;
    AUTO_FREE const struct entry **names = xcalloc(binder->manifest->count, sizeof(const struct entry *));
    size_t count = 0;
    FOR_EACH(entry, binder->manifest)
        if (entry->after.mode && !S_ISDIR(entry->after.mode) && entry->after.links > 1)
            names[count++] = entry;
    qsort(names, count, sizeof(const struct entry *), by_inode);
    for (size_t first = 0, at = 0; at < count; at++) {
        bool is_last = at + 1 == count || by_inode(&names[at], &names[at + 1]);
        binder->next_link[names[at] - items] = names[is_last ? first : at + 1] - items;
        first = is_last ? at + 1 : first;
    }
}

/* For an entry in a git directory. */
static bool is_git_setting(const struct manifest *manifest, uint32_t index) {
    uint32_t directory = manifest->items[index].git_directory;
    if (index == directory)
        return false;
    while (manifest->items[index].parent != directory)
        index = manifest->items[index].parent;
    const char *name = manifest->items[index].name;
    return streq(name, "config") || streq(name, "config.worktree") || streq(name, "hooks");
}

/* A commit leaves the work tree alone, so that can land without it, as edits. After a switch, a reset, a
 * merge or a stash it would be another commit's, or lack what only the waiting objects have. */
static bool git_has_moved_work_tree(const struct manifest *manifest) {
    FOR_EACH(entry, manifest) {
        uint32_t index = entry - manifest->items;
        if (entry->git_directory == NO_ENTRY || entry->flags & LANDED ||
            change_kind(manifest, index) == CHANGE_NONE)
            continue;
        bool is_own = entry->parent == entry->git_directory;
        if (entry->git_directory == index ? !S_ISDIR(entry->after.mode) || !S_ISDIR(entry->before.mode)
            : is_own                      ? streq(entry->name, "HEAD") || streq(entry->name, "ORIG_HEAD")
                                          : streq(entry->name, "stash"))
            return true;
    }
    return false;
}

/* One may have the objects or refs that another's index needs. */
static void stay_in_repositories(struct binder *binder) {
    binder->repositories_stay = true;
    for (uint32_t index = 0; index < binder->manifest->count; index++)
        if (binder->manifest->items[index].git_directory == index)
            stay(binder, index);
}

/* A work tree without its index and refs would look edited all over. A new repository's is the directory
 * that holds it. One that the host has may have work trees anywhere, so then nothing lands. */
static void bind_repository(struct binder *binder, uint32_t index) {
    const struct manifest *manifest = binder->manifest;
    const struct entry *top = &manifest->items[manifest->items[index].git_directory];
    while (top->parent != NO_ENTRY && manifest->items[top->parent].git_directory != NO_ENTRY)
        top = &manifest->items[top->parent];
    if (top->before.mode && binder->frees_work_trees) {
        if (!binder->repositories_stay)
            stay_in_repositories(binder);
    } else if (top->before.mode)
        FOR_ROOTS(root, manifest)
            stay(binder, root);
    else
        stay(binder, top - manifest->items);
}

static void bind_database(struct binder *binder, const struct entry *entry) {
    AUTO(strings_free) struct strings names = {0};
    database_files(entry->name, &names);
    FOR_EACH(name, &names) {
        uint32_t other = manifest_child(binder->manifest, entry->parent, *name);
        if (other != NO_ENTRY && !entry_is_directory(&binder->manifest->items[other]))
            stay(binder, other);
    }
}

/* A directory cannot be half renamed or half turned into a file, nor a repository half removed. */
static void bind_directories_above(struct binder *binder, uint32_t index) {
    const struct entry *items = binder->manifest->items;
    while ((index = items[index].parent) != NO_ENTRY && !binder->leads[index]) {
        const struct entry *entry = &items[index];
        binder->leads[index] = true;
        if (entry->before.same_as || entry->after.same_as ||
            change_kind(binder->manifest, index) == CHANGE_TYPE ||
            (entry->git_directory == index && !entry->after.mode))
            stay(binder, index);
    }
}

/* A project's secret may have moved here from any other file that had some, which must not lose it meanwhile.
 */
static void bind_sources_of_secrets(struct binder *binder) {
    FOR_EACH(entry, binder->manifest)
        if (entry->texts && entry->texts->shown[BEFORE].size && !(entry->flags & LANDED))
            stay(binder, entry - binder->manifest->items);
}

static void bind_partners(struct binder *binder, uint32_t index) {
    const struct entry *entry = &binder->manifest->items[index];
    const uint32_t others[] = {entry->peer, entry->before.same_as, entry->after.same_as,
                               binder->next_link[index]};
    if (entry->flags & LANDED)
        return;
    FOR_TABLE(other, others)
        if (*other && *other != NO_ENTRY)
            stay(binder, *other);
    if (entry->texts && entry->texts->shown[AFTER].size && !entry->git_part)
        bind_sources_of_secrets(binder);
    if (entry->git_directory != NO_ENTRY && !is_git_setting(binder->manifest, index))
        bind_repository(binder, index);
    if (entry->parent == NO_ENTRY)
        return;
    /* The search for secrets passes over what the run's own ignore rules cover. */
    if ((streq(entry->name, ".git") && !(binder->frees_work_trees && entry->git_directory == index)) ||
        streq(entry->name, ".gitignore"))
        stay(binder, entry->parent);
    if (!entry_is_directory(entry))
        bind_database(binder, entry);
    bind_directories_above(binder, index);
}

static void bind_new_objects(struct binder *binder) {
    FOR_EACH(entry, binder->manifest)
        if (entry->git_part == GIT_OBJECT && S_ISREG(entry->after.mode) && !entry->before.mode &&
            !(entry->flags & LANDED))
            stay(binder, entry - binder->manifest->items);
}

uint8_t *selection_without(const struct manifest *manifest, const uint8_t *withheld, bool frees_work_trees) {
    size_t count = manifest->count;
    AUTO_FREE bool *stays = xcalloc(count, sizeof *stays), *leads = xcalloc(count, sizeof *leads);
    AUTO_FREE uint32_t *links = xcalloc(count, sizeof *links), *pending = xcalloc(count, sizeof *pending);
    struct binder binder = {manifest, stays, leads, links, pending};
    uint8_t *chosen = xcalloc(count, 1);
    binder.frees_work_trees = frees_work_trees && !git_has_moved_work_tree(manifest);
    find_hard_links(&binder);
    for (uint32_t index = 0; index < count; index++)
        if (withheld[index])
            stay(&binder, index);
    if (memchr(withheld, WITHHELD_SECRET, count))
        bind_new_objects(&binder);
    while (binder.count)
        bind_partners(&binder, pending[--binder.count]);
    /* Upwards, so that a directory is made only if something lands in it. */
    for (uint32_t index = count; index--;) {
        const struct entry *entry = &manifest->items[index];
        if (!stays[index] && !leads[index])
            chosen[index] = CHOSEN;
        if (chosen[index] && !(entry->flags & LANDED) && entry->parent != NO_ENTRY)
            chosen[entry->parent] = LEADS_TO_CHOSEN;
    }
    return chosen;
}
