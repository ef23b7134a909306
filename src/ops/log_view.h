/* A part of a workspace's history, chosen and made ready for `log`, `diff` and the MCP tools. */
#pragma once

#include "changes/timeline_steps.h"

#define LOG_VIEW_VERSION 1

/* Each member but the state may be missing, but without a workspace there must be a whole ID. */
struct log_query {
    const struct state *state;
    const char *workspace;
    const char *conversation; /* the start of its name, or TIMELINE_LATEST */
    const char *id;           /* or its start */
    /* Entries that it rejects are treated as if they were not there. Those that revert others go with them.
     */
    bool (*admits)(const void *context, const struct timeline_entry *entry);
    const void *context;
};

struct log_view {
    struct timeline timeline;
    bool *chosen;
    const struct timeline_entry *first; /* that was chosen, or NULL */
    struct timeline_steps steps;
};

/* -ENOENT if the history does not have the ID or the conversation. */
int log_view_open(struct log_view *view, const struct log_query *query, struct error *error);
void log_view_free(struct log_view *view);
/* Keeps the `last` steps, or all for 0, that changed something at or below one of the canonical `paths`, if
 * there are any. */
int log_view_narrow(struct log_view *view, const struct strings *paths, size_t last, struct error *error);

/* What the chosen entries changed. With `is_net`, their undos count too. Others' edits in between are taken
 * out, and `mixed` gets each path where that fails. */
int log_view_changes(struct log_view *view, bool is_net, struct changes *changes, struct strings *mixed,
                     struct error *error);
/* Drops the files whose contents the history has not, which would spoil a patch, and adds their paths. */
void log_drop_unstored(struct changes *changes, struct strings *paths);
/* Drops the changes that are not chosen, but for the other end of a rename. */
void log_drop_others(struct manifest *manifest, const bool *chosen);

/* A call's shell text as it was typed, but on one line; or else the command. */
void log_add_command(struct buffer *out, const struct timeline_step *step);
/* The same in its own lines, with its tabs. */
void log_command_lines(const struct timeline_step *step, struct strings *lines);
/* Appends a step as a line of JSON. */
void log_add_json(struct buffer *out, const struct log_view *view, const struct timeline_step *step);
/* Every change, as in a report. With `counts`, a text file has `added` and `removed` too. NULL without
 * memory. */
json_t *log_list_changes(struct changes *changes, bool counts);
