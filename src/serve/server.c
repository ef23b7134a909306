#include "serve/server.h"

#include "api/params.h"

struct session *session_new(struct server *server) {
    struct session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (struct session){.next = server->sessions};
    return server->sessions = session;
}

/* A sandbox that had ended already is no failure. */
static void discarded(void *owner) {
    struct job *job = owner;
    if (job->call.result || job->call.failure == RPC_CLOSED)
        job_answer(job, json_object());
    else
        job_fail(job, RPC_FAILED, job->call.error.text, NULL);
}

void session_close(struct server *server, struct session *session, struct rpc_call *request) {
    session->is_closing = true;
    FOR_JOBS(struct job, job, &server->io.rpc)
    if (job->session == session)
        job_cancel(job);
    /* Without this job it still ends, when its connection is freed. */
    request = request ?: rpc_add_call(&server->io.rpc, NULL, NULL);
    struct job *job = request ? job_new(server, session, request) : NULL;
    if (job)
        job_call(job, "discard", NULL, discarded);
    else if (request)
        rpc_answer(request, NULL);
}

void sessions_sweep(struct server *server) {
    for (struct session **slot = &server->sessions, *session; (session = *slot);) {
        if (session->jobs || (session->id && !session->is_closing)) {
            slot = &session->next;
            continue;
        }
        *slot = session->next;
        client_free(session->client);
        free(session->id);
        free(session);
    }
}

struct job *job_new(struct server *server, struct session *session, struct rpc_call *request) {
    struct job *job = session ? malloc(sizeof *job) : NULL;
    if (!job)
        return NULL;
    *job = (struct job){server, session, request};
    session->jobs++;
    return request->job = job;
}

int job_for(struct server *server, struct rpc_call *request, struct job **job, struct error *error) {
    const char *id;
    TRY(param_text(request->params, "sandbox", &id, error));
    struct session *session = server->sessions;
    while (session && (!session->id || session->is_closing || !streq(session->id, id)))
        session = session->next;
    if (!session) {
        request->failure = RPC_CLOSED;
        return refuse(error, "this server has no open sandbox '%s'", id);
    }
    json_object_del(request->params, "sandbox");
    return (*job = job_new(server, session, request)) ? 0 : out_of_memory(error);
}

void job_free(struct job *job) {
    if (!job)
        return;
    job->request->job = NULL;
    job->session->jobs--;
    client_call_free(&job->call);
    captured_free(&job->command);
    if (job->race)
        race_free(job->race);
    free(job->path);
    free(job);
}

void job_call(struct job *job, const char *method, json_t *params, void (*finished)(void *job)) {
    job->call = (struct client_call){.finished = finished, .owner = job};
    if (client_begin(job->session->client, &job->call, method, params) < 0)
        finished(job);
}

void job_answer(struct job *job, json_t *result) {
    struct rpc_call *request = job->request;
    job_free(job);
    rpc_answer(request, result);
}

void job_fail(struct job *job, enum rpc_failure failure, const char *message, json_t *data) {
    struct rpc_call *request = job->request;
    struct error error; /* the message may be the job's */
    error_set(&error, 0, "%s", message);
    job_free(job);
    rpc_fail(request, failure, error.text, data);
}

bool job_ends_badly(struct job *job, const struct client_call *call) {
    if (job->is_cancelled && job->session->is_closing)
        job_fail(job, RPC_CLOSED, "the sandbox has been closed", NULL);
    else if (job->is_cancelled)
        job_fail(job, RPC_CANCELLED, "the request has been cancelled", NULL);
    else if (call && !call->result)
        job_fail(job, call->failure, call->error.text, NULL);
    else
        return false;
    return true;
}

void job_cancel(struct job *job) {
    job->is_cancelled = true;
    if (job->race)
        race_cancel(job->race);
    else
        captured_kill(&job->command);
}

void job_pace(struct job *job) {
    bool lags =
        lines_are_congested(&job->server->io.lines) || (job->window && job->unacknowledged >= job->window);
    captured_pause(&job->command, job->streams && !job->is_cancelled && lags);
}
