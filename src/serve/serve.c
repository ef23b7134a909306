#include "serve/serve.h"

#include "api/params.h"
#include "base/fd.h"
#include "base/process.h"
#include "serve/server.h"

/* These cannot be called back, so their result stands even if the request was cancelled. */
static void returned(void *owner) {
    struct job *job = owner;
    if (job->call.result)
        job_answer(job, json_incref(job->call.result));
    else
        job_ends_badly(job, &job->call);
}

/* For a method that the control protocol has under the same name. */
static int serve_forward(void *owner, struct rpc_call *request, struct error *error) {
    struct job *job;
    TRY(job_for(owner, request, &job, error));
    job_call(job, request->method->name, request->params, returned);
    return RPC_TAKEN;
}

static int serve_commit(void *owner, struct rpc_call *request, struct error *error) {
    AUTO_JOB struct job *job = NULL;
    TRY(job_for(owner, request, &job, error));
    if (job->session->is_empty)
        return refuse(error, "this sandbox has no workspace to commit to; name one when you open it");
    CHECK(json_set(request->params, "stay", json_true()), error, "cannot pass the call on");
    job_call(TAKE(job), "commit", request->params, returned);
    return RPC_TAKEN;
}

static int serve_close(void *owner, struct rpc_call *request, struct error *error) {
    struct job *job;
    TRY(job_for(owner, request, &job, error));
    struct session *session = job->session;
    job_free(job);
    session_close(owner, session, request);
    return RPC_TAKEN;
}

static struct job *find_job(const struct server *server, const json_t *params) {
    const struct rpc_call *request =
        rpc_find(&server->io.rpc, &server->io.client, json_object_get(params, "id"));
    return request ? request->job : NULL;
}

static int serve_cancel(void *owner, struct rpc_call *request, struct error *error) {
    struct job *job = find_job(owner, request->params);
    if (job)
        job_cancel(job);
    return rpc_set_result(request, json_pack("{s:b}", "found", job != NULL), error);
}

static int serve_ack(void *owner, struct rpc_call *request, struct error *error) {
    struct job *job = find_job(owner, request->params);
    if (job && job->unacknowledged) {
        job->unacknowledged--;
        job_pace(job);
    }
    return rpc_set_result(request, json_pack("{s:b}", "found", job != NULL), error);
}

static int serve_version(void *owner, struct rpc_call *request, struct error *error) {
    AUTO_JSON json_t *names = json_array();
    for (size_t i = 0; i < request->rpc->method_count; i++)
        CHECK(json_append(names, json_string(request->rpc->methods[i].name)), error,
              "cannot list the methods");
    return rpc_set_result(request,
                          json_pack("{s:i,s:s,s:O}", "protocol", SERVE_PROTOCOL, "specjail", SPECJAIL_VERSION,
                                    "methods", names),
                          error);
}

static const struct rpc_method methods[] = {
    {"version", serve_version, "", .is_urgent = true},
    {"open", serve_open, "protocol options policy empty_if_refused "},
    {"info", serve_forward, "sandbox "},
    {"exec", serve_exec, "sandbox argv text cwd env timeout_ms changes input input_base64 stream window "},
    {"read_file", serve_read_file, "sandbox path "},
    {"write_file", serve_write_file, "sandbox path data data_base64 "},
    {"changes", serve_forward, "sandbox "},
    {"diff", serve_forward, "sandbox paths "},
    {"commit", serve_commit, "sandbox paths force allow_violation "},
    {"checkpoint", serve_forward, "sandbox name "},
    {"rollback", serve_forward, "sandbox name "},
    {"fork", serve_fork, "sandbox name "},
    {"race", serve_race, "sandbox candidates check jobs pick cwd env timeout_ms "},
    {"close", serve_close, "sandbox ", .is_urgent = true},
    {"cancel", serve_cancel, "id ", .is_urgent = true},
    {"ack", serve_ack, "id ", .is_urgent = true},
};

static void relieved(void *owner) {
    const struct server *server = owner;
    FOR_JOBS(struct job, job, &server->io.rpc)
    job_pace(job);
}

static void server_close(struct server *server) {
    const struct rpc *rpc = &server->io.rpc;
    stdio_server_stop(&server->io);
    FOR_JOBS(struct job, job, rpc)
    job_cancel(job);
    for (struct session *session = server->sessions; session; session = session->next)
        if (session->id && !session->is_closing)
            session_close(server, session, NULL);
    while (rpc->calls && stdio_server_linger(&server->io))
        sessions_sweep(server);
    for (struct job *job; (job = rpc_job_from(rpc->calls));)
        job_free(job);
    sessions_sweep(server);
    if (server->empty)
        BEST_EFFORT(rmdir(server->empty));
    stdio_server_close(&server->io);
    free(server->empty);
    free(server->program);
}

int serve_run(int in, int out, int stop, const struct places *places, struct error *error) {
    AUTO(server_close) struct server server = {{.rpc = {methods, COUNT(methods), &server}, relieved}, places};
    CHECK(own_program(&server.program), error, "cannot find specjail's own executable");
    /* Each command that runs costs up to three descriptors, and one that cannot be received ends its sandbox.
     */
    fd_set_limit(FD_LIMIT_MOST);
    int result = stdio_server_start(&server.io, in, out, stop);
    while (!result && !server.io.lines.ended) {
        result = loop_step(&server.io.loop);
        sessions_sweep(&server);
    }
    CHECK(result ?: server.io.lines.error, error, "cannot serve");
    return 0;
}
