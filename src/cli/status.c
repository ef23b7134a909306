/* `status` shows all that specjail has going or keeps. `stop` ends a background call. */
#include "agents/clients.h"
#include "agents/memory.h"
#include "base/dispose.h"
#include "base/tree.h"
#include "changes/kept.h"
#include "cli/live.h"
#include "cli/output.h"
#include "daemon/background.h"
#include "policy/units.h"
#include "sandbox/abandoned.h"

/* A conversation's group is named CLIENT-ID, and its daemon holds the lock on the group's directory. */
static json_t *describe_group(const struct state *state, int base, const char *directory) {
    const char *name = strchr(after_prefix(directory, GROUP_PREFIX) ?: "", '-');
    for (const struct agent *const *client = clients; name && *client; client++) {
        AUTO(buffer_free) struct buffer workspace = {0};
        const char *rest = after_prefix(name + 1, (*client)->name);
        struct token id = {""};
        if (!rest || *rest++ != '-' || strspn(rest, "0123456789abcdef") != 16)
            continue;
        memcpy(id.hex, rest, 16);
        AUTO_CLOSE int lock = lock_directory(base, directory);
        memory_get(state, MEMORY_WORKSPACE, &id, &workspace);
        return lock != -EAGAIN ? NULL
                               : json_pack("{ss ss so?}", "id", id.hex, "client", (*client)->name,
                                           "workspace", workspace.size ? json_text(workspace.data) : NULL);
    }
    return NULL;
}

static json_t *list_conversations(const struct state *state, int base) {
    AUTO(strings_free) struct strings names = {0};
    json_t *all = json_array();
    directory_list(base, &names);
    strings_sort(&names);
    FOR_EACH(name, &names) {
        AUTO_JSON json_t *one = describe_group(state, base, *name);
        if (one && !json_equal(one, json_array_get(all, json_array_size(all) - 1)))
            json_array_append(all, one);
    }
    return all;
}

static json_int_t measure(const struct state *state, const char *section) {
    AUTO_CLOSE int top = open_beneath(state->fd, section, O_RDONLY | O_DIRECTORY);
    return top < 0 ? 0 : (json_int_t)tree_usage(top);
}

static int gather(const struct state *state, json_t **status, struct error *error) {
    AUTO(scratch_remove) struct scratch scratch = {0};
    AUTO(strings_free) struct strings ids = {0};
    TRY(scratch_locate(&scratch, error));
    CHECK(kept_list(state, &ids), error, "cannot list the runs in %s", state->path);
    *status =
        json_pack("{si so so s[] s[] s[] s{sI sI sI sI}}", "version", 1, "conversations",
                  list_conversations(state, scratch.base), "background",
                  background_ask_all(state, NULL, BACKGROUND_DESCRIBE, ""), "open", "held", "kept", "stores",
                  "kept", measure(state, STATE_RUNS), "undo", measure(state, STATE_UNDO), "history",
                  measure(state, STATE_HISTORY), "scratch", (json_int_t)tree_usage(scratch.base));
    CHECK(*status ? live_describe_all(json_object_get(*status, "open")) : -ENOMEM, error,
          "cannot list the open sandboxes");
    FOR_EACH(id, &ids) {
        json_t *run = kept_describe(state, *id) ?: json_pack("{ss}", "id", *id);
        bool is_held = streq(json_get_text(run, "disposition"), "held") || json_object_get(run, "violation");
        CHECK(json_append(json_object_get(*status, is_held ? "held" : "kept"), run), error,
              "cannot list the runs");
    }
    return 0;
}

static void add_row(struct buffer *out, const json_t *row) {
    AUTO(buffer_free) struct buffer ports = {0};
    const json_t *numbers = json_object_get(row, "ports");
    const char *command = json_get_text(row, "command"), *client = json_get_text(row, "client");
    for (size_t i = 0; i < json_array_size(numbers); i++)
        buffer_addf(&ports, "%s%lld",
                    i                              ? ", "
                    : json_array_size(numbers) > 1 ? "  ports "
                                                   : "  port ",
                    json_integer_value(json_array_get(numbers, i)));
    add_safe_line(out, "  %s%s%s%s  %s%s%.60s%s", json_get_text(row, "id"), *client ? "  " : "", client,
                  buffer_text(&ports), json_get_text(row, "workspace"), *command ? ": " : "", command,
                  strlen(command) > 60 ? "..." : "");
    if (json_object_get(row, "unsynced"))
        add_safe_line(out, "    not synced: %s", json_get_text(row, "unsynced"));
    if (json_object_get(row, "waits_for"))
        add_safe_line(out, "    a connection waits for: specjail allow --allow-host %s",
                      json_get_text(row, "waits_for"));
}

static struct short_text size_of(const json_t *status, const char *store) {
    uint64_t bytes = json_integer_value(json_object_get(json_object_get(status, "stores"), store));
    uint64_t unit = bytes >= 10 * GIB ? GIB : bytes >= 10 * MIB ? MIB : KIB;
    return format_size((bytes + unit - 1) / unit * unit);
}

int status_main(struct invocation *invocation, struct error *error) {
    static const struct {
        const char *key, *title;
    } sections[] = {{"conversations", "Conversations"},
                    {"background", "Background calls"},
                    {"open", "Open sandboxes"},
                    {"held", "Held runs"},
                    {"kept", "Kept runs"}};
    AUTO(strings_free) struct strings notes = {0};
    AUTO(buffer_free) struct buffer out = {0};
    AUTO_JSON json_t *status = NULL;
    abandoned_settle(&invocation->state, NULL, ABANDONED_KEEP, &notes);
    say_all(&notes);
    TRY(gather(&invocation->state, &status, error));
    if (invocation->arguments.json)
        return print_json(status, error);
    FOR_TABLE(section, sections) {
        const json_t *rows = json_object_get(status, section->key);
        buffer_addf(&out, "%s:%s\n", section->title, json_array_size(rows) ? "" : " none");
        for (size_t i = 0; i < json_array_size(rows); i++)
            add_row(&out, json_array_get(rows, i));
    }
    buffer_addf(&out, "Stores: %s of kept runs, %s for undo, %s of history, %s of scratch space\n",
                size_of(status, "kept").text, size_of(status, "undo").text, size_of(status, "history").text,
                size_of(status, "scratch").text);
    return print(&out, error);
}

int stop_main(struct invocation *invocation, struct error *error) {
    const char *id = invocation->arguments.operands.items[0];
    TRY(background_stop(&invocation->state, id, error));
    AUTO_JSON json_t *kept = kept_describe(&invocation->state, id);
    if (!kept)
        return 0;
    say("the call has ended, and what had not landed is kept; 'specjail diff %s' shows it", id);
    return STATUS_NOT_COMMITTED;
}
