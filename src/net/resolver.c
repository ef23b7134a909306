#include "net/resolver.h"

#include <ares.h>

#include "base/library.h"
#include "net/sockets.h"

#define MAX_TTL 300
#define TRY_TIMEOUT_MS 2000
#define TRIES 2

// clang-format off
#define FUNCTIONS(X) \
    X(init_options) X(destroy) X(getaddrinfo) X(freeaddrinfo) X(process_fd) X(timeout) X(strerror)
// clang-format on

struct name {
    struct resolver *resolver;
    struct name *next;
    struct waiter *waiters;
    bool is_pending;
    int64_t expires;
    struct resolution resolution;
    char text[];
};

struct server_socket {
    struct watch watch;
    struct resolver *resolver;
};

struct resolver {
#define MEMBER(name) __typeof__(ares_##name) *name;
    FUNCTIONS(MEMBER)
#undef MEMBER
    ares_channel channel;
    struct loop *loop;
    struct watch timer;
    struct server_socket sockets[ARES_GETSOCK_MAXNUM];
    struct name *names;
};

static void set_timer(struct resolver *resolver) {
    struct timeval left;
    bool is_due = resolver->timeout(resolver->channel, NULL, &left);
    resolver->timer.deadline = is_due ? clock_now() + left.tv_sec * SECOND + left.tv_usec * MICROSECOND : 0;
}

static void timer_passed(void *owner) {
    struct resolver *resolver = owner;
    resolver->process_fd(resolver->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    set_timer(resolver);
}

static void socket_ready(void *owner) {
    const struct server_socket *socket = owner;
    const struct watch *watch = &socket->watch;
    socket->resolver->process_fd(socket->resolver->channel,
                                 watch->revents & ~POLLOUT ? watch->fd : ARES_SOCKET_BAD,
                                 watch->revents & POLLOUT ? watch->fd : ARES_SOCKET_BAD);
    set_timer(socket->resolver);
}

/* A socket for which there is no room goes unwatched, and its query times out. */
static void socket_changed(void *context, int fd, int reads, int writes) {
    struct resolver *resolver = context;
    struct server_socket *chosen = NULL;
    FOR_TABLE(socket, resolver->sockets)
        if (socket->watch.events ? socket->watch.fd == fd : !chosen)
            chosen = socket;
    if (!chosen)
        return;
    loop_remove(resolver->loop, &chosen->watch);
    short events = (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0));
    *chosen = (struct server_socket){{fd, events, .ready = socket_ready, .owner = chosen}, resolver};
    if (events)
        loop_add(resolver->loop, &chosen->watch);
}

static const struct ares_addrinfo_node *next_of(const struct ares_addrinfo_node *node, int family) {
    while (node && node->ai_family != family)
        node = node->ai_next;
    return node;
}

/* Returns the shortest TTL. */
static int take_addresses(const struct ares_addrinfo *found, struct resolution *resolution) {
    static const int families[] = {AF_INET6, AF_INET};
    const struct ares_addrinfo_node *rest[] = {found->nodes, found->nodes};
    int ttl = MAX_TTL;
    for (size_t turn = 0; (rest[0] || rest[1]) && resolution->count < MAX_ADDRESSES; turn ^= 1) {
        const struct ares_addrinfo_node *node = next_of(rest[turn], families[turn]);
        rest[turn] = node ? node->ai_next : NULL;
        if (node) {
            resolution->items[resolution->count++] = endpoint_of(node->ai_addr).address;
            ttl = MIN(ttl, node->ai_ttl);
        }
    }
    for (const struct ares_addrinfo_cname *alias = found->cnames; alias; alias = alias->next)
        ttl = MIN(ttl, alias->ttl);
    return resolution->count ? ttl : 0;
}

static void answered(void *context, int status, int timeouts, struct ares_addrinfo *found) {
    struct name *name = context;
    name->resolution = (struct resolution){.failure = name->resolver->strerror(status ?: ARES_ENODATA)};
    name->expires = clock_now() + (found && !status ? take_addresses(found, &name->resolution) : 0) * SECOND;
    name->is_pending = false;
    if (found)
        name->resolver->freeaddrinfo(found);
    while (name->waiters) {
        struct waiter *waiter = name->waiters;
        waiter_cancel(waiter);
        waiter->resolved(waiter->owner, &name->resolution);
    }
}

static struct name *find_name(struct resolver *resolver, const char *text) {
    for (struct name *name = resolver->names; name; name = name->next)
        if (streq(name->text, text))
            return name;
    struct name *name = xcalloc(1, sizeof *name + strlen(text) + 1);
    *name = (struct name){resolver, resolver->names};
    memcpy(name->text, text, strlen(text) + 1);
    return resolver->names = name;
}

void resolver_ask(struct resolver *resolver, const char *text, struct waiter *waiter) {
    struct name *name = find_name(resolver, text);
    if (clock_now() < name->expires) {
        waiter->resolved(waiter->owner, &name->resolution);
        return;
    }
    waiter->place = &name->waiters;
    if ((waiter->next = name->waiters))
        waiter->next->place = &waiter->next;
    name->waiters = waiter;
    if (name->is_pending)
        return;
    name->is_pending = true;
    /* Without ARES_AI_NOSORT, c-ares would connect() a socket to each address, before the policy has judged
     * it. */
    struct ares_addrinfo_hints hints = {ARES_AI_NOSORT, AF_UNSPEC, SOCK_STREAM};
    resolver->getaddrinfo(resolver->channel, text, NULL, &hints, answered, name);
    set_timer(resolver);
}

void waiter_cancel(struct waiter *waiter) {
    if (!waiter->place)
        return;
    if ((*waiter->place = waiter->next))
        waiter->next->place = waiter->place;
    waiter->place = NULL;
}

int resolver_new(struct loop *loop, struct resolver **result, struct error *error) {
    static const struct symbol symbols[] = {
#define SYMBOL(name) LIBRARY_SYMBOL(struct resolver, name, ares_##name)
        FUNCTIONS(SYMBOL)
#undef SYMBOL
    };
    struct resolver *resolver = *result = xcalloc(1, sizeof *resolver);
    resolver->loop = loop;
    resolver->timer = (struct watch){.ready = timer_passed, .owner = resolver};
    TRY(library_load("libcares.so.2", "resolves host names", symbols, COUNT(symbols), resolver, error));
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
        .timeout = TRY_TIMEOUT_MS,
        .tries = TRIES,
        .sock_state_cb = socket_changed,
        .sock_state_cb_data = resolver,
    };
    /* An empty list of domains as well, since c-ares 1.18 ignores the flag in ares_getaddrinfo(). */
    int given =
        ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB | ARES_OPT_DOMAINS;
    int status = resolver->init_options(&resolver->channel, &options, given);
    if (status != ARES_SUCCESS)
        return refuse(error, "cannot set up name resolution: %s", resolver->strerror(status));
    loop_add(loop, &resolver->timer);
    return 0;
}

void resolver_free(struct resolver *resolver) {
    if (!resolver)
        return;
    if (resolver->channel)
        resolver->destroy(resolver->channel);
    loop_remove(resolver->loop, &resolver->timer);
    FOR_TABLE(socket, resolver->sockets)
        loop_remove(resolver->loop, &socket->watch);
    for (struct name *name = resolver->names, *next; name; name = next) {
        next = name->next;
        free(name);
    }
    free(resolver);
}
