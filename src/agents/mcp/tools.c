/* The tools: from a model's arguments to calls of the control protocol. */
#include "agents/mcp/session.h"

#define MAX_RACE_STREAM 600

static int ask_for_changes(json_t *params) {
    return json_set(params, "changes", json_true()) ?: json_set(params, "defer_patch", json_true());
}

static int begin_run(struct task *task, struct error *error) {
    struct captured *command = &task->command;
    *command = (struct captured){.explains = true,
                                 .limit = MCP_MAX_STREAM,
                                 .output = task->progress_token ? task_see_output : NULL,
                                 .finished = task_wake,
                                 .owner = task};
    command->transcript.streams[1].limit = MCP_MAX_STREAM;
    buffer_add_text(&command->input, json_get_text(task->params, "stdin"));
    json_object_del(task->params, "stdin");
    CHECK(buffer_status(&command->input)
              ?: json_set_text(task->params, "text", json_get_text(task->params, "command"))
              ?: ask_for_changes(task->params), error, "cannot describe the command");
    json_object_del(task->params, "command");
    task->is_due = captured_begin(command, task->session->client, task->params) < 0;
    return 0;
}

static void listed(void *owner) {
    struct task *task = owner;
    if ((task->listing = json_incref(task->call.result)))
        task_call(task, "diff", task->params, task_wake);
    else
        task_wake(task);
}

static int begin_diff(struct task *task, struct error *error) {
    CHECK(json_set(task->params, "room", json_integer(MCP_MAX_PATCH)), error, "cannot ask for the patch");
    task_call(task, "changes", NULL, listed);
    return 0;
}

/* For a tool that the control protocol has under the same name. */
static int begin_forward(struct task *task, struct error *error) {
    task_call(task, task->tool->name, task->params, task_wake);
    return 0;
}

static int begin_code(struct task *task, struct error *error) {
    CHECK(ask_for_changes(task->params), error, "cannot describe the code");
    return begin_forward(task, error);
}

static int begin_and_stay(struct task *task, struct error *error) {
    CHECK(json_set(task->params, "stay", json_true()), error, "cannot ask for a commit");
    return begin_forward(task, error);
}

static int begin_race(struct task *task, struct error *error) {
    struct mcp_session *session = task->session;
    TRY(race_start(&session->io.loop, session->client, task->params, task_wake, task, &task->race, error));
    race_limit_output(task->race, MAX_RACE_STREAM);
    return 0;
}

static const struct tool tools[] = {
    {"run", run_schema, begin_run, tool_describe_run, .overlaps = true},
    {"run_code", run_code_schema, begin_code, tool_describe_code},
    {"read_file", read_file_schema, tool_begin_file, tool_describe_file},
    {"write_file", write_file_schema, tool_begin_file, tool_describe_file},
    {"diff", diff_schema, begin_diff, tool_describe_diff},
    {"commit", commit_schema, begin_and_stay, tool_describe_commit},
    {"discard", discard_schema, begin_and_stay, tool_describe_going_back},
    {"checkpoint", checkpoint_schema, begin_forward, tool_describe_checkpoint},
    {"rollback", rollback_schema, begin_forward, tool_describe_going_back},
    {"race", race_schema, begin_race, tool_describe_race},
    {"history", history_schema, tool_begin_history, tool_describe_history, .needs_no_sandbox = true},
    {"history_diff", history_diff_schema, tool_begin_history_diff, tool_describe_history_diff, false, true},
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
