#include <signal.h>

#include "serve/server.h"

struct job *serve_job_new(struct server *server, struct session *session, struct rpc_call *request) {
    struct job *job = xcalloc(1, sizeof *job);
    *job = (struct job){server, session, request};
    return request->job = job;
}

void serve_job_free(struct job *job) {
    job->request->job = NULL;
    client_call_free(&job->call);
    captured_free(&job->command);
    race_free(job->race);
    copy_free(job->copy);
    free(job->path);
    free(job);
}

int job_call(struct job *job, const char *method, json_t *params, void (*finished)(void *job)) {
    client_call_free(&job->call);
    job->call = (struct client_call){.finished = finished, .owner = job};
    if (client_begin(job->session->client, &job->call, method, params) < 0)
        finished(job);
    return RPC_TAKEN;
}

void job_answer(struct job *job, json_t *result) {
    struct rpc_call *request = job->request;
    serve_job_free(job);
    rpc_answer(request, result);
}

void job_fail(struct job *job, enum rpc_failure failure, struct error error, json_t *data) {
    struct rpc_call *request = job->request;
    serve_job_free(job);
    rpc_fail(request, failure, error.text, data);
}

void job_fail_on_file(struct job *job, int result, struct error error) {
    job_fail(job, RPC_FILE, error, json_pack("{s:i}", "errno", -result));
}

bool job_ends_badly(struct job *job, const struct client_call *call) {
    if (job->cancelled == RPC_CLOSED)
        job_fail(job, RPC_CLOSED, (struct error){"the sandbox has been closed"}, NULL);
    else if (job->cancelled)
        job_fail(job, RPC_CANCELLED, (struct error){"the request has been cancelled"}, NULL);
    else if (call && !call->result)
        job_fail(job, call->failure, call->error, NULL);
    else
        return false;
    return true;
}

void job_cancel(struct job *job, enum rpc_failure reason) {
    if (job->cancelled != RPC_CLOSED)
        job->cancelled = reason;
    if (job->race)
        race_cancel(job->race);
    else
        captured_kill(&job->command);
    /* That interrupts a run_code. Other calls take no signal. */
    client_signal(&job->call, SIGKILL, false);
    copy_stop(job->copy);
}

struct job *job_find(const struct rpc_call *request) {
    const struct rpc_call *found =
        rpc_find(request->rpc, request->peer, json_object_get(request->params, "id"));
    return found ? found->job : NULL;
}

/* These cannot be called back, so their result stands even if the request was cancelled. */
static void returned(void *owner) {
    struct job *job = owner;
    if (job->call.result)
        job_answer(job, json_incref(job->call.result));
    else
        job_ends_badly(job, &job->call);
}

int start_forward(struct job *job, struct error *error) {
    return job_call(job, job->request->method->name, job->request->params, returned);
}
