/* The methods that run commands. */
#include "api/params.h"
#include "base/text.h"
#include "ops/transfer.h"
#include "serve/server.h"

#define MAX_WINDOW 65536

static void send_output(void *owner, int stream, const char *data, size_t size) {
    struct job *job = owner;
    if (job->is_cancelled || !job->request->id)
        return;
    json_t *piece =
        json_pack("{s:O,s:s}", "id", job->request->id, "stream", stream == 1 ? "stdout" : "stderr");
    if (json_set_bytes(piece, "data", data, size) < 0)
        json_decref(TAKE(piece));
    rpc_notify(job->request->peer, "output", piece);
    job->unacknowledged++;
    job_pace(job);
}

static void begin(struct job *job, json_t *params, void (*finished)(void *job)) {
    job->command.finished = finished;
    job->command.owner = job;
    if (captured_begin(&job->command, job->session->client, params) < 0)
        finished(job);
}

static void executed(void *owner) {
    struct job *job = owner;
    if (!job_ends_badly(job, &job->command.call))
        job_answer(job, captured_report(&job->command));
}

int serve_exec(void *owner, struct rpc_call *request, struct error *error) {
    static const char *const ours[] = {"input", "input_base64", "stream", "window"};
    AUTO_JOB struct job *job = NULL;
    bool changes = true;
    TRY(job_for(owner, request, &job, error));
    TRY(param_bytes(request->params, "input", &job->command.input, error));
    TRY(param_flag(request->params, "stream", &job->streams, error));
    TRY(param_count(request->params, "window", MAX_WINDOW, &job->window, error));
    TRY(param_flag(request->params, "changes", &changes, error));
    CHECK(json_set(request->params, "changes", json_boolean(changes)), error, "cannot pass the command on");
    FOR_TABLE(key, ours)
        json_object_del(request->params, *key);
    job->command.explains = true;
    job->command.output = job->streams ? send_output : NULL;
    begin(TAKE(job), request->params, executed);
    return RPC_TAKEN;
}

/* Only one of the two forms, since a file can be large. */
static json_t *describe_contents(const struct buffer *contents) {
    AUTO(buffer_free) struct buffer exact = {0};
    if (utf8_valid(contents->data, contents->size))
        return json_pack("{s:s%}", "data", buffer_text(contents), contents->size);
    text_add_base64(&exact, contents->data, contents->size);
    return exact.failed ? NULL : json_pack("{s:s}", "data_base64", exact.data);
}

static void transferred(void *owner) {
    struct job *job = owner;
    AUTO(buffer_free) struct buffer contents = {0};
    struct error error;
    if (job_ends_badly(job, &job->command.call))
        return;
    int result = transfer_outcome(&job->command, job->path, job->writes, &contents, &error);
    if (result < 0)
        job_fail(job, RPC_FILE, error.text, json_pack("{s:i}", "errno", -result));
    else
        job_answer(job, job->writes ? json_object() : describe_contents(&contents));
}

static int transfer(struct server *server, struct rpc_call *request, bool writes, struct error *error) {
    AUTO_JOB struct job *job = NULL;
    TRY(job_for(server, request, &job, error));
    if (word_from_json(param_get(request->params, "path"), &job->path) < 0 || !*job->path)
        return refuse(error, "'path' must be a string that is not empty and holds no NUL");
    int has_data = param_bytes(request->params, "data", &job->command.input, error);
    TRY(has_data);

    if (writes && !has_data)
        return refuse(error, "write_file needs 'data' or 'data_base64'");
    if (job->command.input.size > TRANSFER_MAX_SIZE)
        return refuse(error, "at most %d MiB can be written at once", (int)(TRANSFER_MAX_SIZE / MIB));
    AUTO_JSON json_t *command = transfer_params(job->path, writes);
    if (!command)
        return out_of_memory(error);
    job->writes = writes;
    job->command.limit = TRANSFER_MAX_SIZE;
    begin(TAKE(job), command, transferred);
    return RPC_TAKEN;
}

int serve_read_file(void *owner, struct rpc_call *request, struct error *error) {
    return transfer(owner, request, false, error);
}

int serve_write_file(void *owner, struct rpc_call *request, struct error *error) {
    return transfer(owner, request, true, error);
}

static void raced(void *owner) {
    struct job *job = owner;
    json_t *result = NULL;
    struct error error;
    int status = race_result(job->race, &result, &error);
    /* A cancellation that came too late must not hide that the files have changed. */
    if (status == 0 && (!job->is_cancelled || param_get(result, "winner"))) {
        job_answer(job, result);
        return;
    }
    json_decref(result);
    if (!job_ends_badly(job, NULL))
        job_fail(job, status == -EPIPE ? RPC_CLOSED : RPC_FAILED, error.text, NULL);
}

int serve_race(void *owner, struct rpc_call *request, struct error *error) {
    struct server *server = owner;
    struct job *job;
    TRY(job_for(server, request, &job, error));
    int result =
        race_start(&server->io.loop, job->session->client, request->params, raced, job, &job->race, error);
    if (result < 0)
        job_free(job);
    return result ?: RPC_TAKEN;
}
