#include <ctype.h>

#include "base/path.h"
#include "changes/kept.h"
#include "cli/log.h"
#include "cli/log_html.h"
#include "cli/output.h"
#include "sandbox/audit.h"

#define MAX_COMMAND 200
#define MAX_CHANGES_SHOWN 5

void log_add_connection(struct buffer *out, const json_t *row) {
    const char *address = json_get_text(row, "address");
    json_int_t count = json_integer_value(json_object_get(row, "count"));
    add_safe_line(out, "    connected %s%s%s, %lld time%s: %lld bytes sent, %lld received",
                  json_get_text(row, "destination"), *address ? " at " : "", address, count, plural(count),
                  json_integer_value(json_object_get(row, "bytes_sent")),
                  json_integer_value(json_object_get(row, "bytes_received")));
}

static void add_changes(struct buffer *out, const json_t *changes, size_t most, size_t total) {
    size_t shown = MIN(json_array_size(changes), most);
    for (size_t i = 0; i < shown; i++) {
        const json_t *change = json_array_get(changes, i);
        const json_t *whole = most == SIZE_MAX ? change : NULL;
        const char *root = json_get_text(whole, "root"), *from = json_get_text(whole, "from");
        add_safe_line(out, "    %s %s%s%s%s%s", json_get_text(change, "kind"), root, *root ? "/" : "",
                      json_get_text(change, "path"), *from ? " from " : "", from);
    }
    if (shown && total > shown)
        add_safe_line(out, "    ... and %zu more", total - shown);
}

static void add_requests(struct buffer *out, const json_t *record, size_t most) {
    const json_t *requests = json_object_get(record, "requests");
    size_t shown = MIN(json_array_size(requests), most);
    size_t total =
        json_array_size(requests) + json_integer_value(json_object_get(record, "requests_omitted"));
    for (size_t i = 0; i < shown; i++) {
        const json_t *row = json_array_get(requests, i);
        json_int_t status = json_integer_value(json_object_get(row, "status"));
        add_safe_line(out, "    %s %s%s: %s", json_get_text(row, "method"), json_get_text(row, "host"),
                      json_get_text(row, "path"), status ? short_format("%lld", status).text : "no response");
    }
    if (total > shown)
        add_safe_line(out, "    ... and %zu more request%s", total - shown, plural(total - shown));
}

static void add_details(struct buffer *out, const json_t *record, size_t most) {
    const json_t *item;
    size_t i;
    if (*json_get_text(record, "client"))
        add_safe_line(out, "    called by %s, as %s", json_get_text(record, "client"),
                      json_get_text(record, "tool"));
    if (*json_get_text(record, "host"))
        add_safe_line(out, "    host %s", json_get_text(record, "host"));
    add_changes(out, json_object_get(record, "files"), SIZE_MAX, 0);
    add_changes(out, json_object_get(record, "changes"), most,
                json_integer_value(json_object_get(record, "change_count")));
    json_array_foreach(json_object_get(record, "events"), i, item)
        add_safe_line(out, "    %s: %s", json_get_text(item, "kind"), json_get_text(item, "detail"));
    json_array_foreach(json_object_get(record, "connections"), i, item) log_add_connection(out, item);
    add_requests(out, record, most);
    json_array_foreach(json_object_get(record, "unmask"), i, item)
        add_safe_line(out, "    unmasked %s", json_string_value(item) ?: "");
}

static void add_record(struct buffer *out, const json_t *record, size_t most) {
    const char *command = json_get_text(record, "command"), *outcome = json_get_text(record, "outcome");
    char ending[64] = "";
    if (*outcome)
        snprintf(ending, sizeof ending, "%s %lld, ", outcome,
                 json_integer_value(json_object_get(record, "exit_code")));
    add_safe_line(out, "%.19sZ  %s  %-7s  %s%s  %s%s%.*s%s", json_get_text(record, "time"),
                  json_get_text(record, "id"), json_get_text(record, "action"), ending,
                  json_get_text(record, "disposition"), json_get_text(record, "workspace"),
                  *command ? ": " : "", MAX_COMMAND, command, strlen(command) > MAX_COMMAND ? "..." : "");
    add_details(out, record, most);
}

/* Newest first, up to `last` unless that is 0. A line that a crash cut short, or filled with zeros, is passed
 * over. */
static json_t *select_records(const struct buffer *lines, const char *id, size_t last) {
    AUTO_JSON json_t *records = json_array();
    for (size_t end = lines->size, start; end && (!last || json_array_size(records) < last);
         end = start - !!start) {
        for (start = end; start && lines->data[start - 1] && lines->data[start - 1] != '\n';)
            start--;
        if (start == end || (id && !memmem(lines->data + start, end - start, id, strlen(id))))
            continue;
        AUTO_JSON json_t *record = json_loadb(lines->data + start, end - start, 0, NULL);
        if (json_is_object(record) && (!id || streq(json_get_text(record, "id"), id)) &&
            json_append(records, TAKE(record)) < 0)
            return NULL;
    }
    return TAKE(records);
}

static int list_files(struct log_view *view, json_t **files, struct error *error) {
    AUTO(changes_free) struct changes changes = {0};
    TRY(timeline_compose(&view->timeline, view->chosen, &changes, NULL, error));
    return (*files = log_list_changes(&changes, false)) ? 0 : out_of_memory(error);
}

static int show_step(struct invocation *invocation, const char *id, struct error *error) {
    AUTO(log_view_free) struct log_view view = {0};
    AUTO(buffer_free) struct buffer out = {0};
    AUTO_JSON json_t *files = NULL;
    int result = log_open(invocation, id, &view, error);
    if (result == -ENOENT)
        return refuse(error, "the audit log has no run with the ID '%s', nor has the history", id);
    TRY(result ?: list_files(&view, &files, error));
    if (!invocation->arguments.json) {
        log_add_timeline(&out, &(struct timeline_steps){view.steps.items, 1}, true);
        add_changes(&out, files, SIZE_MAX, 0);
        return print(&out, error);
    }
    log_add_json(&out, &view, view.steps.items);
    AUTO_JSON json_t *step = json_loads(buffer_text(&out), 0, NULL);
    return print_json(json_set(step, "files", TAKE(files)) < 0 ? NULL : step, error);
}

/* A record has room for only some changes. A run that is kept, or has landed, has them all elsewhere. */
static json_t *find_files(struct invocation *invocation, const char *id) {
    AUTO(log_view_free) struct log_view view = {0};
    AUTO(changes_free) struct changes changes = {0};
    json_t *files = NULL;
    struct error error;
    if (kept_open(&invocation->state, id, false, &changes, &error) == 0) {
        FOR_EACH(entry, &changes.manifest)
            entry->flags &= ~LANDED;
        return log_list_changes(&changes, false);
    }
    int result = log_open(invocation, id, &view, &error) ?: list_files(&view, &files, &error);
    if (result < 0 && result != -ENOENT)
        say("the list of files may be incomplete: %s", error.text);
    if (!json_array_size(files))
        json_decref(TAKE(files));
    return files;
}

static int show_audit(struct invocation *invocation, const char *id, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(buffer_free) struct buffer lines = {0}, out = {0};
    CHECK(audit_read(&invocation->state, &lines), error, "cannot read the audit log in %s",
          invocation->state.path);
    AUTO_JSON json_t *records = select_records(&lines, id, arguments->last);
    size_t count = json_array_size(records);
    if (!records)
        return out_of_memory(error);
    if (id && !count)
        return show_step(invocation, id, error);
    json_t *files = id ? find_files(invocation, id) : NULL;
    if (files && json_set(json_array_get(records, count - 1), "files", files) < 0)
        return out_of_memory(error);
    while (count--) {
        if (arguments->json)
            json_add_line(&out, json_array_get(records, count));
        else
            add_record(&out, json_array_get(records, count), files ? 0 : id ? SIZE_MAX : MAX_CHANGES_SHOWN);
    }
    TRY(print(&out, error));
    if (!id && out.size && !arguments->json && isatty(STDOUT_FILENO))
        say("this is the audit log; 'specjail log --conversation' shows the agent's timeline, and -w DIR a "
            "workspace's");
    return 0;
}

/* As it is spelt and as its links lead. From outside the workspace, also as the summary would spell it. */
static int add_path(const char *workspace, const char *given, struct strings *paths, struct error *error) {
    AUTO_FREE char *in_workspace = path_join(workspace, given);
    const char *const readings[] = {given, given, in_workspace};
    bool is_inside = false;
    for (size_t i = 0; i < COUNT(readings); i++) {
        AUTO(resolved_free) struct resolved place = {0};
        int result = *given
                         ? path_resolve_in(readings[i], i == 1 ? read_host_link : read_no_link, NULL, &place)
                         : -ENOENT;
        CHECK(i ? 0 : result, error, "cannot resolve '%s'", given);
        if (result == 0) {
            strings_add(paths, place.path);
            is_inside = path_below(place.path, workspace);
        }
        if (i == 1 && (*given == '/' || is_inside))
            break;
    }
    return 0;
}

static int show_timeline(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(log_view_free) struct log_view view = {0};
    AUTO(strings_free) struct strings paths = {0};
    AUTO(buffer_free) struct buffer out = {0};
    TRY(log_open(invocation, NULL, &view, error));
    FOR_EACH(operand, &arguments->operands)
        TRY(add_path(view.timeline.workspace, *operand, &paths, error));
    TRY(log_view_narrow(&view, &paths, arguments->last, error));
    if (paths.count && !view.steps.count)
        return refuse(error, "%s of %s has no run with the ID '%s', and no change at %s",
                      arguments->conversation ? "that conversation" : "the history", view.timeline.workspace,
                      arguments->operands.items[0],
                      arguments->operands.count > 1 ? "those paths" : "that path");
    if (!arguments->json)
        log_add_timeline(&out, &view.steps, arguments->all);
    for (size_t i = 0; arguments->json && i < view.steps.count; i++)
        log_add_json(&out, &view, &view.steps.items[i]);
    if (!view.steps.count && !arguments->json)
        say("the history of %s is empty", view.timeline.workspace);
    return print(&out, error);
}

/* An ID or its start, unless a file has that name. */
static bool is_id(const char *word) {
    return id_is_valid(word) || (isdigit((unsigned char)*word) && !strpbrk(word, "/.") &&
                                 faccessat(AT_FDCWD, word, F_OK, AT_SYMLINK_NOFOLLOW) < 0);
}

int log_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    const struct strings *operands = &arguments->operands;
    bool is_timeline = flag_is_given(arguments, "workspace") || arguments->conversation || arguments->all;
    const char *id =
        operands->count && !arguments->conversation && is_id(operands->items[0]) ? operands->items[0] : NULL;
    if (arguments->report)
        return log_html_main(invocation, error);
    if (id && operands->count > 1)
        return refuse(error, "unexpected argument '%s'; log takes one ID, or paths", operands->items[1]);
    if (id)
        return is_timeline ? show_step(invocation, id, error) : show_audit(invocation, id, error);
    return is_timeline || operands->count ? show_timeline(invocation, error)
                                          : show_audit(invocation, NULL, error);
}
