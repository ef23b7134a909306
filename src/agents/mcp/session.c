#include "agents/mcp/session.h"

#include <signal.h>

#include "base/text.h"

/* Each costs up to three descriptors, and one that cannot be received would end the sandbox. */
#define MAX_RUNNING 64
#define TICK SECOND

static void tick(void *owner) {
    struct task *task = owner;
    const char *message = !task->has_begun   ? "waiting for the sandbox"
                          : *task->last_line ? task->last_line
                                             : "running";
    task->ticker.deadline = clock_now() + TICK;
    task->ticks++;
    if (!task->is_cancelled && !stdio_server_is_congested(&task->session->io))
        rpc_notify(task->request->peer, "notifications/progress",
                   json_pack("{sO sI so}", "progressToken", task->progress_token, "progress", task->ticks,
                             "message", json_text(message)));
}

void task_see_output(void *owner, int stream, const char *data, size_t size) {
    struct task *task = owner;
    AUTO(buffer_free) struct buffer line = {0};
    while (size && (data[size - 1] == '\n' || data[size - 1] == '\r'))
        size--;
    size_t start = size;
    while (start && data[start - 1] != '\n' && data[start - 1] != '\r')
        start--;
    if (start == size)
        return;
    /* A client may show it on a terminal. */
    text_add_escaped(&line, data + start, MIN(size - start, sizeof task->last_line), "");
    snprintf(task->last_line, sizeof task->last_line, "%s", buffer_text(&line));
}

void task_add(struct mcp_session *session, struct rpc_call *request, const struct tool *tool, json_t *params,
              json_t *progress_token) {
    struct task *task = request->job = xcalloc(1, sizeof *task);
    *task = (struct task){session,
                          request,
                          tool,
                          json_incref(params),
                          .progress_token = progress_token,
                          .ticker = {.deadline = clock_now() + TICK, .ready = tick, .owner = task}};
    if (progress_token)
        loop_add(&session->io.loop, &task->ticker);
}

/* Takes `reply` over. */
static void task_end(struct task *task, json_t *reply) {
    mcp_answer(task->request, reply);
    loop_remove(&task->session->io.loop, &task->ticker);
    client_call_free(&task->call);
    captured_free(&task->command);
    race_free(task->race);
    json_decref(task->params);
    json_decref(task->listing);
    free(task);
}

void task_cancel(struct task *task) {
    task->is_cancelled = true;
    rpc_silence(task->request);
    if (task->race)
        race_cancel(task->race);
    else if (task->command.client)
        captured_kill(&task->command);
    else
        client_signal(&task->call, SIGKILL, false); /* it interrupts code, and other calls take none */
}

void task_wake(void *task) {
    ((struct task *)task)->is_due = true;
}

void task_call(struct task *task, const char *method, json_t *params, void (*finished)(void *task)) {
    client_call_free(&task->call);
    task->call = (struct client_call){.finished = finished, .owner = task};
    if (client_begin(task->session->client, &task->call, method, params) < 0)
        finished(task);
}

/* As a new reference. -EPIPE if the sandbox has gone. */
static int take_answer(struct task *task, json_t **answer, struct error *error) {
    struct mcp_session *session = task->session;
    const struct client_call *call = task->command.client ? &task->command.call : &task->call;
    if (task->race)
        return race_result(task->race, answer, error);
    session->owes_rollback_news |=
        task->is_cancelled && (call->failure == RPC_ROLLED_BACK ||
                               streq(json_get_text(call->result, "disposition"), "rolled_back"));
    if (json_object_get(call->result, "saved_checkpoint"))
        snprintf(session->saved, sizeof session->saved, "%s",
                 json_get_text(call->result, "saved_checkpoint"));
    *answer = json_incref(call->result);
    *error = call->error;
    return call->result ? 0 : call->failure == RPC_CLOSED ? -EPIPE : -EIO;
}

static void conclude(struct task *task) {
    AUTO_JSON json_t *answer = NULL;
    struct error error;
    int result = take_answer(task, &answer, &error);
    /* The next call must not find an empty sandbox unless the model has been told. */
    task->session->is_lost |= result == -EPIPE && !task->is_cancelled;
    if (result == -EPIPE)
        error_set(&error, 0,
                  "the sandbox has been ended from outside, and holds your changes no longer. Unless it was "
                  "killed or discarded, the user finds them with 'specjail list'. The next call opens a new "
                  "one on the workspace as it is now.");
    task_end(task, result < 0 ? tool_failure(error.text) : tool_reply(task, answer));
}

static void drop_sandbox(struct mcp_session *session) {
    client_call_free(&session->opening);
    client_free(TAKE(session->client));
    session->opening = (struct client_call){0};
    session->is_lost = session->owes_rollback_news = false;
}

/* Gives 1 once it is open. */
static int want_sandbox(struct mcp_session *session, struct error *error) {
    if (session->is_lost)
        drop_sandbox(session);
    if (!session->client)
        TRY(client_open(&session->io.loop, session->program, &session->config->flags, &session->opening,
                        &session->client, error));
    if (!session->opening.is_done || session->opening.result)
        return session->opening.is_done;
    error_set(error, 0,
              "cannot open the sandbox: %.800s. Tell the user; 'specjail doctor' checks the machine.",
              session->opening.error.text);
    drop_sandbox(session);
    return -EIO;
}

/* False if it has to wait. */
static bool begin(struct task *task) {
    struct error error = {"out of memory"};
    int result = task->tool->needs_no_sandbox ? 1 : want_sandbox(task->session, &error);
    if (result == 0)
        return false;
    task->has_begun = true;
    const char *workspace = json_get_text(task->session->opening.result, "workspace_at");
    if (result > 0)
        result = tool_confine_directory(workspace, task->params, &error) ?: task->tool->begin(task, &error);
    if (result < 0)
        task_end(task, tool_failure(error.text));
    return true;
}

/* Calls begin in the order that they came. Only commands overlap: a commit would end the command before it,
 * and the winner of a race would replace what one writes. */
static bool advance_one(struct mcp_session *session) {
    size_t ahead = 0;
    bool may_join = !session->is_lost;
    FOR_JOBS(struct task, task, &session->io.rpc) {
        if (task->is_due) {
            conclude(task);
            return true;
        }
        if (task->is_cancelled && !task->has_begun) {
            task_end(task, json_object());
            return true;
        }
        may_join &= task->tool->overlaps && ahead < MAX_RUNNING;
        if (!task->has_begun && (!ahead || may_join) && begin(task))
            return true;
        ahead++;
    }
    return false;
}

void session_advance(struct mcp_session *session) {
    while (advance_one(session))
        ;
}

void session_end(struct mcp_session *session) {
    struct client_call discarding = {0};
    const struct rpc *rpc = &session->io.rpc;
    FOR_JOBS(struct task, task, rpc)
        task_cancel(task);
    do
        session_advance(session);
    while (rpc->calls && stdio_server_linger(&session->io));
    for (struct task *task; (task = rpc_job_from(rpc->calls));)
        task_end(task, json_object());
    /* Hanging up would do, but would not wait until nothing is left. */
    if (session->client && client_begin(session->client, &discarding, "discard", NULL) == 0)
        while (!discarding.is_done && stdio_server_linger(&session->io))
            ;
    client_call_free(&discarding);
    strings_free(&session->commits);
    drop_sandbox(session);
}
