#include "serve/serve.h"

#include "base/fd.h"
#include "base/process.h"
#include "serve/server.h"

/* A method's `data` is a job_function. */
static int serve_sandbox(void *owner, struct rpc_call *request, struct error *error) {
    job_function *start = request->method->data;
    const char *id;
    TRY(param_text(request->params, "sandbox", &id, error));
    struct session *session = session_find(owner, id);
    if (!session) {
        request->failure = RPC_CLOSED;
        return refuse(error, "this server has no open sandbox '%s'", id);
    }
    json_object_del(request->params, "sandbox");
    int result = start(serve_job_new(owner, session, request), error);
    if (result < 0)
        serve_job_free(request->job);
    return result;
}

static int serve_cancel(void *owner, struct rpc_call *request, struct error *error) {
    struct job *job = job_find(request);
    if (job)
        job_cancel(job, RPC_CANCELLED);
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

#define REPORT "timeout_ms changes patch defer_patch "

static const struct rpc_method methods[] = {
    {"version", serve_version, "", .is_urgent = true},
    {"open", serve_open, "protocol options policy empty_if_refused "},
    {"connect", serve_connect, "sandbox "},
    {"info", serve_sandbox, "sandbox ", .data = start_forward},
    {"exec", serve_sandbox, "sandbox argv text cwd env input input_base64 stream window " REPORT,
     .data = start_exec},
    {"start", serve_sandbox, "sandbox argv text cwd env window pty rows columns " REPORT,
     .data = start_command},
    {"run_code", serve_sandbox, "sandbox source " REPORT, .data = start_forward},
    {"patch", serve_sandbox, "sandbox state ", .data = start_forward},
    {"read_file", serve_sandbox, "sandbox path ", .data = start_read_file},
    {"write_file", serve_sandbox, "sandbox path data data_base64 ", .data = start_write_file},
    {"list_files", serve_sandbox, "sandbox path recursive ", .data = start_list_files},
    {"upload", serve_sandbox, "sandbox local path ", .data = start_upload},
    {"download", serve_sandbox, "sandbox path local ", .data = start_download},
    {"changes", serve_sandbox, "sandbox ", .data = start_forward},
    {"diff", serve_sandbox, "sandbox paths patch since ", .data = start_forward},
    {"commit", serve_sandbox, "sandbox paths force allow_violation ", .data = start_commit},
    {"sync", serve_sandbox, "sandbox force ", .data = start_forward},
    {"checkpoint", serve_sandbox, "sandbox name ", .data = start_forward},
    {"rollback", serve_sandbox, "sandbox name ", .data = start_forward},
    {"fork", serve_sandbox, "sandbox name ", .data = start_fork},
    {"race", serve_sandbox, "sandbox candidates check jobs pick patch cwd env timeout_ms ",
     .data = start_race},
    {"detach", serve_sandbox, "sandbox ", .data = start_detach},
    {"close", serve_sandbox, "sandbox discard ", .is_urgent = true, .data = start_close},
    {"cancel", serve_cancel, "id ", .is_urgent = true},
    {"ack", serve_ack, "id stream ", .is_urgent = true},
    {"input", serve_input, "id data data_base64 end "},
    {"signal", serve_signal, "id signal ", .is_urgent = true},
    {"resize", serve_resize, "id rows columns ", .is_urgent = true},
};

static void relieved(void *owner) {
    const struct server *server = owner;
    FOR_JOBS(struct job, job, &server->io.rpc)
        job_pace(job);
}

int serve_run(int in, int out, int stop, const struct places *places, struct error *error) {
    struct server server = {{.rpc = {methods, COUNT(methods), &server}, relieved}, places};
    CHECK(own_program(&server.program), error, "cannot find specjail's own executable");
    /* Each running command costs up to three descriptors, and one that cannot be received ends its sandbox.
     */
    fd_set_limit(FD_LIMIT_MOST);
    stdio_server_start(&server.io, in, out, stop);
    while (stdio_server_step(&server.io))
        sessions_free_closed(&server);
    sessions_close_all(&server);
    free(server.program);
    return stdio_server_close(&server.io, error);
}
