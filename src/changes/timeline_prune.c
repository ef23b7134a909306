#include "changes/timeline_prune.h"

#include <sys/file.h>

#include "base/path.h"
#include "base/tree.h"
#include "changes/timeline_compose.h"
#include "changes/timeline_files.h"
#include "changes/timeline_packs.h"
#include "changes/timeline_standing.h"
#include "policy/units.h"

static int by_text(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool pruned_has(const struct strings *ids, const char *id) {
    return ids->count && bsearch(&id, ids->items, ids->count, sizeof id, by_text);
}

void pruned_free(struct pruned *pruned) {
    strings_free(&pruned->gone);
    strings_free(&pruned->live);
}

struct call {
    const char *id, *conversation;
};

static int by_id(const void *a, const void *b) {
    return strcmp(((const struct call *)a)->id, ((const struct call *)b)->id);
}

/* A new array with each entry's conversation, which for an undo or redo is that of its run; or else its ID.
 */
static const char **find_groups(const struct timeline *timeline) {
    const char **groups = xcalloc(timeline->count + 1, sizeof *groups);
    AUTO_LIST struct {
        struct call *items;
        size_t count;
    } calls = {0};
    FOR_EACH(entry, timeline)
        if (*entry->conversation)
            *LIST_ADD(&calls) = (struct call){entry->id, entry->conversation};
    LIST_SORT(&calls, by_id);
    for (size_t i = 0; i < timeline->count; i++) {
        const struct timeline_entry *entry = &timeline->items[i];
        const struct call own = {entry->id, entry->conversation};
        const struct call *call = *own.conversation ? &own
                                  : calls.count ? bsearch(&own, calls.items, calls.count, sizeof own, by_id)
                                                : NULL;
        groups[i] = call ? call->conversation : entry->id;
    }
    return groups;
}

/* Whether an entry has a file at or below one of `paths`, or one of `known`, which is sorted. Either may be
 * NULL. With `found`, which may be too, it adds the digests of those files. */
static bool look_into(const struct timeline *timeline, size_t step, const struct strings *paths,
                      const struct strings *known, struct strings *found) {
    AUTO(changes_free) struct changes changes = {0};
    struct error unsaid;
    bool has = false;
    /* Nobody can tell what a damaged one holds. */
    if (timeline_load(timeline, step, &changes, &unsaid) < 0)
        return !timeline->items[step].is_pruned;
    for (uint32_t index = 0; index < changes.manifest.count; index++) {
        const struct entry *entry = &changes.manifest.items[index];
        AUTO_FREE char *path = paths ? manifest_full_path(&changes.manifest, index) : NULL;
        for (enum side side = BEFORE; entry->action != ACTION_SKIP && side <= AFTER; side++) {
            const struct version *version = version_on(entry, side);
            const char *digest = changes.stored[index][side].digest;
            bool fits = version->mode && !S_ISDIR(version->mode) &&
                        ((paths && path_below_any(path, paths)) ||
                         (known && version->size && pruned_has(known, digest)));
            has |= fits;
            if (fits && found && *digest)
                strings_add(found, digest);
        }
    }
    return has;
}

/* A rewind and what it reverted expire together, or one of them would have a hole. */
static void add_rewound(const struct timeline *timeline, const char **group_of, struct strings *recent) {
    AUTO(strings_free) struct strings more = {0};
    for (size_t i = 0; i < timeline->count; i++)
        FOR_EACH(time, &timeline->items[i].reverts) {
            const struct timeline_entry *target = timeline_at(timeline, *time);
            const char *other = target ? group_of[target - timeline->items] : NULL;
            if (other && pruned_has(recent, group_of[i]) != pruned_has(recent, other))
                strings_add(&more, pruned_has(recent, other) ? group_of[i] : other);
        }
    FOR_EACH(group, &more)
        strings_add(recent, *group);
    strings_sort(recent);
}

/* A rewind has the files of what it reverted, and is of no use once all that has gone. */
static bool reverts_only_gone(const struct timeline *timeline, const struct timeline_entry *entry,
                              const bool *goes) {
    bool any_goes = false;
    FOR_EACH(time, &entry->reverts) {
        const struct timeline_entry *target = timeline_at(timeline, *time);
        if (target && !target->is_pruned && !goes[target - timeline->items])
            return false;
        any_goes |= target && goes[target - timeline->items];
    }
    return any_goes;
}

static void choose(const struct timeline *timeline, const struct prune_filter *filter, bool *goes) {
    AUTO(strings_free) struct strings recent = {0}, groups = {0}, digests = {0}, ids = {0};
    AUTO_FREE const char **group_of = find_groups(timeline);
    for (size_t i = 0; i < timeline->count; i++) {
        if (filter->before && timeline->items[i].time >= filter->before)
            strings_add(&recent, group_of[i]);
        if (filter->paths)
            look_into(timeline, i, filter->paths, NULL, &digests);
    }
    strings_sort(&recent);
    add_rewound(timeline, group_of, &recent);
    strings_sort(&digests);
    for (size_t i = 0; i < timeline->count; i++) {
        const struct timeline_entry *entry = &timeline->items[i];
        if (!entry->is_pruned && !pruned_has(&recent, group_of[i]) &&
            (!filter->conversation || streq(entry->conversation, filter->conversation)) &&
            (!filter->paths || look_into(timeline, i, filter->paths, &digests, NULL)))
            strings_add(&groups, group_of[i]);
    }
    strings_sort(&groups);
    for (size_t i = 0; i < timeline->count; i++)
        if (pruned_has(&groups, group_of[i]))
            strings_add(&ids, timeline->items[i].id);
    strings_sort(&ids);
    /* The undo of an entry has the same files. */
    for (size_t i = 0; i < timeline->count; i++)
        goes[i] = !timeline->items[i].is_pruned && (pruned_has(&ids, timeline->items[i].id) ||
                                                    reverts_only_gone(timeline, &timeline->items[i], goes));
}

/* What goes from between others leaves a mark, so that nobody takes the rest of a range for all of it, nor
 * what a rewind has reverted for still in effect. */
static int rewrite_log(int directory, const struct timeline *timeline, const bool *goes) {
    AUTO(buffer_free) struct buffer log = {0};
    for (size_t i = 0; i < timeline->count; i++) {
        const struct timeline_entry *entry = &timeline->items[i];
        struct timeline_entry mark = {entry->time, entry->kind, entry->id, .is_pruned = true};
        mark.reverts = timeline_is_of_paths(entry) ? mark.reverts : entry->reverts;
        if (entry->follows_damage && log.size)
            buffer_put_u8(&log, 0);
        if (!goes[i] && !entry->is_pruned)
            timeline_encode(&log, timeline->workspace, entry);
        else if (log.size && entry->kind != TIMELINE_CALL)
            timeline_encode(&log, timeline->workspace, &mark);
    }
    return log.size || log.failed ? replace_file(directory, TIMELINE_LOG, &log)
           : unlinkat(directory, TIMELINE_LOG, 0) < 0 && errno != ENOENT ? last_error()
                                                                         : 0;
}

/* Removes all in one part of the history that is not among `needed`. */
static int sweep(int directory, const char *part, const struct strings *needed) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int files = open_beneath(directory, part, O_RDONLY | O_DIRECTORY);
    TRY(files == -ENOENT ? 0 : files < 0 ? files : directory_list(files, &names));
    FOR_EACH(name, &names)
        if (!pruned_has(needed, *name) && !after_prefix(*name, "path-"))
            TRY(sys(unlinkat(files, *name, 0)));
    return 0;
}

/* A damaged entry needs nothing. One that only cannot be read just now may need anything. */
static int add_needs(const struct timeline *timeline, size_t step, struct strings *names,
                     struct packed_list *packed) {
    AUTO(changes_free) struct changes changes = {0};
    struct packed place;
    int result = timeline_load(timeline, step, &changes, &(struct error){0});
    strings_add(names, path_last_name(timeline_file_name(timeline->items[step].time, "").text));
    if (result < 0)
        return result == -EINVAL ? 0 : result;
    for (size_t index = 0; index < changes.manifest.count; index++)
        for (enum side side = BEFORE; side <= AFTER; side++) {
            const struct stored_version *stored = &changes.stored[index][side];
            if (stored->path)
                strings_add(names, stored->digest);
            if (!packed_find(&changes, index, side, &place))
                continue;
            if (!packed->count || packed->items[packed->count - 1].pack != place.pack)
                strings_add(names, path_last_name(stored->path));
            *LIST_ADD(packed) = place;
        }
    return 0;
}

static int remove_files(int directory, const struct timeline *timeline, const bool *goes) {
    AUTO(strings_free) struct strings needed = {0};
    AUTO_LIST struct packed_list packed = {0};
    for (size_t i = 0; i < timeline->count; i++)
        if (!goes[i] && !timeline->items[i].is_pruned)
            TRY(add_needs(timeline, i, &needed, &packed));
    strings_sort(&needed);
    /* The masks go last, since they stand between a secret and a reader. */
    TRY(sweep(directory, TIMELINE_ENTRIES, &needed) ?: sweep(directory, TIMELINE_OBJECTS, &needed));
    return packs_keep_only(directory, &packed) ?: sweep(directory, TIMELINE_MASKS, &needed);
}

int timeline_prune(const struct state *state, const char *name, const struct prune_filter *filter, bool waits,
                   struct pruned *pruned, struct error *error) {
    AUTO(timeline_free) struct timeline timeline = {0};
    AUTO_CLOSE int directory = timeline_directory(state, strtoull(name, NULL, 16));
    size_t count = 0;
    if (directory == -ENOENT)
        return 0;
    CHECK(directory < 0    ? directory
          : filter->is_dry ? 0
                           : sys(flock(directory, LOCK_EX | (waits ? 0 : LOCK_NB))),
          error, "cannot lock %s/" STATE_HISTORY "/%s", state->path, name);
    TRY(timeline_read_named(state, name, &timeline, error));
    AUTO_FREE bool *goes = xcalloc(timeline.count + 1, sizeof *goes);
    choose(&timeline, filter, goes);
    for (size_t i = 0; i < timeline.count; i++) {
        count += goes[i];
        if (goes[i] || *timeline.items[i].conversation || timeline.items[i].continues)
            strings_add(goes[i] ? &pruned->gone : &pruned->live, timeline.items[i].id);
    }
    strings_sort(&pruned->gone);
    strings_sort(&pruned->live);
    pruned->entries += count;
    /* The user's own prune also finishes one that broke off. The log goes first, unless the disk is full. */
    if (filter->is_dry || (!count && !waits))
        return 0;
    int written = count ? rewrite_log(directory, &timeline, goes) : 0;
    CHECK(written < 0 && written != -ENOSPC && written != -EDQUOT
              ? written
              : remove_files(directory, &timeline, goes) ?: written ? rewrite_log(directory, &timeline, goes) : 0,
          error, "cannot prune %s/" STATE_HISTORY "/%s", state->path, name);
    return 0;
}

uint64_t timeline_size(const struct state *state, const char *name) {
    AUTO_CLOSE int directory = timeline_directory(state, strtoull(name, NULL, 16));
    return directory < 0 ? 0 : tree_usage(directory);
}

uint64_t timeline_shrink(const struct state *state, const char *name, uint64_t wanted, const char *reason,
                         struct strings *notes) {
    AUTO(timeline_free) struct timeline timeline = {0};
    AUTO(pruned_free) struct pruned pruned = {0};
    struct error unsaid;
    uint64_t had = timeline_size(state, name), freed = 0;
    if (timeline_read_named(state, name, &timeline, &unsaid) < 0)
        return 0;
    /* Each round takes the older half of what the last has left. */
    for (size_t left = timeline.count; left && freed < wanted;) {
        left /= 2;
        struct prune_filter filter = {left ? timeline.items[timeline.count - left].time : INT64_MAX};
        if (timeline_prune(state, name, &filter, false, &pruned, &unsaid) < 0)
            break;
        freed = had - MIN(had, timeline_size(state, name));
    }
    if (pruned.entries)
        strings_addf(notes, "%s, so the history of %s has lost its oldest entries, %zu in all (%s)", reason,
                     timeline.workspace, pruned.entries, format_size(freed).text);
    return freed;
}
