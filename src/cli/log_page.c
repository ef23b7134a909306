/* The page of `log --html`. All markup is in this file's literals, and all else goes through add_text(). */
#include <time.h>

#include "base/path.h"
#include "base/text.h"
#include "changes/redacted_diff.h"
#include "cli/log_html.h"
#include "cli/output.h"
#include "policy/secrets.h"

#define MAX_WITH_DIFFS (8 * MIB) /* no line of a diff starts beyond this */
#define MAX_PAGE (16 * MIB)      /* and no step beyond this */
#define MAX_LISTED 200           /* destinations, and refusals, above the timeline */
#define MAX_OPEN_ROWS 150        /* a file with more starts folded */
#define NO_ROOM "Cut here. The page has reached 8 MiB, and shows no more of this diff."

extern const char log_page_style[];

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n";

/* Controls, and what Unicode has a browser draw as nothing: among those are the marks of direction. */
static bool is_invisible(uint32_t point) {
    static const uint32_t ranges[][2] = {
        {0, 8},           {0xa, 0x1f},      {0x7f, 0x9f},       {0xad, 0xad},       {0x34f, 0x34f},
        {0x61c, 0x61c},   {0x115f, 0x1160}, {0x17b4, 0x17b5},   {0x180b, 0x180f},   {0x200b, 0x200f},
        {0x2028, 0x202e}, {0x2060, 0x206f}, {0x3164, 0x3164},   {0xfe00, 0xfe0f},   {0xfeff, 0xfeff},
        {0xffa0, 0xffa0}, {0xfff0, 0xffff}, {0x1bca0, 0x1bca3}, {0x1d173, 0x1d17a}, {0xe0000, 0xe0fff}};
    FOR_TABLE(range, ranges)
        if (point <= (*range)[1])
            return point >= (*range)[0];
    return false;
}

static void add_text(struct buffer *out, const char *raw) {
    AUTO(buffer_free) struct buffer text = {0};
    secrets_hide(&text, raw);
    out->failed |= text.failed;
    for (size_t at = 0, length; at < text.size; at += length ?: 1) {
        uint32_t point;
        length = utf8_decode(text.data + at, text.size - at, &point);
        if (!length)
            buffer_addf(out, "<mark>\\x%02x</mark>", (uint8_t)text.data[at]);
        else if (is_invisible(point))
            buffer_addf(out, "<mark>U+%04X</mark>", point);
        else if (point < 0x80 && strchr("&<>\"'", (int)point))
            buffer_addf(out, "&#%u;", point);
        else
            buffer_add(out, text.data + at, length);
    }
}

static void add_between(struct buffer *out, const char *opening, const char *text, const char *closing) {
    buffer_add_text(out, opening);
    add_text(out, text);
    buffer_add_text(out, closing);
}

static void add_note(struct buffer *out, const char *text) {
    add_between(out, "<p class=\"note\">", text, "</p>\n");
}

static struct short_text format_time(int64_t time, const char *format) {
    struct short_text shown = {""};
    struct tm parts;
    if (gmtime_r(&(time_t){time / SECOND}, &parts))
        strftime(shown.text, sizeof shown.text, format, &parts);
    return shown;
}

static void add_counts(struct buffer *out, uint64_t added, uint64_t removed) {
    if (added || removed)
        buffer_addf(out,
                    " <span><span class=\"good\">+%ju</span>&nbsp;<span class=\"bad\">−%ju</span></span>",
                    (uintmax_t)added, (uintmax_t)removed);
}

static void add_path(struct buffer *out, const struct manifest *manifest, uint32_t index) {
    AUTO_FREE char *path = manifest_shown_path(manifest, index);
    add_between(out, "<code>", path ?: "?",
                entry_is_directory(&manifest->items[index]) ? "/</code>" : "</code>");
}

static void add_file_title(struct buffer *out, const struct manifest *manifest, const struct diff_row *file) {
    const struct entry *entry = &manifest->items[file->entry];
    mode_t old = portable_mode(entry->before.mode), new = entry->after.mode;
    if (entry->peer != NO_ENTRY) {
        add_path(out, manifest, entry->peer);
        buffer_add_text(out, " → ");
    }
    add_path(out, manifest, file->entry);
    buffer_addf(out, " <span class=\"dim\">%s", change_kind_names[change_kind(manifest, file->entry)]);
    if (S_ISLNK(new ?: old))
        buffer_add_text(out, ", link");
    else if (old && new &&old != new)
        buffer_addf(out, ", %o → %o", old & 07777, new & 07777);
    else if (!old && S_ISREG(new) && new &S_IXUSR)
        buffer_add_text(out, ", executable");
    buffer_add_text(out, "</span>");
    add_counts(out, file->lines[AFTER], file->lines[BEFORE]);
}

static void add_row(struct buffer *out, const struct diff_row *row) {
    if (row->kind < DIFF_CONTEXT) {
        add_between(out, "<tr class=\"remark\"><td colspan=\"4\">", row->kind == DIFF_HUNK ? "…" : row->text,
                    "</td></tr>\n");
        return;
    }
    bool is_added = row->kind == DIFF_ADDED, is_removed = row->kind == DIFF_REMOVED;
    buffer_addf(out, "<tr%s><th>%.0u</th><th>%.0u</th><th>%s</th>",
                is_added     ? " class=\"added\""
                : is_removed ? " class=\"removed\""
                             : "",
                row->lines[BEFORE], row->lines[AFTER],
                is_added     ? "+"
                : is_removed ? "−"
                             : "");
    add_between(out, "<td>", row->text, "");
    if (row->cut)
        buffer_addf(out, "<mark>Cut here. Bytes left out: %u.</mark>", row->cut);
    buffer_add_text(out, "</td></tr>\n");
}

/* The file's rows end before `end`. */
static void add_file(struct buffer *out, const struct manifest *manifest, const struct diff_row *file,
                     const struct diff_row *end) {
    if (end == file + 1 || file[1].kind == DIFF_NOTE) {
        buffer_add_text(out, "<div class=\"file\">");
        add_file_title(out, manifest, file);
        add_between(out, " <span class=\"warn\">", end == file + 1 ? "" : file[1].text, "</span></div>\n");
        return;
    }
    buffer_addf(out, "<details class=\"file\"%s><summary>", end - file > MAX_OPEN_ROWS ? "" : " open");
    add_file_title(out, manifest, file);
    buffer_add_text(out, "</summary>\n<table class=\"diff\">\n");
    while (++file < end && out->size < MAX_WITH_DIFFS)
        add_row(out, file);
    buffer_add_text(out, "</table></details>\n");
    if (file < end)
        add_note(out, NO_ROOM);
}

static int add_diff(struct buffer *out, const struct timeline *timeline, const struct timeline_step *step,
                    const char *home, struct error *error) {
    AUTO(changes_free) struct changes changes = {0};
    AUTO(timeline_gaps_free) struct timeline_gaps gaps = {0};
    AUTO(redacted_diff_free) struct redacted_diff diff = {0};
    AUTO_FREE bool *chosen = timeline_step_choose(timeline, step);
    TRY(timeline_compose(timeline, chosen, &changes, &gaps, error)
            ?: redacted_diff_make(&changes, home, &diff, error));
    if (gaps.count)
        add_note(
            out,
            "Something else changed some of these files while this step ran, and the diff includes that.");
    for (size_t first = 0, end; first < diff.count; first = end) {
        for (end = first + 1; end < diff.count && diff.items[end].kind > DIFF_OMITTED;)
            end++;
        if (diff.items[first].kind == DIFF_FILE)
            add_file(out, &changes.manifest, diff.items + first, diff.items + end);
        else
            add_between(out, "<p class=\"dim\">", diff.items[first].text, "</p>\n");
    }
    return 0;
}

static json_int_t number_in(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static void add_connection(struct buffer *out, const json_t *row) {
    json_int_t count = number_in(row, "count");
    add_between(out, "<li><span class=\"tag good\">connected</span> <code>",
                json_get_text(row, "destination"), "</code>");
    buffer_addf(out, " <span class=\"dim\">%lld time%s: %lld bytes sent, %lld received</span></li>\n", count,
                plural(count), number_in(row, "bytes_sent"), number_in(row, "bytes_received"));
}

/* With a link to its step, unless that is 0. */
static void add_event(struct buffer *out, const char *label, const json_t *event, size_t step) {
    buffer_addf(out, "<li><span class=\"tag %s\">%s</span> ",
                streq(label, "note")      ? "dim"
                : streq(label, "refused") ? "bad"
                                          : "warn",
                label);
    add_between(out, "<code>", json_get_text(event, "detail"), "</code>");
    if (number_in(event, "count") > 1)
        buffer_addf(out, " <span class=\"dim\">%lld times</span>", number_in(event, "count"));
    if (step)
        buffer_addf(out, " <a href=\"#step-%zu\">step&nbsp;%zu</a>", step, step);
    buffer_add_text(out, "</li>\n");
}

static void add_step_head(struct buffer *out, const struct timeline_step *step, size_t number) {
    AUTO(strings_free) struct strings lines = {0};
    struct short_text status = timeline_step_status(step);
    buffer_addf(
        out, "<section class=\"step\" id=\"step-%zu\"><header><a href=\"#step-%zu\">%zu</a> <time>%s</time>",
        number, number, number, format_time(step->first->time, "%b %e, %T").text);
    add_between(out, " <b>", timeline_step_tool(step), "</b>");
    add_between(out, streq(status.text, "ok") ? " <span class=\"tag good\">" : " <span class=\"tag bad\">",
                status.text, "</span>");
    if (step->is_undone)
        buffer_addf(out, " <span class=\"tag warn\">%sundone</span>",
                    step->is_undone_in_part ? "partly " : "");
    add_counts(out, step->added, step->removed);
    add_between(out, " <code>", step->first->id, "</code></header>\n");
    log_command_lines(step, &lines);
    FOR_EACH(line, &lines)
        add_between(out, line == lines.items ? "<pre>" : "\n", *line, "");
    buffer_add_text(out, lines.count ? "</pre>\n" : "");
}

static void add_step(struct buffer *out, const struct timeline *timeline, const struct timeline_step *step,
                     size_t number, const char *home) {
    const json_t *item;
    struct error error;
    size_t i;
    if (step->follows_damage)
        add_note(out, "A record of the history before this step is damaged, and is missing here.");
    add_step_head(out, step, number);
    if (json_array_size(timeline_step_events(step)) || json_array_size(timeline_step_connections(step))) {
        buffer_add_text(out, "<ul>\n");
        json_array_foreach(timeline_step_events(step), i, item)
            add_event(out, timeline_event_label(step, item), item, 0);
        json_array_foreach(timeline_step_connections(step), i, item) add_connection(out, item);
        buffer_add_text(out, "</ul>\n");
    }
    if (step->changes && out->size > MAX_WITH_DIFFS) {
        add_note(out, NO_ROOM);
    } else if (step->changes && add_diff(out, timeline, step, home, &error) < 0) {
        say("step %zu has no diff: %s", number, error.text);
        add_between(out, "<p class=\"note\">The diff cannot be shown: <code>", error.text, "</code></p>\n");
    }
    buffer_add_text(out, "</section>\n");
}

static void add_timeline(struct buffer *out, const struct timeline *timeline,
                         const struct timeline_steps *steps, const char *home) {
    size_t done = 0;
    buffer_add_text(out, "<h2>Timeline</h2>\n");
    while (done < steps->count && out->size < MAX_PAGE) {
        size_t idle = 0;
        while (done + idle < steps->count && timeline_step_is_idle(&steps->items[done + idle]))
            idle++;
        if (idle)
            buffer_addf(out, "<details class=\"idle\"><summary>%zu call%s that changed nothing</summary>\n",
                        idle, plural(idle));
        for (size_t end = done + (idle ?: 1); done < end && out->size < MAX_PAGE; done++)
            add_step(out, timeline, &steps->items[done], done + 1, home);
        buffer_add_text(out, idle ? "</details>\n" : "");
        if (out->failed)
            return;
    }
    if (done < steps->count)
        add_note(out, short_format("Cut here, at 16 MiB. Steps left out: %zu.", steps->count - done).text);
}

static void end_list(struct buffer *out, size_t count) {
    if (!count)
        buffer_add_text(out, "<li class=\"dim\">None.</li>\n");
    if (count > MAX_LISTED)
        buffer_addf(out, "<li class=\"note\">Cut here. The timeline has %zu more.</li>\n",
                    count - MAX_LISTED);
    buffer_add_text(out, "</ul>\n");
}

static void add_all_refusals(struct buffer *out, const struct timeline_steps *steps) {
    const json_t *event;
    size_t i, count = 0;
    buffer_add_text(out, "<h2>Pushes, refusals and holds</h2>\n<ul id=\"refusals\">\n");
    FOR_EACH(step, steps)
        json_array_foreach(timeline_step_events(step), i, event) {
            const char *label = timeline_event_label(step, event);
            if (!streq(label, "note") && count++ < MAX_LISTED)
                add_event(out, label, event, step - steps->items + 1);
        }
    end_list(out, count);
}

static void add_all_connections(struct buffer *out, const struct timeline_steps *steps) {
    static const char *const summed[] = {"count", "bytes_sent", "bytes_received"};
    AUTO_JSON json_t *totals = xcheck(json_object());
    const char *name;
    json_t *row;
    size_t i, count = 0;
    FOR_EACH(step, steps)
        json_array_foreach(timeline_step_connections(step), i, row) {
            json_t *total = json_object_get(totals, name = json_get_text(row, "destination"));
            if (!total)
                out->failed |= json_set(totals, name, json_copy(row)) < 0;
            else
                FOR_TABLE(key, summed)
                    out->failed |= json_set(total, *key,
                                            json_integer(number_in(total, *key) + number_in(row, *key))) < 0;
        }
    buffer_add_text(out, "<h2>Connections</h2>\n<ul id=\"connections\">\n");
    json_object_foreach(totals, name, row) {
        if (count++ < MAX_LISTED)
            add_connection(out, row);
    }
    end_list(out, count);
}

static void add_facts(struct buffer *out, const struct timeline_steps *steps) {
    const struct timeline_entry *first = steps->items[0].first, *last = steps->items[steps->count - 1].first;
    size_t changing = 0;
    FOR_EACH(step, steps)
        changing += step->changes > 0;
    add_between(out, "<dl>\n<dt>Client</dt><dd>", first->client, "</dd>\n");
    add_between(out, "<dt>Conversation</dt><dd><code>", first->conversation, "</code></dd>\n");
    buffer_addf(out, "<dt>From</dt><dd>%s UTC</dd>\n<dt>To</dt><dd>%s UTC</dd>\n",
                format_time(first->time, "%F %T").text, format_time(last->time, "%F %T").text);
    buffer_addf(out, "<dt>Steps</dt><dd>%zu, of which %zu changed files</dd>\n</dl>\n", steps->count,
                changing);
}

void log_page_add(struct buffer *out, const struct timeline *timeline, const struct timeline_steps *steps,
                  const char *home) {
    buffer_addf(out, "%s<style>\n%s</style>\n<title>What the agent did</title>\n</head>\n<body>\n", head,
                log_page_style);
    add_between(out, "<h1>What the agent did in <bdi>", path_last_name(timeline->workspace), "</bdi></h1>\n");
    add_facts(out, steps);
    add_all_refusals(out, steps);
    add_all_connections(out, steps);
    add_timeline(out, timeline, steps, home);
    buffer_add_text(
        out, "<footer>Written by specjail. Times are UTC. Secrets that it recognised are replaced, as by "
             "[secret]. A mark such as <mark>U+202E</mark> stands for a character that would not be "
             "seen.</footer>\n</body>\n</html>\n");
}
