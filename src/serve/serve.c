#include "serve/serve.h"

#include "base/fd.h"
#include "base/process.h"
#include "rpc/params.h"
#include "serve/server.h"

/* After this, a sandbox is left to notice by itself that its owner has gone. */
#define LAST_WAIT (30 * SECOND)

/* These cannot be called back, so their result stands even if the request was cancelled. */
static void returned(void *owner) {
    struct job *job = owner;
    if (job->call.result)
        job_answer(job, json_incref(job->call.result));
    else
        job_ends_badly(job, &job->call);
}

/* For a method that the control protocol has under the same name. */
static int serve_forward(void *owner, struct rpc_call *request, json_t *params, struct error *error) {
    struct job *job;
    TRY(job_for(owner, request, params, &job, error));
    job_call(job, request->method->name, params, returned);
    return 0;
}

static int serve_commit(void *owner, struct rpc_call *request, json_t *params, struct error *error) {
    AUTO_JOB struct job *job = NULL;
    TRY(job_for(owner, request, params, &job, error));
    if (job->session->is_empty)
        return refuse(error, "this sandbox has no workspace to commit to; name one when you open it");
    CHECK(json_set(params, "stay", json_true()), error, "cannot pass the call on");
    job_call(TAKE(job), "commit", params, returned);
    return 0;
}

static int serve_close(void *owner, struct rpc_call *request, json_t *params, struct error *error) {
    struct job *job;
    TRY(job_for(owner, request, params, &job, error));
    struct session *session = job->session;
    job_free(job);
    session_close(owner, session, request);
    return 0;
}

static struct job *find_job(const struct server *server, const json_t *params) {
    const struct rpc_call *request = rpc_find(&server->rpc, json_object_get(params, "id"));
    return request ? request->job : NULL;
}

static int serve_cancel(void *owner, struct rpc_call *request, json_t *params, struct error *error) {
    struct job *job = find_job(owner, params);
    if (job)
        job_cancel(job);
    rpc_answer(request, json_pack("{s:b}", "found", job != NULL));
    return 0;
}

static int serve_ack(void *owner, struct rpc_call *request, json_t *params, struct error *error) {
    struct job *job = find_job(owner, params);
    if (job && job->unacknowledged) {
        job->unacknowledged--;
        job_pace(job);
    }
    rpc_answer(request, json_pack("{s:b}", "found", job != NULL));
    return 0;
}

static int serve_version(void *owner, struct rpc_call *request, json_t *params, struct error *error) {
    AUTO_JSON json_t *names = json_array();
    for (size_t i = 0; i < request->rpc->method_count; i++)
        CHECK(json_append(names, json_string(request->rpc->methods[i].name)), error,
              "cannot list the methods");
    rpc_answer(request, json_pack("{s:i,s:s,s:O}", "protocol", SERVE_PROTOCOL, "specjail", SPECJAIL_VERSION,
                                  "methods", names));
    return 0;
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
    for (struct job *job = server->jobs; job; job = job->next)
        job_pace(job);
}

static void stop(void *owner) {
    struct server *server = owner;
    server->rpc.lines.ended = true;
    server->rpc.lines.from.events = server->stop.events = 0;
}

static int step(struct server *server) {
    int result = loop_step(&server->loop);
    sessions_sweep(server);
    return result;
}

static void server_close(struct server *server) {
    stop(server);
    for (struct job *job = server->jobs; job; job = job->next)
        job_cancel(job);
    for (struct session *session = server->sessions; session; session = session->next)
        if (session->id && !session->is_closing)
            session_close(server, session, NULL);
    server->stop.deadline = clock_now() + LAST_WAIT;
    while (server->jobs && server->stop.deadline && step(server) == 0)
        ;
    while (server->jobs)
        job_free(server->jobs); // NOLINT(*Malloc): it unlinks the job
    sessions_sweep(server);
    if (server->empty)
        BEST_EFFORT(rmdir(server->empty));
    rpc_close(&server->rpc);
    loop_free(&server->loop);
    free(server->empty);
    free(server->program);
}

int serve_run(int in, int out, int stop_fd, const struct places *places, struct error *error) {
    AUTO(server_close) struct server server = {.places = places};
    server.rpc = (struct rpc){methods, COUNT(methods), relieved, &server};
    server.stop = (struct watch){stop_fd, POLLIN, .ready = stop, .owner = &server};
    CHECK(own_program(&server.program), error, "cannot find specjail's own executable");
    /* Each command that runs costs up to three descriptors, and one that cannot be received ends its sandbox.
     */
    fd_set_limit(FD_LIMIT_MOST);
    int result = loop_add(&server.loop, &server.stop) ?: rpc_start(&server.rpc, &server.loop, in, out);
    while (!result && !server.rpc.lines.ended)
        result = step(&server);
    CHECK(result ?: server.rpc.lines.error, error, "cannot serve");
    return 0;
}
