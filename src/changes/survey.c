#include "changes/survey.h"

#include "base/path.h"
#include "base/process.h"
#include "base/tree.h"
#include "changes/scan.h"

struct surveyor {
    struct manifest *manifest;
    int64_t since;
    const struct strings *frozen; /* NULL before the run */
    uint32_t current;
};

/* Renaming a directory leaves the change times of its files alone. */
static bool may_have_moved(const struct surveyor *surveyor, const char *name) {
    const struct entry *items = surveyor->manifest->items;
    uint32_t above = surveyor->current;
    while (items[above].parent != NO_ENTRY && items[above].after.changed < surveyor->since)
        above = items[above].parent;
    if (items[above].parent == NO_ENTRY)
        return false;
    AUTO_FREE char *directory = manifest_full_path(surveyor->manifest, surveyor->current);
    AUTO_FREE char *path = path_join(directory, name);
    return !path_below_any(path, surveyor->frozen);
}

static int may_enter(int directory, const char *name) {
    return sys(faccessat(directory, name, R_OK | X_OK, AT_EACCESS));
}

static int survey_name(void *context, int directory, const char *name) {
    struct surveyor *surveyor = context;
    struct version now;
    if (version_at(directory, name, &now) < 0 || !now.mode ||
        (!S_ISDIR(now.mode) && now.changed < surveyor->since && !may_have_moved(surveyor, name)))
        return TREE_NEXT;
    int index = manifest_add(surveyor->manifest, surveyor->current, name);
    TRY(index);
    struct entry *entry = &surveyor->manifest->items[index];
    entry->after = now;
    entry->action = ACTION_SWAP;
    if (S_ISLNK(now.mode) && read_link(directory, name, &entry->after.target) < 0)
        manifest_drop_last(surveyor->manifest);
    if (!S_ISDIR(now.mode))
        return TREE_NEXT;
    entry->before = now;
    entry->action = ACTION_ADJUST;
    bool in_git = streq(surveyor->manifest->items[surveyor->current].name, ".git");
    if (streq(name, "node_modules") || (in_git && streq(name, "objects")))
        return TREE_NEXT;
    /* A command may have shut a directory to keep what it wrote there from being told. */
    if ((surveyor->frozen ? AS_OWNER(may_enter(directory, name)) : may_enter(directory, name)) < 0)
        return TREE_NEXT;
    surveyor->current = index;
    return TREE_DESCEND;
}

static int survey_leave(void *context, int directory, const char *name) {
    struct surveyor *surveyor = context;
    struct entry *entry = &surveyor->manifest->items[surveyor->current];
    entry->end = surveyor->manifest->count;
    surveyor->current = entry->parent;
    return 0;
}

static int survey_root(struct changes *changes, const struct root *root, int64_t since,
                       const struct strings *frozen) {
    static const struct tree_visitor visitor = {
        .visit = survey_name, .leave = survey_leave, .tolerant = true};
    TRY(root_fds_add(&changes->host, fd_dup(root->fd)) ?: root_fds_add(&changes->layers, fd_dup(root->fd)));
    int index = scan_add_root(&changes->manifest, root, &root->status);
    TRY(index);
    changes->manifest.items[index].action = ACTION_ADJUST;
    struct surveyor surveyor = {&changes->manifest, since, frozen, index};
    TRY(tree_walk(root->fd, &visitor, &surveyor));
    return survey_leave(&surveyor, -1, NULL);
}

int changes_survey_since(struct changes *changes, const struct roots *roots, int64_t since,
                         const struct strings *frozen, struct error *error) {
    FOR_EACH(root, roots)
        CHECK(survey_root(changes, root, since, frozen), error, "cannot look through %s", root->path);
    return 0;
}

int changes_survey(struct changes *changes, const struct roots *roots, struct error *error) {
    return changes_survey_since(changes, roots, INT64_MIN, NULL, error);
}
