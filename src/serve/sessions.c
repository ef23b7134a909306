/* The sandboxes of a server: opening them, connecting to those of others, and letting go. */
#include "base/fd.h"
#include "ops/flags.h"
#include "policy/layout.h"
#include "policy/resolve.h"
#include "serve/server.h"

static struct session *session_new(struct server *server, bool is_owned) {
    struct session *session = xcalloc(1, sizeof *session);
    *session = (struct session){.is_owned = is_owned, .next = server->sessions};
    return server->sessions = session;
}

struct session *session_find(const struct server *server, const char *id) {
    struct session *session = server->sessions;
    while (session && !(session->id && streq(session->id, id)))
        session = session->next;
    return session;
}

/* A sandbox that had ended already is no failure. */
static void discarded(void *owner) {
    struct job *job = owner;
    if (job->call.result || job->call.failure == RPC_CLOSED)
        job_answer(job, json_object());
    else
        job_fail(job, RPC_FAILED, job->call.error, NULL);
}

int start_close(struct job *closing, struct error *error) {
    bool discards = false;
    TRY(param_flag(closing->request->params, "discard", &discards, error));
    free(TAKE(closing->session->id));
    FOR_JOBS(struct job, job, &closing->server->io.rpc) {
        if (job->session == closing->session)
            job_cancel(job, RPC_CLOSED);
    }
    /* Either is answered only once the daemon has taken the signals. */
    return job_call(closing, discards || closing->session->is_owned ? "discard" : "info", NULL, discarded);
}

static void close_unasked(struct server *server, struct session *session) {
    start_close(serve_job_new(server, session, rpc_add_call(&server->io.rpc, NULL, NULL)), NULL);
}

static bool is_in_use(const struct server *server, const struct session *session) {
    FOR_JOBS(struct job, job, &server->io.rpc) {
        if (job->session == session)
            return true;
    }
    return false;
}

void sessions_free_closed(struct server *server) {
    for (struct session **slot = &server->sessions, *session; (session = *slot);) {
        if (session->id || is_in_use(server, session)) {
            slot = &session->next;
            continue;
        }
        *slot = session->next;
        client_free(session->client);
        free(session);
    }
}

/* Whether the workspace is left to the default, and that is refused. Any other error is for `open` to tell.
 */
static bool lacks_workspace(struct policy *policy, const struct places *places) {
    AUTO(layout_free) struct layout layout = {0};
    struct error ignored;
    if (policy->workspace || layout_find(&(struct policy){0}, places, &layout, &ignored) == 0)
        return false;
    /* A policy file may name one. */
    BEST_EFFORT(policy_resolve(policy, places, -1, &ignored));
    FOR_EACH(statement, &policy->sources.statements)
        if (streq(statement->setting->key, "workspace.path"))
            return false;
    return true;
}

static int make_flags(struct server *server, json_t *params, struct strings *flags, struct error *error) {
    AUTO(policy_free) struct policy policy = {0};
    const json_t *files = param_get(params, "policy");
    uint64_t protocol = SERVE_PROTOCOL;
    bool may_be_empty = false;
    TRY(param_count(params, "protocol", UINT32_MAX, &protocol, error));
    if (protocol != SERVE_PROTOCOL)
        return refuse(error, "specjail " SPECJAIL_VERSION " speaks protocol %d, not %ju", SERVE_PROTOCOL,
                      (uintmax_t)protocol);
    TRY(param_flag(params, "empty_if_refused", &may_be_empty, error));
    TRY(flags_from_json(param_get(params, "options"), &policy, flags, error));
    if (files && !json_is_array(files))
        return refuse(error, "'policy' must be a list of files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path;
        TRY(value_text(json_array_get(files, i), "policy", &path, error));
        strings_add(&policy.sources.given, path);
        strings_addf(flags, "--policy=%s", path);
    }
    if (may_be_empty && !policy.is_empty && lacks_workspace(&policy, server->places))
        strings_add(flags, "--empty");
    return 0;
}

static void opened(void *owner) {
    struct job *job = owner;
    struct server *server = job->server;
    struct session *session = job->session;
    if (!job->call.result) {
        job_fail(job, RPC_UNAVAILABLE, job->call.error, NULL);
    } else if (job_ends_badly(job, NULL)) {
        close_unasked(server, session);
    } else {
        job->session->id = xstrdup(json_get_text(job->call.result, "id"));
        job_answer(job, json_incref(job->call.result));
    }
}

int serve_open(void *owner, struct rpc_call *request, struct error *error) {
    struct server *server = owner;
    AUTO(strings_free) struct strings flags = {0};
    TRY(make_flags(server, request->params, &flags, error));
    struct job *job = serve_job_new(server, session_new(server, true), request);
    job->call = (struct client_call){.finished = opened, .owner = job};
    /* The server's raised limit on descriptors is not for the sandbox's commands to inherit. */
    fd_set_limit(server->places->descriptors);
    int result =
        client_open(&server->io.loop, server->program, &flags, &job->call, &job->session->client, error);
    fd_set_limit(FD_LIMIT_MOST);
    if (result < 0)
        serve_job_free(job);
    return result ?: RPC_TAKEN;
}

int serve_connect(void *owner, struct rpc_call *request, struct error *error) {
    struct server *server = owner;
    struct client *client;
    const char *id;
    TRY(param_text(request->params, "sandbox", &id, error));
    if (session_find(server, id))
        return refuse(error, "this server has the sandbox '%s' already", id);
    request->failure = RPC_UNAVAILABLE;
    TRY(client_connect(&server->io.loop, id, &client, error));
    request->failure = RPC_NONE;
    struct job *job = serve_job_new(server, session_new(server, false), request);
    job->session->client = client;
    return job_call(job, "info", NULL, opened);
}

static void forked(void *owner) {
    struct job *job = owner;
    if (job_ends_badly(job, &job->call))
        return;
    struct session *fork = session_new(job->server, true);
    if (client_adopt(&job->server->io.loop, fd_take(&job->call.connection), &fork->client) < 0) {
        job_answer(job, NULL);
        return;
    }
    job->session = fork;
    job_call(job, "info", NULL, opened);
}

int start_fork(struct job *job, struct error *error) {
    CHECK(json_set(job->request->params, "owned", json_true()), error, "cannot describe the sandbox");
    return job_call(job, "fork", job->request->params, forked);
}

static void detached(void *owner) {
    struct job *job = owner;
    if (!job_ends_badly(job, &job->call))
        job_answer(job, json_object());
}

/* A `close` that follows must not discard, even if it comes before the answer. */
int start_detach(struct job *job, struct error *error) {
    job->session->is_owned = false;
    return job_call(job, "detach", NULL, detached);
}

int start_commit(struct job *job, struct error *error) {
    CHECK(json_set(job->request->params, "stay", json_true()), error, "cannot pass the call on");
    return start_forward(job, error);
}

void sessions_close_all(struct server *server) {
    const struct rpc *rpc = &server->io.rpc;
    FOR_JOBS(struct job, job, rpc)
        job_cancel(job, RPC_CANCELLED);
    for (struct session *session = server->sessions; session; session = session->next)
        if (session->id)
            close_unasked(server, session);
    while (rpc->calls && stdio_server_linger(&server->io))
        sessions_free_closed(server);
    for (struct job *job; (job = rpc_job_from(rpc->calls));)
        serve_job_free(job);
    sessions_free_closed(server);
}
