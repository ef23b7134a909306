#include "api/client.h"

#include <signal.h>
#include <spawn.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/socket.h"

#define OWNER_FD 3
#define OWNER_FLAG "--owner-fd=3"
#define PIECE (64 * KIB)

struct client {
    struct loop *loop;
    struct link *link;
    struct watch broken;
    struct buffer parts;
    struct client_call *calls;
    uint32_t last_id;
    pid_t opener;
};

static void stream_close(struct client_stream *stream) {
    if (!stream->call)
        return;
    loop_remove(TAKE(stream->call)->client->loop, &stream->watch);
    fd_close(&stream->watch.fd);
}

static void detach(struct client_call *call) {
    FOR_TABLE(stream, call->streams)
        stream_close(stream);
    struct client_call **link = &call->client->calls;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
    call->client = NULL;
    call->is_done = true;
}

static void set_failure(struct client_call *call, enum rpc_failure failure, int code, const char *message) {
    json_decref(TAKE(call->result));
    call->failure = failure;
    error_set(&call->error, code, "%s", message);
}

static void reap_opener(struct client *client) {
    if (client->opener > 0)
        process_wait(client->opener);
    client->opener = 0;
}

static void finish(struct client_call *call) {
    reap_opener(call->client);
    detach(call);
    if (call->finished)
        call->finished(call->owner);
}

static void finish_if_complete(struct client_call *call) {
    if (call->has_returned && !call->streams[1].call && !call->streams[2].call)
        finish(call);
}

/* Returns the number of bytes. */
static int read_output(struct client_stream *stream) {
    char data[PIECE];
    struct client_call *call = stream->call;
    int size = sys(read(stream->watch.fd, data, sizeof data));
    if (size == -EAGAIN || size == -EINTR)
        return 0;
    if (size <= 0 ||
        (call->output && call->output(call->owner, (int)(stream - call->streams), data, size) < 0))
        stream_close(stream);
    return MAX(size, 0);
}

static void output_ready(void *owner) {
    struct client_stream *stream = owner;
    struct client_call *call = stream->call;
    read_output(stream);
    finish_if_complete(call);
}

/* All that the command wrote is in the pipe by now. What may follow is a background process's. */
static void read_the_rest(struct client_stream *stream) {
    int left = stream->call ? MAX(fcntl(stream->watch.fd, F_GETPIPE_SZ), (int)PIECE) : 0;
    for (int size = 1; stream->call && size && left >= 0; left -= size)
        size = read_output(stream);
    if (stream->call)
        client_drain(stream->call->client, fd_take(&stream->watch.fd));
    stream_close(stream);
}

static int write_without_signal(int fd, const char *data, size_t size) {
    sigset_t pipe_only, before, pending;
    sigemptyset(&pipe_only);
    sigaddset(&pipe_only, SIGPIPE);
    sigprocmask(SIG_BLOCK, &pipe_only, &before);
    sigpending(&pending);
    int written = sys(write(fd, data, size));
    if (!sigismember(&pending, SIGPIPE))
        sigtimedwait(&pipe_only, NULL, &(struct timespec){0});
    sigprocmask(SIG_SETMASK, &before, NULL);
    return written;
}

static void input_ready(void *owner) {
    struct client_stream *stream = owner;
    struct client_call *call = stream->call;
    int written = write_without_signal(stream->watch.fd, call->input + call->input_sent,
                                       MIN(call->input_size - call->input_sent, MIB));
    if (written == -EAGAIN || written == -EINTR)
        return;
    if (written >= 0 && (call->input_sent += written) < call->input_size)
        return;
    stream->watch.events = 0;
    if (written < 0 || !call->input_goes_on)
        stream_close(stream);
    if (call->input_taken)
        call->input_taken(call->owner);
}

void client_resume_input(struct client_call *call) {
    call->streams[0].watch.events = POLLOUT;
    /* A pipe that is full is never ready. */
    if (call->input_sent == call->input_size && !call->input_goes_on)
        stream_close(&call->streams[0]);
}

int client_take_stream(struct client_call *call, int stream) {
    int fd = call->streams[stream].call ? fd_take(&call->streams[stream].watch.fd) : -EBADF;
    stream_close(&call->streams[stream]);
    return fd;
}

static int take_streams(struct client_call *call, struct frame *frame) {
    uint8_t attached = read_u8(&frame->payload);
    if (attached > 7 || __builtin_popcount(attached) != frame->streams.count)
        return -EBADMSG;
    int *next = frame->streams.fds;
    for (int i = 0; i < 3; i++) {
        struct client_stream *stream = &call->streams[i];
        int *fd = attached >> i & 1 ? next++ : NULL;
        if (!fd || stream->call || (i == 0 && !call->input_size && !call->input_goes_on))
            continue;
        *stream = (struct client_stream){
            {fd_take(fd), i ? POLLIN : POLLOUT, .ready = i ? output_ready : input_ready, .owner = stream},
            call};
        TRY(fd_set_nonblocking(stream->watch.fd));
        loop_add(call->client->loop, &stream->watch);
    }
    call->has_started = true;
    if (call->started)
        call->started(call->owner);
    return 0;
}

static enum rpc_failure failure_of(const char *kind) {
    static const enum rpc_failure distinct[] = {RPC_INVALID, RPC_CLOSED, RPC_ROLLED_BACK};
    FOR_TABLE(failure, distinct)
        if (streq(rpc_failures[*failure].control_kind, kind))
            return *failure;
    return RPC_FAILED;
}

static void take_return(struct client_call *call, const json_t *message, struct frame *frame) {
    const json_t *failure = json_object_get(message, "error");
    call->result = json_incref(json_object_get(message, "result"));
    if (!call->result)
        set_failure(call, failure_of(json_get_text(failure, "kind")), 0, json_get_text(failure, "message"));
    if (frame->streams.count)
        call->connection = fd_take(&frame->streams.fds[0]);
    call->has_returned = true;
    call->is_from_older_build = !json_object_get(message, "jsonrpc");
    call->waits_for_end = json_is_true(json_object_get(message, "output_follows"));
    stream_close(&call->streams[0]);
    for (int i = 1; i < 3; i++)
        if (call->waits_for_end)
            call->streams[i].watch.events = POLLIN;
        else
            read_the_rest(&call->streams[i]);
    finish_if_complete(call);
}

static int handle(void *owner, struct frame *frame) {
    struct client *client = owner;
    AUTO_JSON json_t *message = NULL;
    if (frame->type == FRAME_RETURN)
        TRY(control_parse(&client->parts, frame, &message));
    struct client_call *call = client->calls;
    while (call && (call->id != frame->id || call->has_returned))
        call = call->next;
    if (call && message)
        take_return(call, message, frame);
    if (!call || frame->type == FRAME_RETURN)
        return 0;
    if (call->frame)
        return call->frame(call->owner, frame);
    return frame->type == FRAME_STARTED ? take_streams(call, frame) : 0;
}

static void set_lost(struct client_call *call, int status) {
    set_failure(call, RPC_CLOSED, status == -EPIPE ? 0 : status,
                status == -EPIPE ? "the sandbox has ended" : "lost touch with the sandbox");
}

static void link_broke(void *owner) {
    struct client *client = owner;
    while (client->calls) {
        if (!client->calls->has_returned)
            set_lost(client->calls, link_status(client->link));
        for (int i = 1; i < 3; i++)
            read_the_rest(&client->calls->streams[i]);
        finish(client->calls);
    }
}

int client_adopt(struct loop *loop, int socket, struct client **result) {
    struct client *client = malloc(sizeof *client);
    if (!client) {
        close(socket);
        return -ENOMEM;
    }
    *client = (struct client){.loop = loop, .broken = {.ready = link_broke, .owner = client}};
    struct link_options options = {socket,           socket,          .passes_fds = true,
                                   .handle = handle, .owner = client, .on_break = &client->broken};
    loop_add(loop, &client->broken);
    int made = link_new(loop, &options, &client->link);
    if (made < 0)
        client_free(client);
    else
        *result = client;
    return made;
}

int client_connect(struct loop *loop, const char *id, struct client **client, struct error *error) {
    int socket = control_connect(id, error);
    TRY(socket);
    CHECK(client_adopt(loop, socket, client), error, "cannot talk to sandbox %s", id);
    return 0;
}

static void attach(struct client *client, struct client_call *call, uint32_t id) {
    call->connection = -EBADF;
    call->client = client;
    call->id = id;
    call->next = client->calls;
    client->calls = call;
}

void client_expect_greeting(struct client *client, struct client_call *opening) {
    attach(client, opening, 0);
}

/* The caller's signal settings are not the sandbox's, and a Ctrl-C is the caller's to act on. */
static pid_t spawn_opener(char *const *argv, int socket) {
    AUTO(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions = {0};
    AUTO(posix_spawnattr_destroy) posix_spawnattr_t attributes = {0};
    sigset_t none, all;
    pid_t pid;
    sigemptyset(&none);
    sigfillset(&all);
    TRY(-posix_spawn_file_actions_init(&actions) ?: -posix_spawnattr_init(&attributes));
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    TRY(-posix_spawn_file_actions_adddup2(&actions, socket, OWNER_FD));
    for (int fd = 0; fd < OWNER_FD; fd++)
        TRY(-posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0));
    return -posix_spawnp(&pid, argv[0], &actions, &attributes, argv, environ) ?: pid;
}

int client_open(struct loop *loop, const char *program, const struct strings *options,
                struct client_call *opening, struct client **client, struct error *error) {
    const char *const head[] = {program, "open", OWNER_FLAG};
    AUTO_FREE char **argv = calloc(COUNT(head) + options->count + 1, sizeof *argv);
    AUTO_CLOSE int ours = -EBADF, theirs = -EBADF;
    CHECK(argv ? socket_pair(SOCK_STREAM, &ours, &theirs) : -ENOMEM, error, "cannot open a sandbox");
    char **next = mempcpy(argv, head, sizeof head);
    FOR_EACH(option, options)
        *next++ = *option;
    CHECK(client_adopt(loop, fd_take(&ours), client), error, "cannot open a sandbox");
    pid_t pid = (*client)->opener = spawn_opener(argv, theirs);
    if (pid < 0) {
        client_free(TAKE(*client));
        return fail(error, pid, "cannot start %s", program);
    }
    attach(*client, opening, 0);
    return 0;
}

void client_free(struct client *client) {
    if (!client)
        return;
    while (client->calls) {
        set_lost(client->calls, -EPIPE);
        detach(client->calls);
    }
    link_free(client->link);
    reap_opener(client);
    loop_remove(client->loop, &client->broken);
    buffer_free(&client->parts);
    free(client);
}

int client_begin(struct client *client, struct client_call *call, const char *method, json_t *params) {
    client->last_id = client->last_id + 1 ?: 1;
    AUTO_JSON json_t *message = json_pack("{ss sI ss sO*}", "jsonrpc", "2.0", "id",
                                          (json_int_t)client->last_id, "method", method, "params", params);
    attach(client, call, client->last_id);
    /* An empty pipe is not the same as no input: ripgrep would search it, and not the directory. */
    bool has_no_input = streq(method, "exec") && !call->frame && !call->input;
    int result = has_no_input ? json_set(params, "stdin", json_string(stream_kind_names[STREAM_NULL])) : 0;
    result = result ?: control_send(client->link, FRAME_CALL, call->id, message, NULL);
    if (result == 0)
        return 0;
    if (link_status(client->link))
        set_lost(call, result);
    else
        set_failure(call, RPC_INVALID, result, "cannot send the request");
    detach(call);
    return result;
}

int client_wait(struct client_call *call) {
    while (call->client) {
        int result = loop_step(call->client->loop);
        if (result < 0) {
            set_lost(call, result);
            detach(call);
        }
    }
    return call->result ? 0 : call->failure == RPC_CLOSED ? -EPIPE : -EINVAL;
}

int client_ask(struct client *client, const char *method, json_t *params, json_t **result,
               struct error *error) {
    AUTO(client_call_free) struct client_call call = {0};
    client_begin(client, &call, method, params);
    int status = client_wait(&call);
    if (status < 0)
        *error = call.error;
    else if (result)
        *result = TAKE(call.result);
    return status;
}

json_t *client_question(json_t *params, const json_t *report, const char *output, size_t size) {
    const char *outcome = json_get_text(report, "outcome");
    if (!size || *json_get_text(report, "error") ||
        !json_integer_value(json_object_get(report, "exit_code")) ||
        !(streq(outcome, "exited") || streq(outcome, "signaled")))
        return NULL;
    AUTO_JSON json_t *question = json_pack("{sO* sO*}", "argv", json_object_get(params, "argv"), "text",
                                           json_object_get(params, "text"));
    size_t last = MIN(size, PIECE);
    return json_set_bytes(question, "output", output + size - last, last) < 0 ? NULL : TAKE(question);
}

void client_explain(struct client *client, json_t *params, json_t *report, const char *output, size_t size) {
    struct error ignored;
    AUTO_JSON json_t *answer = NULL;
    AUTO_JSON json_t *question = client_question(params, report, output, size);
    if (question && client_ask(client, "explain", question, &answer, &ignored) == 0)
        json_array_extend(json_object_get(report, "events"), json_object_get(answer, "events"));
}

void client_call_free(struct client_call *call) {
    if (call->client) {
        client_signal(call, SIGKILL, false);
        detach(call);
    }
    if (call->is_done)
        fd_close(&call->connection);
    json_decref(TAKE(call->result));
}

void client_signal(const struct client_call *call, int signal, bool everyone) {
    if (call->client && !call->has_returned)
        link_send_u32(call->client->link, everyone ? FRAME_SIGNAL_ALL : FRAME_SIGNAL, call->id, signal);
}

void client_resize(const struct client_call *call, struct window window) {
    AUTO(buffer_free) struct buffer payload = {0};
    window_encode(&payload, window);
    if (call->client && !call->has_returned)
        link_send(call->client->link, FRAME_RESIZE, call->id, &payload, NULL);
}

void client_drain(struct client *client, int fd) {
    link_send(client->link, FRAME_DRAIN, 0, NULL, &(struct streams){{fd}, .count = 1});
}
