#include "agents/mcp/tools.h"

#include "agents/mcp/schemas.h"
#include "base/path.h"
#include "changes/objections.h"

/* In bytes. A result is sent twice, as text and as data, and clients cap what they pass on. */
#define MAX_STREAM (8 * KIB)
#define MAX_RACE_STREAM 600
#define MAX_PATCH (24 * KIB)

#define FEW_CHANGES 20
#define MANY_CHANGES 200
#define FEW_EVENTS 2

static const char ask_the_user[] =
    "The events say what the sandbox refused. You cannot change its policy. If the task needs this, tell the "
    "user what was refused, and ask them to restart the specjail MCP server with what the event's hint "
    "names. "
    "Commit first: a restart drops uncommitted changes.";

static int begin_run(struct task *task, struct error *error) {
    struct captured *command = &task->command;
    *command = (struct captured){.explains = true,
                                 .limit = MAX_STREAM,
                                 .output = task->progress_token ? task_see_output : NULL,
                                 .finished = task_wake,
                                 .owner = task};
    command->transcript.streams[1].limit = MAX_STREAM;
    buffer_add_text(&command->input, json_get_text(task->params, "stdin"));
    json_object_del(task->params, "stdin");
    CHECK(buffer_status(&command->input)
              ?: json_set_text(task->params, "text", json_get_text(task->params, "command"))
              ?: json_set(task->params, "changes", json_true()), error, "cannot describe the command");
    json_object_del(task->params, "command");
    task->is_due = captured_begin(command, task->session->client, task->params) < 0;
    return 0;
}

static int explain_run(const json_t *report, struct tool_outcome *outcome) {
    const char *ending = json_get_text(report, "outcome"), *checkpoint = json_get_text(report, "checkpoint");
    const char *saved = json_get_text(report, "saved_checkpoint"), *kept = json_get_text(report, "kept");
    outcome->is_error = !streq(ending, "exited") && !streq(ending, "signaled");
    if (*json_get_text(report, "error"))
        TRY(outcome_note(outcome, "%s", json_get_text(report, "error")));
    if (streq(ending, "denied"))
        TRY(outcome_note(outcome, "The policy denied the command, so it did not run."));
    if (*checkpoint)
        TRY(outcome_note(
            outcome,
            "Every process was ended, and the sandbox's files went back to the checkpoint '%s'. The "
            "user's workspace is unchanged.",
            checkpoint));
    else if (streq(ending, "timeout") || streq(ending, "limit"))
        TRY(outcome_note(outcome,
                         "This command's processes were ended. All files stay, with those that it left "
                         "half written."));
    if (*saved)
        TRY(outcome_note(outcome, "The files from before that are saved: call rollback with the name '%s'.%s",
                         saved, streq(ending, "violation") ? " Only the user can commit them." : ""));
    if (*kept)
        TRY(outcome_note(
            outcome, "The changes from before that are kept. The user can read them with 'specjail diff %s'.",
            kept));
    if (json_array_size(json_object_get(report, "events")))
        TRY(outcome_note(outcome, "%s", ask_the_user));
    if (json_is_true(json_object_get(outcome->fields, "truncated")))
        TRY(outcome_note(outcome,
                         "The middle of the output was left out. To see it, redirect the output to a "
                         "file in /tmp, and read parts of that."));
    return 0;
}

static int finish_run(struct task *task, struct tool_outcome *outcome, struct error *error) {
    json_t *report;
    TRY(task_result(task, &task->command.call, &report, error));
    int result = transcript_fill(&task->command.transcript, report);
    AUTO_JSON json_t *fields =
        json_pack("{ss sI sO sO sb sb}", "outcome", json_get_text(report, "outcome"), "exit_code",
                  json_integer_value(json_object_get(report, "exit_code")), "stdout",
                  json_object_get(report, "stdout"), "stderr", json_object_get(report, "stderr"), "truncated",
                  is_truncated(report, "stdout") || is_truncated(report, "stderr"), "rolled_back",
                  streq(json_get_text(report, "disposition"), "rolled_back"));
    if (result < 0 || json_object_update(outcome->fields, fields) < 0)
        return out_of_memory(error);
    CHECK(explain_run(report, outcome) ?: outcome_set_changes(outcome, report, FEW_CHANGES)
              ?: outcome_set_events(outcome, report), error, "cannot describe the command's result");
    return 0;
}

static int begin_diff(struct task *task, struct error *error) {
    task_call(task, "changes", NULL);
    return 0;
}

static int finish_diff(struct task *task, struct tool_outcome *outcome, struct error *error) {
    json_t *answer;
    TRY(task_result(task, &task->call, &answer, error));
    if (!task->listing) {
        task->listing = json_incref(answer);
        task_call(task, "diff", task->params);
        return TOOL_GOES_ON;
    }
    const json_t *patch = json_object_get(answer, "patch");
    bool is_cut = json_string_length(patch) > MAX_PATCH, was_cut = is_truncated(answer, "patch");
    CHECK(outcome_set_changes(outcome, task->listing, MANY_CHANGES)
              ?: json_set(outcome->fields, "patch", trimmed(patch, MAX_PATCH))
              ?: json_set(outcome->fields, "truncated", json_boolean(is_cut || was_cut)), error, "cannot describe the changes");
    if (is_cut || was_cut)
        CHECK(outcome_note(outcome, "The patch is incomplete%s. Name fewer paths to see more of each.",
                           was_cut ? ", by more than it says" : ""),
              error, "cannot describe the changes");
    return 0;
}

/* For a tool that the control protocol has under the same name. */
static int begin_forward(struct task *task, struct error *error) {
    task_call(task, task->tool->name, task->params);
    return 0;
}

static int begin_and_stay(struct task *task, struct error *error) {
    CHECK(json_set(task->params, "stay", json_true()), error, "cannot ask for a commit");
    return begin_forward(task, error);
}

static int explain_commit(const json_t *answer, struct tool_outcome *outcome) {
    const char *disposition = json_get_text(answer, "disposition"), *id = json_get_text(answer, "id");
    outcome->is_error = !streq(disposition, "committed");
    if (streq(disposition, "held"))
        TRY(outcome_note(
            outcome,
            "Nothing was committed: the events name changes that only the user can release. Ask the "
            "user to read 'specjail diff %s' and run 'specjail commit %s', which says how to allow "
            "them; call discard once they have. Or undo those changes, and commit the rest.",
            id, id));
    if (streq(disposition, "conflict") && !events_advise_force(json_object_get(answer, "events")))
        TRY(outcome_note(outcome,
                         "Nothing was committed: the events name what is in the way. Once no program "
                         "is using those files, call discard and redo your work."));
    else if (streq(disposition, "conflict"))
        TRY(outcome_note(
            outcome,
            "Nothing was committed: the events name paths that were edited outside the sandbox "
            "meanwhile. Call discard and redo your work on the new files, or ask the user, who can "
            "overwrite those edits with 'specjail commit --force %s'.",
            id));
    return json_array_extend(outcome->notes, json_object_get(answer, "notes")) < 0 ? -ENOMEM : 0;
}

static int finish_commit(struct task *task, struct tool_outcome *outcome, struct error *error) {
    static const char *const keys[] = {"disposition", "id", "landed", "remaining"};
    json_t *answer;
    TRY(task_result(task, &task->call, &answer, error));
    FOR_TABLE(key, keys)
        CHECK(json_set(outcome->fields, *key, json_incref(json_object_get(answer, *key))), error,
              "cannot describe the commit");
    CHECK(explain_commit(answer, outcome) ?: outcome_set_events(outcome, answer), error,
          "cannot describe the commit");
    return 0;
}

static int finish_checkpoint(struct task *task, struct tool_outcome *outcome, struct error *error) {
    json_t *answer;
    TRY(task_result(task, &task->call, &answer, error));
    CHECK(json_set_text(outcome->fields, "name", json_get_text(answer, "name")), error,
          "cannot describe the checkpoint");
    return 0;
}

static int finish_going_back(struct task *task, struct tool_outcome *outcome, struct error *error) {
    json_t *answer;
    TRY(task_result(task, &task->call, &answer, error));
    CHECK(outcome_note(outcome,
                       "The sandbox's processes have ended, and its files have gone back. The user's "
                       "workspace is unchanged."),
          error, "cannot describe the rollback");
    return 0;
}

static int begin_race(struct task *task, struct error *error) {
    struct mcp_session *session = task->session;
    TRY(race_start(&session->io.loop, session->client, task->params, task_wake, task, &task->race, error));
    race_limit_output(task->race, MAX_RACE_STREAM);
    return 0;
}

static json_t *describe_candidate(const json_t *candidate) {
    const json_t *check = json_object_get(candidate, "check"), *run = json_object_get(candidate, "run");
    const json_t *last = json_is_object(check) ? check : run;
    json_t *failure = json_object_get(candidate, "error");
    return json_pack(
        "{sO sO* sO* sO* sO* so}", "status", json_object_get(candidate, "status"), "exit_code",
        json_object_get(last, "exit_code"), "stdout", json_object_get(last, "stdout"), "stderr",
        json_object_get(last, "stderr"), "error", json_is_string(failure) ? failure : NULL, "events",
        trimmed_events(json_array_size(json_object_get(last, "events")) ? last : run, FEW_EVENTS));
}

static int explain_race(const json_t *result, struct tool_outcome *outcome) {
    const json_t *all = json_object_get(result, "candidates");
    json_t *winner = json_object_get(result, "winner");
    AUTO_JSON json_t *candidates = json_array();
    bool has_refusals = false;
    for (size_t i = 0; i < json_array_size(all); i++) {
        TRY(json_append(candidates, describe_candidate(json_array_get(all, i))));
        has_refusals |= json_array_size(json_object_get(json_array_get(candidates, i), "events")) > 0;
    }
    TRY(json_is_integer(winner) ? json_set(outcome->fields, "winner", json_incref(winner))
                                : outcome_note(outcome, "No candidate passed, so the sandbox is as it was."));
    if (has_refusals)
        TRY(outcome_note(outcome, "%s", ask_the_user));
    return json_set(outcome->fields, "candidates", TAKE(candidates))
               ?: outcome_set_changes(outcome, result, FEW_CHANGES);
}

static int finish_race(struct task *task, struct tool_outcome *outcome, struct error *error) {
    AUTO_JSON json_t *result = NULL;
    TRY(race_result(task->race, &result, error));
    CHECK(explain_race(result, outcome), error, "cannot describe the race");
    return 0;
}

static const struct tool tools[] = {
    {"run", run_schema, begin_run, finish_run, .overlaps = true},
    {"diff", diff_schema, begin_diff, finish_diff},
    {"commit", commit_schema, begin_and_stay, finish_commit},
    {"discard", discard_schema, begin_and_stay, finish_going_back},
    {"checkpoint", checkpoint_schema, begin_forward, finish_checkpoint},
    {"rollback", rollback_schema, begin_forward, finish_going_back},
    {"race", race_schema, begin_race, finish_race},
};

const struct tool *tool_find(const char *name) {
    FOR_TABLE(tool, tools)
        if (streq(tool->name, name))
            return tool;
    return NULL;
}

json_t *tools_describe(void) {
    AUTO_JSON json_t *list = json_array();
    FOR_TABLE(tool, tools) {
        json_t *description = json_loads(tool->schema, 0, NULL);
        if (json_append(list, description) < 0 || json_set_text(description, "name", tool->name) < 0)
            return NULL;
    }
    return TAKE(list);
}

/* By its spelling. Links are followed inside the sandbox, and so lead only to what any command can see. */
static int confine_directory(const char *workspace, json_t *params, struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    const char *given = json_get_text(params, "cwd");
    if (!json_object_get(params, "cwd"))
        return 0;
    AUTO_FREE char *path = *given == '/' ? strdup(given) : path_join(workspace, given);
    CHECK(path ? path_resolve_in(path, read_no_link, NULL, &place) : -ENOMEM, error, "cannot use 'cwd'");
    if (!path_below(place.path, workspace))
        return refuse(error, "'cwd' must be in the workspace, %s", workspace);
    CHECK(json_set(params, "cwd", word_to_json(place.path)), error, "cannot set the working directory");
    return 0;
}

int tool_translate(const struct mcp_session *session, const struct tool *tool, json_t *arguments,
                   json_t **params, struct error *error) {
    const struct mcp_config *config = session->config;
    const json_t *description = json_array_get(session->catalogue, tool - tools);
    AUTO_JSON json_t *checked = json_incref(arguments) ?: json_object();
    TRY(checked ? schema_check(json_object_get(description, "inputSchema"), checked, error)
                : out_of_memory(error));
    TRY(confine_directory(config->workspace, checked, error));
    uint64_t timeout = json_integer_value(json_object_get(checked, "timeout_ms")) * MILLISECOND;
    if (config->timeout && timeout > config->timeout)
        return refuse(error,
                      "'timeout_ms' can be at most %ju, the user's limit. For more, ask the user to restart "
                      "the specjail MCP server with a longer --timeout.",
                      (uintmax_t)(config->timeout / MILLISECOND));
    if (config->never_commits && streq(tool->name, "commit"))
        return refuse(error, "the user has started this server with --discard, so nothing can be committed");
    *params = TAKE(checked);
    return 0;
}
