#include "changes/git_state.h"

#include <limits.h>

#include "base/path.h"
#include "base/tree.h"

/* Its file `gitdir` has the path of the worktree's .git. */
bool git_is_live_worktree(struct changes *changes, uint32_t index) {
    const struct manifest *wanted = &changes->manifest;
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_CLOSE int file = open_regular(root_fds_enter(&changes->host, wanted, index), "gitdir");
    AUTO_FREE char *directory = manifest_full_path(wanted, index);
    if (read_all(file, &text, PATH_MAX) < 0 || !text.size)
        return false;
    text.data[strcspn(text.data, "\n")] = '\0';
    AUTO_FREE char *path = *text.data == '/' ? xstrdup(text.data) : path_join(directory, text.data);
    if (path_resolve(path, &place) < 0 || !place.mode)
        return false;
    uint32_t pointer = manifest_find(wanted, place.path, NULL);
    return pointer == NO_ENTRY || wanted->items[pointer].after.mode;
}

/* Stops a walk with -EEXIST. Only making or deleting a reflog changes its directory's time. */
static int find_changed_directory(void *plan, int directory, const char *name) {
    struct version now;
    TRY(version_at(directory, name, &now));
    if (!S_ISDIR(now.mode) || streq(name, "remotes"))
        return TREE_NEXT;
    return root_seen_before(plan, status_time(now.modified)) ? -EEXIST : TREE_DESCEND;
}

bool git_reflogs_came_or_went(struct manifest *plan, int logs) {
    return tree_walk(logs, &(struct tree_visitor){.visit = find_changed_directory}, plan) == -EEXIST;
}

/* A line of packed-refs is "ID NAME". */
bool git_ref_is_packed(const struct buffer *packed, const struct manifest *plan, uint32_t repository,
                       uint32_t index) {
    AUTO_FREE char *top = manifest_full_path(plan, repository);
    AUTO_FREE char *path = manifest_full_path(plan, index);
    AUTO_FREE char *line = xasprintf(" %s\n", path_below(path, top));
    return !packed->size || memmem(packed->data, packed->size, line, strlen(line));
}

static int find_repository(void *context, int directory, const char *name) {
    return streq(name, ".git") ? -EEXIST : is_directory(directory, name) ? TREE_DESCEND : TREE_NEXT;
}

bool git_holds_repository(const struct plan_inputs *inputs, const struct manifest *plan,
                          const struct conflict *conflict) {
    static const struct tree_visitor visitor = {.visit = find_repository, .tolerant = true};
    AUTO_CLOSE int top = open_beneath(root_fds_enter(&inputs->changes->host, plan, conflict->index),
                                      conflict->child, O_PATH | O_DIRECTORY);
    return top >= 0 && (streq(conflict->child, ".git") || tree_walk(top, &visitor, NULL) == -EEXIST);
}

void git_note_branch(const struct plan_inputs *inputs, uint32_t index) {
    AUTO(buffer_free) struct buffer id = {0};
    const struct manifest *wanted = &inputs->changes->manifest;
    AUTO_FREE char *path = manifest_shown_path(wanted, index);
    if (!plan_reverts(inputs) && strstr(path, "refs/") && S_ISREG(wanted->items[index].after.mode) &&
        changes_read(inputs->changes, index, AFTER, &id, 80) == 0 &&
        strspn(buffer_text(&id), "0123456789abcdef") >= 40)
        strings_addf(inputs->notes,
                     "the run had set %s to %.12s, which 'git merge' or 'git cherry-pick' takes", path,
                     id.data);
}
