/* The control socket: JSON-RPC in frames, which can also carry descriptors and a command's signals. */
#include "daemon/daemon.h"

#include "base/socket.h"

#define LAST_ANSWERS (5 * SECOND)
/* With no descriptor to spare, the listener would be ready for ever. */
#define ACCEPT_PAUSE (100 * MILLISECOND)
/* Connections past the limit are taken only to be told so. */
#define MAX_SURPLUS 32

static int refuse_more(struct error *error) {
    return fail(error, -EUSERS, "a sandbox takes at most %d connections", DAEMON_MAX_CONNECTIONS);
}

static void send_answer(struct rpc_peer *peer, json_t *message, struct rpc_call *request) {
    struct link *link = ((struct connection *)peer)->link;
    if (!request)
        return;
    uint32_t id = json_integer_value(request->id);
    struct streams streams = {{request->fd}, .count = request->fd >= 0};
    request->fd = -EBADF;
    if (request->failure)
        json_set_text(json_object_get(message, "error"), "kind", rpc_failures[request->failure].control_kind);
    if (((struct connection *)peer)->is_terse) {
        json_object_del(message, "jsonrpc");
        json_object_del(message, "id");
    }
    if (request->output_follows)
        json_set(message, "output_follows", json_true());
    if (control_send(link, FRAME_RETURN, id, message, &streams) < 0 && !link_status(link) &&
        !request->failure)
        rpc_reject(request, RPC_FAILED, "the answer is too large to send", NULL);
}

/* The frame has the id, so a request need not repeat it, nor name the version of JSON-RPC. */
static int take_call(struct connection *connection, struct frame *frame) {
    struct daemon *daemon = connection->daemon;
    AUTO_JSON json_t *message = NULL;
    struct error error;
    TRY(control_parse(&connection->parts, frame, &message));
    if (!message)
        return 0;
    connection->is_terse = !json_object_get(message, "jsonrpc");
    TRY(json_set(message, "id", json_integer(frame->id)) ?: json_set_text(message, "jsonrpc", "2.0"));
    if (!param_get(message, "params"))
        json_object_del(message, "params");
    connection->is_surplus &= daemon->connection_count > DAEMON_MAX_CONNECTIONS;
    if (connection->is_surplus) {
        refuse_more(&error);
        rpc_reject(&(struct rpc_call){&daemon->rpc, &connection->peer, json_object_get(message, "id")},
                   RPC_BUSY, error.text, NULL);
    } else {
        rpc_receive(&daemon->rpc, &connection->peer, message);
    }
    return 0;
}

static int handle(void *owner, struct frame *frame) {
    struct connection *connection = owner;
    struct daemon *daemon = connection->daemon;
    if (frame->type == FRAME_CALL)
        return take_call(connection, frame);
    if (frame->type != FRAME_DRAIN)
        return jobs_control(connection, frame);
    for (size_t i = 0; i < frame->streams.count; i++)
        drains_add(&daemon->drains, &daemon->run.loop, fd_take(&frame->streams.fds[i]));
    return 0;
}

static void hang_up(void *owner) {
    struct connection *connection = owner;
    struct daemon *daemon = connection->daemon;
    struct connection **place = &daemon->connections;
    while (*place != connection)
        place = &(*place)->next;
    *place = connection->next;
    daemon->connection_count--;
    daemon->is_ending |= connection->is_owner;
    for (struct rpc_call *request = daemon->rpc.calls; request; request = request->next) {
        if (request->peer != &connection->peer)
            continue;
        request->peer = NULL;
        if (request->job)
            job_kill(request->job);
    }
    link_free(connection->link);
    loop_remove(&daemon->run.loop, &connection->broken);
    buffer_free(&connection->parts);
    free(connection);
}

struct connection *connections_add(struct daemon *daemon, int socket) {
    struct loop *loop = &daemon->run.loop;
    struct connection *connection = xcalloc(1, sizeof *connection);
    *connection = (struct connection){
        {send_answer}, daemon, daemon->connections, .broken = {.ready = hang_up, .owner = connection}};
    daemon->connections = connection;
    connection->is_surplus = ++daemon->connection_count > DAEMON_MAX_CONNECTIONS;
    struct link_options options = {socket,
                                   socket,
                                   .passes_fds = true,
                                   .handle = handle,
                                   .owner = connection,
                                   .on_break = &connection->broken};
    loop_add(loop, &connection->broken);
    if (link_new(loop, &options, &connection->link) == 0)
        return connection;
    hang_up(connection);
    return NULL;
}

int method_connect(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    AUTO_CLOSE int ours = -EBADF, theirs = -EBADF;
    if (daemon->connection_count >= DAEMON_MAX_CONNECTIONS)
        return refuse_more(error);
    CHECK(socket_pair(SOCK_STREAM, &ours, &theirs), error, "cannot make a connection");
    if (!connections_add(daemon, fd_take(&ours)))
        return out_of_memory(error);
    request->fd = fd_take(&theirs);
    return 0;
}

static void accept_connection(void *owner) {
    struct daemon *daemon = owner;
    struct watch *listener = &daemon->listener;
    AUTO_CLOSE int socket = daemon->connection_count < DAEMON_MAX_CONNECTIONS + MAX_SURPLUS
                                ? sys(accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK))
                                : -EMFILE;
    bool pauses = socket < 0 && socket != -EAGAIN;
    listener->events = pauses ? 0 : POLLIN;
    listener->deadline = pauses && listener->fd >= 0 ? clock_now() + ACCEPT_PAUSE : 0;
    if (socket >= 0 && control_check_peer(socket) == 0)
        connections_add(daemon, fd_take(&socket));
}

int connections_listen(struct daemon *daemon) {
    int fd = control_listen(daemon->run.group.scratch.fd);
    TRY(fd);
    daemon->listener = (struct watch){fd, POLLIN, .ready = accept_connection, .owner = daemon};
    loop_add(&daemon->run.loop, &daemon->listener);
    return 0;
}

static void give_up(void *owner) {
}

static bool is_sending(const struct daemon *daemon) {
    for (const struct connection *connection = daemon->connections; connection; connection = connection->next)
        if (!link_status(connection->link) && !link_flushed(connection->link))
            return true;
    return false;
}

void connections_close(struct daemon *daemon) {
    struct loop *loop = &daemon->run.loop;
    struct watch timer = {.deadline = clock_now() + LAST_ANSWERS, .ready = give_up};
    const char *reason = *daemon->end_reason.text ? daemon->end_reason.text : "the sandbox has ended";
    loop_add(loop, &timer);
    do {
        for (struct rpc_call *request; (request = rpc_next_waiting(&daemon->rpc));)
            rpc_fail(request, RPC_CLOSED, reason, NULL);
    } while (timer.deadline && is_sending(daemon) && loop_step(loop) == 0);
    loop_remove(loop, &timer);
    while (daemon->connections)
        hang_up(daemon->connections);
}
