/* The server's sandbox, and the tool calls that wait for it or work in it. Callbacks only take note; the work
 * is done in session_advance(), from where a client may be freed. */
#pragma once

#include "agents/mcp/mcp.h"
#include "api/stdio_server.h"
#include "ops/captured.h"
#include "ops/race.h"

/* One tool call. It uses one of `call`, `command` and `race`. */
struct task {
    struct mcp_session *session;
    struct rpc_call *request;
    const struct tool *tool;
    json_t *params; /* for the control protocol */
    bool is_modern, has_begun, is_due, is_cancelled;

    struct client_call call;
    struct captured command;
    struct race *race;
    json_t *listing; /* the first of the two answers that `diff` needs */

    json_t *progress_token;
    struct watch ticker;
    json_int_t ticks;
    char last_line[200];
};

struct mcp_session {
    struct stdio_server io; /* its calls' jobs are the tasks */
    const struct mcp_config *config;
    char *program;
    json_t *catalogue; /* the tools, as `tools/list` gives them */
    bool is_initialized;

    struct client *client; /* NULL until it is needed */
    struct client_call opening;
    bool is_open, is_lost;
    bool owes_rollback_news; /* only a cancelled call has heard of it */
    char saved[32];          /* the checkpoint that the last fault has left */
};

/* Queues the call, and takes a reference to `params` and to `progress_token`, which may be NULL. */
int task_add(struct mcp_session *session, struct rpc_call *request, const struct tool *tool, json_t *params,
             json_t *progress_token, bool is_modern);
/* Kills what it runs. The client hears no more of it. */
void task_cancel(struct task *task);
/* For a tool: makes a call of the control protocol, after which the task is due. */
void task_call(struct task *task, const char *method, json_t *params);
/* Callbacks whose owner is a task. */
void task_wake(void *task);
void task_see_output(void *task, int stream, const char *data, size_t size);
/* For a tool: the result of a call that is done. -EPIPE if the sandbox has gone. */
int task_result(struct task *task, const struct client_call *call, json_t **result, struct error *error);

/* After each step of the loop: answers the tasks that are due, and begins those whose turn it is. */
void session_advance(struct mcp_session *session);
/* Cancels all, and waits for the sandbox to end. */
void session_end(struct mcp_session *session);
