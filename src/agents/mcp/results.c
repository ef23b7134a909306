/* From the control protocol's answers to the tools' results, which are cut down to what a model can use. */
#include <stdarg.h>

#include "agents/mcp/session.h"
#include "changes/objections.h"
#include "sandbox/outside.h"

/* A command chooses its paths, and much of what an event says. */
#define MAX_PHRASE 500

/* Models' APIs refuse larger ones. In bytes of Base64. */
#define MAX_IMAGE (5 * MIB)
#define MAX_IMAGES 8

#define FEW_CHANGES 20
#define MANY_CHANGES 200
#define FEW_EVENTS 2
#define MANY_EVENTS 10

static const char ask_the_user[] =
    "The events say what the sandbox refused. You cannot change its policy. If the task needs this, tell the "
    "user what was refused, and ask them to restart the specjail MCP server with what the event's hint "
    "names. Commit first: a restart drops uncommitted changes.";

static const char work_outside[] =
    "Files that were written outside the workspace last only as long as this sandbox, and commit does not "
    "apply "
    "them. If they must last, work inside the workspace, or ask the user to restart the specjail MCP server "
    "with "
    "what the event's hint names. Commit first: a restart drops uncommitted changes.";

void tool_set(struct tool_result *result, const char *key, json_t *value) {
    result->failed |= json_set(result->fields, key, value) < 0;
}

static void copy(struct tool_result *result, const json_t *answer, const char *key) {
    tool_set(result, key, json_incref(json_object_get(answer, key)));
}

void tool_note(struct tool_result *result, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    result->failed |= json_append(result->notes, json_text(text)) < 0;
}

void tool_add_image(struct tool_result *result, const char *type, const char *base64) {
    if (strlen(base64) > MAX_IMAGE || json_array_size(result->images) == MAX_IMAGES)
        tool_note(result, "An image was left out. A result has at most %d, each of at most %d MiB in Base64.",
                  MAX_IMAGES, (int)(MAX_IMAGE / MIB));
    else
        result->failed |= json_append(result->images, json_pack("{ss ss ss}", "type", "image", "mimeType",
                                                                type, "data", base64)) < 0;
}

/* The head and tail of a string, of `limit` bytes together, around a line that says how much is missing. */
static json_t *trimmed(const json_t *text, size_t limit) {
    AUTO(capture_free) struct capture ends = {limit};
    AUTO(buffer_free) struct buffer kept = {0};
    capture_add(&ends, json_string_value(text) ?: "", json_string_length(text));
    capture_write(&ends, &kept);
    return kept.failed ? NULL : json_stringn(buffer_text(&kept), kept.size);
}

static bool is_truncated(const json_t *answer, const char *key) {
    const json_t *fields = json_object_get(answer, "truncated_fields");
    for (size_t i = 0; i < json_array_size(fields); i++)
        if (streq(json_string_value(json_array_get(fields, i)) ?: "", key))
            return true;
    return false;
}

/* An object with those of these members that are text. `keys` ends in NULL. */
static json_t *pick_phrases(const json_t *object, const char *const *keys) {
    AUTO_JSON json_t *picked = json_object();
    for (; *keys; keys++) {
        const json_t *value = json_object_get(object, *keys);
        if (json_is_string(value) && json_set(picked, *keys, trimmed(value, MAX_PHRASE)) < 0)
            return NULL;
    }
    return TAKE(picked);
}

/* Adds nothing if the answer has no changes. */
static int copy_verdict(json_t *fields, const json_t *answer, size_t most) {
    static const char *const keys[] = {"path", "message", NULL};
    const json_t *verdict = json_object_get(answer, "verdict"), *all = json_object_get(verdict, "reasons");
    AUTO_JSON json_t *shown = json_array();
    if (!json_is_object(verdict))
        return 0;
    for (size_t i = 0; i < MIN(json_array_size(all), most); i++)
        TRY(json_append(shown, pick_phrases(json_array_get(all, i), keys)));
    return json_set(fields, "verdict",
                    json_pack("{sO sO sO}", "decision", json_object_get(verdict, "decision"), "reasons",
                              shown, "total", json_object_get(verdict, "total")));
}

static void set_changes(struct tool_result *result, const json_t *answer, size_t most) {
    static const char *const keys[] = {"path", "kind", "from", "root", NULL};
    const json_t *all = json_object_get(answer, "changes");
    size_t count = json_array_size(all);
    json_t *shown = json_array();
    for (size_t i = 0; i < MIN(count, most); i++)
        result->failed |= json_append(shown, pick_phrases(json_array_get(all, i), keys)) < 0;
    if (count > most || is_truncated(answer, "changes"))
        tool_note(result, "Only %zu of %s%zu changes are listed.", MIN(count, most),
                  is_truncated(answer, "changes") ? "at least " : "", count);
    tool_set(result, "changes", shown);
    result->failed |= copy_verdict(result->fields, answer, MANY_EVENTS) < 0;
    if (streq(json_get_text(json_object_get(answer, "verdict"), "decision"), "deny") &&
        !streq(json_get_text(answer, "disposition"), "rolled_back"))
        tool_note(result,
                  "The policy would hold these changes for the user, so commit cannot apply them as they "
                  "are. The verdict says why.");
}

/* The first events of an answer, with the fatal ones before all others. */
static json_t *trimmed_events(const json_t *answer, size_t most) {
    static const char *const keys[] = {"kind", "detail", "hint", NULL};
    const json_t *all = json_object_get(answer, "events");
    AUTO_JSON json_t *shown = json_array();
    for (int fatal = 1; fatal >= 0; fatal--)
        for (size_t i = 0; i < json_array_size(all) && json_array_size(shown) < most; i++) {
            const json_t *event = json_array_get(all, i);
            if (json_is_true(json_object_get(event, "fatal")) == fatal &&
                json_append(shown, pick_phrases(event, keys)) < 0)
                return NULL;
        }
    return TAKE(shown);
}

static void set_events(struct tool_result *result, const json_t *answer) {
    size_t count = json_array_size(json_object_get(answer, "events"));
    if (count > MANY_EVENTS)
        tool_note(result, "Only %d of %zu events are listed.", MANY_EVENTS, count);
    tool_set(result, "events", trimmed_events(answer, MANY_EVENTS));
}

static size_t count_work_outside(const json_t *events) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(events); i++)
        count += outside_is_told_by(json_get_text(json_array_get(events, i), "detail"));
    return count;
}

static void explain_events(struct tool_result *result, const json_t *events) {
    size_t outside = count_work_outside(events);
    if (json_array_size(events) > outside)
        tool_note(result, "%s", ask_the_user);
    if (outside)
        tool_note(result, "%s", work_outside);
}

/* Of a command, or of code. */
static void describe_report(const json_t *report, struct tool_result *result) {
    const char *ending = json_get_text(report, "outcome"), *checkpoint = json_get_text(report, "checkpoint");
    const char *saved = json_get_text(report, "saved_checkpoint"), *kept = json_get_text(report, "kept");
    result->is_error = !streq(ending, "exited") && !streq(ending, "signaled");
    bool is_cut = is_truncated(report, "stdout") || is_truncated(report, "stderr");
    copy(result, report, "outcome");
    tool_set(result, "exit_code", json_integer(json_integer_value(json_object_get(report, "exit_code"))));
    copy(result, report, "stdout");
    copy(result, report, "stderr");
    tool_set(result, "truncated", json_boolean(is_cut));
    tool_set(result, "rolled_back", json_boolean(streq(json_get_text(report, "disposition"), "rolled_back")));
    if (*json_get_text(report, "error"))
        tool_note(result, "%s", json_get_text(report, "error"));
    if (streq(ending, "denied"))
        tool_note(result, "The policy denied the command, so it did not run.");
    if (*checkpoint)
        tool_note(result,
                  "Every process was ended, and the sandbox's files went back to the checkpoint '%s'. The "
                  "user's workspace is unchanged.",
                  checkpoint);
    else if (streq(ending, "timeout") && json_is_false(json_object_get(report, "state_lost")))
        tool_note(result, "The code was interrupted. Its variables and files stay.");
    else if (streq(ending, "timeout") || streq(ending, "limit"))
        tool_note(
            result,
            "This command's processes were ended. All files stay, with those that it left half written.");
    if (*saved)
        tool_note(result, "The files from before that are saved: call rollback with the name '%s'.%s", saved,
                  streq(ending, "violation") ? " Only the user can commit them." : "");
    if (*kept)
        tool_note(result,
                  "The changes from before that are kept. The user can read them with 'specjail diff %s'.",
                  kept);
    explain_events(result, json_object_get(report, "events"));
    if (is_cut)
        tool_note(result,
                  "The middle of the output was left out. To see it, redirect the output to a file in /tmp, "
                  "and read parts of that.");
    set_changes(result, report, FEW_CHANGES);
    set_events(result, report);
}

void tool_describe_run(struct task *task, json_t *report, struct tool_result *result) {
    result->failed |= transcript_fill(&task->command.transcript, report) < 0;
    describe_report(report, result);
}

static void trim_member(struct tool_result *result, json_t *report, json_t *holder, const char *key) {
    const json_t *text = json_object_get(holder, key);
    if (json_string_length(text) > MCP_MAX_STREAM)
        result->failed |= json_append(json_object_get(report, "truncated_fields"), json_string(key)) < 0 ||
                          json_set(holder, key, trimmed(text, MCP_MAX_STREAM)) < 0;
}

void tool_describe_code(struct task *task, json_t *report, struct tool_result *result) {
    static const char *const texts[] = {"stdout", "stderr", "value"};
    static const char *const phrases[] = {"name", "message", NULL};
    const json_t *exception = json_object_get(report, "exception"),
                 *images = json_object_get(report, "images");
    FOR_TABLE(key, texts)
        trim_member(result, report, report, *key);
    describe_report(report, result);
    copy(result, report, "state_lost");
    if (json_is_string(json_object_get(report, "value")))
        copy(result, report, "value");
    if (json_is_object(exception)) {
        json_t *shown = pick_phrases(exception, phrases);
        result->failed |= json_set(shown, "traceback",
                                   trimmed(json_object_get(exception, "traceback"), MCP_MAX_STREAM)) < 0;
        tool_set(result, "exception", shown);
    }
    for (size_t i = 0; i < json_array_size(images); i++)
        tool_add_image(result, "image/png", json_string_value(json_array_get(images, i)));
    if (is_truncated(report, "images"))
        tool_note(result, "Some images were too large, and are left out.");
    if (json_is_true(json_object_get(report, "state_lost")))
        tool_note(
            result,
            "The variables and imports of earlier calls are gone. Run that code again if you need them.");
}

void tool_describe_diff(struct task *task, json_t *answer, struct tool_result *result) {
    const json_t *patch = json_object_get(answer, "patch");
    bool was_cut = is_truncated(answer, "patch"),
         is_cut = was_cut || json_string_length(patch) > MCP_MAX_PATCH;
    set_changes(result, task->listing, MANY_CHANGES);
    tool_set(result, "patch", trimmed(patch, MCP_MAX_PATCH));
    tool_set(result, "truncated", json_boolean(is_cut));
    if (is_cut)
        tool_note(
            result,
            "The patch is incomplete%s. What git ignores comes last. Name fewer paths to see more of each.",
            was_cut ? ", by more than it says" : "");
}

void tool_describe_commit(struct task *task, json_t *answer, struct tool_result *result) {
    static const char *const keys[] = {"disposition", "id", "landed", "remaining"};
    const char *disposition = json_get_text(answer, "disposition"), *id = json_get_text(answer, "id");
    FOR_TABLE(key, keys)
        copy(result, answer, *key);
    result->is_error = !streq(disposition, "committed");
    strings_add(&task->session->commits, id);
    if (streq(disposition, "held"))
        tool_note(result,
                  "Nothing was committed: the events name changes that only the user can release. Ask the "
                  "user to read 'specjail diff %s' and run 'specjail commit %s', which says how to allow "
                  "them; call discard once they have. Or undo those changes, and commit the rest.",
                  id, id);
    if (streq(disposition, "conflict") && !events_advise_force(json_object_get(answer, "events")))
        tool_note(result,
                  "Nothing was committed: the events name what is in the way. Once no program is using those "
                  "files, call discard and redo your work.");
    else if (events_advise_merge(json_object_get(answer, "events")))
        tool_note(
            result,
            "Nothing was committed: the events name paths that were edited outside the sandbox "
            "meanwhile, on other lines. Ask the user to keep both edits with 'specjail commit --merge %s', "
            "and call discard once they have. Or call discard and redo your work on the new files.",
            id);
    else if (streq(disposition, "conflict"))
        tool_note(result,
                  "Nothing was committed: the events name paths that were edited outside the sandbox "
                  "meanwhile. Call discard and redo your work on the new files, or ask the user, who can "
                  "overwrite those edits with 'specjail commit --force %s'.",
                  id);
    result->failed |= json_array_extend(result->notes, json_object_get(answer, "notes")) < 0;
    set_events(result, answer);
}

void tool_describe_checkpoint(struct task *task, json_t *answer, struct tool_result *result) {
    copy(result, answer, "name");
}

void tool_describe_going_back(struct task *task, json_t *answer, struct tool_result *result) {
    tool_note(result,
              "The sandbox's processes have ended, and its files have gone back. The user's workspace is "
              "unchanged.");
}

static json_t *describe_candidate(const json_t *candidate) {
    const json_t *check = json_object_get(candidate, "check"), *run = json_object_get(candidate, "run");
    const json_t *last = json_is_object(check) ? check : run;
    json_t *failure = json_object_get(candidate, "error");
    AUTO_JSON json_t *fields = json_pack(
        "{sO sO* sO* sO* sO* so}", "status", json_object_get(candidate, "status"), "exit_code",
        json_object_get(last, "exit_code"), "stdout", json_object_get(last, "stdout"), "stderr",
        json_object_get(last, "stderr"), "error", json_is_string(failure) ? failure : NULL, "events",
        trimmed_events(json_array_size(json_object_get(last, "events")) ? last : run, FEW_EVENTS));
    return copy_verdict(fields, candidate, FEW_EVENTS) < 0 ? NULL : TAKE(fields);
}

void tool_describe_race(struct task *task, json_t *answer, struct tool_result *result) {
    const json_t *all = json_object_get(answer, "candidates");
    json_t *candidates = json_array();
    AUTO_JSON json_t *events = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        result->failed |= json_append(candidates, describe_candidate(json_array_get(all, i))) < 0;
        json_array_extend(events, json_object_get(json_array_get(candidates, i), "events"));
    }
    if (json_is_integer(json_object_get(answer, "winner")))
        copy(result, answer, "winner");
    else
        tool_note(result, "No candidate passed, so the sandbox is as it was.");
    explain_events(result, events);
    tool_set(result, "candidates", candidates);
    set_changes(result, answer, FEW_CHANGES);
}

void tool_describe_history(struct task *task, json_t *answer, struct tool_result *result) {
    static const char *const phrases[] = {"id", "time", "conversation", "tool", "command", "status", NULL};
    static const char *const figures[] = {"change_count", "added", "removed", "undone"};
    json_t *steps = json_array(), *step;
    size_t i;
    json_array_foreach(json_object_get(answer, "steps"), i, step) {
        json_t *shown = pick_phrases(step, phrases);
        FOR_TABLE(key, figures)
            result->failed |= json_object_set(shown, *key, json_object_get(step, *key)) < 0;
        result->failed |= json_set(shown, "events", trimmed_events(step, FEW_EVENTS)) < 0;
        result->failed |= json_append(steps, shown) < 0;
    }
    tool_set(result, "steps", steps);
    if (json_is_true(json_object_get(answer, "has_more")))
        tool_note(result, "There are earlier steps. Raise 'last', or name a conversation or paths.");
}

static void note_paths(struct tool_result *result, const json_t *paths, const char *remark) {
    for (size_t i = 0; i < MIN(json_array_size(paths), MANY_EVENTS); i++)
        tool_note(result, "%.*s %s", MAX_PHRASE, json_string_value(json_array_get(paths, i)), remark);
    if (json_array_size(paths) > MANY_EVENTS)
        tool_note(result, "The same goes for %zu more.", json_array_size(paths) - MANY_EVENTS);
}

void tool_describe_history_diff(struct task *task, json_t *answer, struct tool_result *result) {
    tool_describe_diff(task, answer, result);
    note_paths(result, json_object_get(answer, "withheld"),
               "is masked or may hold secrets, so the patch leaves it out.");
    note_paths(result, json_object_get(answer, "mixed"),
               "was also changed by something else meanwhile, and the patch has that edit too.");
}

json_t *tool_reply(struct task *task, json_t *answer) {
    struct mcp_session *session = task->session;
    AUTO_JSON json_t *fields = json_object();
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_JSON json_t *notes = json_array();
    AUTO_JSON json_t *content = json_array();
    struct tool_result result = {fields, notes, content};
    task->tool->describe(task, answer, &result);
    if (*result.refusal.text)
        return tool_failure(result.refusal.text);
    if (!task->is_cancelled && session->owes_rollback_news) {
        session->owes_rollback_news = false;
        tool_note(&result,
                  "During a cancelled call, a limit or violation took the sandbox's files back to the last "
                  "checkpoint, or else to the start.%s%s",
                  *session->saved ? " To have them again, call rollback with the name " : "", session->saved);
    }
    tool_set(&result, "notes", json_incref(notes));
    if (result.failed || json_add_line(&text, fields) < 0 ||
        json_array_insert_new(content, 0,
                              json_pack("{ss ss%}", "type", "text", "text", text.data, text.size - 1)) < 0)
        return tool_failure("out of memory");
    return json_pack("{sO sO sb}", "content", content, "structuredContent", fields, "isError",
                     result.is_error);
}

json_t *tool_failure(const char *message) {
    return json_pack("{s[{ss so}] sb}", "content", "type", "text", "text", json_text(message), "isError",
                     true);
}
