#include "base/fd.h"
#include "fuzz.h"
#include "policy/network.h"
#include "proxy/exchange.h"
#include "proxy/secrets.h"

#define SECRET "s3cr3t-value"

int fake_send(int socket, const void *data, size_t size, const struct fds *fds) __asm__("__wrap_socket_send");
int fake_send(int socket, const void *data, size_t size, const struct fds *fds) {
    require(!memmem(data, size, SECRET, strlen(SECRET)));
    return (int)size;
}

static struct origin make_origin(void) {
    static struct proxy proxy = {.orders.fd = -1};
    static struct network_policy policy;
    struct error error;
    if (!policy.credentials.count) {
        require(credentials_add_request(&policy, "* a.test/a/**", &error) == 0);
        proxy.setup.rules = policy.credentials;
        require(secrets_bind(&proxy, (struct binding){"A", SECRET, "placeholder!", "a.test", TLS_PORT}, NULL,
                             &error) == 0);
    }
    return (struct origin){&proxy, {"a.test"}, TLS_PORT, -1};
}

/* What the server gets must read as requests that the rule allows, and nothing else. */
static void check_requests(const struct buffer *sent) {
    struct http_reader reader;
    struct reader in = reader_of(sent->data, sent->size);
    http_reader_init(&reader, HTTP_REQUEST);
    for (enum http_event event; (event = http_read(&reader, &in)) != HTTP_NEEDS_MORE;) {
        /* The fields that we add can take it past a limit. */
        if (event == HTTP_INVALID) {
            require(strstr(reader.problem, "64 KiB") || strstr(reader.problem, "256"));
            break;
        }
        if (event != HTTP_HEAD_READ)
            continue;
        require(strncmp(reader.head.text.data, "/a", 2) == 0 ||
                strncmp(reader.head.text.data, "/%61", 4) == 0);
        require(http_count(&reader.head, "Host") == 1);
        if (http_get(&reader.head, "Upgrade"))
            break;
    }
    http_reader_free(&reader);
}

/* The input is the size of each piece, what the command sends, a byte 0xff, and what the server sends. */
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    struct reader client = reader_of(data, size), server = {0};
    size_t most = read_u8(&client) + 1;
    const char *border = client.left ? memchr(client.data, 0xff, client.left) : NULL;
    struct origin origin = make_origin();
    struct exchange exchange;
    if (border) {
        server = reader_of(border + 1, data + size - border - 1);
        client.left = border - client.data;
    }
    exchange_init(&exchange, &origin);
    while (exchange.state == EXCHANGE_GOING) {
        struct reader *from = client.left && exchange_takes_request(&exchange) ? &client : &server;
        struct reader piece = reader_of(from->data, MIN(from->left, most));
        if (!piece.left) {
            exchange_server_ended(&exchange, true);
            break;
        }
        (from == &client ? exchange_from_client : exchange_from_server)(&exchange, &piece);
        read_bytes(from, piece.data - from->data);
    }
    /* A compressed body is judged by what it stands for, and a WebSocket's frames by their messages. */
    if (!memmem(data, size, "\x1f\x8b", 2) && exchange.downward != RESPONSE_WEBSOCKET)
        require(!memmem(buffer_text(&exchange.to_client), exchange.to_client.size, SECRET, strlen(SECRET)));
    check_requests(&exchange.to_server);
    exchange_free(&exchange);
    return 0;
}
