#include "proxy/relay.h"

#include <openssl/err.h>

#include "base/fd.h"
#include "proxy/exchange.h"
#include "proxy/stream.h"
#include "proxy/tls.h"

#define HANDSHAKE_TIMEOUT (30 * SECOND)
/* For a command to read its last response. Closing with its input unread would reset the connection. */
#define LINGER (30 * SECOND)
/* Steps in one turn of the loop, so that one connection cannot hold up the others. */
#define TURNS 16
#define GATHERED (64 * KIB)

struct relay {
    struct exchange exchange;
    struct stream client, server;
    struct watch timeout;
    bool client_is_ready, server_is_ready; /* its handshake is over, for the server also by a failure */
};

static void destroy(void *owner) {
    struct relay *relay = owner;
    struct loop *loop = &relay->exchange.origin.proxy->loop;
    loop_remove(loop, &relay->client.watch);
    loop_remove(loop, &relay->server.watch);
    loop_remove(loop, &relay->timeout);
    stream_close(&relay->client);
    stream_close(&relay->server);
    fd_close(&relay->exchange.origin.notes);
    exchange_free(&relay->exchange);
    free(relay);
}

static void explain_client_failure(const struct relay *relay) {
    const struct origin *origin = &relay->exchange.origin;
    int reason = ERR_GET_REASON(ERR_peek_error());
    if (reason == SSL_R_NO_APPLICATION_PROTOCOL)
        note_event(origin, false, NULL,
                   "%s has a secret or a request rule, so only HTTP/1.1 reaches it, and not gRPC",
                   origin_format(origin).text);
    else if (reason == SSL_R_TLSV1_ALERT_UNKNOWN_CA || reason == SSL_R_SSLV3_ALERT_BAD_CERTIFICATE ||
             reason == SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN)
        note_event(origin, false, NULL,
                   "a program does not trust the sandbox's certificate for %s; give it the file that "
                   "$SSL_CERT_FILE names",
                   origin_format(origin).text);
}

static void shake_hands(struct relay *relay) {
    int result = relay->client_is_ready ? 0 : stream_handshake(&relay->client);
    relay->client_is_ready = result == 0;
    if (result == -EPROTO) {
        explain_client_failure(relay);
        relay->exchange.state = EXCHANGE_FAILED;
    }
    result = relay->server_is_ready ? 0 : stream_handshake(&relay->server);
    relay->server_is_ready = result != -EAGAIN;
    if (result == -EPROTO) {
        relay->exchange.server_failure = tls_failure(relay->server.ssl);
        stream_end(&relay->server, false);
    }
    if (relay->client_is_ready && relay->server_is_ready)
        relay->timeout.deadline = 0;
}

/* A command that gives up on a response, or ends, must not leave the server at work and the connection open.
 * It may also have only stopped writing, so the server is told just that. */
static void watch_for_end(struct relay *relay) {
    struct stream *client = &relay->client;
    bool is_websocket = relay->exchange.downward == RESPONSE_WEBSOCKET;
    /* What is read here has no wake-up of its own, so it must be something that has to wait anyway. */
    if ((!is_websocket && stream_fill(client)) || client->input == STREAM_OPEN)
        return;
    stream_end(&relay->server, is_websocket && client->input == STREAM_ENDED);
    client->watch.events |= POLLHUP;
    if (client->watch.revents & POLLHUP)
        relay->exchange.state = EXCHANGE_FAILED;
}

/* These two return whether they have done anything. */
static bool step_upward(struct relay *relay) {
    struct exchange *exchange = &relay->exchange;
    struct stream *client = &relay->client;
    if (exchange->state != EXCHANGE_GOING || stream_is_behind(&relay->server) ||
        (exchange->upward == REQUEST_AWAITED && stream_is_behind(client)))
        return false;
    if (exchange_takes_request(exchange) && stream_fill(client)) {
        while (client->in.left && exchange_takes_request(exchange))
            exchange_from_client(exchange, &client->in);
        return true;
    }
    if (exchange->upward == REQUEST_SENT)
        watch_for_end(relay);
    else if (client->input != STREAM_OPEN)
        exchange->state = EXCHANGE_ENDED;
    return false;
}

static bool step_downward(struct relay *relay) {
    struct exchange *exchange = &relay->exchange;
    struct stream *server = &relay->server;
    if (exchange->state != EXCHANGE_GOING || exchange->server_failure || stream_is_behind(&relay->client))
        return false;
    if (stream_fill(server)) {
        while (server->in.left && exchange->state == EXCHANGE_GOING && exchange->to_client.size < GATHERED)
            exchange_from_server(exchange, &server->in);
        return true;
    }
    if (server->input != STREAM_OPEN)
        exchange_server_ended(exchange, server->input == STREAM_ENDED);
    return false;
}

/* Returns whether that has made room for a side that was waiting for it. */
static bool deliver(struct stream *stream, struct buffer *bytes) {
    stream_send_buffer(stream, bytes);
    bool was_behind = stream_is_behind(stream);
    stream_flush(stream);
    return was_behind && !stream_is_behind(stream);
}

/* Returns whether nothing is left to wait for. */
static bool wind_down(struct relay *relay) {
    struct stream *client = &relay->client;
    if (!client->is_ending) {
        stream_end(client, relay->exchange.state == EXCHANGE_ENDED);
        stream_end(&relay->server, relay->exchange.state == EXCHANGE_ENDED);
    }
    stream_flush(client);
    stream_flush(&relay->server);
    /* A slow reader gets all the time that it takes. */
    relay->timeout.deadline = !stream_is_flushed(client) ? 0 : relay->timeout.deadline ?: clock_now() + LINGER;
    char unread[64 * KIB];
    int size = sys(read(client->watch.fd, unread, sizeof unread));
    if (size > 0 || size == -EAGAIN)
        client->watch.events |= POLLIN;
    return size <= 0 && size != -EAGAIN && stream_is_flushed(client) && stream_is_flushed(&relay->server);
}

static void pump(void *owner) {
    struct relay *relay = owner;
    struct exchange *exchange = &relay->exchange;
    bool goes_on = true;
    for (int turn = 0; goes_on && turn < TURNS; turn++) {
        relay->client.watch.events = relay->server.watch.events = 0;
        if (exchange->state == EXCHANGE_GOING && (!relay->client_is_ready || !relay->server_is_ready))
            shake_hands(relay);
        goes_on = relay->client_is_ready && relay->server_is_ready &&
                  (int)step_upward(relay) | step_downward(relay);
        goes_on |= deliver(&relay->server, &exchange->to_server);
        goes_on |= deliver(&relay->client, &exchange->to_client);
        if (relay->client.is_broken && exchange->state == EXCHANGE_GOING)
            exchange->state = EXCHANGE_FAILED;
    }
    relay->client.watch.deadline = goes_on ? clock_now() : 0;
    if (exchange->upward == REQUEST_AWAITED) {
        stream_rest(&relay->client);
        stream_rest(&relay->server);
    }
    if (exchange->state != EXCHANGE_GOING && wind_down(relay))
        destroy(relay);
}

void relay_start(const struct origin *origin, int client, int server) {
    struct relay *relay = xcalloc(1, sizeof *relay);
    struct loop *loop = &origin->proxy->loop;
    exchange_init(&relay->exchange, origin);
    relay->client.watch = (struct watch){client, .ready = pump, .owner = relay};
    relay->server.watch = (struct watch){server, .ready = pump, .owner = relay};
    relay->timeout =
        (struct watch){.deadline = clock_now() + HANDSHAKE_TIMEOUT, .ready = destroy, .owner = relay};
    loop_add(loop, &relay->client.watch);
    loop_add(loop, &relay->server.watch);
    loop_add(loop, &relay->timeout);
    if (stream_use_tls(&relay->client, tls_accept(&relay->exchange.origin)) < 0 ||
        stream_use_tls(&relay->server, tls_connect(origin)) < 0)
        destroy(relay);
    else
        pump(relay);
}
