/* A git repository is one database. These rules of a plan look at it as a whole, where the others go by path.
 */
#include "changes/plan.h"

#include "base/cursor.h"
#include "changes/git_dirs.h"
#include "changes/git_state.h"

#define MAX_PACKED_REFS (256 * MIB)
/* No more than its first line, which is all that deleting a ref may write there. */
#define PACKED_HEADER 64

/* An undo of a later commit gives a file a new change time, and its old modification time. */
static bool host_wrote(const struct plan_inputs *inputs, const struct manifest *plan, uint32_t directory,
                       const char *path, const char *concerned) {
    /* It counts from when the run last saw the part of the repository that is at stake. */
    uint32_t part = manifest_child(plan, directory, concerned);
    struct version now;
    if (version_at(root_fds_enter(&inputs->changes->host, plan, directory), path, &now) < 0 || !now.mode ||
        !entry_seen_before(plan, &plan->items[part == NO_ENTRY ? directory : part], now.changed))
        return false;
    return !plan_reverts(inputs) || !changed_by_commit(inputs->locks, now.changed) ||
           root_seen_before(plan, status_time(now.modified));
}

bool git_head_moved(const struct plan_inputs *inputs, const struct manifest *plan, uint32_t directory) {
    static const char *const signs[] = {"HEAD", "logs/HEAD", "ORIG_HEAD", "COMMIT_EDITMSG",
                                        "reftable/tables.list"};
    FOR_TABLE(sign, signs)
        if (host_wrote(inputs, plan, directory, *sign, "index"))
            return true;
    return false;
}

bool git_prunes_live_worktree(struct changes *changes, uint32_t top) {
    const struct manifest *wanted = &changes->manifest;
    for (uint32_t index = top; index < wanted->items[top].end; index++) {
        const struct entry *entry = &wanted->items[index];
        if (entry->git_directory == index && git_repository_of(wanted, index) != index &&
            !entry->after.mode && git_is_live_worktree(changes, index))
            return true;
    }
    return false;
}

static bool host_switched_branch(const struct plan_inputs *inputs, const struct manifest *plan,
                                 uint32_t repository) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int worktrees = open_beneath(root_fds_enter(&inputs->changes->host, plan, repository),
                                            "worktrees", O_PATH | O_DIRECTORY);
    directory_list(worktrees, &names);
    FOR_EACH(name, &names) {
        AUTO_FREE char *head = xasprintf("worktrees/%s/HEAD", *name);
        if (host_wrote(inputs, plan, repository, head, "refs"))
            return true;
    }
    return host_wrote(inputs, plan, repository, "HEAD", "refs");
}

/* The host may have deleted a branch because the run had merged it. The lines that the run added to the
 * reflogs are then all that would still lead to its commits, so an undo leaves them. The stash's log is the
 * stash. */
static void keep_reflogs(const struct plan_inputs *inputs, struct manifest *plan, uint32_t repository) {
    uint32_t logs = manifest_child(plan, repository, "logs");
    int top = logs == NO_ENTRY ? -ENOENT : root_fds_enter(&inputs->changes->host, plan, logs);
    if (top < 0 || !git_reflogs_came_or_went(plan, top))
        return;
    for (uint32_t index = logs; index < plan->items[logs].end; index++) {
        const struct entry *entry = &plan->items[index];
        if (entry->action == ACTION_SWAP && !streq(entry->name, "stash") && entry->before.mode &&
            (!entry->after.mode || entry->after.size < entry->before.size))
            manifest_skip(plan, index);
    }
}

/* A ref is in a file of its own, or else in packed-refs, so a change to the one can hide a change to the
 * other.
 */
static void check_refs(const struct plan_inputs *inputs, const struct manifest *plan, uint32_t repository,
                       struct conflicts *conflicts) {
    AUTO(buffer_free) struct buffer packed = {0};
    uint32_t refs = manifest_child(plan, repository, "refs"),
             own = manifest_child(plan, repository, "packed-refs");
    if (refs == NO_ENTRY)
        return;
    const struct entry *ours = own != NO_ENTRY && is_swapped(&plan->items[own]) ? &plan->items[own] : NULL;
    bool run_packed = ours && !inputs->is_undo && ours->after.size > MAX(ours->before.size, PACKED_HEADER);
    bool host_packed = !ours && host_wrote(inputs, plan, repository, "packed-refs", "refs");
    bool host_switched = !run_packed && host_switched_branch(inputs, plan, repository);
    uint32_t heads = manifest_child(plan, refs, "heads");
    if (host_packed) {
        AUTO_CLOSE int file =
            open_regular(root_fds_enter(&inputs->changes->host, plan, repository), "packed-refs");
        if (read_all(file, &packed, MAX_PACKED_REFS) < 0)
            buffer_truncate(&packed, 0);
    }
    for (uint32_t index = refs; index < plan->items[refs].end; index++) {
        const struct entry *entry = &plan->items[index], *wanted = &inputs->changes->manifest.items[index];
        bool is_branch = heads != NO_ENTRY && heads < index && index < plan->items[heads].end;
        bool is_left_out = wanted->flags & LANDED || (inputs->chosen && !inputs->chosen[index]) ||
                           (inputs->is_undo && wanted->action == ACTION_SKIP);
        bool is_loose_throughout =
            S_ISREG(entry->before.mode) && S_ISREG(entry->after.mode) && is_swapped(entry);
        const char *why = NULL;
        if (run_packed && S_ISDIR(entry->before.mode) && entry->action == ACTION_ADJUST &&
            entry_seen_before(plan, entry, status_time(entry->before.modified)))
            why = "was changed on the host while the run packed it";
        else if (host_packed && !is_left_out && !entry_is_directory(wanted) && !is_loose_throughout &&
                 git_ref_is_packed(&packed, plan, repository, index))
            why = "may have been changed in packed-refs on the host meanwhile";
        else if (host_switched && is_branch && is_swapped(entry) && !entry->after.mode)
            why = "would be removed, and the host may have checked it out meanwhile";
        if (why)
            conflicts_add(conflicts, index, NULL, REMEDY_RERUN, why);
    }
}

/* Whether overriding a conflict could cost the host a commit. */
static bool is_about_commits(const struct plan_inputs *inputs, const struct manifest *plan, uint32_t index) {
    const struct entry *entry = &plan->items[index];
    if (entry->git_part == GIT_INDEX)
        return git_head_moved(inputs, plan, entry->git_directory);
    return entry->git_directory == index || (entry->git_part != GIT_OTHER && entry->git_part != GIT_LOCK);
}

/* Its new objects still land, so the run's own commits can be had. So do the repositories of new submodules.
 */
static void leave_repository(const struct plan_inputs *inputs, struct manifest *plan, uint32_t repository) {
    AUTO_FREE char *path = manifest_shown_path(plan, repository);
    strings_addf(inputs->notes, "%s stays as the host has it, so that no commit is lost", path);
    if (is_swapped(&plan->items[repository]))
        manifest_skip(plan, repository);
    uint32_t modules = manifest_child(plan, repository, "modules");
    for (uint32_t index = repository + 1; index < plan->items[repository].end; index++) {
        const struct entry *entry = &plan->items[index];
        if (index == modules) {
            index = entry->end - 1;
        } else if (entry->action == ACTION_SWAP && (entry->git_part != GIT_OBJECT || entry->before.mode)) {
            if (entry->git_part == GIT_REF)
                git_note_branch(inputs, index);
            manifest_skip(plan, index);
        }
    }
}

void git_rules_apply(const struct plan_inputs *inputs, struct manifest *plan, struct conflicts *conflicts) {
    AUTO_FREE bool *leaves = xcalloc(plan->count, sizeof *leaves);
    for (uint32_t index = 0; index < plan->count; index++)
        if (git_repository_of(plan, index) == index && git_repository_stays(plan, index)) {
            check_refs(inputs, plan, index, conflicts);
            if (plan_reverts(inputs))
                keep_reflogs(inputs, plan, index);
            leaves[index] = inputs->leaves_git;
        }
    FOR_EACH(conflict, conflicts) {
        uint32_t repository = git_repository_of(plan, conflict->index);
        if (repository == NO_ENTRY && conflict->child && !plan->items[conflict->index].before.same_as &&
            git_holds_repository(inputs, plan, conflict))
            conflicts_change(
                conflicts, conflict - conflicts->items, REMEDY_RERUN_ONLY,
                "has a repository that the host made meanwhile, and would be removed; move it away");
        if (repository == NO_ENTRY || conflict->remedy > REMEDY_RERUN)
            continue;
        conflict->remedy = REMEDY_RERUN;
        if (!S_ISDIR(plan->items[repository].before.mode) || !is_about_commits(inputs, plan, conflict->index))
            continue;
        /* One cannot stay behind in a directory that goes as a whole. */
        if (plan->items[repository].action == ACTION_INSIDE)
            conflict->remedy = REMEDY_RERUN_ONLY;
        else
            leaves[repository] = inputs->force;
    }
    for (uint32_t index = 0; index < plan->count; index++)
        if (leaves[index])
            leave_repository(inputs, plan, index);
}
