#include "changes/timeline_steps.h"

#include "changes/timeline_standing.h"

static bool is_reversal(const struct timeline_entry *entry) {
    return entry->kind == TIMELINE_UNDO || entry->kind == TIMELINE_REDO || entry->kind == TIMELINE_REWIND;
}

/* For each entry: the reversal that has reverted it, and is not reverted itself; or 0. */
static size_t *find_reverters(const struct timeline *timeline) {
    size_t *reverters = xcalloc(timeline->count + 1, sizeof *reverters);
    for (size_t i = timeline->count; i--;)
        FOR_EACH(time, &timeline->items[i].reverts) {
            const struct timeline_entry *target = reverters[i] ? NULL : timeline_at(timeline, *time);
            if (target && !(timeline_is_of_paths(&timeline->items[i]) && is_reversal(target)) &&
                !reverters[target - timeline->items])
                reverters[target - timeline->items] = i;
        }
    return reverters;
}

static size_t count_chosen_targets(const struct timeline *timeline, size_t index, const bool *chosen) {
    size_t count = 0;
    FOR_EACH(time, &timeline->items[index].reverts) {
        const struct timeline_entry *target = timeline_at(timeline, *time);
        count += target && chosen[target - timeline->items];
    }
    return count;
}

static bool reverts_only_chosen(const struct timeline *timeline, size_t index, const bool *chosen) {
    size_t count = timeline->items[index].reverts.count;
    return count && count_chosen_targets(timeline, index, chosen) == count;
}

void timeline_choose_standing(const struct timeline *timeline, bool *chosen) {
    AUTO_FREE size_t *reverters = find_reverters(timeline);
    for (size_t i = 0; i < timeline->count; i++)
        if (is_reversal(&timeline->items[i]))
            chosen[i] = reverts_only_chosen(timeline, i, chosen);
    for (size_t i = 0; i < timeline->count; i++)
        if ((reverters[i] && !chosen[reverters[i]]) ||
            (is_reversal(&timeline->items[i]) && !reverts_only_chosen(timeline, i, chosen)))
            chosen[i] = false;
}

/* Most calls have the same details, so `known` has each text that was parsed. */
static void add_details(struct timeline_step *step, const char *text, json_t *known) {
    json_t *details = json_object_get(known, text), *event;
    size_t i;
    if (!details && json_object_set_new_nocheck(known, text, details = json_loads(text, 0, NULL)) < 0)
        return;
    AUTO_JSON json_t *earlier = TAKE(step->details);
    step->details = earlier ? json_deep_copy(details) : json_incref(details);
    json_t *events = timeline_step_events(step);
    json_array_foreach(json_object_get(earlier, "events"), i, event) {
        bool is_repeated = false;
        for (size_t k = 0; k < json_array_size(events); k++)
            is_repeated |=
                streq(json_get_text(json_array_get(events, k), "detail"), json_get_text(event, "detail"));
        if (!is_repeated)
            json_array_append(events, event);
    }
    json_object_update_missing(step->details, earlier);
}

/* `runs` has the index of the step of each ID. */
static struct timeline_step *step_for(struct timeline_steps *steps, const struct timeline_entry *entry,
                                      json_t *runs) {
    struct timeline_step *last = steps->count ? &steps->items[steps->count - 1] : NULL;
    const json_t *index = json_object_get(runs, entry->id);
    struct timeline_step *run = index && last ? &steps->items[json_integer_value(index)] : NULL;
    bool is_of_rewind = run && run->first->kind == TIMELINE_REWIND;
    if (entry->kind == TIMELINE_UNDO || entry->kind == TIMELINE_REDO) {
        if (last && last->first->kind == entry->kind && streq(last->first->id, entry->id))
            return last;
    } else {
        if (run)
            return run;
        json_object_set_new_nocheck(runs, entry->id, json_integer((json_int_t)steps->count));
    }
    last = LIST_ADD(steps);
    last->first = entry;
    last->is_of_rewind = is_of_rewind;
    return last;
}

void timeline_steps_make(const struct timeline *timeline, const bool *chosen, struct timeline_steps *steps) {
    AUTO_FREE size_t *reverters = find_reverters(timeline);
    AUTO_FREE bool *shown = xcalloc(timeline->count + 1, sizeof *shown);
    AUTO_JSON json_t *runs = xcheck(json_object());
    AUTO_JSON json_t *known = xcheck(json_object());
    bool follows_damage = false;
    for (size_t i = 0; i < timeline->count; i++) {
        const struct timeline_entry *entry = &timeline->items[i], *reverter = &timeline->items[reverters[i]];
        follows_damage |= entry->follows_damage && (!chosen || steps->count);
        if (!(shown[i] = !chosen || chosen[i] || count_chosen_targets(timeline, i, shown)))
            continue;
        struct timeline_step *step = step_for(steps, entry, runs);
        *LIST_ADD(&step->entries) = i;
        step->changes += entry->changes;
        step->added += entry->added;
        step->removed += entry->removed;
        step->is_pruned |= entry->is_pruned;
        step->follows_damage |= follows_damage;
        follows_damage = false;
        if (*entry->details || !step->details)
            step->exit_code = entry->exit_code;
        if (*entry->details)
            add_details(step, entry->details, known);
        if (reverters[i] && entry->changes) {
            step->is_undone = true;
            step->is_undone_in_part = timeline_is_of_paths(reverter);
        }
    }
}

void timeline_steps_free(struct timeline_steps *steps) {
    FOR_EACH(step, steps) {
        free(step->entries.items);
        json_decref(step->details);
    }
    free(steps->items);
    *steps = (struct timeline_steps){0};
}

bool *timeline_step_choose(const struct timeline *timeline, const struct timeline_step *step) {
    bool *chosen = xcalloc(timeline->count + 1, sizeof *chosen);
    FOR_EACH(index, &step->entries)
        chosen[*index] = true;
    return chosen;
}

struct short_text timeline_step_status(const struct timeline_step *step) {
    const char *outcome = json_get_text(step->details, "outcome");
    const char *fate = json_get_text(step->details, "disposition");
    bool has_exited = !*outcome || streq(outcome, "exited");
    bool is_stuck = streq(fate, "held") || streq(fate, "conflict") || streq(fate, "kept");
    if (step->is_pruned)
        return short_format("pruned");
    if (has_exited && !step->exit_code)
        return short_format("%s", is_stuck ? fate : "ok");
    return short_format("%s%s%s", has_exited ? short_format("exit %d", step->exit_code).text : outcome,
                        is_stuck ? ", " : "", is_stuck ? fate : "");
}

const char *timeline_step_tool(const struct timeline_step *step) {
    const struct timeline_entry *entry = step->first;
    if (step->is_of_rewind)
        return entry->kind == TIMELINE_UNDO ? "redo" : "undo";
    if (is_reversal(entry))
        return timeline_kind_names[entry->kind];
    return *entry->tool ? entry->tool : entry->kind == TIMELINE_EDIT ? "edit" : "run";
}

json_t *timeline_step_events(const struct timeline_step *step) {
    return json_object_get(step->details, "events");
}

json_t *timeline_step_connections(const struct timeline_step *step) {
    return json_object_get(step->details, "connections");
}

const char *timeline_event_label(const struct timeline_step *step, const json_t *event) {
    const char *kind = json_get_text(event, "kind"), *fate = json_get_text(step->details, "disposition");
    if (streq(kind, "limit") || streq(kind, "push"))
        return streq(kind, "push") ? "push" : "limit";
    if (streq(kind, "network") || streq(kind, "syscall") || json_is_true(json_object_get(event, "fatal")))
        return "refused";
    if (streq(kind, "gate") && !after_prefix(json_get_text(event, "detail"), "approved: "))
        return "held";
    return streq(kind, "filesystem") && streq(fate, "conflict") ? "conflict" : "note";
}

bool timeline_step_is_idle(const struct timeline_step *step) {
    const char *outcome = json_get_text(step->details, "outcome");
    return !step->changes && !step->is_pruned && !step->follows_damage && !is_reversal(step->first) &&
           !json_array_size(timeline_step_events(step)) && (!*outcome || streq(outcome, "exited"));
}
