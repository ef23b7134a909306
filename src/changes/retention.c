#include "changes/retention.h"

#include <stdio.h>
#include <sys/statvfs.h>

#include "base/dispose.h"
#include "base/text.h"
#include "base/tree.h"
#include "changes/history.h"
#include "changes/kept.h"
#include "changes/trim.h"
#include "policy/units.h"

/* The disk is short once less than a twentieth of it is free, and less than this. */
#define RESERVE (2 * GIB)
/* Build output goes from a workspace that has more than a tenth of the disk, and more than this. */
#define BUDGET (2 * GIB)
/* On a short disk, a workspace that has less than a hundredth of it, and less than this, is not the cause. */
#define SHARE (64 * MIB)

/* An undo record or a kept run. */
struct item {
    char *name;
    struct short_text id;
    int64_t time;
    uint64_t workspace; /* the hash of its path */
    uint64_t size;
    bool is_run;
    bool is_settled; /* it has gone, or it must stay */
};

struct store {
    const struct state *state;
    const char *spared_id;
    struct strings *notes;
    int records;
    struct item *items; /* oldest first */
    size_t count;
    uint64_t disk, available;
};

static void store_free(struct store *store) {
    FOR_EACH(item, store)
        free(item->name);
    free(store->items);
    fd_close(&store->records);
}

static int by_time(const void *left, const void *right) {
    const struct item *a = left, *b = right;
    return COMPARE(a->time, b->time);
}

static void list_runs(struct store *store) {
    AUTO(strings_free) struct strings ids = {0};
    kept_list(store->state, &ids);
    FOR_EACH(id, &ids) {
        AUTO_JSON json_t *description = kept_describe(store->state, *id);
        struct tm time = {0};
        if (json_is_true(json_object_get(description, "expires")) &&
            strptime(json_get_text(description, "time"), "%Y-%m-%dT%H:%M:%S", &time))
            *LIST_ADD(store) =
                (struct item){xstrdup(*id), short_format("%s", *id), timegm(&time) * SECOND,
                              hash_text(json_get_text(description, "workspace")), .is_run = true};
    }
}

/* Some file systems, such as ramfs, have no size. */
static void measure_disk(struct store *store) {
    struct statvfs system = {0};
    bool is_known = fstatvfs(store->state->fd, &system) == 0 && system.f_blocks;
    store->disk = is_known ? (uint64_t)system.f_blocks * system.f_frsize : UINT64_MAX;
    store->available = is_known ? (uint64_t)system.f_bavail * system.f_frsize : UINT64_MAX;
}

static void list_items(struct store *store) {
    AUTO(strings_free) struct strings names = {0};
    store->records = history_records(store->state, &names);
    FOR_EACH(name, &names)
        *LIST_ADD(store) = (struct item){xstrdup(*name), journal_name_id(*name), journal_name_time(*name),
                                         journal_name_workspace(*name), history_size(*name)};
    list_runs(store);
    LIST_SORT(store, by_time);
}

static bool is_spared(const struct store *store, const struct item *item) {
    return store->spared_id && streq(item->id.text, store->spared_id);
}

static uint64_t measure(const struct store *store, const struct item *item) {
    AUTO_FREE char *path = xasprintf("%s/%s", item->is_run ? STATE_RUNS : STATE_UNDO, item->name);
    AUTO_CLOSE int top = open_beneath(store->state->fd, path, O_PATH | O_DIRECTORY);
    return top < 0 ? 0 : tree_usage(top);
}

/* An undo or redo that broke off has its slots in the record that it works from, and no longer has that
 * locked.
 */
static int lock_record(const struct store *store, const struct item *item) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int lock = lock_directory(store->records, item->name);
    AUTO_CLOSE int journals = state_section(store->state, STATE_JOURNAL);
    TRY(lock < 0 ? lock : directory_list(journals, &names));
    FOR_EACH(name, &names)
        if (journal_name_kind(*name) != JOURNAL_COMMIT && streq(journal_name_id(*name).text, item->id.text))
            return -EAGAIN;
    return fd_take(&lock);
}

/* With `at_once` the space is free when this returns. */
static bool drop(struct store *store, struct item *item, bool at_once) {
    AUTO_CLOSE int runs = item->is_run ? state_section(store->state, STATE_RUNS) : -1;
    int section = item->is_run ? runs : store->records;
    AUTO_CLOSE int lock = item->is_run ? lock_directory(section, item->name) : lock_record(store, item);
    char trash[NAME_MAX + 1];
    item->is_settled = true;
    if (lock < 0 || move_to_trash(section, item->name, trash) < 0)
        return false;
    if (!at_once || tree_remove(section, trash) < 0)
        dispose(section, trash, lock);
    return true;
}

static void note_freed(struct store *store, struct item *item, uint64_t size) {
    store->available += MIN(item->size - MIN(item->size, size), UINT64_MAX - store->available);
    item->size = size;
}

static void trim(struct store *store, struct item *item, enum trim what, uint64_t wanted,
                 const char *reason) {
    AUTO(journal_free) struct journal record = {0};
    if (item->is_run || item->is_settled || (what == TRIM_BUILD_OUTPUT && history_is_trimmed(item->name)))
        return;
    AUTO_CLOSE int lock = lock_record(store, item);
    if (lock < 0 || journal_read(store->records, item->name, &record) < 0 || record.phase != PHASE_SAVED)
        return;
    item->size = measure(store, item);
    int files = trim_record(&record, what, wanted);
    uint64_t had = item->size;
    note_freed(store, item, measure(store, item));
    if (files > 0)
        strings_addf(store->notes,
                     "%s, so the undo record of run %s in %s has lost %d file%s that git ignores (%s)",
                     reason, item->id.text, record.plan.items[0].name, files, files == 1 ? "" : "s",
                     format_size(had - MIN(had, item->size)).text);
    AUTO_FREE char *name = history_trimmed_name(item->name, item->size);
    if (files >= 0 && had - MIN(had, item->size) < wanted &&
        renameat(store->records, item->name, store->records, name) == 0) {
        free(item->name);
        item->name = TAKE(name);
    }
}

static uint64_t usage_of(const struct store *store, uint64_t workspace) {
    uint64_t usage = 0;
    FOR_EACH(item, store)
        usage += item->workspace == workspace && !item->is_settled ? item->size : 0;
    return usage;
}

/* The oldest item of the workspace that has the most, if that is more than `share`. */
static struct item *next_victim(const struct store *store, uint64_t share) {
    struct item *victim = NULL;
    FOR_EACH(item, store) {
        bool is_first = !item->is_settled && !is_spared(store, item);
        for (const struct item *older = item; is_first && older-- > store->items;)
            is_first = older->workspace != item->workspace || older->is_settled || is_spared(store, older);
        uint64_t usage = is_first ? usage_of(store, item->workspace) : 0;
        if (usage > share) {
            share = usage;
            victim = item;
        }
    }
    return victim;
}

static void free_up_to(struct store *store, uint64_t goal, uint64_t share) {
    static const char reason[] = "the disk is short of space";
    FOR_EACH(item, store)
        if (store->available < goal)
            trim(store, item, TRIM_BUILD_OUTPUT, goal - store->available, reason);
    for (struct item *item; store->available < goal && (item = next_victim(store, share));) {
        trim(store, item, TRIM_LARGE_IGNORED, goal - store->available, reason);
        if (store->available >= goal || !drop(store, item, true))
            continue;
        strings_addf(store->notes, "%s, so %s %s has been dropped early (%s)", reason,
                     item->is_run ? "the kept run" : "the undo record of run", item->id.text,
                     format_size(item->size).text);
        note_freed(store, item, 0);
    }
}

static void keep_budgets(struct store *store) {
    uint64_t budget = MAX(store->disk / 10, BUDGET), total = 0;
    FOR_EACH(item, store)
        total += item->is_settled ? 0 : item->size;
    FOR_EACH(item, store) {
        bool may_lose = total > budget && !history_is_trimmed(item->name) && !is_spared(store, item);
        uint64_t usage = may_lose ? usage_of(store, item->workspace) : 0;
        if (usage > budget)
            trim(store, item, TRIM_BUILD_OUTPUT, usage - budget, "its workspace is over its budget");
    }
}

void retention_apply(const struct state *state, const char *spared_id, struct strings *notes) {
    AUTO(store_free) struct store store = {state, spared_id, notes};
    int64_t oldest = clock_read(CLOCK_REALTIME) - SECOND * 86400 * RETENTION_DAYS;
    measure_disk(&store);
    list_items(&store);
    FOR_EACH(item, &store)
        if (item->time < oldest && !is_spared(&store, item)) {
            drop(&store, item, false);
            note_freed(&store, item, 0);
        }
    keep_budgets(&store);
    uint64_t reserve = MIN(store.disk / 20, RESERVE);
    FOR_EACH(item, &store)
        if (store.available < reserve && item->is_run && !item->is_settled)
            item->size = measure(&store, item);
    free_up_to(&store, reserve, MIN(store.disk / 100, SHARE));
}

int retention_make_room(const struct state *state, uint64_t bytes, const char *spared_id,
                        struct strings *notes) {
    AUTO(store_free) struct store store = {state, spared_id, notes, -1};
    uint64_t within_reach = 0;
    measure_disk(&store);
    if (store.available >= bytes)
        return 0;
    list_items(&store);
    FOR_EACH(item, &store) {
        item->size = measure(&store, item);
        within_reach += is_spared(&store, item) ? 0 : item->size;
    }
    if (store.available + within_reach >= bytes)
        free_up_to(&store, bytes, 0);
    return store.available >= bytes ? 0 : -ENOSPC;
}
