/* The HTTP of one connection, as bytes in and bytes out: one request at a time, each with its response, and
 * perhaps a WebSocket after the last. proxy/relay.h does the TLS and the sockets. */
#pragma once

#include "proxy/response.h"
#include "proxy/websocket.h"

struct exchange {
    struct origin origin;
    struct buffer to_client, to_server; /* the caller empties them */
    const char *server_failure;         /* the caller sets it if nothing can be sent there */
    enum {
        EXCHANGE_GOING,
        EXCHANGE_ENDED,  /* the connection is to be closed */
        EXCHANGE_FAILED, /* likewise, and in a way that the command cannot take for a response's end */
    } state;

    struct http_reader requests, responses;
    struct request request;
    struct response response;
    struct websocket websocket;
    struct buffer inspected;
    enum {
        REQUEST_AWAITED,
        REQUEST_INSPECTED,
        REQUEST_PASSING,
        REQUEST_SENT
    } upward;
    enum {
        RESPONSE_NONE_DUE,
        RESPONSE_AWAITED,
        RESPONSE_PASSING,
        RESPONSE_WEBSOCKET
    } downward;
    uint64_t id;
    bool takes_gzip;
    bool client_has_turn; /* on a WebSocket: it has sent since the server did */
};

/* It must stay where it is. */
void exchange_init(struct exchange *exchange, const struct origin *origin);
/* False while a response is due: a request that follows at once has to wait. */
bool exchange_takes_request(const struct exchange *exchange);
/* Each takes some of `in`, which must not be empty. */
void exchange_from_client(struct exchange *exchange, struct reader *in);
void exchange_from_server(struct exchange *exchange, struct reader *in);
/* `is_clean`: it has sent close_notify. */
void exchange_server_ended(struct exchange *exchange, bool is_clean);
void exchange_free(struct exchange *exchange);
