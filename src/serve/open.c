/* The methods that make a sandbox. */
#include "api/params.h"
#include "base/fd.h"
#include "ops/flags.h"
#include "policy/layout.h"
#include "policy/resolve.h"
#include "serve/serve.h"
#include "serve/server.h"

#define EMPTY_TEMPLATE "/tmp/specjail-empty-XXXXXX"

static int add_policy_files(const json_t *files, struct policy *policy, struct strings *flags,
                            struct error *error) {
    if (files && !json_is_array(files))
        return refuse(error, "'policy' must be a list of files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path;
        TRY(value_text(json_array_get(files, i), "policy", &path, error));
        CHECK(strings_add(&policy->sources.given, path) ?: strings_addf(flags, "--policy=%s", path), error,
              "cannot list the sandbox's options");
    }
    return 0;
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

/* Nothing is ever committed to it, so all such sandboxes can share one. */
static int add_empty_workspace(struct server *server, struct strings *flags, struct error *error) {
    if (!server->empty) {
        AUTO_FREE char *path = strdup(EMPTY_TEMPLATE);
        if (!path || !mkdtemp(path))
            return fail(error, last_error(), "cannot make an empty workspace in /tmp");
        server->empty = TAKE(path);
    }
    return strings_addf(flags, "--workspace=%s", server->empty) < 0 ? out_of_memory(error) : 0;
}

/* Gives 1 if the workspace is the empty one. */
static int make_flags(struct server *server, json_t *params, struct strings *flags, struct error *error) {
    AUTO(policy_free) struct policy policy = {0};
    uint64_t protocol = SERVE_PROTOCOL;
    bool may_be_empty = false;
    TRY(param_count(params, "protocol", UINT32_MAX, &protocol, error));
    if (protocol != SERVE_PROTOCOL)
        return refuse(error, "specjail " SPECJAIL_VERSION " speaks protocol %d, not %ju", SERVE_PROTOCOL,
                      (uintmax_t)protocol);
    TRY(param_flag(params, "empty_if_refused", &may_be_empty, error));
    TRY(flags_from_json(param_get(params, "options"), &policy, flags, error));
    TRY(add_policy_files(param_get(params, "policy"), &policy, flags, error));
    if (!may_be_empty || !lacks_workspace(&policy, server->places))
        return 0;
    return add_empty_workspace(server, flags, error) ?: 1;
}

static void opened(void *owner) {
    struct job *job = owner;
    struct server *server = job->server;
    struct session *session = job->session;
    if (!job->call.result) {
        job_fail(job, RPC_UNAVAILABLE, job->call.error.text, NULL);
        return;
    }
    session->id = strdup(json_get_text(job->call.result, "id"));
    if (job_ends_badly(job, NULL))
        session_close(server, session, NULL);
    else
        job_answer(job, session->id ? json_incref(job->call.result) : NULL);
}

/* The server's raised limit on descriptors is not for the sandbox's commands to inherit. */
static int start_daemon(struct job *job, const struct strings *flags, struct error *error) {
    struct server *server = job->server;
    fd_set_limit(server->places->descriptors);
    job->call = (struct client_call){.finished = opened, .owner = job};
    int result =
        client_open(&server->io.loop, server->program, flags, &job->call, &job->session->client, error);
    fd_set_limit(FD_LIMIT_MOST);
    return result;
}

int serve_open(void *owner, struct rpc_call *request, struct error *error) {
    struct server *server = owner;
    AUTO(strings_free) struct strings flags = {0};
    int is_empty = make_flags(server, request->params, &flags, error);
    TRY(is_empty);
    struct job *job = job_new(server, session_new(server), request);
    if (!job)
        return out_of_memory(error);
    job->session->is_empty = is_empty;
    int result = start_daemon(job, &flags, error);
    if (result < 0)
        job_free(job);
    return result ?: RPC_TAKEN;
}

static void forked(void *owner) {
    struct job *job = owner;
    struct server *server = job->server;
    if (job_ends_badly(job, &job->call))
        return;
    struct session *session = session_new(server);
    if (!session || client_adopt(&server->io.loop, fd_take(&job->call.connection), &session->client) < 0) {
        job_answer(job, NULL);
        return;
    }
    session->is_empty = job->session->is_empty;
    job->session->jobs--;
    job->session = session;
    session->jobs++;
    client_call_free(&job->call);
    job_call(job, "info", NULL, opened);
}

int serve_fork(void *owner, struct rpc_call *request, struct error *error) {
    struct job *job;
    CHECK(json_set(request->params, "owned", json_true()), error, "cannot describe the sandbox");
    TRY(job_for(owner, request, &job, error));
    job_call(job, "fork", request->params, forked);
    return RPC_TAKEN;
}
