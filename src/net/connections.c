#include "net/connections.h"

#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/socket.h"
#include "net/flow.h"
#include "net/hello.h"
#include "net/sockets.h"

#define BATCH 64
/* Descriptors that are not the connections' own: listening sockets, pipes, and a few to spare. */
#define OTHER_FDS (SOCKET_MAX_FDS + 2 * MAX_PIPES + 16)

enum stage {
    STAGE_FREE,
    STAGE_QUEUED, /* its question waits until fewer are unanswered */
    STAGE_ASKED,
    STAGE_READING_HELLO,
    STAGE_CARRYING,
};

struct connection {
    enum stage stage;
    int inside, outside;
    struct flow out, in;
    enum net_message question_type;
    struct buffer question;
    int64_t deadline;   /* for the hello */
    bool is_known;      /* to the supervisor, which is then told of its end */
    uint16_t published; /* the port, if it came from the host */
};

struct connections {
    struct loop *loop;
    struct link *link;
    struct watch ready, clock;
    struct pipe_pool pipes;
    size_t asked, queued;
    size_t capacity; /* a socket that arrives with no descriptor free would break the link */
    size_t count;    /* no item from here on has been used */
    struct connection items[GATEWAY_MAX_CONNECTIONS];
};

static uint32_t id_of(const struct connections *all, const struct connection *connection) {
    return connection - all->items;
}

static void end(struct connections *all, struct connection *connection, bool is_clean) {
    AUTO(buffer_free) struct buffer counts = {0};
    buffer_put_u64(&counts, connection->out.delivered);
    buffer_put_u64(&counts, connection->in.delivered);
    if (connection->is_known)
        net_send(all->link, NET_CLOSED, id_of(all, connection), &counts);
    else if (connection->published)
        net_send(all->link, NET_SERVED, connection->published, &counts);
    (is_clean ? fd_close : socket_reset)(&connection->inside);
    (is_clean ? fd_close : socket_reset)(&connection->outside);
    flow_free(&connection->out, &all->pipes);
    flow_free(&connection->in, &all->pipes);
    buffer_free(&connection->question);
    connection->stage = STAGE_FREE;
}

/* epoll is edge-triggered here. EPOLL_CTL_MOD reports a socket again if it is still ready. */
static int watch(struct connections *all, struct connection *connection, int operation, int fd) {
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLET, {.u32 = id_of(all, connection)}};
    return sys(epoll_ctl(all->ready.fd, operation, fd, &event));
}

static void pump(struct connections *all, struct connection *connection) {
    int out = flow_pump(&connection->out, connection->inside, connection->outside, &all->pipes);
    int in = flow_pump(&connection->in, connection->outside, connection->inside, &all->pipes);
    if (out > 0)
        out = watch(all, connection, EPOLL_CTL_MOD, connection->inside);
    if (in > 0)
        in = watch(all, connection, EPOLL_CTL_MOD, connection->outside);
    if (out < 0 || in < 0 || (connection->out.ended && connection->in.ended))
        end(all, connection, out == 0 && in == 0);
}

static void send_question(struct connections *all, struct connection *connection) {
    net_send(all->link, connection->question_type, id_of(all, connection), &connection->question);
    buffer_free(&connection->question);
    connection->stage = STAGE_ASKED;
    connection->is_known = true;
    all->asked++;
}

static void ask(struct connections *all, struct connection *connection, enum net_message type) {
    connection->question_type = type;
    if (all->asked < GATEWAY_MAX_ASKED) {
        send_question(all, connection);
        return;
    }
    connection->stage = STAGE_QUEUED;
    all->queued++;
}

/* The search starts after the connection that was just answered, so none starves. */
static void ask_next(struct connections *all, size_t after) {
    while (all->queued && all->asked < GATEWAY_MAX_ASKED) {
        struct connection *next = &all->items[++after % all->count];
        if (next->stage == STAGE_QUEUED) {
            all->queued--;
            send_question(all, next);
        }
    }
}

static void ask_about_hello(struct connections *all, struct connection *connection, enum greeting greeting,
                            const char *name) {
    buffer_put_u8(&connection->question, greeting);
    buffer_put_string(&connection->question, name);
    ask(all, connection, NET_ASK_HELLO);
}

/* The ClientHello is read into our memory, and that copy is sent. After vmsplice(), bytes seen with MSG_PEEK
 * still lie in the sender's pages, where it could change the SNI before splice() sends them. */
static void read_hello(struct connections *all, struct connection *connection) {
    struct buffer *head = &connection->out.head;
    for (;;) {
        struct hostname name;
        char *room = buffer_reserve(head, 4 * KIB);
        int size = room ? sys(read(connection->inside, room, 4 * KIB)) : -ENOMEM;
        if (size == -EAGAIN)
            return;
        if (size <= 0 && !head->size) {
            end(all, connection, false);
            return;
        }
        if (size > 0)
            buffer_commit(head, size);
        enum hello hello = size > 0 ? hello_parse(head->data, head->size, &name) : HELLO_INVALID;
        if (hello == HELLO_INCOMPLETE)
            continue;
        ask_about_hello(all, connection, hello == HELLO_COMPLETE ? GREETING_TLS : GREETING_OTHER,
                        hello == HELLO_COMPLETE ? name.text : "");
        return;
    }
}

static void check_deadlines(void *owner) {
    struct connections *all = owner;
    int64_t now = clock_now();
    for (struct connection *connection = all->items; connection < all->items + all->count; connection++) {
        if (connection->stage != STAGE_READING_HELLO)
            continue;
        if (connection->deadline <= now)
            ask_about_hello(all, connection, GREETING_LATE, "");
        else
            all->clock.deadline = now + SECOND;
    }
}

static void serve_ready(void *owner) {
    struct connections *all = owner;
    struct epoll_event events[BATCH];
    int count = epoll_wait(all->ready.fd, events, BATCH, 0);
    for (int i = 0; i < count; i++) {
        struct connection *connection = &all->items[events[i].data.u32];
        if (connection->stage == STAGE_CARRYING)
            pump(all, connection);
        else if (connection->stage == STAGE_READING_HELLO)
            read_hello(all, connection);
    }
}

/* Takes `inside` over, unless there is no room for it. */
static struct connection *admit(struct connections *all, int *inside) {
    struct connection *slot = all->items;
    while (slot < all->items + all->count && slot->stage != STAGE_FREE)
        slot++;
    if (slot == all->items + all->capacity || watch(all, slot, EPOLL_CTL_ADD, *inside) < 0)
        return NULL;
    all->count = MAX(all->count, id_of(all, slot) + 1);
    *slot = (struct connection){.inside = fd_take(inside), .outside = -1};
    return slot;
}

void connections_accept(struct connections *all, int listener) {
    for (int i = 0; i < BATCH; i++) {
        union socket_address dialled = {0}, client = {0};
        AUTO(socket_reset)
        int fd =
            sys(accept4(listener, &client.any, &(socklen_t){sizeof client}, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (fd < 0 || getsockname(fd, &dialled.any, &(socklen_t){sizeof dialled}) < 0)
            return;
        struct connection *connection = admit(all, &fd);
        if (connection) {
            put_endpoint(&connection->question, endpoint_of(&dialled.any));
            put_endpoint(&connection->question, endpoint_of(&client.any));
            ask(all, connection, NET_ASK_CONNECTION);
            continue;
        }
        AUTO(buffer_free) struct buffer attempt = {0};
        buffer_put_u8(&attempt, ATTEMPT_TOO_MANY);
        put_endpoint(&attempt, endpoint_of(&dialled.any));
        net_send(all->link, NET_ATTEMPT, 0, &attempt);
    }
}

static void carry(struct connections *all, struct connection *connection, int *outside) {
    connection->outside = fd_take(outside);
    connection->stage = STAGE_CARRYING;
    if (watch(all, connection, EPOLL_CTL_ADD, connection->outside) < 0)
        end(all, connection, false);
    else
        pump(all, connection);
}

int connections_handle(struct connections *all, struct frame *frame) {
    enum net_message type = (enum net_message)frame->type;
    int *sockets = frame->streams.fds;
    if (frame->streams.count != (type == NET_PAIR ? 2 : type == NET_UPSTREAM))
        return -EBADMSG;
    if (type == NET_PAIR) {
        struct connection *connection = admit(all, &sockets[0]);
        if (!connection) {
            socket_reset(&sockets[1]);
            return 0;
        }
        connection->published = (uint16_t)frame->id;
        carry(all, connection, &sockets[1]);
        return 0;
    }
    if (frame->id >= all->count || all->items[frame->id].stage != STAGE_ASKED)
        return -EBADMSG;
    struct connection *connection = &all->items[frame->id];
    all->asked--;
    ask_next(all, frame->id);
    if (type == NET_UPSTREAM) {
        carry(all, connection, &sockets[0]);
    } else if (type == NET_WANT_HELLO) {
        connection->stage = STAGE_READING_HELLO;
        connection->deadline = clock_now() + HELLO_TIMEOUT;
        all->clock.deadline = all->clock.deadline ?: connection->deadline;
        read_hello(all, connection);
    } else {
        connection->is_known = false;
        end(all, connection, false);
    }
    return 0;
}

bool connections_are_sending(const struct connections *all) {
    for (size_t i = 0; i < all->count; i++)
        if (all->items[i].stage != STAGE_FREE && !all->items[i].out.ended)
            return true;
    return false;
}

int connections_new(struct loop *loop, struct link *link, struct connections **connections) {
    AUTO_CLOSE int epoll = sys(epoll_create1(EPOLL_CLOEXEC));
    struct rlimit limit;
    TRY(epoll);
    TRY(sys(getrlimit(RLIMIT_NOFILE, &limit)));
    struct connections *all = *connections = calloc(1, sizeof *all);
    if (!all)
        return -ENOMEM;
    all->loop = loop;
    all->link = link;
    all->capacity = MIN((MAX(limit.rlim_cur, OTHER_FDS + 16) - OTHER_FDS) / 2, COUNT(all->items));
    all->ready = (struct watch){fd_take(&epoll), POLLIN, .ready = serve_ready, .owner = all};
    all->clock = (struct watch){.ready = check_deadlines, .owner = all};
    return loop_add(loop, &all->ready) ?: loop_add(loop, &all->clock);
}

void connections_free(struct connections *all) {
    if (!all)
        return;
    for (struct connection *connection = all->items; connection < all->items + all->count; connection++)
        if (connection->stage != STAGE_FREE)
            end(all, connection, connection->out.ended);
    loop_remove(all->loop, &all->ready);
    loop_remove(all->loop, &all->clock);
    fd_close(&all->ready.fd);
    free(all);
}
