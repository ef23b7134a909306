#include "changes/plan.h"

#include "base/file_event.h"
#include "base/process.h"
#include "base/text.h"
#include "changes/git_dirs.h"
#include "changes/git_index.h"

#define CHANGED_ON_HOST "was changed on the host meanwhile"
#define CREATED_ON_HOST "was created on the host meanwhile"
#define DELETED_ON_HOST "was deleted on the host meanwhile"
#define MOVED_ON_HOST "is in a directory that was replaced on the host meanwhile"
#define WRITE_WAS_LOST                                                                                       \
    "was written through one of several hard links, which an overlay keeps apart; use --workspace-mode copy"
#define LOSES_SECRET                                                                                         \
    "would lose a secret while its placeholder stays, or uncover one; if that is meant, --unmask the "       \
    "secret's file"
#define ADDED_TO_REMOVED "was added on the host to a directory that would be removed"

struct planner {
    const struct plan_inputs *inputs;
    const struct manifest *wanted;
    struct manifest *plan;
    struct conflicts *conflicts;
    int64_t *moved; /* for each directory: when it, or one above it, may last have been exchanged; or 0 */
    struct timespec now;
    uint32_t repository; /* the last one that host_used_repository() has looked at, and its answer */
    bool is_used;
    bool kept_objects;
};

bool is_disposable(const char *parent, const char *name) {
    static const struct {
        const char *parent, *name;
    } caches[] = {{NULL, "__pycache__"},   {NULL, ".pytest_cache"},    {NULL, ".mypy_cache"},
                  {NULL, ".ruff_cache"},   {NULL, ".hypothesis"},      {NULL, ".eslintcache"},
                  {NULL, ".parcel-cache"}, {NULL, ".DS_Store"},        {NULL, ".ccls-cache"},
                  {".git", "FETCH_HEAD"},  {"node_modules", ".cache"}, {"node_modules", ".vite"}};
    FOR_TABLE(cache, caches)
        if (streq(name, cache->name) && (!cache->parent || streq(parent, cache->parent)))
            return true;
    return false;
}

bool version_matches(const struct version *known, const struct version *now) {
    if (S_ISDIR(known->mode) || !known->mode)
        return known->mode == now->mode;
    return known->mode == now->mode && known->size == now->size && same_time(known->modified, now->modified);
}

struct version version_copy(const struct version *version) {
    struct version copy = *version;
    copy.target = version->target ? xstrdup(version->target) : NULL;
    copy.same_as = 0;
    return copy;
}

bool plan_alters(const struct entry *entry) {
    bool only_directories = (!entry->before.mode || S_ISDIR(entry->before.mode)) &&
                            (!entry->after.mode || S_ISDIR(entry->after.mode));
    return entry->action != ACTION_SKIP && !only_directories &&
           (!(entry->flags & SAME_CONTENT) ||
            portable_mode(entry->before.mode) != portable_mode(entry->after.mode));
}

static bool conflict(struct planner *planner, uint32_t index, const char *child, const char *why) {
    bool counts = !(planner->plan->items[index].flags & CACHE);
    if (counts)
        conflicts_add(planner->conflicts, index, child, REMEDY_FORCE, why);
    return counts;
}

/* Since the run last saw the host at that entry. */
static bool since_start(const struct planner *planner, const struct entry *wanted, int64_t change_time) {
    return entry_seen_before(planner->wanted, wanted, change_time);
}

static bool by_user_since_start(const struct planner *planner, const struct entry *wanted,
                                const struct version *now) {
    return since_start(planner, wanted, now->changed) &&
           !changed_by_commit(planner->inputs->locks, now->changed);
}

/* Adding or removing a name sets both of a directory's times. Moving it, or changing its mode, sets only one.
 */
static bool was_handled(const struct planner *planner, const struct entry *wanted) {
    const struct version *seen = &wanted->before;
    return seen->changed != status_time(seen->modified) && by_user_since_start(planner, wanted, seen);
}

/* A directory that is moved into place leaves the change times of its files alone. This goes by what the scan
 * saw, since any later exchange shows in those files' inodes. */
static bool was_moved(const struct planner *planner, const struct entry *wanted) {
    const struct version *seen = &wanted->before;
    if (!S_ISDIR(seen->mode) || !since_start(planner, wanted, seen->changed) ||
        !since_start(planner, wanted, planner->wanted->items[wanted->parent].before.changed))
        return false;
    return was_handled(planner, wanted) ||
           moved_by_commit(planner->inputs->locks, seen->inode, entry_seen(planner->wanted, wanted));
}

static bool missed_move(const struct planner *planner, const struct entry *wanted, uint32_t directory) {
    return planner->moved[directory] && since_start(planner, wanted, planner->moved[directory]);
}

static int open_wanted(const struct planner *planner, uint32_t index, enum side side) {
    const struct plan_inputs *inputs = planner->inputs;
    return inputs->is_undo ? AS_OWNER(open_regular(inputs->slots, slot_name(index, "").text))
                           : changes_open(inputs->changes, index, side);
}

/* Whether the host has the contents of one side of an entry. An undo can ask only about AFTER. */
static bool host_has(const struct planner *planner, uint32_t index, enum side side) {
    const struct version *version = version_on(&planner->wanted->items[index], side);
    if (!version->mode || !same_type(&planner->plan->items[index].before, version))
        return false;
    if (S_ISLNK(version->mode)) {
        AUTO_FREE char *target = NULL;
        struct spot spot = root_fds_find(&planner->inputs->changes->host, planner->plan, index);
        return read_link(spot.directory, spot.name, &target) == 0 && streq(target, version->target ?: "");
    }
    if (!S_ISREG(version->mode))
        return true;
    AUTO_CLOSE int ours = open_wanted(planner, index, side);
    AUTO_CLOSE int theirs = root_fds_open_file(&planner->inputs->changes->host, planner->plan, index);
    return ours >= 0 && theirs >= 0 && same_contents(ours, theirs) == 1;
}

/* A commit that was rolled back or undone leaves the old file, but with a new change time. */
static bool is_as_scanned(const struct planner *planner, uint32_t index) {
    const struct version *seen = &planner->wanted->items[index].before;
    const struct version *now = &planner->plan->items[index].before;
    if (now->inode == seen->inode && now->changed == seen->changed)
        return true;
    bool is_kept = planner->inputs->changes->is_kept;
    AUTO_CLOSE int base = is_kept && S_ISREG(seen->mode) ? open_wanted(planner, index, BEFORE) : -1;
    return is_kept && base != -ENOENT
               ? host_has(planner, index, BEFORE)
               : now->inode == seen->inode && changed_by_commit(planner->inputs->locks, now->changed);
}

/* For a rewind. Other rewinds may have made the file anew, so its contents count, where they are stored. */
static bool is_as_recorded(const struct planner *planner, uint32_t index) {
    const struct entry *wanted = &planner->wanted->items[index];
    const struct version *now = &planner->plan->items[index].before;
    if (S_ISREG(now->mode) && !planner->inputs->changes->stored[index][BEFORE].path)
        return now->inode == wanted->before.inode && version_matches(&wanted->before, now) &&
               !since_start(planner, wanted, now->changed);
    return portable_mode(now->mode) == wanted->before.mode && host_has(planner, index, BEFORE);
}

/* Why the host's file, which is not a directory, may not be the one that the run saw; or NULL. */
static const char *file_doubt(const struct planner *planner, uint32_t index) {
    const struct entry *wanted = &planner->wanted->items[index];
    const struct version *now = &planner->plan->items[index].before;
    if (!now->mode)
        return wanted->flags & WAS_THERE ? DELETED_ON_HOST : NULL;
    if (!wanted->before.mode)
        return CREATED_ON_HOST;
    if (planner->inputs->changes->stored && is_as_recorded(planner, index))
        return NULL;
    if (!version_matches(&wanted->before, now))
        return CHANGED_ON_HOST;
    if (planner->inputs->is_undo)
        return now->links == 1 && by_user_since_start(planner, wanted, now) ? CHANGED_ON_HOST : NULL;
    if (since_start(planner, wanted, wanted->before.changed) || !is_as_scanned(planner, index) ||
        wanted->flags & EXCHANGED)
        return CHANGED_ON_HOST;
    return missed_move(planner, wanted, wanted->parent) ? MOVED_ON_HOST : NULL;
}

enum refresh {
    NO_REFRESH,
    HOST_REFRESHED,
    RUN_REFRESHED
};

/* For a git index that both sides have written: which of them changed nothing but the file times in it. A
 * commit leaves the same entries too, but the other side's index would then stage its reversal. */
static enum refresh index_refresh(const struct planner *planner, uint32_t index, bool head_moved) {
    AUTO_CLOSE int host_file = root_fds_open_file(&planner->inputs->changes->host, planner->plan, index);
    AUTO_CLOSE int run_file = open_wanted(planner, index, AFTER);
    uint64_t base = planner->wanted->items[index].index_digest;
    uint64_t host = git_index_digest(host_file), run = git_index_digest(run_file);
    if (run && (run == host || run == base))
        return RUN_REFRESHED;
    return host && host == base && !head_moved ? HOST_REFRESHED : NO_REFRESH;
}

static bool born_since_start(const struct planner *planner, const struct entry *wanted, int directory) {
    struct statx status;
    return statx(directory, "", AT_EMPTY_PATH, STATX_BTIME, &status) < 0 || !statx_birth(&status) ||
           since_start(planner, wanted, statx_birth(&status));
}

/* For a directory whose contents are all to go: the host must have put nothing into it. */
static int check_emptied(struct planner *planner, uint32_t index) {
    AUTO(strings_free) struct strings names = {0};
    const struct entry *entry = &planner->plan->items[index];
    int directory = root_fds_enter(&planner->inputs->changes->host, planner->plan, index);
    TRY(directory < 0 ? directory : AS_OWNER(directory_list(directory, &names)));
    FOR_EACH(name, &names) {
        uint32_t child = manifest_child(planner->wanted, index, *name);
        const struct entry *known = child == NO_ENTRY ? NULL : &planner->wanted->items[child];
        if ((!known || known->flags & LANDED || (planner->inputs->is_undo && known->action == ACTION_SKIP)) &&
            !is_disposable(entry->name, *name))
            conflict(planner, index, *name, ADDED_TO_REMOVED);
    }
    if (entry->action == ACTION_ADJUST)
        return 0;
    const struct entry *wanted = &planner->wanted->items[index];
    const struct version *seen = &wanted->before;
    bool is_new =
        !S_ISDIR(seen->mode) || (!planner->inputs->is_undo && since_start(planner, wanted, seen->changed) &&
                                 born_since_start(planner, wanted, directory));
    if (is_new || missed_move(planner, wanted, index))
        conflict(planner, index, NULL, is_new ? CREATED_ON_HOST : CHANGED_ON_HOST);
    return 0;
}

static int plan_directory(struct planner *planner, uint32_t index, bool only_leads) {
    const struct entry *wanted = &planner->wanted->items[index];
    struct entry *entry = &planner->plan->items[index];
    const struct version *now = &entry->before;
    bool is_undo = planner->inputs->is_undo;
    entry->action = ACTION_ADJUST;
    entry->after.inode = now->inode;
    if (only_leads || wanted->after.mode == portable_mode(wanted->before.mode))
        entry->after.mode = now->mode;
    /* The run's mode is either its own doing, or the host's from before a chmod. Only of a root is the mode
     * known that it had at the start. */
    bool unsure =
        !is_undo && wanted->parent != NO_ENTRY && since_start(planner, wanted, wanted->before.changed);
    if (entry->after.mode != now->mode && (now->mode != wanted->before.mode || unsure))
        conflict(planner, index, NULL, CHANGED_ON_HOST);
    bool host_wrote = is_undo ? !same_time(now->modified, wanted->before.modified)
                              : since_start(planner, wanted, now->changed) &&
                                    since_start(planner, wanted, status_time(now->modified));
    if (only_leads || host_wrote)
        entry->after.modified = is_undo || since_start(planner, wanted, status_time(wanted->after.modified))
                                    ? planner->now
                                    : now->modified;
    return entry->flags & REPLACED && !only_leads ? check_emptied(planner, index) : 0;
}

/* Whether the run put anything new at or below a directory. */
static bool brings_something(const struct manifest *wanted, uint32_t index) {
    for (uint32_t i = index; i < wanted->items[index].end; i++) {
        const struct entry *entry = &wanted->items[i];
        if (entry->after.mode && !(entry->flags & LANDED) &&
            (S_ISDIR(entry->after.mode) ? !(entry->flags & WAS_THERE) : !(entry->flags & SAME_CONTENT)))
            return true;
    }
    return false;
}

static void choose_owner(struct planner *planner, struct entry *entry) {
    const struct entry *parent = &planner->plan->items[entry->parent], *root = planner->plan->items;
    const struct version *holder = parent->action == ACTION_ADJUST ? &parent->before : &parent->after;
    const struct version *replaced =
        entry->peer != NO_ENTRY ? &planner->wanted->items[entry->peer].before : &entry->before;
    struct version source;
    /* The scan's user namespace maps no ids but our own. */
    if (entry->peer != NO_ENTRY && (replaced->uid != geteuid() || replaced->gid != getegid())) {
        root_fds_look(&planner->inputs->changes->host, planner->plan, entry->peer, &source);
        replaced = &source;
    }
    while (root->root != entry->root)
        root = &planner->plan->items[root->end];
    bool by_root = geteuid() == 0;
    entry->after.uid = by_root ? root->before.uid : geteuid();
    entry->after.gid = holder->mode & S_ISGID ? holder->gid : by_root ? root->before.gid : getegid();
    if (same_type(replaced, &entry->after)) {
        entry->after.uid = replaced->uid;
        entry->after.gid = replaced->gid;
    }
}

/* Equal results are no agreement if each side appended the same bytes: the file should have them twice. A
 * program that rewrites a file to add lines, as `sed -i '$a…'` does, leaves a line's end at the old size. */
static bool has_appended(const struct planner *planner, uint32_t index) {
    const struct entry *wanted = &planner->wanted->items[index];
    uint64_t start = wanted->appended_at;
    if (plan_reverts(planner->inputs) || !S_ISREG(wanted->after.mode) || !wanted->after.size)
        return false;
    if (wanted->flags & APPENDED)
        return start == NO_OFFSET || start < wanted->after.size;
    if (start == NO_OFFSET && S_ISREG(wanted->before.mode) &&
        !since_start(planner, wanted, wanted->before.changed))
        start = wanted->before.size;
    char last = 0;
    AUTO_CLOSE int file = start && start < wanted->after.size ? open_wanted(planner, index, AFTER) : -ENOENT;
    return file >= 0 && pread(file, &last, 1, (off_t)start - 1) == 1 && last == '\n';
}

/* Decides on a name where the host has a file or nothing. Returns false if it is to be left alone. */
static bool plan_file(struct planner *planner, uint32_t index, bool inside) {
    const struct entry *wanted = &planner->wanted->items[index];
    struct entry *entry = &planner->plan->items[index];
    bool is_index = entry->git_part == GIT_INDEX;
    bool head_moved =
        is_index && !inside && git_head_moved(planner->inputs, planner->plan, entry->git_directory);
    const char *doubt = file_doubt(planner, index)
                            ?: head_moved ? "is older than a commit or checkout on the host"
                                          : NULL;
    if (!entry->before.mode && !entry->after.mode)
        return false;
    if (!doubt || (inside && !entry->before.mode))
        return true;
    bool same = host_has(planner, index, AFTER);
    entry->flags = (entry->flags & ~SAME_CONTENT) | (same ? SAME_CONTENT : 0);
    if (same && has_appended(planner, index)) {
        entry->flags &= ~SAME_CONTENT;
        conflict(planner, index, NULL, "was appended to on the host too");
        return true;
    }
    if (same && portable_mode(entry->before.mode) == portable_mode(entry->after.mode))
        return false;
    if (!planner->inputs->is_undo && wanted->after.mode &&
        (S_ISDIR(wanted->after.mode)
             ? !brings_something(planner->wanted, index)
             : wanted->before.mode && change_kind(planner->wanted, index) == CHANGE_NONE &&
                   wanted->after.links <= wanted->before.links))
        return false;
    enum refresh refresh = is_index ? index_refresh(planner, index, head_moved) : NO_REFRESH;
    if (refresh == NO_REFRESH && conflict(planner, index, NULL, doubt))
        planner->conflicts->items[planner->conflicts->count - 1].is_edit =
            !missed_move(planner, wanted, wanted->parent);
    return refresh != RUN_REFRESHED;
}

/* A file with several names is always swapped: changing it in place would change it elsewhere too. */
static bool needs_only_adjusting(const struct entry *entry) {
    return entry->flags & SAME_CONTENT && same_type(&entry->before, &entry->after) &&
           entry->before.links == 1 && entry->after.links == 1 &&
           (geteuid() == 0 || entry->before.uid == geteuid());
}

/* An undo that broke off leaves what it had put back in place, if the user has edited that since. */
static bool is_already_back(const struct planner *planner, uint32_t index) {
    const struct entry *wanted = &planner->wanted->items[index];
    const struct version *now = &planner->plan->items[index].before;
    struct version saved;
    return wanted->action == ACTION_SWAP && wanted->after.mode && !wanted->after.same_as &&
           same_type(now, &wanted->after) && !version_matches(&wanted->before, now) &&
           version_at(planner->inputs->slots, slot_name(index, "").text, &saved) == 0 && !saved.mode;
}

static bool host_used_repository(struct planner *planner, uint32_t index) {
    struct root_fds *host = &planner->inputs->changes->host;
    uint32_t repository = git_repository_of(planner->plan, index);
    if (planner->repository != repository)
        planner->is_used =
            git_objects_changed(planner->plan, host, repository) ||
            git_host_wrote_state(planner->plan, host, repository) ||
            (!planner->inputs->is_undo && git_prunes_live_worktree(planner->inputs->changes, repository));
    planner->repository = repository;
    return planner->is_used;
}

/* An object's name is its contents, so two sides cannot disagree about one. And none goes that the host may
 * have come to need. Returns false to leave the entry to the usual rules. */
static bool plan_object(struct planner *planner, uint32_t index) {
    const struct entry *wanted = &planner->wanted->items[index];
    struct entry *entry = &planner->plan->items[index];
    bool is_undo = planner->inputs->is_undo;
    if (entry->git_part == GIT_OBJECT_CACHE || !entry->after.mode) {
        bool stays = is_undo || host_used_repository(planner, index);
        planner->kept_objects |= stays && !is_undo && entry->git_part == GIT_OBJECT;
        return stays;
    }
    /* The host has made a directory again that the commit had removed. */
    if (is_undo && is_swapped(wanted) && S_ISDIR(entry->before.mode) && S_ISDIR(entry->after.mode)) {
        entry->action = ACTION_ADJUST;
        entry->after = entry->before;
        entry->after.modified = planner->now;
        return true;
    }
    if (entry->before.mode)
        return !S_ISDIR(entry->before.mode) && file_doubt(planner, index);
    /* git touches a pack that has an object which it needs. Without its .idx the copy is of no use. */
    if (is_undo ? wanted->action == ACTION_ADJUST
                : wanted->flags & WAS_THERE && ends_with(entry->name, ".pack"))
        return true;
    entry->action = ACTION_SWAP;
    if (!is_undo)
        choose_owner(planner, entry);
    return true;
}

/* The slot has the bytes, and appends_apply() decides whether it can cut them off. */
static void plan_recorded_append(const struct entry *wanted, struct entry *entry) {
    entry->action = ACTION_APPEND;
    if (wanted->after.size > wanted->before.size)
        entry->after.size = entry->before.size + wanted->after.size - wanted->before.size;
    else
        entry->before = (struct version){.mode = wanted->before.mode, .size = wanted->before.size};
}

static int plan_entry(struct planner *planner, uint32_t index) {
    const struct entry *wanted = &planner->wanted->items[index];
    struct entry *entry = &planner->plan->items[index];
    const struct entry *parent = entry->parent == NO_ENTRY ? NULL : &planner->plan->items[entry->parent];
    bool is_undo = planner->inputs->is_undo, inside = parent && parent->action != ACTION_ADJUST;
    bool only_leads = planner->inputs->chosen && planner->inputs->chosen[index] == LEADS_TO_CHOSEN;
    struct version now = {0};
    if (!parent || S_ISDIR(parent->before.mode))
        TRY(root_fds_look(&planner->inputs->changes->host, planner->plan, index, &now));
    now.target = entry->before.target;
    now.same_as = now.mode ? entry->before.same_as : 0;
    entry->before = now;
    if (parent && (parent->flags & CACHE || is_disposable(parent->name, entry->name)))
        entry->flags |= CACHE;
    if (planner->inputs->force || entry->flags & CACHE)
        entry->flags |= EXPENDABLE;
    if (wanted->flags & PARTED)
        conflict(planner, index, NULL, WRITE_WAS_LOST);
    if (is_undo && wanted->action == ACTION_APPEND) {
        plan_recorded_append(wanted, entry);
        return 0;
    }
    if (!inside && git_repository_stays(planner->plan, index)) {
        if ((entry->git_part == GIT_OBJECT || entry->git_part == GIT_OBJECT_CACHE) &&
            plan_object(planner, index))
            return 0;
        if (!is_undo && entry->git_part == GIT_NESTED && !entry->after.mode &&
            git_prunes_live_worktree(planner->inputs->changes, index)) {
            strings_add(planner->inputs->notes, "git took a worktree that the sandbox hides for deleted; "
                                                "it has not been pruned, and --read shows it");
            return 0;
        }
        /* It says which objects have no parents here, and those stay. */
        if (is_undo && streq(entry->name, "shallow") && entry->parent == entry->git_directory &&
            host_used_repository(planner, index))
            return 0;
    }
    if (parent && S_ISDIR(now.mode) && !is_undo)
        planner->moved[index] =
            MAX(planner->moved[wanted->parent], was_moved(planner, wanted) ? wanted->before.changed : 0);
    if (is_undo && is_already_back(planner, index))
        return 0;

    bool stays = is_undo ? wanted->action == ACTION_ADJUST && S_ISDIR(wanted->after.mode)
                         : S_ISDIR(wanted->after.mode) || only_leads;
    if (stays && S_ISDIR(now.mode) && !inside)
        return plan_directory(planner, index, only_leads);
    if (is_undo && wanted->action == ACTION_ADJUST && !version_matches(&wanted->before, &now)) {
        conflict(planner, index, NULL, now.mode ? CHANGED_ON_HOST : DELETED_ON_HOST);
        return 0; /* no old version of it was saved, so force can only pass over it */
    }
    if ((only_leads && !S_ISDIR(wanted->after.mode)) ||
        (!S_ISDIR(now.mode) && !plan_file(planner, index, inside)))
        return 0;
    bool adjust = is_undo ? wanted->action == ACTION_ADJUST : needs_only_adjusting(entry);
    entry->action = inside ? ACTION_INSIDE : adjust ? ACTION_ADJUST : ACTION_SWAP;
    /* The gate passes over such an entry, so the scan's word is not enough. */
    if (!is_undo && is_swapped(entry) && entry->flags & SAME_CONTENT && !host_has(planner, index, AFTER))
        entry->flags &= ~SAME_CONTENT;
    if (entry->action == ACTION_ADJUST && !is_undo && portable_mode(now.mode) == entry->after.mode)
        entry->after.mode = now.mode;
    if (!is_undo)
        choose_owner(planner, entry);
    return S_ISDIR(now.mode) ? check_emptied(planner, index) : 0;
}

/* Otherwise a file that the host has deleted or renamed would come back, under the name that the run gave it.
 */
static void check_sources(struct planner *planner) {
    const struct entry *plan = planner->plan->items;
    FOR_EACH(wanted, planner->wanted) {
        uint32_t index = wanted - planner->wanted->items;
        uint32_t source = wanted->after.same_as ?: wanted->after.mode ? wanted->peer : NO_ENTRY;
        bool is_gone = source != NO_ENTRY && plan[source].action == ACTION_SKIP && !plan[source].git_part &&
                       !(plan[source].flags & LANDED);
        if (is_swapped(&plan[index]) && !plan[index].git_part && (is_gone || wanted->flags & SOURCE_GONE))
            conflict(planner, index, NULL,
                     "was renamed by the run from a name that the host has removed meanwhile");
    }
}

/* A rewind would take an edit with it that lies between two of the changes that it reverts. */
static void check_gaps(struct planner *planner) {
    FOR_EACH(entry, planner->plan) {
        uint32_t index = entry - planner->plan->items;
        bool is_idle = entry->action == ACTION_ADJUST && entry->before.mode == entry->after.mode;
        if (!(entry->flags & EXCHANGED) || entry->action == ACTION_SKIP || is_idle)
            continue;
        if (!S_ISDIR(entry->before.mode))
            conflicts_forget(planner->conflicts, index);
        if (conflict(planner, index, NULL, CHANGED_IN_BETWEEN))
            planner->conflicts->items[planner->conflicts->count - 1].is_edit = true;
    }
}

int plan_make(const struct plan_inputs *inputs, struct manifest *plan, struct conflicts *conflicts) {
    const struct manifest *wanted = &inputs->changes->manifest;
    AUTO_FREE int64_t *moved = xcalloc(wanted->count, sizeof *moved);
    struct planner planner = {
        inputs, wanted, plan, conflicts, moved, to_timespec(clock_read(CLOCK_REALTIME)), NO_ENTRY};
    manifest_copy(wanted, plan);
    FOR_EACH(entry, plan) {
        const struct entry *source = &wanted->items[entry - plan->items];
        entry->action = ACTION_SKIP;
        entry->flags &= ~AS_WRITTEN;
        if (!is_restored(source) && source->peer == NO_ENTRY && !source->after.same_as)
            entry->flags |= AS_WRITTEN;
        /* For a commit, moves_plan() decides which of the run's renames can be made on the host. */
        if (!inputs->is_undo)
            entry->before.same_as = entry->after.same_as = 0;
    }
    for (uint32_t index = 0; index < wanted->count;) {
        const struct entry *entry = &wanted->items[index];
        bool left_out = entry->flags & LANDED || (inputs->chosen && !inputs->chosen[index]) ||
                        (inputs->is_undo && entry->action == ACTION_SKIP);
        if (!left_out)
            TRY(plan_entry(&planner, index));
        index = plan->items[index].action == ACTION_SKIP ? entry->end : index + 1;
    }
    if (!inputs->is_undo)
        check_sources(&planner);
    if (inputs->changes->stored)
        check_gaps(&planner);
    if (planner.kept_objects)
        strings_add(inputs->notes, "the host may still need them, so the objects that the run "
                                   "pruned or repacked stay; 'git gc' removes them");
    git_rules_apply(inputs, plan, conflicts);
    FOR_EACH(entry, plan)
        if (entry->flags & UNRESTORED && entry->action != ACTION_SKIP)
            conflicts_add(conflicts, entry - plan->items, NULL, REMEDY_RERUN_ONLY, LOSES_SECRET);
    return 0;
}
