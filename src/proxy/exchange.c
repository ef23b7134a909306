#include "proxy/exchange.h"

#include "base/text.h"
#include "proxy/git_http.h"

/* Of a compressed body, for one step. */
#define COMPRESSED_PIECE (2 * KIB)

void exchange_init(struct exchange *exchange, const struct origin *origin) {
    *exchange = (struct exchange){*origin, .websocket.scrubber.needles = &origin->proxy->needles};
    http_reader_init(&exchange->requests, HTTP_REQUEST);
    http_reader_init(&exchange->responses, HTTP_RESPONSE);
}

void exchange_free(struct exchange *exchange) {
    http_reader_free(&exchange->requests);
    http_reader_free(&exchange->responses);
    request_free(&exchange->request);
    response_free(&exchange->response);
    websocket_free(&exchange->websocket);
    buffer_free(&exchange->inspected);
    buffer_free(&exchange->to_client);
    buffer_free(&exchange->to_server);
}

static char *describe(const struct exchange *exchange) {
    const struct request *request = &exchange->request;
    struct origin_text host = origin_format(&exchange->origin);
    return request->spelled_path
               ? xasprintf("%s %s%.300s", request->head->method, host.text, request->spelled_path)
               : xasprintf("a request to %s", host.text);
}

/* Answers in the server's place, and closes: the rest of the request could not be told from the next one. */
static void answer(struct exchange *exchange, unsigned status, const char *text) {
    AUTO(buffer_free) struct buffer body = {0};
    const char *method = exchange->requests.head.method;
    buffer_add_text(&body, "specjail: ");
    text_add_safe(&body, text);
    buffer_add_text(&body, "\n");
    scrub_whole(&exchange->origin.proxy->needles, &body);
    buffer_addf(&exchange->to_client,
                "HTTP/1.1 %u %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %zu\r\n"
                "Connection: close\r\n\r\n%s",
                status, http_status_str(status), body.size,
                method && streq(method, "HEAD") ? "" : buffer_text(&body));
    if (exchange->id)
        note_status(&exchange->origin, exchange->id, status);
    exchange->state = EXCHANGE_ENDED;
}

static void send_reply(struct exchange *exchange) {
    const struct request *request = &exchange->request;
    buffer_add(&exchange->to_client, request->reply.data, request->reply.size);
    note_status(&exchange->origin, exchange->id, request->reply_status);
    exchange->state = EXCHANGE_ENDED;
}

static void refuse_request(struct exchange *exchange) {
    const struct request *request = &exchange->request;
    const char *reason = buffer_text(&request->reason), *hint = buffer_text(&request->hint);
    AUTO_FREE char *what = describe(exchange);
    AUTO_FREE char *text = xasprintf("refused: %s: %s%s%s", what, reason, *hint ? "; " : "", hint);
    note_event(&exchange->origin, true, hint, "%s: %s", what, reason);
    if (exchange->upward < REQUEST_PASSING || exchange->downward == RESPONSE_AWAITED)
        answer(exchange, HTTP_STATUS_FORBIDDEN, text);
    else
        exchange->state = EXCHANGE_FAILED;
}

static void fail_for_server(struct exchange *exchange, const char *why) {
    AUTO_FREE char *what = describe(exchange);
    AUTO_FREE char *text = xasprintf("%s is allowed, but the server has failed: %s", what, why);
    note_event(&exchange->origin, false, NULL, "%s", text);
    if (exchange->downward < RESPONSE_PASSING || exchange->response.mode == BODY_UNDECIDED)
        answer(exchange, HTTP_STATUS_BAD_GATEWAY, text);
    else
        exchange->state = EXCHANGE_FAILED;
}

static void send_body(struct exchange *exchange, struct reader piece) {
    if (piece.left && exchange->requests.head.is_chunked)
        http_add_chunk(&exchange->to_server, piece);
    else if (piece.left)
        buffer_add(&exchange->to_server, piece.data, piece.left);
}

static void send_head(struct exchange *exchange) {
    struct request *request = &exchange->request;
    struct http_head *head = request->head;
    exchange->takes_gzip = response_negotiate(request);
    /* A server that does not expect a body could take it for the start of the next request, and so get that
     * one's secret as data. */
    if ((head->is_chunked || head->length) && !text_has_any(head->method, "POST|PUT|PATCH"))
        head->keeps_alive = false;
    http_remove_hop_by_hop(head);
    if (head->is_chunked)
        http_set(head, "Transfer-Encoding", "chunked");
    if (head->has_length)
        http_set(head, "Content-Length", short_format("%ju", (uintmax_t)head->length).text);
    if (request->wants_websocket)
        http_set(head, "Upgrade", "websocket");
    if (request->wants_websocket || !head->keeps_alive)
        http_set(head, "Connection", request->wants_websocket ? "Upgrade" : "close");
    buffer_addf(&exchange->to_server, "%s %s HTTP/1.1\r\n", head->method, buffer_text(&head->text));
    http_add_fields(&exchange->to_server, head);
    exchange->responses.skips_body = streq(head->method, "HEAD");
    exchange->upward = REQUEST_PASSING;
    exchange->downward = RESPONSE_AWAITED;
}

static void begin_request(struct exchange *exchange) {
    struct request *request = &exchange->request;
    *request = (struct request){&exchange->origin, &exchange->requests.head};
    bool passes = request_judge(request);
    if (note_request(&exchange->origin, request->head->method, request->spelled_path, &exchange->id) < 0) {
        exchange->state = EXCHANGE_FAILED;
    } else if (!passes) {
        refuse_request(exchange);
    } else if (exchange->server_failure) {
        fail_for_server(exchange, exchange->server_failure);
    } else if (request->inspect) {
        /* The server cannot ask for the body, since it has not seen the head. */
        if (http_lists(request->head, "Expect", "100-continue"))
            buffer_add_text(&exchange->to_client, "HTTP/1.1 100 Continue\r\n\r\n");
        http_remove(request->head, "Expect");
        exchange->upward = REQUEST_INSPECTED;
    } else {
        send_head(exchange);
    }
}

static void inspect(struct exchange *exchange, struct reader piece, bool is_whole) {
    struct request *request = &exchange->request;
    struct buffer *start = &exchange->inspected;
    /* git would take the rest of a body that was answered early for another request. */
    if (request->reply.size) {
        if (is_whole)
            send_reply(exchange);
        return;
    }
    buffer_add(start, piece.data, piece.left);
    enum inspection result =
        start->failed ? INSPECTION_NEEDS_MORE : request->inspect(request, start, is_whole);
    if (result == INSPECTION_NEEDS_MORE && !is_whole && !start->failed && start->size < REQUEST_MAX_INSPECTED)
        return;
    if (result == INSPECTION_NEEDS_MORE)
        request_refuse(request, NULL, "its body cannot be judged by its first MiB");
    if (result == INSPECTION_PASSED) {
        send_head(exchange);
        send_body(exchange, reader_of(start->data, start->size));
    } else if (!request->reply.size) {
        refuse_request(exchange);
    } else if (is_whole) {
        send_reply(exchange);
    }
    buffer_free(start);
}

/* Once both the request and its response are through. */
static void await_next(struct exchange *exchange) {
    if (exchange->upward != REQUEST_SENT || exchange->downward != RESPONSE_NONE_DUE)
        return;
    request_free(&exchange->request);
    exchange->upward = REQUEST_AWAITED;
    exchange->id = 0;
}

static void end_request(struct exchange *exchange) {
    if (exchange->upward == REQUEST_INSPECTED)
        inspect(exchange, reader_of("", 0), true);
    if (exchange->state != EXCHANGE_GOING)
        return;
    if (exchange->requests.head.is_chunked)
        http_add_chunk(&exchange->to_server, reader_of("", 0));
    exchange->upward = REQUEST_SENT;
    await_next(exchange);
}

bool exchange_takes_request(const struct exchange *exchange) {
    return exchange->state == EXCHANGE_GOING &&
           (exchange->upward != REQUEST_SENT || exchange->downward == RESPONSE_WEBSOCKET);
}

void exchange_from_client(struct exchange *exchange, struct reader *in) {
    struct http_reader *reader = &exchange->requests;
    if (exchange->upward == REQUEST_SENT) {
        size_t size = in->left;
        /* Only a frame of text or bytes: a ping or a pong is no message. */
        if (!exchange->client_has_turn && !(*in->data & WEBSOCKET_CONTROL)) {
            exchange->client_has_turn = true;
            note_message(&exchange->origin);
        }
        buffer_add(&exchange->to_server, read_bytes(in, size), size);
        return;
    }
    enum http_event event = http_read(reader, in);
    if (event == HTTP_HEAD_READ) {
        begin_request(exchange);
    } else if (event == HTTP_BODY_READ && exchange->upward == REQUEST_INSPECTED) {
        inspect(exchange, reader->body, false);
    } else if (event == HTTP_BODY_READ) {
        send_body(exchange, reader->body);
    } else if (event == HTTP_MESSAGE_READ) {
        end_request(exchange);
    } else if (event == HTTP_INVALID) {
        request_refuse(&exchange->request, "no option allows that", "it is not plain HTTP/1.1: %s",
                       reader->problem);
        refuse_request(exchange);
    }
}

static void begin_response(struct exchange *exchange) {
    struct http_head *head = &exchange->responses.head;
    if (head->status >= 200 || head->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
        note_status(&exchange->origin, exchange->id, head->status);
    if (head->status == HTTP_STATUS_UNAUTHORIZED && exchange->request.has_secret)
        proxy_retire(exchange->origin.proxy);
    /* Nor need one that refuses a request early read the rest of it. */
    if (head->status >= 300 && exchange->upward != REQUEST_SENT)
        head->keeps_alive = false;
    request_note_cookies(&exchange->origin, head);
    if (response_begin(&exchange->response, &exchange->request, head, exchange->takes_gzip,
                       &exchange->to_client) < 0)
        fail_for_server(exchange, exchange->response.problem);
    else
        exchange->downward = RESPONSE_PASSING;
}

static void tell_of_echo(struct exchange *exchange, struct scrubber *scrubber) {
    if (scrubber->has_found)
        note_event(&exchange->origin, false, NULL,
                   "%s has sent a secret back; the command got its placeholder",
                   origin_format(&exchange->origin).text);
    scrubber->has_found = false;
}

static void end_response(struct exchange *exchange) {
    struct response *response = &exchange->response;
    unsigned status = exchange->responses.head.status;
    if (response_end(response) < 0) {
        fail_for_server(exchange, response->problem);
        return;
    }
    tell_of_echo(exchange, &response->scrubber);
    exchange->downward = status == HTTP_STATUS_SWITCHING_PROTOCOLS ? RESPONSE_WEBSOCKET
                         : status < 200                            ? RESPONSE_AWAITED
                                                                   : RESPONSE_NONE_DUE;
    if (status >= 200 && response->closes)
        exchange->state = EXCHANGE_ENDED;
    response_free(response);
    await_next(exchange);
}

static void take_response_event(struct exchange *exchange, enum http_event event) {
    if (exchange->request.git && git_http_hear(&exchange->request, &exchange->responses, event)) {
        if (exchange->request.reply.size)
            send_reply(exchange);
        return;
    }
    if (event == HTTP_HEAD_READ)
        begin_response(exchange);
    else if (event == HTTP_BODY_READ && response_add(&exchange->response, exchange->responses.body) < 0)
        fail_for_server(exchange, exchange->response.problem);
    else if (event == HTTP_MESSAGE_READ)
        end_response(exchange);
    else if (event == HTTP_INVALID)
        fail_for_server(exchange, exchange->responses.problem);
}

void exchange_from_server(struct exchange *exchange, struct reader *in) {
    size_t size = in->left;
    exchange->client_has_turn = false;
    if (exchange->downward == RESPONSE_NONE_DUE) {
        /* Such as a 408, with which it closes an idle connection. */
        exchange->state = EXCHANGE_ENDED;
    } else if (exchange->downward != RESPONSE_WEBSOCKET) {
        struct reader piece =
            reader_of(in->data, exchange->response.inflater ? MIN(size, COMPRESSED_PIECE) : size);
        take_response_event(exchange, http_read(&exchange->responses, &piece));
        read_bytes(in, piece.data - in->data);
    } else if (!exchange->origin.proxy->needles.count) {
        buffer_add(&exchange->to_client, read_bytes(in, size), size);
    } else if (websocket_filter(&exchange->websocket, in, &exchange->to_client) < 0) {
        fail_for_server(exchange, "it has sent a WebSocket frame that could hide a secret");
    } else {
        tell_of_echo(exchange, &exchange->websocket.scrubber);
    }
}

void exchange_server_ended(struct exchange *exchange, bool is_clean) {
    if (exchange->downward == RESPONSE_PASSING && http_read_end(&exchange->responses) == HTTP_MESSAGE_READ)
        end_response(exchange);
    if (exchange->state != EXCHANGE_FAILED)
        exchange->state =
            is_clean && exchange->downward != RESPONSE_PASSING ? EXCHANGE_ENDED : EXCHANGE_FAILED;
}
