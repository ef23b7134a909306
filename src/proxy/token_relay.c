#include "proxy/token_relay.h"

#include "base/fd.h"
#include "base/text.h"
#include "proxy/login_files.h"
#include "proxy/stream.h"
#include "proxy/tls.h"
#include "proxy/token_body.h"

/* For the command to send its request, and again to take the response. */
#define PATIENCE (30 * SECOND)
/* Each costs two processes outside the sandbox's limits. */
#define MAX_SENDING 16

struct token_relay {
    struct origin origin;
    struct stream client, reply;
    int server;
    struct http_reader reader;
    struct request request;
    struct token_request order;
    struct buffer replied;
    uint64_t id;
    enum {
        SHAKING_HANDS,
        READING,
        SENDING,
        ANSWERED
    } step;
};

static unsigned sending;

static void destroy(struct token_relay *relay) {
    loop_remove(&relay->origin.proxy->loop, &relay->client.watch);
    loop_remove(&relay->origin.proxy->loop, &relay->reply.watch);
    stream_close(&relay->client);
    stream_close(&relay->reply);
    fd_close(&relay->server);
    fd_close(&relay->origin.notes);
    request_free(&relay->request);
    http_reader_free(&relay->reader);
    buffer_free(&relay->order.head);
    buffer_free(&relay->order.body);
    free(relay->order.token);
    buffer_free(&relay->replied);
    free(relay);
}

/* The server's other headers could hold a token, as a cookie or in a redirect. */
static void answer(struct token_relay *relay, unsigned status, const char *type, const struct buffer *body) {
    AUTO(buffer_free) struct buffer bytes = {0};
    buffer_addf(&bytes,
                "HTTP/1.1 %03u %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n",
                status, http_status_str(status), type, body->size);
    buffer_add(&bytes, buffer_text(body), streq(relay->reader.head.method ?: "", "HEAD") ? 0 : body->size);
    scrub_whole(&relay->origin.proxy->needles, &bytes);
    if (relay->id)
        note_status(&relay->origin, relay->id, status);
    stream_send_buffer(&relay->client, &bytes);
    stream_end(&relay->client, true);
    relay->client.watch.deadline = clock_now() + PATIENCE;
    relay->step = ANSWERED;
}

static void fail_request(struct token_relay *relay, unsigned status, const char *why, const char *hint) {
    AUTO(buffer_free) struct buffer body = {0};
    bool is_refusal = status == HTTP_STATUS_FORBIDDEN;
    AUTO_FREE char *text =
        xasprintf("%s %s%.300s: %s", relay->reader.head.method ?: "a request to",
                  origin_format(&relay->origin).text, relay->request.spelled_path ?: "", why);
    note_event(&relay->origin, is_refusal, hint, "%s", text);
    buffer_add_text(&body, is_refusal ? "specjail: refused: " : "specjail: ");
    text_add_safe(&body, text);
    buffer_addf(&body, "%s%s\n", *hint ? "; " : "", hint);
    answer(relay, status, "text/plain; charset=utf-8", &body);
}

static void refuse_request(struct token_relay *relay) {
    fail_request(relay, HTTP_STATUS_FORBIDDEN, buffer_text(&relay->request.reason),
                 buffer_text(&relay->request.hint));
}

static int hand_over(struct token_relay *relay) {
    static const char *const ours[] = {"Content-Length", "Expect", "Range"};
    struct http_head *head = &relay->reader.head;
    struct buffer *text = &relay->order.head;
    int ends[2];
    http_remove_hop_by_hop(head);
    FOR_TABLE(name, ours)
        http_remove(head, *name);
    http_set(head, "Accept-Encoding", "identity");
    http_set(head, "Connection", "close");
    buffer_addf(text, "%s %s HTTP/1.1\r\n", head->method, buffer_text(&head->text));
    http_add_fields(text, head);
    TRY(sending < MAX_SENDING ? buffer_status(text) : -EBUSY);
    buffer_truncate(text, text->size - strlen("\r\n"));
    TRY(sys(pipe2(ends, O_CLOEXEC | O_NONBLOCK)));
    AUTO_CLOSE int theirs = ends[1];
    relay->reply.watch.fd = ends[0];
    TRY(login_files_send(relay->origin.proxy, &relay->order, relay->server, theirs));
    fd_close(&relay->server);
    sending++;
    /* The worker has a time limit of its own. */
    relay->client.watch.deadline = 0;
    relay->step = SENDING;
    return 0;
}

static void take_head(struct token_relay *relay) {
    struct request *request = &relay->request;
    *request = (struct request){&relay->origin, &relay->reader.head};
    bool passes = request_judge(request);
    if (note_request(&relay->origin, request->head->method, request->spelled_path, &relay->id) < 0)
        fail_request(relay, HTTP_STATUS_BAD_GATEWAY, "the sandbox has ended", "");
    else if (!passes)
        refuse_request(relay);
    else if (http_lists(request->head, "Expect", "100-continue"))
        stream_send(&relay->client, "HTTP/1.1 100 Continue\r\n\r\n", strlen("HTTP/1.1 100 Continue\r\n\r\n"));
}

static void take_whole(struct token_relay *relay) {
    struct request *request = &relay->request;
    if (request->inspect && request->inspect(request, &relay->order.body, true) != INSPECTION_PASSED) {
        refuse_request(relay);
        return;
    }
    int result = login_files_judge_body(request, &relay->order) ? hand_over(relay) : -EPERM;
    if (result == -EPERM)
        refuse_request(relay);
    else if (result < 0)
        fail_request(relay, HTTP_STATUS_SERVICE_UNAVAILABLE, strerror(-result), "");
}

static void take_request(struct token_relay *relay) {
    struct http_reader *reader = &relay->reader;
    enum http_event event = http_read(reader, &relay->client.in);
    if (event == HTTP_BODY_READ)
        buffer_add(&relay->order.body, reader->body.data, reader->body.left);
    if (event == HTTP_INVALID || relay->order.body.size > TOKEN_BODY_MAX)
        fail_request(relay, HTTP_STATUS_FORBIDDEN, reader->problem ?: "its body is larger than 1 MiB",
                     "no option allows that");
    else if (event == HTTP_HEAD_READ)
        take_head(relay);
    else if (event == HTTP_MESSAGE_READ)
        take_whole(relay);
}

static void take_reply(struct token_relay *relay) {
    AUTO(token_response_free) struct token_response response = {0};
    struct reader in = reader_of(relay->replied.data, relay->replied.size);
    sending--;
    code_token_response(&(struct codec){.in = &in}, &response);
    const char *why = reader_finish(&in) < 0
                          ? "the process that sends it has ended"
                          : response.failure ?: login_files_take(relay->origin.proxy, &relay->order, &response);
    if (why)
        fail_request(relay, HTTP_STATUS_BAD_GATEWAY, why, "");
    else
        answer(relay, response.status, response.type, &response.body);
}

static void pump(void *owner) {
    struct token_relay *relay = owner;
    struct stream *client = &relay->client, *reply = &relay->reply;
    client->watch.events = reply->watch.events = 0;
    int shaken = relay->step == SHAKING_HANDS ? stream_handshake(client) : -EALREADY;
    if (shaken == 0)
        relay->step = READING;
    while (relay->step == READING && stream_fill(client))
        take_request(relay);
    for (; relay->step == SENDING && stream_fill(reply); read_bytes(&reply->in, reply->in.left))
        buffer_add(&relay->replied, reply->in.data, reply->in.left);
    if (relay->step == SENDING && reply->input != STREAM_OPEN)
        take_reply(relay);
    stream_flush(client);
    /* Closing with input unread would reset the connection, and could cost the command its response. */
    if (relay->step == ANSWERED && stream_fill(client)) {
        read_bytes(&client->in, client->in.left);
        client->watch.events |= POLLIN;
    }
    bool has_ended = client->input != STREAM_OPEN && stream_is_flushed(client);
    if (relay->step != SENDING && (shaken == -EPROTO || has_ended || !client->watch.deadline))
        destroy(relay);
}

void token_relay_start(const struct origin *origin, int client, int server) {
    struct token_relay *relay = xcalloc(1, sizeof *relay);
    *relay = (struct token_relay){*origin, .server = server, .order = {origin->host, origin->port}};
    relay->client.watch = (struct watch){client, 0, clock_now() + PATIENCE, pump, relay};
    relay->reply.watch = (struct watch){-EBADF, .ready = pump, .owner = relay};
    http_reader_init(&relay->reader, HTTP_REQUEST);
    loop_add(&origin->proxy->loop, &relay->client.watch);
    loop_add(&origin->proxy->loop, &relay->reply.watch);
    if (stream_use_tls(&relay->client, tls_accept(&relay->origin)) < 0)
        destroy(relay);
    else
        pump(relay);
}
