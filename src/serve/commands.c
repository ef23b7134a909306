/* The methods that run commands, and those that steer one which runs. */
#include <signal.h>

#include "serve/server.h"

#define MAX_WINDOW 65536
#define MAX_WAITING_INPUT (64 * MIB)
#define ALL_STREAMS 7
#define END_OF_FILE_KEY "\4"

void job_pace(struct job *job) {
    const uint64_t *counts = job->unacknowledged;
    for (int stream = 1; stream < 3; stream++) {
        uint64_t count = job->is_started_command ? counts[stream - 1] : counts[0] + counts[1];
        bool lags = stdio_server_is_congested(&job->server->io) || (job->window && count >= job->window);
        captured_pause(&job->command, stream, job->command.output && !job->cancelled && lags);
    }
}

int serve_ack(void *owner, struct rpc_call *request, struct error *error) {
    struct job *job = job_find(request);
    if (job) {
        uint64_t *counts = job->unacknowledged;
        const char *name = json_get_text(request->params, "stream");
        uint64_t *count = &counts[*name ? streq(name, "stderr") : !counts[0]];
        *count -= *count > 0;
        job_pace(job);
    }
    return rpc_set_result(request, json_pack("{s:b}", "found", job != NULL), error);
}

static void send_output(void *owner, int stream, const char *data, size_t size) {
    struct job *job = owner;
    if (job->cancelled || !job->request->id)
        return;
    json_t *piece =
        json_pack("{s:O,s:s}", "id", job->request->id, "stream", stream == 1 ? "stdout" : "stderr");
    if (json_set_bytes(piece, "data", data, size) < 0)
        json_decref(TAKE(piece));
    rpc_notify(job->request->peer, "output", piece);
    job->unacknowledged[stream - 1]++;
    job_pace(job);
}

static struct job *find_input(const struct job *reader) {
    FOR_JOBS(struct job, job, &reader->server->io.rpc)
        if (job->reader == reader)
            return job;
    return NULL;
}

static void answer_inputs(void *owner) {
    const struct job *reader = owner;
    const struct client_call *call = &reader->command.call;
    for (struct job *job; (job = find_input(reader));)
        if (call->input_sent == call->input_size)
            job_answer(job, json_object());
        else
            job_fail_on_file(job, -EPIPE, (struct error){"the command has closed its input, or has ended"});
}

static void executed(void *owner) {
    struct job *job = owner;
    answer_inputs(job);
    if (!job_ends_badly(job, &job->command.call))
        job_answer(job, captured_report(&job->command));
}

int start_exec(struct job *job, struct error *error) {
    static const char *const ours[] = {"input", "input_base64", "stream", "window"};
    json_t *params = job->request->params;
    bool changes = true, streams = job->is_started_command;
    int has_input = param_bytes(params, "input", &job->command.input, error);
    TRY(has_input);
    job->command.has_input = has_input;
    TRY(param_flag(params, "stream", &streams, error));
    TRY(param_count(params, "window", MAX_WINDOW, &job->window, error));
    TRY(param_flag(params, "changes", &changes, error));
    CHECK(json_set(params, "changes", json_boolean(changes)), error, "cannot pass the command on");
    FOR_TABLE(key, ours)
        json_object_del(params, *key);
    job->command.explains = true;
    job->command.output = streams ? send_output : NULL;
    job->command.finished = executed;
    job->command.owner = job;
    if (captured_begin(&job->command, job->session->client, params) < 0)
        executed(job);
    return RPC_TAKEN;
}

static void tell_start(void *owner) {
    const struct job *job = owner;
    if (!job->cancelled && job->request->id)
        rpc_notify(job->request->peer, "started", json_pack("{s:O}", "id", job->request->id));
}

static int read_window(const json_t *params, struct window *window, struct error *error) {
    uint64_t rows = 24, columns = 80;
    TRY(param_count(params, "rows", UINT16_MAX, &rows, error)
            ?: param_count(params, "columns", UINT16_MAX, &columns, error));
    *window = (struct window){rows, columns};
    return 0;
}

int start_command(struct job *job, struct error *error) {
    json_t *params = job->request->params;
    struct window window;
    TRY(param_flag(params, "pty", &job->has_pty, error) ?: read_window(params, &window, error));
    if (job->has_pty)
        CHECK(json_set(params, "terminal", json_integer(ALL_STREAMS))
                  ?: json_set(params, "rows", json_integer(window.rows))
                  ?: json_set(params, "columns", json_integer(window.columns)),
              error, "cannot pass the command on");
    job->is_started_command = job->command.input_goes_on = true;
    job->command.started = tell_start;
    job->command.input_taken = answer_inputs;
    return start_exec(job, error);
}

/* NULL if it has ended, or never was. */
static struct job *find_started(const struct rpc_call *request) {
    struct job *job = job_find(request);
    return job && job->is_started_command ? job : NULL;
}

int serve_input(void *owner, struct rpc_call *request, struct error *error) {
    AUTO(buffer_free) struct buffer data = {0};
    struct job *reader = find_started(request);
    bool ends = false;
    TRY(param_bytes(request->params, "data", &data, error));
    TRY(param_flag(request->params, "end", &ends, error));
    if (!reader || !captured_takes_input(&reader->command)) {
        if (!data.size)
            return 0;
        request->failure = RPC_FILE;
        request->data = json_pack("{s:i}", "errno", EPIPE);
        return refuse(error, "the command's input is closed, or it has ended");
    }
    if (reader->command.call.input_size - reader->command.call.input_sent + data.size > MAX_WAITING_INPUT) {
        request->failure = RPC_BUSY;
        return refuse(error, "at most %d MiB of input can wait for a command",
                      (int)(MAX_WAITING_INPUT / MIB));
    }
    buffer_add_text(&data, ends && reader->has_pty ? END_OF_FILE_KEY : "");
    CHECK(buffer_status(&data) ?: captured_feed(&reader->command, &data, ends && !reader->has_pty), error,
          "cannot pass the input on");
    if (!data.size)
        return 0;
    serve_job_new(owner, NULL, request)->reader = reader;
    return RPC_TAKEN;
}

int serve_signal(void *owner, struct rpc_call *request, struct error *error) {
    struct job *job = find_started(request);
    uint64_t number = SIGTERM;
    TRY(param_count(request->params, "signal", NSIG - 1, &number, error));
    if (job)
        client_signal(&job->command.call, (int)number, false);
    return rpc_set_result(request, json_pack("{s:b}", "found", job != NULL), error);
}

int serve_resize(void *owner, struct rpc_call *request, struct error *error) {
    struct job *job = find_started(request);
    struct window window;
    TRY(read_window(request->params, &window, error));
    if (job && !job->has_pty)
        return refuse(error, "this command has no pty");
    if (job)
        client_resize(&job->command.call, window);
    return rpc_set_result(request, json_pack("{s:b}", "found", job != NULL), error);
}

static void raced(void *owner) {
    struct job *job = owner;
    AUTO_JSON json_t *result = NULL;
    struct error error;
    int status = race_result(job->race, &result, &error);
    /* A cancellation that came too late must not hide that the files have changed. */
    if (status == 0 && (!job->cancelled || param_get(result, "winner")))
        job_answer(job, TAKE(result));
    else if (!job_ends_badly(job, NULL))
        job_fail(job, status == -EPIPE ? RPC_CLOSED : RPC_FAILED, error, NULL);
}

int start_race(struct job *job, struct error *error) {
    TRY(race_start(&job->server->io.loop, job->session->client, job->request->params, raced, job, &job->race,
                   error));
    return RPC_TAKEN;
}
