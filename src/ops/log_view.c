#include "ops/log_view.h"

#include <time.h>

#include "base/path.h"
#include "base/text.h"
#include "changes/line_counts.h"
#include "changes/merge.h"
#include "changes/timeline_own.h"
#include "ops/log_secrets.h"
#include "sandbox/report.h"

/* Leaves the others no name by which they could be chosen, or appear in a message. */
static void admit(struct timeline *timeline, const struct log_query *query) {
    FOR_EACH(entry, timeline)
        if (!entry->reverts.count && !query->admits(query->context, entry))
            *entry->id = *entry->conversation = '\0';
}

int log_view_open(struct log_view *view, const struct log_query *query, struct error *error) {
    struct timeline *timeline = &view->timeline;
    TRY(query->workspace ? timeline_read(query->state, query->workspace, timeline, error)
                         : timeline_read_by_id(query->state, query->id, timeline, error));
    view->chosen = xcalloc(timeline->count + 1, sizeof *view->chosen);
    if (query->admits)
        admit(timeline, query);
    if (query->id || query->conversation) {
        int first = query->id
                        ? timeline_choose_id(timeline, query->id, view->chosen, error)
                        : timeline_choose_conversation(timeline, query->conversation, view->chosen, error);
        TRY(first);
        view->first = &timeline->items[first];
        if (query->admits && view->first->reverts.count)
            return refuse(error, "%s is the user's own rewind", view->first->id);
    } else {
        for (size_t i = 0; i < timeline->count; i++)
            view->chosen[i] = !query->admits || (*timeline->items[i].id && !timeline->items[i].reverts.count);
    }
    timeline_steps_make(timeline, view->chosen, &view->steps);
    return 0;
}

void log_view_free(struct log_view *view) {
    timeline_steps_free(&view->steps);
    timeline_free(&view->timeline);
    free(view->chosen);
    *view = (struct log_view){0};
}

static bool changes_path(const struct manifest *manifest, const char *path) {
    uint32_t top = manifest_find(manifest, path, NULL);
    for (uint32_t index = top; top != NO_ENTRY && index < manifest->items[top].end; index++)
        if (manifest->items[index].action != ACTION_SKIP &&
            (change_kind(manifest, index) || manifest->items[index].peer != NO_ENTRY))
            return true;
    return false;
}

/* Gives 1 if it does. */
static int touches(const struct timeline *timeline, const struct timeline_step *step,
                   const struct strings *paths, struct error *error) {
    FOR_EACH(index, &step->entries) {
        AUTO(changes_free) struct changes changes = {0};
        if (!timeline->items[*index].changes || timeline->items[*index].is_pruned)
            continue;
        TRY(timeline_load(timeline, *index, &changes, error));
        FOR_EACH(path, paths)
            if (changes_path(&changes.manifest, *path))
                return 1;
    }
    return 0;
}

int log_view_narrow(struct log_view *view, const struct strings *paths, size_t last, struct error *error) {
    struct timeline_steps *steps = &view->steps;
    size_t start = steps->count; /* those that stay gather at the end */
    for (size_t i = steps->count; i-- && (!last || steps->count - start < last);) {
        struct timeline_step step = steps->items[i];
        int stays = paths->count ? touches(&view->timeline, &step, paths, error) : 1;
        TRY(stays);
        if (stays) {
            steps->items[i] = steps->items[--start];
            steps->items[start] = step;
        }
    }
    struct timeline_steps all = *steps;
    *steps = (struct timeline_steps){0};
    for (size_t i = start; i < all.count; i++)
        *LIST_ADD(steps) = all.items[i];
    all.count = start;
    timeline_steps_free(&all);
    return 0;
}

int log_view_changes(struct log_view *view, bool is_net, struct changes *changes, struct strings *mixed,
                     struct error *error) {
    AUTO(timeline_gaps_free) struct timeline_gaps gaps = {0};
    if (is_net)
        timeline_choose_standing(&view->timeline, view->chosen);
    int result = timeline_compose(&view->timeline, view->chosen, changes, &gaps, error)
                     ?: timeline_keep_own(&view->timeline, view->chosen, &gaps, changes, mixed, error)
 ?: log_hide_secrets(&view->timeline, view->chosen, changes, true, error);
    return result == -ENOENT ? -EBADMSG : result;
}

static bool is_stored(const struct changes *changes, uint32_t index, enum side side) {
    const struct stored_version *stored = &changes->stored[index][side];
    return !S_ISREG(version_on(&changes->manifest.items[index], side)->mode) ||
           (stored->path && !stored->is_borrowed);
}

void log_drop_unstored(struct changes *changes, struct strings *paths) {
    for (uint32_t index = 0; index < changes->manifest.count; index++) {
        struct entry *entry = &changes->manifest.items[index];
        if (entry->flags & SAME_CONTENT || !change_kind(&changes->manifest, index) ||
            (is_stored(changes, index, BEFORE) && is_stored(changes, index, AFTER)))
            continue;
        AUTO_FREE char *path = manifest_full_path(&changes->manifest, index);
        /* git's objects are in no patch anyway. */
        if (strstr(path, "/.git/"))
            continue;
        strings_take(paths, manifest_shown_path(&changes->manifest, index));
        entry->flags |= LANDED;
    }
}

void log_drop_others(struct manifest *manifest, const bool *chosen) {
    FOR_EACH(entry, manifest)
        if (!chosen[entry - manifest->items] && (entry->peer == NO_ENTRY || !chosen[entry->peer]))
            entry->flags |= LANDED;
}

static void add_command(struct buffer *out, const struct timeline_step *step, bool keeps_layout) {
    const char *command = step->first->command;
    const char *word = after_prefix(command, "/bin/bash -c ") ?: after_prefix(command, "/bin/sh -c ");
    size_t start = out->size;
    if (word && !strpbrk(word, " '")) {
        buffer_add_text(out, word);
        return;
    }
    /* The reverse of text_add_shell_word(), except that escapes for control characters stay. */
    bool escapes = word && *word == '$';
    for (const char *at = word && word[escapes] == '\'' ? word + escapes + 1 : ""; *at; at++) {
        if (*at == '\'' && !at[1])
            return;
        if (*at == '\'' && !after_prefix(at, "'\\''"))
            break;
        if (keeps_layout && escapes && *at == '\\' && (at[1] == 'n' || at[1] == 't')) {
            buffer_put_u8(out, *++at == 'n' ? '\n' : '\t');
            continue;
        }
        at += *at == '\'' ? 3 : escapes && *at == '\\' && (at[1] == '\'' || at[1] == '\\');
        buffer_put_u8(out, *at);
    }
    buffer_truncate(out, start);
    buffer_add_text(out, command);
}

void log_add_command(struct buffer *out, const struct timeline_step *step) {
    add_command(out, step, false);
}

void log_command_lines(const struct timeline_step *step, struct strings *lines) {
    AUTO(buffer_free) struct buffer text = {0};
    add_command(&text, step, true);
    for (char *rest = text.data; rest && *rest;)
        strings_add(lines, strsep(&rest, "\n"));
}

/* Takes `value` over. */
static void add_value(struct buffer *out, json_t *value) {
    if (value && json_add_line(out, value) == 0)
        buffer_truncate(out, out->size - 1);
    else
        out->failed = true;
    json_decref(value);
}

/* Building an object for each step would take most of the time of a long log. */
static void add_text(struct buffer *out, const char *key, const char *text) {
    const char *end = text;
    while (*end >= ' ' && *end <= '~' && *end != '"' && *end != '\\')
        end++;
    buffer_addf(out, *end ? ", \"%s\": " : ", \"%s\": \"%s\"", key, text);
    if (*end)
        add_value(out, json_text(text));
}

static void add_array(struct buffer *out, const char *key, json_t *array) {
    buffer_addf(out, ", \"%s\": %s", key, json_array_size(array) ? "" : "[]");
    if (json_array_size(array))
        add_value(out, json_incref(array));
}

void log_add_json(struct buffer *out, const struct log_view *view, const struct timeline_step *step) {
    const struct timeline_entry *entry = step->first;
    char seconds[32];
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&(time_t){entry->time / SECOND}, &(struct tm){0}));
    buffer_addf(out, "{\"version\": %d, \"time\": \"%s.%03dZ\"", LOG_VIEW_VERSION, seconds,
                (int)(entry->time % SECOND / MILLISECOND));
    add_text(out, "id", entry->id);
    add_text(out, "kind",
             step->is_of_rewind
                 ? timeline_step_tool(step)
                 : timeline_kind_names[entry->kind == TIMELINE_CALL && step->changes ? TIMELINE_COMMIT
                                                                                     : entry->kind]);
    add_text(out, "workspace", view->timeline.workspace);
    add_text(out, "conversation", entry->conversation);
    add_text(out, "client", entry->client);
    add_text(out, "tool", timeline_step_tool(step));
    add_text(out, "command", entry->command);
    add_text(out, "status", timeline_step_status(step).text);
    buffer_addf(
        out, ", \"exit_code\": %d, \"change_count\": %u, \"added\": %u, \"removed\": %u, \"undone\": %s",
        step->exit_code, step->changes, step->added, step->removed, step->is_undone ? "true" : "false");
    add_array(out, "events", timeline_step_events(step));
    add_array(out, "connections", timeline_step_connections(step));
    buffer_add_text(out, "}\n");
}

static int count_lines(struct changes *changes, json_t *change) {
    const struct manifest *manifest = &changes->manifest;
    const char *root = json_get_text(change, "root");
    AUTO_FREE char *path = path_join(*root ? root : manifest->items[0].name, json_get_text(change, "path"));
    AUTO(buffer_free) struct buffer before = {0}, after = {0};
    uint32_t index = manifest_find(manifest, path, NULL), added = 0, removed = 0;
    if (index == NO_ENTRY || change_kind(manifest, index) > CHANGE_DELETED)
        return 0;
    for (enum side side = BEFORE; side <= AFTER; side++) {
        struct buffer *text = side == BEFORE ? &before : &after;
        mode_t mode = version_on(&manifest->items[index], side)->mode;
        if (mode && (!S_ISREG(mode) || changes_read_shown(changes, index, side, text, MERGE_MAX_FILE) < 0 ||
                     is_binary(text)))
            return 0;
    }
    line_counts_add(&before, &after, &added, &removed);
    return json_set(change, "added", json_integer(added))
               ?: json_set(change, "removed", json_integer(removed));
}

json_t *log_list_changes(struct changes *changes, bool counts) {
    AUTO_JSON json_t *list = report_changes(&changes->manifest, SIZE_MAX, &(bool){false});
    for (size_t i = 0; counts && i < json_array_size(list); i++)
        if (count_lines(changes, json_array_get(list, i)) < 0)
            return NULL;
    return TAKE(list);
}
