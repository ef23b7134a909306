#include "net/connections.h"

#include "base/fd.h"
#include "base/socket.h"
#include "net/hello.h"
#include "net/sockets.h"

#define BATCH 64
#define TURNS 16
#define PIPE_SIZE (256 * KIB)
#define COPY_SIZE (16 * KIB)
/* Once a user's pipes add up to 64 MiB, the kernel shrinks every new one, in all of that user's programs. */
#define MAX_PIPES 32
/* Descriptors that are not the connections' own: listening sockets, pipes, and a few to spare. */
#define OTHER_FDS (SOCKET_MAX_FDS + 2 * MAX_PIPES + 16)

struct pipe {
    int ends[2]; /* 0 until it is first used */
    size_t held; /* it is free while this is 0 */
};

/* One direction of a connection. Bytes are spliced through a pipe, which the flow holds only while the
 * receiver is behind, and nothing is read while it does: that is the back-pressure. With no pipe to be had,
 * they are copied. */
struct flow {
    struct buffer copied;
    struct pipe *pipe;
    uint64_t delivered;
    bool ended; /* the end of file has been passed on, or the receiver has gone */
};

struct connection {
    enum {
        STAGE_FREE,
        STAGE_QUEUED, /* its question waits for connections_ask() */
        STAGE_ASKED,
        STAGE_READING_HELLO,
        STAGE_CARRYING,
    } stage;
    struct watch inside, outside;
    struct flow out, in;
    enum net_message question_type;
    struct net_request question;
    bool is_known;      /* to the supervisor, which is then told of its end */
    uint16_t published; /* the port, if it came from the host */
};

static struct {
    struct loop *loop;
    struct link *link;
    struct pipe pipes[MAX_PIPES];
    size_t asked, turn;
    size_t capacity; /* a socket that arrives with no descriptor free would break the link */
    size_t count;    /* no item from here on has been used */
    struct connection items[GATEWAY_MAX_CONNECTIONS];
} all;

static struct pipe *free_pipe(void) {
    FOR_TABLE(pipe, all.pipes) {
        if (!pipe->ends[0] && pipe2(pipe->ends, O_NONBLOCK | O_CLOEXEC) == 0)
            fcntl(pipe->ends[0], F_SETPIPE_SZ, PIPE_SIZE);
        if (!pipe->held)
            return pipe->ends[0] ? pipe : NULL;
    }
    return NULL;
}

static int move(int from, int to) {
    return sys(splice(from, NULL, to, NULL, PIPE_SIZE, SPLICE_F_NONBLOCK | SPLICE_F_MOVE));
}

/* These two return as read() does. */
static int fetch_copy(struct flow *flow, int from) {
    char chunk[COPY_SIZE];
    int size = sys(read(from, chunk, sizeof chunk));
    if (size > 0)
        buffer_add(&flow->copied, chunk, size);
    return buffer_status(&flow->copied) ?: size;
}

static int fetch(struct flow *flow, int from) {
    struct pipe *pipe = free_pipe();
    int size = pipe ? move(from, pipe->ends[1]) : 0;
    /* splice() stops for good at TCP's urgent byte, which read() passes over. */
    if (size == 0 || size == -EAGAIN || size == -ENOSYS)
        return fetch_copy(flow, from);
    TRY(size);
    flow->pipe = pipe;
    pipe->held = size;
    return size;
}

static int deliver(struct flow *flow, int to) {
    while (flow->copied.size) {
        int size = sys(write(to, flow->copied.data, flow->copied.size));
        TRY(size);
        flow->delivered += size;
        buffer_drop_front(&flow->copied, size);
    }
    buffer_free(&flow->copied);
    while (flow->pipe) {
        int size = move(flow->pipe->ends[0], to);
        TRY(size);
        flow->delivered += size;
        if (!(flow->pipe->held -= size))
            flow->pipe = NULL;
    }
    return 0;
}

/* Moves what it can without waiting, and adds the event to wait for. Fails if the sender has. */
static int flow_pump(struct flow *flow, struct watch *from, struct watch *to) {
    for (int turn = 0; !flow->ended; turn++) {
        int result = deliver(flow, to->fd);
        if (result < 0) {
            /* A receiver that has gone may have left an answer, which the other direction still carries. */
            flow->ended = result != -EAGAIN;
            to->events |= flow->ended ? 0 : POLLOUT;
            return 0;
        }
        int size = turn < TURNS ? fetch(flow, from->fd) : -EAGAIN;
        if (size == -EAGAIN) {
            from->events |= POLLIN;
            return 0;
        }
        TRY(size);
        flow->ended = size == 0;
        if (flow->ended)
            shutdown(to->fd, SHUT_WR);
    }
    return 0;
}

static void close_side(struct watch *side, struct flow *flow, bool is_clean) {
    loop_remove(all.loop, side);
    (is_clean ? fd_close : socket_reset)(&side->fd);
    buffer_free(&flow->copied);
    if (!flow->pipe)
        return;
    FOR_TABLE(end, flow->pipe->ends)
        fd_close(end);
    *flow->pipe = (struct pipe){0};
}

static void end(struct connection *connection, bool is_clean) {
    struct net_request counts = {.sent = connection->out.delivered, .received = connection->in.delivered};
    if (connection->is_known)
        net_ask(all.link, NET_CLOSED, connection - all.items, &counts);
    else if (connection->published)
        net_ask(all.link, NET_SERVED, connection->published, &counts);
    close_side(&connection->inside, &connection->out, is_clean);
    close_side(&connection->outside, &connection->in, is_clean);
    connection->stage = STAGE_FREE;
}

static void pump(struct connection *connection) {
    connection->inside.events = connection->outside.events = 0;
    int out = flow_pump(&connection->out, &connection->inside, &connection->outside);
    int in = flow_pump(&connection->in, &connection->outside, &connection->inside);
    if (out < 0 || in < 0 || (connection->out.ended && connection->in.ended))
        end(connection, out == 0 && in == 0);
}

static void queue(struct connection *connection, enum net_message type, const struct net_request *question) {
    connection->stage = STAGE_QUEUED;
    connection->question_type = type;
    connection->question = *question;
    connection->inside.deadline = connection->inside.events = 0;
}

/* Each search starts where the last one stopped, so none starves. */
void connections_ask(void) {
    for (size_t left = all.count; left && all.asked < GATEWAY_MAX_ASKED; left--) {
        struct connection *next = &all.items[all.turn++ % all.count];
        if (next->stage != STAGE_QUEUED)
            continue;
        net_ask(all.link, next->question_type, next - all.items, &next->question);
        next->stage = STAGE_ASKED;
        next->is_known = true;
        all.asked++;
    }
}

/* The ClientHello is read into our memory, and that copy is sent. After vmsplice(), bytes seen with MSG_PEEK
 * still lie in the sender's pages, where it could change the SNI before splice() sends them. */
static void read_hello(struct connection *connection) {
    const struct buffer *sent = &connection->out.copied;
    struct hostname name;
    int size = fetch_copy(&connection->out, connection->inside.fd);
    enum hello hello = size > 0 ? hello_parse(sent->data, sent->size, &name) : HELLO_INVALID;
    if (size == -EAGAIN || hello == HELLO_INCOMPLETE)
        return;
    if (!sent->size)
        end(connection, false);
    else if (hello == HELLO_COMPLETE)
        queue(connection, NET_ASK_HELLO, &(struct net_request){.detail = GREETING_TLS, .name = name});
    else
        queue(connection, NET_ASK_HELLO, &(struct net_request){.detail = GREETING_OTHER});
}

static void ready(void *owner) {
    struct connection *connection = owner;
    if (connection->stage == STAGE_CARRYING)
        pump(connection);
    else if (connection->inside.revents)
        read_hello(connection);
    else
        queue(connection, NET_ASK_HELLO, &(struct net_request){.detail = GREETING_LATE});
}

/* Takes `inside` over, unless there is no room for it. */
static struct connection *admit(int *inside) {
    struct connection *slot = all.items;
    while (slot < all.items + all.count && slot->stage != STAGE_FREE)
        slot++;
    if (slot == all.items + all.capacity)
        return NULL;
    all.count += slot == all.items + all.count;
    *slot = (struct connection){.inside = {fd_take(inside), .ready = ready, .owner = slot},
                                .outside = {-1, .ready = ready, .owner = slot}};
    loop_add(all.loop, &slot->inside);
    loop_add(all.loop, &slot->outside);
    return slot;
}

void connections_accept(int listener) {
    for (int i = 0; i < BATCH; i++) {
        struct net_request request = {.detail = ATTEMPT_TOO_MANY};
        AUTO(socket_reset) int fd = socket_accept(listener, &request.dialled, &request.client);
        if (fd < 0)
            return;
        struct connection *connection = admit(&fd);
        if (connection)
            queue(connection, NET_ASK_CONNECTION, &request);
        else
            net_ask(all.link, NET_ATTEMPT, 0, &request);
    }
}

static void carry(struct connection *connection, int *outside) {
    connection->outside.fd = fd_take(outside);
    connection->stage = STAGE_CARRYING;
    pump(connection);
}

int connections_handle(struct frame *frame) {
    enum net_message type = (enum net_message)frame->type;
    int *sockets = frame->streams.fds;
    if (frame->streams.count != (type == NET_PAIR ? 2 : type == NET_UPSTREAM))
        return -EBADMSG;
    if (type == NET_PAIR) {
        struct connection *connection = admit(&sockets[0]);
        if (!connection) {
            socket_reset(&sockets[1]);
            return 0;
        }
        connection->published = (uint16_t)frame->id;
        carry(connection, &sockets[1]);
        return 0;
    }
    if (frame->id >= all.count || all.items[frame->id].stage != STAGE_ASKED)
        return -EBADMSG;
    struct connection *connection = &all.items[frame->id];
    all.asked--;
    if (type == NET_UPSTREAM) {
        carry(connection, &sockets[0]);
    } else if (type == NET_WANT_HELLO) {
        connection->stage = STAGE_READING_HELLO;
        connection->inside.events = POLLIN;
        connection->inside.deadline = clock_now() + HELLO_TIMEOUT;
        read_hello(connection);
    } else {
        connection->is_known = false;
        end(connection, false);
    }
    return 0;
}

bool connections_are_sending(void) {
    for (size_t i = 0; i < all.count; i++)
        if (all.items[i].stage != STAGE_FREE && !all.items[i].out.ended)
            return true;
    return false;
}

void connections_begin(struct loop *loop, struct link *link) {
    all.loop = loop;
    all.link = link;
    all.capacity = MIN((MAX(fd_limit(), OTHER_FDS + 16) - OTHER_FDS) / 2, COUNT(all.items));
}

void connections_end(void) {
    for (size_t i = 0; i < all.count; i++)
        if (all.items[i].stage != STAGE_FREE)
            end(&all.items[i], all.items[i].out.ended);
}
