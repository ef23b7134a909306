/* A directory that the run renamed is renamed on the host, so that a shell, an editor or a server inside it
 * stays inside it. That changes only how a plan lands: the names and contents come out the same without it.
 */
#include "changes/plan.h"

#include "base/process.h"

/* Whether all that the host has in a directory which was to stay is part of the plan. */
static bool is_fully_listed(struct changes *changes, const struct manifest *plan, uint32_t top) {
    for (uint32_t index = top; index < plan->items[top].end; index++) {
        AUTO(strings_free) struct strings names = {0};
        if (plan->items[index].action != ACTION_ADJUST || !S_ISDIR(plan->items[index].before.mode))
            continue;
        if (AS_OWNER(directory_list(root_fds_enter(&changes->host, plan, index), &names)) < 0)
            return false;
        FOR_EACH(name, &names) {
            uint32_t child = manifest_child(plan, index, *name);
            if (child == NO_ENTRY || plan->items[child].action == ACTION_SKIP)
                return false;
        }
    }
    return true;
}

/* Both ends must be on the root's own mount. What lies in a git directory lands in git's order instead. A
 * cache may hold names that are in no plan, and that the gate has therefore not judged. */
static bool can_be_an_end(struct changes *changes, const struct manifest *plan, uint32_t index,
                          enum side side) {
    const struct entry *entry = &plan->items[index];
    uint32_t on_host = index;
    if (entry->parent == NO_ENTRY || entry->action == ACTION_SKIP || entry->git_part ||
        entry->flags & CACHE || !S_ISDIR(version_on(entry, side)->mode) || version_on(entry, side)->same_as)
        return false;
    while (!S_ISDIR(plan->items[on_host].before.mode))
        on_host = plan->items[on_host].parent;
    return same_mount(root_fds_enter(&changes->host, plan, on_host), changes->host.tops[entry->root]) &&
           is_fully_listed(changes, plan, index);
}

/* A name that has a directory before and after keeps its inode, unless one of the two is on the move. */
static void replace_whole(struct manifest *plan, uint32_t top) {
    if (plan->items[top].action != ACTION_ADJUST)
        return;
    for (struct entry *entry = &plan->items[top]; entry < plan->items + plan->items[top].end; entry++) {
        if (entry->action == ACTION_ADJUST && S_ISDIR(entry->after.mode)) {
            entry->after.uid = entry->before.uid;
            entry->after.gid = entry->before.gid;
        }
        if (entry->action != ACTION_SKIP)
            entry->action = entry == &plan->items[top] ? ACTION_SWAP : ACTION_INSIDE;
    }
}

static void pair(struct manifest *plan, uint32_t from, uint32_t to) {
    struct version *old = &plan->items[from].before, *fresh = &plan->items[to].after;
    old->same_as = to;
    fresh->same_as = from;
    fresh->inode = old->inode;
}

/* A file with several names in the root is copied with the others, so that they stay linked. */
static bool is_unchanged(struct changes *changes, const struct manifest *plan, uint32_t from, uint32_t to) {
    const struct version *old = &plan->items[from].before, *fresh = &plan->items[to].after;
    if (plan->items[from].action == ACTION_SKIP || old->same_as || !same_type(old, fresh))
        return false;
    if (S_ISDIR(old->mode))
        return true;
    if (old->mode != fresh->mode || fresh->links != 1 || old->size != fresh->size ||
        !same_time(old->modified, fresh->modified))
        return false;
    if (S_ISLNK(old->mode))
        return old->target && streq(old->target, fresh->target);
    if (!S_ISREG(old->mode) || !old->size || plan->items[to].peer == from)
        return true;
    AUTO_CLOSE int theirs = root_fds_open_file(&changes->host, plan, from);
    AUTO_CLOSE int ours = changes_open(changes, to, AFTER);
    return ours >= 0 && theirs >= 0 && same_contents(ours, theirs) == 1;
}

static bool has_conflict(const struct manifest *plan, uint32_t top, const struct conflicts *conflicts) {
    FOR_EACH(conflict, conflicts)
        if (top <= conflict->index && conflict->index < plan->items[top].end)
            return true;
    return false;
}

void moves_plan(struct changes *changes, struct manifest *plan, const struct conflicts *conflicts) {
    for (uint32_t to = 0; to < plan->count; to++) {
        uint32_t from = changes->manifest.items[to].after.same_as;
        if (!from || from == to || plan->items[from].root != plan->items[to].root ||
            has_conflict(plan, from, conflicts) || has_conflict(plan, to, conflicts) ||
            !can_be_an_end(changes, plan, from, BEFORE) || !can_be_an_end(changes, plan, to, AFTER))
            continue;
        replace_whole(plan, from);
        replace_whole(plan, to);
        pair(plan, from, to);
    }
    for (uint32_t to = 0; to < plan->count; to++) {
        const struct entry *entry = &plan->items[to];
        uint32_t holder = entry->action == ACTION_INSIDE ? plan->items[entry->parent].after.same_as : 0;
        if (!holder || !entry->after.mode || entry->after.same_as)
            continue;
        uint32_t from = manifest_child(plan, holder, entry->name);
        if (from != NO_ENTRY && is_unchanged(changes, plan, from, to))
            pair(plan, from, to);
    }
    /* No scan shows a socket in its new place, but a server may be listening on it. */
    FOR_EACH(entry, plan)
        if (entry->action == ACTION_INSIDE && S_ISSOCK(entry->before.mode) && !entry->after.mode) {
            uint32_t holder = plan->items[entry->parent].before.same_as;
            if (holder && manifest_child(plan, holder, entry->name) == NO_ENTRY)
                entry->action = ACTION_SKIP;
        }
}

/* A name that the host has added to a renamed directory must not be one that the plan has at the other end.
 */
static int check_room(struct root_fds *host, const struct manifest *plan, uint32_t from, uint32_t to,
                      struct conflicts *conflicts) {
    FOR_CHILDREN(child, plan, to) {
        const struct entry *entry = &plan->items[child];
        uint32_t known = manifest_child(plan, from, entry->name);
        struct version now;
        if (!is_swapped(entry) || (known != NO_ENTRY && is_swapped(&plan->items[known])))
            continue;
        TRY(version_at(root_fds_enter(host, plan, from), entry->name, &now));
        if (now.mode)
            conflicts_add(conflicts, from, entry->name, REMEDY_RERUN_ONLY,
                          "was created on the host meanwhile, and is in the way; move it away");
    }
    return 0;
}

/* What was added or edited in a renamed directory goes back with it. So nothing is lost, and a redo need not
 * ask. But the gate has judged a later commit's files only where they are now. */
static void judge_what_is_carried(struct root_fds *host, const struct manifest *plan, enum journal_kind kind,
                                  bool is_overtaken, struct conflicts *conflicts) {
    for (size_t i = conflicts->count; i--;) {
        struct conflict *conflict = &conflicts->items[i];
        struct version now = {0};
        if (!plan->items[conflict->index].before.same_as)
            continue;
        if (conflict->child)
            version_at(root_fds_enter(host, plan, conflict->index), conflict->child, &now);
        if (S_ISSOCK(now.mode) || (kind == JOURNAL_REDO && !is_overtaken))
            conflicts_remove(conflicts, i);
        else if (is_overtaken)
            conflicts_change(
                conflicts, i, REMEDY_RERUN_ONLY,
                "was changed since, in a directory that would be renamed; undo the later commits first");
    }
}

int moves_check(struct root_fds *host, struct manifest *plan, enum journal_kind kind, bool is_overtaken,
                struct conflicts *conflicts) {
    judge_what_is_carried(host, plan, kind, is_overtaken, conflicts);
    for (uint32_t to = 0; to < plan->count; to++) {
        struct entry *entry = &plan->items[to];
        uint32_t from = entry->after.same_as;
        struct entry *source = &plan->items[from];
        bool is_there = is_swapped(source) && same_type(&source->before, &entry->after);
        if (!from)
            continue;
        if (is_there && is_swapped(entry)) {
            pair(plan, from, to);
            TRY(S_ISDIR(entry->after.mode) ? check_room(host, plan, from, to, conflicts) : 0);
        } else if (S_ISDIR(entry->after.mode)) {
            conflicts_add(conflicts, is_there ? to : from, NULL, REMEDY_RERUN_ONLY,
                          is_there ? "is in a directory that has gone; make that again"
                                   : "is to be renamed, but has gone; put it back, or make it again");
        } else {
            conflicts_add(conflicts, from, NULL, REMEDY_FORCE, "is to be renamed, but has gone");
            source->before.same_as = entry->after.same_as = entry->after.mode = 0;
        }
    }
    return 0;
}
