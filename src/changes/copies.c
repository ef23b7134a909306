#include "changes/copies.h"

/* A larger or deeper file does not count as a copy, and so is held. */
#define MAX_FILE (8 * MIB)
#define MAX_LEVELS 32

static bool is_same(const struct planned_tree *planned, uint32_t index, int root, const char *path) {
    const struct version *copy = &planned->plan->items[index].after;
    AUTO(buffer_free) struct buffer ours = {0}, theirs = {0};
    AUTO_CLOSE int fd =
        S_ISLNK(copy->mode) ? open_beneath(root, path, O_PATH | O_NOFOLLOW) : open_regular(root, path);
    AUTO_FREE char *target = NULL;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    if (S_ISLNK(copy->mode))
        return read_link(fd, "", &target) == 0 && streq(target, copy->target ?: "");
    /* git runs no hook that is not executable. */
    return S_ISREG(copy->mode) && (uint64_t)status.st_size == copy->size &&
           (!(copy->mode & 0111) || status.st_mode & S_IXUSR) &&
           changes_read(planned->changes, index, AFTER, &ours, MAX_FILE) == 0 &&
           read_all(fd, &theirs, MAX_FILE) == 0 && buffer_equals(&ours, &theirs);
}

/* From further down, a relative link that leaves `base` would lead to files that a run can write. */
static bool link_stays_below(const char *original, const char *target, const char *base) {
    AUTO_FREE char *path = xasprintf("%s/../%s", original, target);
    AUTO(resolved_free) struct resolved end = {0};
    return *target == '/' ||
           (path_resolve_in(path, read_no_link, NULL, &end) == 0 && path_below(end.path, base));
}

static bool has_original(const struct planned_tree *planned, uint32_t index, const struct copy_search *search,
                         uint32_t directory, const char *path) {
    const struct manifest *plan = planned->plan;
    if (!S_ISDIR(plan->items[directory].before.mode))
        return false;
    AUTO_FREE char *base = manifest_full_path(plan, directory), *original = path_join(base, path);
    const char *target = plan->items[index].after.target;
    return (!target || link_stays_below(original, target, base)) &&
           (!search->places || path_below_any(original, search->places)) &&
           is_same(planned, index, planned->changes->host.tops[plan->items[directory].root],
                   path_below(original, manifest_root_path(plan, directory)));
}

bool copy_is_of_host_file(const struct planned_tree *planned, uint32_t index,
                          const struct copy_search *search) {
    const struct entry *items = planned->plan->items;
    unsigned levels = 0;
    for (uint32_t above = index; items[above].parent != NO_ENTRY; above = items[above].parent)
        levels++;
    if (items[index].before.mode || !items[index].after.mode || levels > MAX_LEVELS)
        return false;
    AUTO_FREE char *full = manifest_full_path(planned->plan, index);
    for (uint32_t directory = items[search->top].parent; directory != NO_ENTRY;
         directory = items[directory].parent) {
        if (search->needs_work_tree && !planned_child(planned, directory, ".git"))
            continue;
        AUTO_FREE char *base = manifest_full_path(planned->plan, directory);
        const char *path = path_below(full, base);
        for (uint32_t above = items[directory].parent; above != NO_ENTRY; above = items[above].parent)
            if (has_original(planned, index, search, above, path))
                return true;
        if (items[index].root && !host_has_children(planned, directory) &&
            has_original(planned, index, search, 0, path))
            return true;
    }
    return false;
}
