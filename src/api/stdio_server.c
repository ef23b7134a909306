#include "api/stdio_server.h"

#define MAX_BATCH 64
#define QUOTED_START 64
/* After this, a sandbox is left to notice by itself that its owner has gone. */
#define LAST_WAIT (30 * SECOND)

/* A lost response would leave the client waiting for ever, so a NULL `message` ends the server. */
static void send_line(struct rpc_peer *client, json_t *message, struct rpc_call *call) {
    struct lines *lines = &((struct stdio_server *)client)->lines;
    lines->output.failed |= !message || json_add_line(&lines->output, message) < 0;
    lines_flush(lines);
}

static void take_line(void *owner, const char *line, size_t size, bool too_long) {
    struct stdio_server *server = owner;
    struct error error;
    json_error_t syntax;
    if (!too_long && strspn(line, " \t\r") >= size)
        return;
    AUTO_JSON json_t *message =
        too_long ? NULL
                 : json_loadb(line, size, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &syntax);
    size_t count = json_is_array(message) ? json_array_size(message) : 1;
    if (too_long) {
        error_set(&error, 0, "a message can be at most %d MiB long", (int)(LINE_MAX_SIZE / MIB));
    } else if (!message) {
        error_set(&error, 0, "the message is not JSON: %s", syntax.text);
    } else if (!count || count > MAX_BATCH) {
        error_set(&error, 0, "a batch has 1 to %d requests", MAX_BATCH);
    } else {
        rpc_receive(&server->rpc, &server->client, message);
        return;
    }
    /* With no id to give, the start of the line lets a client tell which request it was. */
    json_t *data = json_object();
    json_set_bytes(data, "start", line, MIN(size, QUOTED_START));
    rpc_reject(&(struct rpc_call){&server->rpc, &server->client},
               too_long || message ? RPC_REQUEST : RPC_PARSE, error.text, data);
}

static void relieved(void *owner) {
    const struct stdio_server *server = owner;
    if (server->relieved)
        server->relieved(server->rpc.owner);
}

static void stop_reading(void *owner) {
    struct stdio_server *server = owner;
    server->lines.ended = true;
    server->lines.from.events = server->stop.events = 0;
}

int stdio_server_start(struct stdio_server *server, int in, int out, int stop) {
    server->client.send = send_line;
    server->rpc.max_calls = STDIO_MAX_CALLS;
    server->lines = (struct lines){.take = take_line, .relieved = relieved, .owner = server};
    server->stop = (struct watch){stop, POLLIN, .ready = stop_reading, .owner = server};
    TRY(loop_add(&server->loop, &server->stop));
    return lines_start(&server->lines, &server->loop, in, out);
}

void stdio_server_stop(struct stdio_server *server) {
    stop_reading(server);
    server->stop.deadline = clock_now() + LAST_WAIT;
}

bool stdio_server_linger(struct stdio_server *server) {
    return server->stop.deadline && loop_step(&server->loop) == 0;
}

void stdio_server_close(struct stdio_server *server) {
    while (server->rpc.calls)
        rpc_fail(server->rpc.calls, RPC_CLOSED, "the server is ending",
                 NULL); // NOLINT(*Malloc): it unlinks the call
    lines_close(&server->lines);
    loop_free(&server->loop);
}
