#include "net/dialler.h"

#include <stdio.h>

#include "base/fd.h"
#include "net/proxy.h"
#include "net/routes.h"
#include "net/sockets.h"

#define NEXT_ADDRESS_AFTER (250 * MILLISECOND)
#define DIAL_TIMEOUT (20 * SECOND)

struct dialler {
    struct loop *loop;
    const struct network_policy *policy;
    struct resolver *resolver;
    struct proxy proxy;
    struct resolution proxy_addresses;
    int netlink;
    int working_family; /* of the last success, which is tried first */
    bool knows_proxy;
    struct connector connector;
    struct veto veto;
};

struct attempt {
    struct watch watch;
    struct dial *dial;
    struct endpoint peer;
    struct address target; /* the peer's, unless that is the proxy */
    bool is_proxied;
    struct buffer answer;
};

struct dial {
    struct dialler *dialler;
    struct dial **handle;
    struct dial_request request;
    struct dial_result result;
    struct waiter waiter;
    struct watch next, timeout;
    struct attempt items[2 * MAX_ADDRESSES];
    size_t count, started, failed;
};

static void attempt_stop(struct attempt *attempt) {
    loop_remove(attempt->dial->dialler->loop, &attempt->watch);
    fd_close(&attempt->watch.fd);
    buffer_free(&attempt->answer);
}

void dial_cancel(struct dial *dial) {
    if (!dial)
        return;
    waiter_cancel(&dial->waiter);
    loop_remove(dial->dialler->loop, &dial->next);
    loop_remove(dial->dialler->loop, &dial->timeout);
    FOR_EACH(attempt, dial)
        attempt_stop(attempt);
    *dial->handle = NULL;
    free(dial);
}

static void finish(struct dial *dial) {
    struct dial_request request = dial->request;
    struct dial_result result = dial->result;
    dial_cancel(dial);
    request.done(request.owner, &result);
    fd_close(&result.socket);
}

#define note_failure(dial, ...) snprintf((dial)->result.failure, sizeof(dial)->result.failure, __VA_ARGS__)

static void note_attempt_failed(struct attempt *attempt, const char *why) {
    note_failure(attempt->dial, "cannot connect %s %s: %s",
                 attempt->is_proxied ? "through the proxy at" : "to", format_endpoint(attempt->peer).text,
                 why);
    attempt_stop(attempt);
    attempt->dial->failed++;
}

/* Every socket to the outside is made here. */
static int attempt_start(struct attempt *attempt) {
    const struct connector *connector = &attempt->dial->dialler->connector;
    bool is_chosen = attempt->is_proxied || attempt->dial->request.is_host_port;
    TRY(attempt->watch.fd = connector->connect
                                ? connector->connect(connector->owner, attempt->peer, is_chosen)
                                : socket_connect(attempt->peer));
    loop_add(attempt->dial->dialler->loop, &attempt->watch);
    return 0;
}

static void try_next(void *owner) {
    struct dial *dial = owner;
    while (dial->started < dial->count) {
        struct attempt *attempt = &dial->items[dial->started++];
        int result = attempt_start(attempt);
        if (result == 0) {
            dial->next.deadline = clock_now() + NEXT_ADDRESS_AFTER;
            return;
        }
        note_attempt_failed(attempt, strerror(-result));
    }
    if (dial->failed == dial->count)
        finish(dial);
}

static void timed_out(void *owner) {
    struct dial *dial = owner;
    note_failure(dial, "no answer within %d s", (int)(DIAL_TIMEOUT / SECOND));
    finish(dial);
}

static int send_connect(struct attempt *attempt) {
    AUTO(buffer_free) struct buffer request = {0};
    const struct dial *dial = attempt->dial;
    struct destination target = {dial->result.has_address ? NULL : dial->request.destination.name,
                                 attempt->target, dial->request.destination.port};
    proxy_write_request(&dial->dialler->proxy, format_destination(&target).text, &request);
    attempt->watch.events = POLLIN;
    return buffer_status(&request) ?: write_all(attempt->watch.fd, request.data, request.size);
}

/* Returns the proxy's status, or 0 while there is none. */
static int read_answer(struct attempt *attempt) {
    char *room = buffer_reserve(&attempt->answer, KIB);
    int size = room ? sys(read(attempt->watch.fd, room, KIB)) : -ENOMEM;
    if (size <= 0)
        return size == -EAGAIN ? 0 : size ?: -ECONNRESET;
    buffer_commit(&attempt->answer, size);
    return proxy_read_status(&attempt->answer);
}

static void attempt_ready(void *owner) {
    struct attempt *attempt = owner;
    struct dial *dial = attempt->dial;
    int result = attempt->watch.events == POLLIN ? read_answer(attempt) : socket_result(attempt->watch.fd);
    if (result == 0 && attempt->is_proxied && attempt->watch.events == POLLOUT)
        result = send_connect(attempt);
    if (result == 0 && attempt->is_proxied)
        return;
    if (result == 0 || result / 100 == 2) {
        if (!dial->request.is_host_port)
            dial->dialler->working_family = family_of(attempt->target);
        dial->result.socket = fd_take(&attempt->watch.fd);
        dial->result.destination.address = attempt->target;
        finish(dial);
        return;
    }
    note_attempt_failed(attempt, result < 0
                                     ? strerror(-result)
                                     : short_format("it answered CONNECT with status %d", result).text);
    try_next(dial);
}

static void add_attempt(struct dial *dial, struct address target, struct endpoint peer, bool is_proxied) {
    if (dial->count == COUNT(dial->items))
        return;
    struct attempt *attempt = &dial->items[dial->count++];
    *attempt = (struct attempt){
        {-1, POLLOUT, .ready = attempt_ready, .owner = attempt}, dial, peer, target, is_proxied};
}

static void add_through_proxy(struct dial *dial, struct address target) {
    const struct dialler *dialler = dial->dialler;
    if (!dialler->proxy_addresses.count)
        note_failure(dial, "cannot use the proxy %s: %s", dialler->proxy.host,
                     dialler->proxy_addresses.failure);
    FOR_EACH(address, &dialler->proxy_addresses)
        add_attempt(dial, target, (struct endpoint){*address, dialler->proxy.port}, true);
}

struct destination destination_on_host(int netlink, struct destination destination) {
    destination.is_own = address_classify(destination.address) == ADDRESS_PUBLIC &&
                         routes_is_own(netlink, address_unwrap(destination.address));
    return destination;
}

bool dial_step_is_allowed(const struct dial_step *step, const struct network_policy *policy) {
    const struct destination *asked = &step->request->destination;
    if (step->kind == DIAL_NAME_TO_PROXY)
        return policy->proxy_names;
    if (step->kind == DIAL_ADDRESS)
        return judge_resolved(policy, step->resolved) == RULING_ALLOWED;
    if (step->request->is_host_port)
        return ports_hold(&policy->host_ports, asked->port);
    return (asked->name ? judge_name(policy, asked->name, asked->port)
                        : judge_direct(policy, asked, step->request->sni)) == RULING_ALLOWED;
}

static bool is_vetoed(const struct dial *dial, struct dial_step step) {
    const struct veto *veto = &dial->dialler->veto;
    step.request = &dial->request;
    return veto->forbids && veto->forbids(veto->owner, &step);
}

/* Judges the very address that connect() then gets, so a name cannot be rebound in between. Returns whether
 * it is allowed. */
static bool add_if_allowed(struct dial *dial, struct address address) {
    const struct dialler *dialler = dial->dialler;
    struct destination destination = dial->request.destination;
    destination.address = address;
    destination = destination_on_host(dialler->netlink, destination);
    enum ruling ruling = judge_resolved(dialler->policy, &destination);
    if (ruling != RULING_ALLOWED) {
        dial->result.ruling = ruling;
        dial->result.destination = destination;
    } else if (is_vetoed(dial, (struct dial_step){DIAL_ADDRESS, .resolved = &destination})) {
        dial->result.is_vetoed = true;
        return false;
    } else if (proxy_serves(&dialler->proxy, &destination, true)) {
        add_through_proxy(dial, address);
    } else {
        add_attempt(dial, address, (struct endpoint){address, destination.port}, false);
    }
    return ruling == RULING_ALLOWED;
}

static void resolved(void *owner, const struct resolution *resolution) {
    struct dial *dial = owner;
    bool any_allowed = false;
    dial->result.has_address = resolution->count;
    if (!resolution->count)
        note_failure(dial, "the host cannot resolve it: %s", resolution->failure);
    int working = dial->dialler->working_family;
    size_t first = resolution->count > 1 && family_of(resolution->items[0]) != working &&
                   family_of(resolution->items[1]) == working;
    for (size_t i = 0; i < resolution->count; i++)
        any_allowed |= add_if_allowed(dial, resolution->items[i < 2 ? i ^ first : i]);
    if (any_allowed)
        dial->result.ruling = RULING_ALLOWED;
    dial->result.is_vetoed &= !any_allowed;
    try_next(dial);
}

static void begin(struct dial *dial) {
    const struct dialler *dialler = dial->dialler;
    const struct destination *destination = &dial->request.destination;
    if ((dial->result.is_vetoed = is_vetoed(dial, (struct dial_step){DIAL_BEGIN})) ||
        streq(destination->name ?: "", GIT_SERVICE_HOST)) {
        finish(dial);
    } else if (dial->request.is_host_port) {
        dial->result.has_address = true;
        FOR_TABLE(address, loopbacks)
            add_attempt(dial, *address, (struct endpoint){*address, destination->port}, false);
        try_next(dial);
    } else if (!destination->name) {
        resolved(dial, &(struct resolution){{destination->address}, 1});
    } else if (dialler->policy->proxy_names && proxy_serves(&dialler->proxy, destination, false) &&
               !is_vetoed(dial, (struct dial_step){DIAL_NAME_TO_PROXY})) {
        add_through_proxy(dial, destination->address);
        try_next(dial);
    } else {
        resolver_ask(dialler->resolver, destination->name, &dial->waiter);
    }
}

void dial_start(struct dialler *dialler, const struct dial_request *request, struct dial **handle) {
    struct dial *dial = *handle = xcalloc(1, sizeof *dial);
    *dial = (struct dial){
        dialler,
        handle,
        *request,
        {-1, request->destination},
        .waiter = {resolved, dial},
        .next = {.ready = try_next, .owner = dial},
        .timeout = {.deadline = clock_now() + DIAL_TIMEOUT, .ready = timed_out, .owner = dial},
    };
    loop_add(dialler->loop, &dial->next);
    loop_add(dialler->loop, &dial->timeout);
    begin(dial);
}

bool dialler_resolve(struct dialler *dialler, const char *name, struct waiter *waiter) {
    if (!dialler || !dialler->resolver || dialler->policy->proxy_names || dialler->veto.forbids)
        return false;
    resolver_ask(dialler->resolver, name, waiter);
    return true;
}

int dialler_new(struct loop *loop, const struct network_policy *policy, struct dialler **result,
                struct error *error) {
    struct dialler *dialler = *result = xcalloc(1, sizeof *dialler);
    *dialler = (struct dialler){loop, policy, .netlink = routes_open()};
    CHECK(dialler->netlink, error, "cannot read the host's routes");
    return dialler_update(dialler, error);
}

int dialler_update(struct dialler *dialler, struct error *error) {
    if (dialler->policy->dialled.count && !dialler->knows_proxy) {
        proxy_free(&dialler->proxy);
        TRY(proxy_from_environment(&dialler->proxy, error));
        if (dialler->proxy.host)
            dialler->proxy_addresses = proxy_resolve(&dialler->proxy);
        dialler->knows_proxy = true;
    }
    if ((!dialler->policy->hosts.count && dialler->policy->on_refusal != REFUSAL_ASK) || dialler->resolver)
        return 0;
    int result = resolver_new(dialler->loop, &dialler->resolver, error);
    if (result < 0)
        resolver_free(TAKE(dialler->resolver));
    return result;
}

void dialler_free(struct dialler *dialler) {
    if (!dialler)
        return;
    resolver_free(dialler->resolver);
    proxy_free(&dialler->proxy);
    fd_close(&dialler->netlink);
    free(dialler);
}

void dialler_set_connector(struct dialler *dialler, struct connector connector) {
    dialler->connector = connector;
}

void dialler_set_veto(struct dialler *dialler, struct veto veto) {
    dialler->veto = veto;
}

bool dialler_has_proxy(const struct dialler *dialler) {
    return dialler && dialler->proxy.host;
}
