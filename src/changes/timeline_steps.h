/* A history as a person reads it: one step for each call, run, edit, undo, redo or rewind, with its syncs and
 * parts folded in. */
#pragma once

#include "changes/timeline_compose.h"

struct timeline_step {
    const struct timeline_entry
        *first; /* it has the time, kind, ID, conversation, client, tool and command */
    struct {
        size_t *items; /* indexes in the history, in order */
        size_t count;
    } entries;
    int exit_code;
    uint32_t changes, added, removed; /* summed over the entries */
    /* NULL, or the audit log's `outcome`, `disposition`, `events` and `connections`. Steps share it. */
    json_t *details;
    bool is_undone; /* an undo or rewind that still stands has reverted it, or some of it */
    bool is_undone_in_part;
    bool is_of_rewind; /* what undoes a rewind is a redo to a user, and the other way round */
    bool is_pruned;
    bool follows_damage;
};

/* They borrow from the timeline. */
struct timeline_steps {
    struct timeline_step *items; /* in the order of their first entries */
    size_t count;
};

/* `chosen` is as the timeline_choose_*() leave it, or NULL for all. The undos, redos and rewinds of a chosen
 * entry are steps too. */
void timeline_steps_make(const struct timeline *timeline, const bool *chosen, struct timeline_steps *steps);
void timeline_steps_free(struct timeline_steps *steps);
/* A new array that chooses its entries, for timeline_compose(). */
bool *timeline_step_choose(const struct timeline *timeline, const struct timeline_step *step);

/* Such as "ok", "exit 3", "timeout", "held" or "exit 1, conflict". */
struct short_text timeline_step_status(const struct timeline_step *step);
/* The client's tool, or else "run", "undo", "redo" or "rewind". */
const char *timeline_step_tool(const struct timeline_step *step);
/* Arrays as in a report, or NULL. Their texts may hold anything. */
json_t *timeline_step_events(const struct timeline_step *step);
json_t *timeline_step_connections(const struct timeline_step *step);
/* What one of its events is to a person: "refused", "held", "conflict", "limit", "push" or "note". */
const char *timeline_event_label(const struct timeline_step *step, const json_t *event);
/* A call that changed nothing, and was refused nothing. */
bool timeline_step_is_idle(const struct timeline_step *step);

/* Makes a choice of calls and edits into what still stands of them, for timeline_compose(): it adds their
 * undos and redos. Where a rewind has reverted other entries too, it takes out those that were chosen. */
void timeline_choose_standing(const struct timeline *timeline, bool *chosen);
