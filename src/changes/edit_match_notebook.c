/* Claude Code's NotebookEdit parses a notebook, changes one cell, and writes all of it again in its own
 * layout. So the versions are compared as JSON. */
#include "base/json.h"
#include "changes/edit_match.h"

#define NO_CELL SIZE_MAX

struct cell_call {
    const char *id, *mode, *type;
    const struct buffer *source;
};

static json_t *parse(const struct buffer *text, size_t flags) {
    const char *start = after_prefix(buffer_text(text), "\ufeff") ?: buffer_text(text);
    return json_loadb(start, buffer_text(text) + text->size - start, JSON_ALLOW_NUL | flags, NULL);
}

/* A source is one string, or a list of its lines. */
static void add_source(struct buffer *out, const json_t *cell) {
    const json_t *source = json_object_get(cell, "source");
    buffer_add_text(out, json_string_value(source) ?: "");
    for (size_t i = 0; i < json_array_size(source); i++)
        buffer_add_text(out, json_string_value(json_array_get(source, i)) ?: "");
}

static bool has_source(const json_t *cell, const struct buffer *wanted) {
    AUTO(buffer_free) struct buffer source = {0};
    add_source(&source, cell);
    return buffer_equals(&source, wanted);
}

static size_t count_with_source(const json_t *cells, const struct buffer *source) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(cells); i++)
        count += has_source(json_array_get(cells, i), source);
    return count;
}

static size_t find_id(const json_t *cells, const char *id) {
    for (size_t i = 0; *id && i < json_array_size(cells); i++)
        if (streq(json_get_text(json_array_get(cells, i), "id"), id))
            return i;
    return NO_CELL;
}

/* "cell-N" names a cell by its place, counted from 0. */
static size_t find_cell(const json_t *cells, const char *id) {
    const char *number = after_prefix(id, "cell-");
    size_t index = find_id(cells, id);
    if (index == NO_CELL && number && *number && !number[strspn(number, "0123456789")])
        index = strtoul(number, NULL, 10);
    return index < json_array_size(cells) ? index : NO_CELL;
}

/* The client makes the new cell's ID up, so it is taken from the file. */
static json_t *make_cell(const struct cell_call *call, const json_t *cells, const json_t *now) {
    json_t *cell = json_pack("{ss}", "cell_type", *call->type ? call->type : "code"), *each;
    size_t i;
    json_array_foreach(now, i, each) if (has_source(each, call->source) &&
                                         find_id(cells, json_get_text(each, "id")) == NO_CELL)
        json_object_set(cell, "id", json_object_get(each, "id"));
    json_object_set_new(cell, "source", json_string(""));
    json_object_set_new(cell, "metadata", json_object());
    return cell;
}

static void fill_cell(json_t *cell, const struct cell_call *call) {
    json_object_set_new(cell, "source", json_text(buffer_text(call->source)));
    if (*call->type)
        json_object_set_new(cell, "cell_type", json_text(call->type));
    if (streq(json_get_text(cell, "cell_type"), "code")) {
        json_object_set_new(cell, "execution_count", json_null());
        json_object_set_new(cell, "outputs", json_array());
    } else {
        json_object_del(cell, "execution_count");
        json_object_del(cell, "outputs");
    }
}

/* Makes the call's change in `cells`. Returns whether `now` shows that change too, or -EINVAL. */
static int change_cell(json_t *cells, const struct cell_call *call, const json_t *now) {
    AUTO(buffer_free) struct buffer old = {0};
    bool inserts = streq(call->mode, "insert");
    size_t index = find_cell(cells, call->id);
    json_t *cell = json_array_get(cells, index);
    if (!json_is_array(cells) || !(json_is_object(cell) || (inserts && !*call->id)))
        return -EINVAL;
    if (streq(call->mode, "delete")) {
        const char *id = json_get_text(cell, "id");
        add_source(&old, cell);
        bool is_gone = count_with_source(now, &old) < count_with_source(cells, &old) &&
                       (*id ? find_id(now, id) == NO_CELL : json_array_size(now) < json_array_size(cells));
        json_array_remove(cells, index);
        return is_gone && json_is_array(now);
    }
    bool is_there = count_with_source(now, call->source) > count_with_source(cells, call->source);
    if (inserts) {
        cell = make_cell(call, cells, now);
        if (json_array_insert_new(cells, index == NO_CELL ? 0 : index + 1, cell) < 0)
            return -ENOMEM;
    }
    fill_cell(cell, call);
    return is_there;
}

/* JavaScript writes 1.0 as 1. */
static bool same_json(const struct buffer *a, const struct buffer *b) {
    AUTO_JSON json_t *left = parse(a, JSON_DECODE_INT_AS_REAL);
    AUTO_JSON json_t *right = parse(b, JSON_DECODE_INT_AS_REAL);
    return json_equal(left, right);
}

int edit_match_notebook(const struct edit_match *match, struct buffer *own) {
    const struct replacement *items = match->proposal.items;
    if (!match->proposal.count)
        return -EINVAL;
    bool has_more = match->proposal.count > 1;
    struct cell_call call = {buffer_text(&items[0].old), has_more ? buffer_text(&items[1].old) : "",
                             has_more ? buffer_text(&items[1].fresh) : "", &items[0].fresh};
    AUTO_JSON json_t *notebook = parse(&match->base, 0);
    AUTO_JSON json_t *now = parse(&match->now, 0);
    int is_there = change_cell(json_object_get(notebook, "cells"), &call, json_object_get(now, "cells"));
    TRY(is_there);
    AUTO_FREE char *text = xcheck(json_dumps(notebook, JSON_INDENT(1)));
    buffer_add_text(own, text);
    if (!same_json(own, &match->now))
        return is_there || match->has_succeeded;
    buffer_truncate(own, 0);
    buffer_add(own, match->now.data, match->now.size);
    return match->has_succeeded || !same_json(own, &match->base);
}
