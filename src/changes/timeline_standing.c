#include "changes/timeline_standing.h"

#include "changes/history.h"

/* Entries are appended when they end, so their times are only nearly in order. */
const struct timeline_entry *timeline_at(const struct timeline *timeline, int64_t time) {
    size_t low = 0;
    for (size_t high = timeline->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (timeline->items[middle].time < time)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t n = 0; n < timeline->count; n++)
        if (timeline->items[(low + n) % timeline->count].time == time)
            return &timeline->items[(low + n) % timeline->count];
    return NULL;
}

bool timeline_is_of_paths(const struct timeline_entry *entry) {
    return entry->kind == TIMELINE_REWIND && streq(entry->tool, REWIND_OF_PATHS);
}

bool *timeline_standing(const struct timeline *timeline) {
    bool *stands = memset(xcalloc(timeline->count + 1, sizeof *stands), true, timeline->count);
    for (size_t i = timeline->count; i--;) {
        const struct timeline_entry *by = &timeline->items[i];
        if (!stands[i] || timeline_is_of_paths(by))
            continue;
        FOR_EACH(time, &by->reverts) {
            const struct timeline_entry *first = timeline_at(timeline, *time);
            if (first)
                stands[first - timeline->items] = false;
            /* Later syncs have joined the record of the first. */
            for (const struct timeline_entry *later = first;
                 first && by->kind == TIMELINE_UNDO && first->kind == TIMELINE_COMMIT && later < by; later++)
                if (later->continues && streq(later->id, first->id))
                    stands[later - timeline->items] = false;
        }
    }
    return stands;
}

static const struct timeline_entry *rewind_named(const struct timeline *timeline, const char *id) {
    FOR_EACH(entry, timeline)
        if (entry->kind == TIMELINE_REWIND && streq(entry->id, id))
            return entry;
    return NULL;
}

static bool reverts_run(const struct timeline *timeline, const struct timeline_entry *rewind,
                        const char *id) {
    FOR_EACH(time, &rewind->reverts) {
        const struct timeline_entry *entry = timeline_at(timeline, *time);
        if (entry && streq(entry->id, id))
            return true;
    }
    return false;
}

static bool record_fits(const struct timeline *timeline, const char *name, enum journal_kind by,
                        const char *id) {
    struct short_text own = journal_name_id(name);
    bool is_undo = journal_name_kind(name) == JOURNAL_UNDO, is_named = id && streq(own.text, id);
    if (!is_named && !(timeline->workspace && journal_name_is_for(name, timeline->workspace)))
        return false;
    if (id && !is_named && by == JOURNAL_UNDO)
        return false;
    const struct timeline_entry *entry = timeline_at(timeline, journal_name_time(name));
    const struct timeline_entry *rewind =
        entry && entry->kind == TIMELINE_COMMIT ? NULL : rewind_named(timeline, own.text);
    if (!rewind)
        return (!id || is_named) && is_undo == (by == JOURNAL_REDO);
    if (is_undo)
        return is_named && by == JOURNAL_UNDO;
    return is_named || (by == JOURNAL_REDO && (!id || reverts_run(timeline, rewind, id)));
}

/* A redo makes a commit the latest. But what the redo of a rewind brings back keeps its old place, so a
 * commit that was redone before that goes back to its own. */
static int64_t place_of(const struct timeline *timeline, const struct timeline_entry *entry) {
    for (const struct timeline_entry *later = entry;
         entry->kind == TIMELINE_REDO && later < timeline->items + timeline->count; later++)
        if (later->kind == TIMELINE_UNDO && rewind_named(timeline, later->id))
            FOR_EACH(first, timeline)
                if (streq(first->id, entry->id))
                    return first->time;
    return entry->time;
}

/* An edit has no undo record. Nor has a commit whose undo took it, if a rewind has then reverted that undo.
 */
static const struct timeline_entry *last_without_record(const struct timeline *timeline, const bool *stands,
                                                        const char *id) {
    AUTO_FREE bool *was_undone = xcalloc(timeline->count + 1, sizeof *was_undone);
    const struct timeline_entry *last = NULL;
    for (size_t i = timeline->count; i--;) {
        const struct timeline_entry *entry = &timeline->items[i];
        const struct timeline_entry *undone = entry->kind == TIMELINE_UNDO && entry->reverts.count
                                                  ? timeline_at(timeline, entry->reverts.items[0])
                                                  : NULL;
        if (undone)
            was_undone[undone - timeline->items] = true;
        if (!stands[i] || (id ? !streq(entry->id, id) : entry->is_pruned))
            continue;
        bool counts = entry->kind == TIMELINE_EDIT ? entry->changes || id
                                                   : was_undone[i] && !rewind_named(timeline, entry->id);
        if (counts && (!last || place_of(timeline, entry) > place_of(timeline, last)))
            last = entry;
    }
    return last;
}

int timeline_last_step(const struct timeline *timeline, const struct state *state, enum journal_kind by,
                       const char *id, struct last_step *step) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_FREE bool *stands = timeline_standing(timeline);
    AUTO_CLOSE int records = history_records(state, &names);
    TRY(records == -ENOENT ? 0 : records);
    step->entry = by == JOURNAL_UNDO ? last_without_record(timeline, stands, id) : NULL;
    int64_t best = step->entry ? place_of(timeline, step->entry) : 0;
    for (size_t i = names.count; i-- && journal_name_time(names.items[i]) >= best;) {
        int64_t time = journal_name_time(names.items[i]);
        if (!record_fits(timeline, names.items[i], by, id))
            continue;
        const struct timeline_entry *entry = timeline_at(timeline, time);
        int64_t place = entry && by == JOURNAL_UNDO ? place_of(timeline, entry) : time;
        if (entry && !stands[entry - timeline->items]) {
            step->was_rewound = true;
        } else if (place > best || (place == best && !step->record)) {
            free(step->record);
            *step = (struct last_step){TAKE(names.items[i]), entry};
            best = place;
        }
    }
    return 0;
}

static bool follows_chosen(const struct timeline *timeline, const bool *chosen, size_t index) {
    const struct timeline_entry *entry = &timeline->items[index];
    for (size_t i = 0; entry->kind == TIMELINE_REDO && i < index; i++)
        if (chosen[i] && streq(timeline->items[i].id, entry->id))
            return true;
    const struct timeline_entry *first = timeline_is_of_paths(entry) && entry->reverts.count
                                             ? timeline_at(timeline, entry->reverts.items[0])
                                             : NULL;
    return first && chosen[first - timeline->items];
}

void timeline_keep_standing(const struct timeline *timeline, bool *chosen, struct timeline_times *reverts) {
    AUTO_FREE bool *stands = timeline_standing(timeline);
    for (size_t i = 0; i < timeline->count; i++) {
        const struct timeline_entry *entry = &timeline->items[i];
        bool is_reverted =
            stands[i] && entry->kind != TIMELINE_CALL && (chosen[i] || follows_chosen(timeline, chosen, i));
        chosen[i] = is_reverted && entry->kind != TIMELINE_REDO;
        if (is_reverted)
            *LIST_ADD(reverts) = entry->time;
    }
}

int timeline_check_whole(const struct timeline *timeline, int64_t since, struct error *error) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int records = history_records(timeline->state, &names);
    CHECK(records == -ENOENT ? 0 : records, error, "cannot look for commits in %s", timeline->state->path);
    FOR_EACH(name, &names)
        if (journal_name_time(*name) >= since && journal_name_is_for(*name, timeline->workspace) &&
            !timeline_at(timeline, journal_name_time(*name)))
            return refuse(error,
                          "the history's record of run %s is damaged or missing; 'specjail undo' still goes "
                          "back one commit at a time",
                          journal_name_id(*name).text);
    return 0;
}
