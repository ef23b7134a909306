/* The credential proxy: the one process that holds the user's secrets. It ends TLS for the hosts that have a
 * secret or a request rule, judges each request, and puts secrets in and takes them out again. It reads its
 * sources first, and is then confined like the gateway. specjail-run(1) says what it promises. */
#pragma once

#include <openssl/ssl.h>

#include "base/helper.h"
#include "base/loop.h"
#include "net/credential_wire.h"
#include "proxy/scrub.h"

/* A secret, and one host that it is good for. */
struct binding {
    char *name;
    char *value, *placeholder;
    char *host; /* a pattern */
    uint16_t port;
    const char *read_only; /* the name of a registry's login that may only read, or NULL */
};

struct proxy {
    struct proxy_setup setup;
    struct proxy_supply supply;
    struct {
        struct binding *items;
        size_t count;
    } bindings;
    struct needles needles; /* of every secret */
    struct authority *authority;
    struct buffer roots; /* the certificates that servers are verified by, as PEM */
    SSL_CTX *for_clients, *for_servers;
    struct {
        struct helper *items; /* one for each of `setup.rego` */
        size_t count;
    } judges;
    struct git *git;                 /* NULL without a git grant */
    struct login_files *login_files; /* NULL unless a rule names one */
    struct loop loop;
    struct watch orders;
    uint64_t last_request; /* its id */
};

/* Where a connection leads, and where its notes go. */
struct origin {
    struct proxy *proxy;
    struct hostname host;
    uint16_t port;
    int notes;
};

/* "host", or "host:port" unless that is 443. */
struct origin_text {
    char text[HOSTNAME_MAX + 8];
};
struct origin_text origin_format(const struct origin *origin);
bool binding_covers(const struct binding *binding, const struct origin *origin);

/* These wait for a supervisor that is behind. They fail once its sandbox has ended. */
int note_send(const struct origin *origin, const struct buffer *packet);
/* Whether the supervisor has written down the pushes that were noted. Every connection waits meanwhile. */
bool note_push_ready(const struct origin *origin);
/* `hint` may be NULL. */
int note_event(const struct origin *origin, bool is_refusal, const char *hint, const char *format, ...)
    PRINTF(4, 5);
/* Gives the request's id. */
int note_request(const struct origin *origin, const char *method, const char *path, uint64_t *id);
void note_message(const struct origin *origin);
void note_status(const struct origin *origin, uint64_t id, unsigned status);

/* It goes on serving, but the next sandbox of its group starts another, which reads the sources anew. */
static inline void proxy_retire(const struct proxy *proxy) {
    shutdown(proxy->orders.fd, SHUT_WR);
}
