/* What a sync has put on the host is not an edit of the host's. Part of the role "scan". */
#include "base/path.h"
#include "changes/appends.h"
#include "changes/synced.h"
#include "policy/databases.h"

struct explainer {
    const struct manifest *synced;
    struct changes *changes;
    const struct scan_inputs *inputs;
    const struct file_events *file_events;
};

/* Some file systems keep only whole seconds. */
static void count_as_seen(struct entry *entry, const struct version *host) {
    entry->since = MAX(entry->since, host->changed + (host->changed % SECOND ? 1 : SECOND));
}

/* Some entries conflict with the host's changes to other files: those of the same database or repository. */
static void pass_over_neighbours(const struct explainer *explainer, struct entry *entry) {
    static const char *const of_git[] = {"HEAD",           "logs/HEAD",   "ORIG_HEAD",
                                         "COMMIT_EDITMSG", "packed-refs", "reftable/tables.list"};
    const struct manifest *manifest = &explainer->changes->manifest;
    AUTO(strings_free) struct strings names = {0};
    if (entry->git_directory == entry->parent && (entry->git_part == GIT_INDEX || entry_is_directory(entry)))
        FOR_TABLE(name, of_git)
            strings_add(&names, *name);
    else if (!entry->git_part && !entry_is_directory(entry))
        database_files(entry->name, &names);
    AUTO_FREE char *directory = manifest_full_path(manifest, entry->parent);
    FOR_EACH(name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        uint32_t index = manifest_find(explainer->synced, path, NULL);
        const struct entry *known =
            index < explainer->synced->count ? &explainer->synced->items[index] : NULL;
        /* A later edit there has a later time. */
        if (known && known->before.inode && !(known->flags & SYNCED_PULLED))
            count_as_seen(entry, &known->before);
    }
}

/* A process that is older than the host's edit may write back what it read before. Init names the writers of
 * an overlay's files, in a sandbox that has been refreshed. */
static bool may_ignore_edit(const struct explainer *explainer, uint32_t index) {
    struct changes *changes = explainer->changes;
    const struct entry *entry = &changes->manifest.items[index];
    const struct file_events *events = explainer->file_events;
    AUTO_FREE char *path = manifest_full_path(&changes->manifest, index);
    if (S_ISREG(entry->before.mode) && S_ISREG(entry->after.mode) && entry->before.size) {
        AUTO_CLOSE int theirs = changes_open(changes, index, BEFORE),
                       ours = changes_open(changes, index, AFTER);
        if (same_start(ours, theirs, entry->before.size))
            return false;
    }
    FOR_EACH(event, events)
        if (event->kind != FILE_EVENT_FOUND && (!*event->path || streq(event->path, path)) &&
            event->command_started <= entry->before.changed)
            return true;
    return events->missed_some || events->missed_appends || !explainer->inputs->baselines->rest ||
           explainer->inputs->roots->items[entry->root].mode != WORKSPACE_OVERLAY;
}

static void explain_directory(struct entry *entry, const struct entry *known) {
    entry->since = MAX(entry->since, known->since);
    if (entry->parent == NO_ENTRY)
        entry->before.mode = known->after.mode;
    else if (entry->after.mode == known->after.mode)
        entry->after.mode = portable_mode(entry->before.mode);
}

static void explain_file(const struct explainer *explainer, uint32_t index, const struct entry *known) {
    struct entry *entry = &explainer->changes->manifest.items[index];
    entry->flags &= ~LANDED;
    entry->found_digest = 0;
    entry->appended_at = S_ISREG(known->after.mode) && known->after.inode ? known->after.size : NO_OFFSET;
    if (!synced_host_is_same(known, &entry->before) ||
        (known->flags & SYNCED_PULLED && may_ignore_edit(explainer, index))) {
        entry->flags |= known->after.mode ? WAS_THERE | EXCHANGED : 0;
        return;
    }
    entry->flags &= ~(entry->before.mode ? EXCHANGED : WAS_THERE);
    if (entry->before.mode)
        count_as_seen(entry, &entry->before);
    if (S_ISREG(entry->after.mode) && entry->after.size > entry->appended_at && !entry->git_part)
        entry->flags |= GROWN;
}

/* A write through one of a file's several names must land at all of them, and they cannot be added to a layer
 * that is in use. */
static int find_parted(const struct explainer *explainer, const uint32_t *twins) {
    struct manifest *manifest = &explainer->changes->manifest;
    AUTO_FREE uint32_t *origins = xcalloc(manifest->count, sizeof *origins);
    FOR_ROOTS(root, manifest) {
        if (explainer->inputs->roots->items[manifest->items[root].root].mode != WORKSPACE_OVERLAY)
            continue;
        TRY(origins_trace(explainer->changes, root, explainer->file_events, origins));
        for (uint32_t index = root; index < manifest->items[root].end; index++)
            if (origins[index] != NO_ENTRY && twins[index] == NO_ENTRY &&
                (manifest->items[index].after.size != manifest->items[origins[index]].before.size ||
                 !same_time(manifest->items[index].after.modified,
                            manifest->items[origins[index]].before.modified)))
                manifest->items[index].flags |= PARTED;
    }
    return 0;
}

int synced_explain(const struct manifest *synced, struct changes *changes, const struct scan_inputs *inputs,
                   const struct file_events *file_events) {
    const struct explainer explainer = {synced, changes, inputs, file_events};
    struct manifest *manifest = &changes->manifest;
    AUTO_FREE uint32_t *twins = xcalloc(manifest->count, sizeof *twins);
    bool broke_off = faccessat(inputs->scratch, SYNCED_PENDING, F_OK, 0) == 0;
    for (uint32_t index = 0; index < manifest->count; index++) {
        struct entry *entry = &manifest->items[index];
        uint32_t holder = entry->parent == NO_ENTRY ? NO_ENTRY : twins[entry->parent];
        twins[index] = entry->parent == NO_ENTRY ? synced_root(synced, entry->root)
                       : holder == NO_ENTRY      ? NO_ENTRY
                                                 : manifest_child(synced, holder, entry->name);
        const struct entry *known = twins[index] == NO_ENTRY ? NULL : &synced->items[twins[index]];
        if (known && S_ISDIR(known->after.mode) && S_ISDIR(entry->before.mode))
            explain_directory(entry, known);
        else if (known && !S_ISDIR(known->after.mode))
            explain_file(&explainer, index, known);
        if (holder != NO_ENTRY && (!entry->before.mode || S_ISDIR(entry->before.mode) ||
                                   !entry_seen_before(manifest, entry, entry->before.changed)))
            pass_over_neighbours(&explainer, entry);
        /* The host may have the appended bytes already. */
        if (broke_off)
            entry->appended_at = NO_OFFSET;
    }
    return inputs->is_live && inputs->may_commit ? find_parted(&explainer, twins) : 0;
}
