/* The server's sandbox, and the tool calls that wait for it or work in it. Callbacks only take note; the work
 * is done in session_advance(), from where a client may be freed. */
#pragma once

#include "agents/mcp/mcp.h"
#include "api/stdio_server.h"
#include "ops/captured.h"
#include "ops/race.h"

/* In bytes. A result is sent twice, as text and as data, and clients cap what they pass on. */
#define MCP_MAX_PATCH (24 * KIB)
#define MCP_MAX_STREAM (8 * KIB)

/* One tool call. It uses one of `call`, `command` and `race`. */
struct task {
    struct mcp_session *session;
    struct rpc_call *request;
    const struct tool *tool;
    json_t *params; /* for the control protocol */
    bool has_begun, is_due, is_cancelled;

    struct client_call call;
    struct captured command;
    struct race *race;
    json_t *listing; /* the first of the two answers that `diff` needs */

    json_t *progress_token; /* the request's; or NULL */
    struct watch ticker;
    json_int_t ticks;
    char last_line[200];
};

struct mcp_session {
    struct stdio_server io; /* its calls' jobs are the tasks */
    const struct mcp_config *config;
    char *program;
    bool is_initialized;

    struct client *client; /* NULL until it is needed */
    struct client_call opening;
    bool is_lost;
    bool owes_rollback_news; /* only a cancelled call has heard of it */
    char saved[32];          /* the checkpoint that the last fault has left */
    struct strings commits;  /* the IDs of its own */
};

/* A tool's result while it is being made. A failed allocation sticks, and is checked once. */
struct tool_result {
    json_t *fields;
    json_t *notes; /* plain sentences: what happened, and what to do about it */
    json_t *images;
    bool is_error, failed;
    struct error refusal; /* unless it is empty, this message is all of the result */
};

struct tool {
    const char *name;
    const char *schema; /* the members of an MCP `Tool` but for its name, as JSON */
    /* The task is due when the work is done. */
    int (*begin)(struct task *task, struct error *error);
    void (*describe)(struct task *task, json_t *answer, struct tool_result *result);
    bool overlaps; /* with others of its kind */
    bool needs_no_sandbox;
};

/* mcp.c. As rpc_answer(), with the members that a modern result must have. Returns RPC_TAKEN. */
int mcp_answer(struct rpc_call *request, json_t *result);

/* schemas.c */
extern const char run_schema[], diff_schema[], commit_schema[], discard_schema[], checkpoint_schema[],
    rollback_schema[], race_schema[], history_schema[], history_diff_schema[], run_code_schema[],
    read_file_schema[], write_file_schema[];

/* files.c */
int tool_begin_file(struct task *task, struct error *error);
void tool_describe_file(struct task *task, json_t *report, struct tool_result *result);

/* history.c */
int tool_begin_history(struct task *task, struct error *error);
int tool_begin_history_diff(struct task *task, struct error *error);

/* arguments.c. Checks the arguments, an object, against the tool's schema and the server's config, and makes
 * them the task's params. This is the only way by which a model's words reach the sandbox's supervisor. */
int tool_check(const struct mcp_config *config, const struct tool *tool, json_t *arguments,
               struct error *error);
/* The same for `cwd`, once the sandbox has said where a command finds the workspace. */
int tool_confine_directory(const char *workspace, json_t *params, struct error *error);

/* tools.c. Those that give JSON give a new reference, or NULL without memory. */
const struct tool *tool_find(const char *name);
json_t *tools_describe(void);

/* results.c */
/* Takes `value` over. */
void tool_set(struct tool_result *result, const char *key, json_t *value);
void tool_note(struct tool_result *result, const char *format, ...) PRINTF(2, 3);
void tool_add_image(struct tool_result *result, const char *type, const char *base64);
void tool_describe_code(struct task *task, json_t *report, struct tool_result *result);
void tool_describe_run(struct task *task, json_t *report, struct tool_result *result);
void tool_describe_diff(struct task *task, json_t *answer, struct tool_result *result);
void tool_describe_commit(struct task *task, json_t *answer, struct tool_result *result);
void tool_describe_checkpoint(struct task *task, json_t *answer, struct tool_result *result);
void tool_describe_going_back(struct task *task, json_t *answer, struct tool_result *result);
void tool_describe_race(struct task *task, json_t *answer, struct tool_result *result);
void tool_describe_history(struct task *task, json_t *answer, struct tool_result *result);
void tool_describe_history_diff(struct task *task, json_t *answer, struct tool_result *result);
/* Results of `tools/call`: for the sandbox's answer to a task, and for a failure. */
json_t *tool_reply(struct task *task, json_t *answer);
json_t *tool_failure(const char *message);

/* session.c. Queues the call, and takes a reference to `params`. */
void task_add(struct mcp_session *session, struct rpc_call *request, const struct tool *tool, json_t *params,
              json_t *progress_token);
/* Kills what it runs. The client hears no more of it. */
void task_cancel(struct task *task);
/* For a tool: makes a call of the control protocol. `finished` follows, also if it cannot be sent. */
void task_call(struct task *task, const char *method, json_t *params, void (*finished)(void *task));
/* Callbacks whose owner is a task. The first makes it due. */
void task_wake(void *task);
void task_see_output(void *task, int stream, const char *data, size_t size);
/* After each step of the loop: answers the tasks that are due, and begins those whose turn it is. */
void session_advance(struct mcp_session *session);
/* Cancels all, and waits for the sandbox to end. */
void session_end(struct mcp_session *session);
