#include "net/monitor.h"

#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "net/git_wire.h"
#include "net/listen_sockets.h"
#include "net/routes.h"
#include "net/sockets.h"

#define STAND_INS_MAX 4096
/* Below it is the sandbox's own address. */
#define FIRST_STAND_IN 0x100
/* The other half stays for connections that are allowed. */
#define MAX_HELD (GATEWAY_MAX_ASKED / 2)

/* One connection. */
struct connection_state {
    enum {
        CONNECTION_NONE,
        CONNECTION_AWAITS_HELLO,
        CONNECTION_HELD,
        CONNECTION_DIALLING,
        CONNECTION_OPEN
    } phase;
    struct net_monitor *monitor;
    struct destination destination;
    struct client_socket client;
    struct dial *dial;
    int row;
    struct watch patience; /* in case no run of a group is there to answer */
};

static void count_bytes(struct net_monitor *monitor, int row, const struct net_request *counts) {
    monitor->traffic.items[row].sent += counts->sent;
    monitor->traffic.items[row].received += counts->received;
}

static void report(struct net_monitor *monitor, bool is_refusal, const struct destination *destination,
                   const char *note, const char *hint) {
    char detail[KIB];
    snprintf(detail, sizeof detail, "%s%s", format_destination(destination).text, note);
    monitor->listener.event(monitor->listener.owner, is_refusal, detail, hint);
}

static void report_ruling(struct net_monitor *monitor, const struct destination *destination,
                          enum ruling ruling, const char *note) {
    /* To dial one of the host's own addresses takes a second flag, which the hint must name. */
    AUTO_CLOSE int netlink = !destination->name && ruling == RULING_UNLISTED ? routes_open() : -1;
    struct destination placed = netlink < 0 ? *destination : destination_on_host(netlink, *destination);
    struct explanation explanation = ruling_explain(monitor->policy, &placed, ruling);
    char detail[KIB];
    snprintf(detail, sizeof detail, "%s%s", explanation.detail, note);
    monitor->listener.event(monitor->listener.owner, true, detail, explanation.hint);
}

/* Programs look their own machine up, and expect an answer. */
static bool names_this_machine(const char *name) {
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own - 1);
    return streq(name, "localhost") || ends_with(name, ".localhost") || strcasecmp(name, own) == 0;
}

/* Gives a name its stand-in address, which is new or the one that it had. False past STAND_INS_MAX. */
static bool stand_in_for(struct strings *names, const char *name, struct address *address) {
    size_t index = 0;
    while (index < names->count && !streq(names->items[index], name))
        index++;
    if (index == names->count && index < STAND_INS_MAX)
        strings_add(names, name);
    *address = STAND_IN_RANGE.first;
    address->bytes[14] = (FIRST_STAND_IN + index) >> 8;
    address->bytes[15] = (FIRST_STAND_IN + index) & 0xff;
    return index < STAND_INS_MAX;
}

static bool find_address(struct net_monitor *monitor, const char *name, bool is_new,
                         struct address *address) {
    struct destination destination = {name, .port = TLS_PORT};
    bool asks = monitor->policy->on_refusal == REFUSAL_ASK && !names_this_machine(name);
    if (rules_know_name(monitor->policy, name) || (asks && !ends_with(name, ".arpa"))) {
        if (stand_in_for(&monitor->names, name, address))
            return true;
        report(monitor, true, &destination, "", "a sandbox can look up at most 4096 different names");
        return false;
    }
    *address = loopbacks[0];
    if (names_this_machine(name))
        return true;
    /* A reverse lookup is no attempt to reach anything. */
    if (is_new && !ends_with(name, ".arpa"))
        report_ruling(monitor, &destination, RULING_UNLISTED, "");
    return false;
}

static void resolved(void *owner, const struct resolution *resolution) {
    AUTO(buffer_free) struct buffer answer = {0};
    struct net_lookup *lookup = owner;
    struct net_monitor *monitor = lookup->monitor;
    if (resolution->count)
        put_endpoint(&answer, lookup->found);
    else if (lookup->is_new)
        report(
            monitor, false, &(struct destination){lookup->name.text, .port = TLS_PORT},
            short_format(" is allowed, but failed: the host cannot resolve it: %s", resolution->failure).text,
            NULL);
    BEST_EFFORT(net_send(monitor->link, NET_ADDRESS, lookup->id, &answer));
}

/* A client takes a failed lookup of its provider for being offline, but tries again for long after a reset.
 */
static bool resolves_first(struct net_lookup wanted) {
    struct net_monitor *monitor = wanted.monitor;
    if (!monitor->resolves_first ||
        judge_name(monitor->policy, wanted.name.text, TLS_PORT) != RULING_ALLOWED ||
        streq(wanted.name.text, GIT_SERVICE_HOST))
        return false;
    FOR_TABLE(lookup, monitor->lookups)
        if (!lookup->waiter.place) {
            *lookup = wanted;
            lookup->waiter = (struct waiter){resolved, lookup};
            return dialler_resolve(monitor->dialler, lookup->name.text, &lookup->waiter);
        }
    return false;
}

static int answer_name(struct net_monitor *monitor, uint32_t id, const struct net_request *request) {
    AUTO(buffer_free) struct buffer answer = {0};
    const char *name = request->name.text;
    bool is_new = request->detail;
    struct endpoint found = {0};
    monitor->client = (struct client_socket){request->client, DNS_PORT, false};
    if (*name && find_address(monitor, name, is_new, &found.address))
        put_endpoint(&answer, found);
    if (answer.size && resolves_first((struct net_lookup){monitor, id, is_new, found, request->name}))
        return 0;
    if (!*name && is_new)
        monitor->listener.event(monitor->listener.owner, true, "a lookup of something that is no host name",
                                "no flag allows it");
    return net_send(monitor->link, NET_ADDRESS, id, &answer);
}

/* With the name that the address stands in for, if it does. */
static struct destination identify(const struct net_monitor *monitor, struct endpoint dialled) {
    static const uint8_t git_service[] = {GIT_SERVICE_ADDRESS};
    if (range_holds(STAND_IN_RANGE, dialled.address) &&
        memcmp(dialled.address.bytes + 12, git_service, 4) == 0)
        return (struct destination){GIT_SERVICE_HOST, dialled.address, dialled.port};
    size_t index = (size_t)(dialled.address.bytes[14] << 8 | dialled.address.bytes[15]) - FIRST_STAND_IN;
    bool has_name = range_holds(STAND_IN_RANGE, dialled.address) && index < monitor->names.count;
    return (struct destination){has_name ? monitor->names.items[index] : NULL, dialled.address, dialled.port};
}

static enum ruling judge(const struct net_monitor *monitor, const struct destination *destination,
                         const char *sni) {
    return destination->name ? judge_name(monitor->policy, destination->name, destination->port)
                             : judge_direct(monitor->policy, destination, sni);
}

void net_monitor_report_attempt(struct net_monitor *monitor, enum net_attempt attempt,
                                struct endpoint dialled, const char *note) {
    struct destination destination = identify(monitor, dialled);
    enum ruling ruling = judge(monitor, &destination, NULL);
    char udp[KIB];
    snprintf(udp, sizeof udp, " over UDP%s", note);
    if (attempt == ATTEMPT_UDP)
        report(monitor, true, &destination, udp, "only TLS over TCP passes; no flag allows UDP");
    else if (attempt == ATTEMPT_TOO_MANY)
        report(monitor, true, &destination, note,
               "a sandbox can hold at most 2048 connections at once, and fewer under a low ulimit -Hn");
    else if (ruling != RULING_ALLOWED)
        report_ruling(monitor, &destination, ruling, note);
}

static int answer(struct connection_state *connection, enum net_message type) {
    connection->phase = type == NET_WANT_HELLO ? CONNECTION_AWAITS_HELLO : CONNECTION_NONE;
    return net_send(connection->monitor->link, type, connection - connection->monitor->connections, NULL);
}

/* The gateway then carries the connection to the credential proxy, which has the server's socket. */
static void intercept(struct net_monitor *monitor, struct dial_result *result) {
    const struct destination *reached = &result->destination;
    bool is_git_service = !result->is_vetoed && streq(reached->name ?: "", GIT_SERVICE_HOST);
    if ((result->socket < 0 && !is_git_service) ||
        !credentials_intercept(&monitor->policy->credentials, reached->name, reached->port))
        return;
    AUTO_CLOSE int server = result->socket;
    result->socket = credential_proxy_relay(&monitor->proxy, reached->name, reached->port,
                                            monitor->listener.find_notes(monitor->listener.owner), server);
    if (result->socket < 0)
        snprintf(result->failure, sizeof result->failure, "the credential proxy cannot take it: %s",
                 strerror(-result->socket));
}

static void dialled(void *owner, struct dial_result *result) {
    struct connection_state *connection = owner;
    struct net_monitor *monitor = connection->monitor;
    const struct destination *reached = &result->destination;
    char note[sizeof result->failure + 32];
    monitor->client = connection->client;
    intercept(monitor, result);
    snprintf(note, sizeof note, " is allowed, but failed: %s", result->failure);
    if (result->ruling != RULING_ALLOWED)
        report_ruling(monitor, reached, result->ruling, "");
    else if (result->is_vetoed)
        report(monitor, true, &connection->destination, "",
               "a call that began before this was granted does not have it, so start that call again");
    else if (result->socket < 0)
        report(monitor, false, &connection->destination, note, NULL);
    monitor->client = (struct client_socket){0};
    if (result->socket < 0) {
        answer(connection, NET_REFUSE);
        return;
    }
    connection->row = traffic_open(&monitor->traffic, format_destination(&connection->destination).text,
                                   result->has_address ? format_address(reached->address).text : "");
    connection->phase = CONNECTION_OPEN;
    net_send_sockets(monitor->link, NET_UPSTREAM, connection - monitor->connections,
                     (struct streams){{fd_take(&result->socket)}, 1});
}

static int dial(struct connection_state *connection, bool is_host_port, const char *sni) {
    connection->phase = CONNECTION_DIALLING;
    dial_start(connection->monitor->dialler,
               &(struct dial_request){connection->destination, is_host_port, dialled, connection,
                                      connection->client, sni},
               &connection->dial);
    return 0;
}

static bool may_ask(const struct connection_state *connection, enum ruling ruling) {
    return ruling == RULING_UNLISTED && connection->destination.name &&
           connection->monitor->policy->on_refusal == REFUSAL_ASK;
}

static void stop_holding(void *owner) {
    struct connection_state *connection = owner;
    loop_remove(connection->monitor->loop, &connection->patience);
    if (connection->phase == CONNECTION_HELD)
        answer(connection, NET_REFUSE);
}

static bool hold(struct connection_state *connection) {
    struct net_monitor *monitor = connection->monitor;
    size_t held = 0;
    for (size_t id = 0; id < GATEWAY_MAX_CONNECTIONS; id++)
        held += monitor->connections[id].phase == CONNECTION_HELD;
    if (held == MAX_HELD)
        return false;
    stop_holding(connection);
    connection->phase = CONNECTION_HELD;
    connection->patience = (struct watch){
        .deadline = clock_now() + HOLD_TIME + SECOND, .ready = stop_holding, .owner = connection};
    loop_add(monitor->loop, &connection->patience);
    report(monitor, false, &connection->destination, "",
           ruling_explain(monitor->policy, &connection->destination, RULING_UNLISTED).hint);
    return true;
}

void net_monitor_answer(struct net_monitor *monitor, const char *destination, bool allows) {
    for (size_t id = 0; monitor->connections && id < GATEWAY_MAX_CONNECTIONS; id++) {
        struct connection_state *held = &monitor->connections[id];
        if (held->phase != CONNECTION_HELD ||
            !streq(format_destination(&held->destination).text, destination))
            continue;
        if (allows)
            dial(held, false, held->destination.name);
        stop_holding(held);
    }
}

static int answer_connection(struct connection_state *connection, const struct net_request *request) {
    struct net_monitor *monitor = connection->monitor;
    struct destination *destination = &connection->destination;
    *destination = identify(monitor, request->dialled);
    monitor->client = connection->client = (struct client_socket){request->client, destination->port, true};
    /* It is the sandbox's own loopback, where the command may only be looking for a server of its own. */
    if (listen_sockets_stay_inside(destination->address))
        return ports_hold(&monitor->policy->host_ports, destination->port) ? dial(connection, true, NULL)
                                                                           : answer(connection, NET_REFUSE);
    enum ruling ruling = judge(monitor, destination, NULL);
    /* The proxy itself serves that, and not by TLS. */
    if (ruling == RULING_ALLOWED && streq(destination->name ?: "", GIT_SERVICE_HOST))
        return dial(connection, false, NULL);
    bool goes_on = ruling == RULING_ALLOWED || may_ask(connection, ruling);
    if (!goes_on)
        report_ruling(monitor, destination, ruling, "");
    return answer(connection, goes_on ? NET_WANT_HELLO : NET_REFUSE);
}

static int answer_hello(struct connection_state *connection, enum greeting greeting, const char *sni) {
    const struct destination *destination = &connection->destination;
    enum ruling ruling = judge(connection->monitor, destination, sni);
    char note[KIB];
    connection->monitor->client = connection->client;
    snprintf(note, sizeof note, *sni ? " with SNI %s" : " without SNI", sni);
    if (greeting != GREETING_TLS)
        report(connection->monitor, true, destination,
               greeting == GREETING_LATE ? " with no ClientHello in time" : " without TLS",
               "only TLS passes; no flag allows other protocols");
    else if (destination->name && !streq(sni, destination->name))
        report(connection->monitor, true, destination, note,
               "the SNI must be the name that was looked up; no flag allows another");
    else if (!destination->name &&
             credentials_intercept(&connection->monitor->policy->credentials, sni, destination->port))
        report(
            connection->monitor, true, destination, note,
            "that host has a secret, or a rule or Rego on its requests, so it must be reached by its name");
    else if (may_ask(connection, ruling) && hold(connection))
        return 0;
    else if (ruling != RULING_ALLOWED)
        report_ruling(connection->monitor, destination, ruling, note);
    else
        return dial(connection, false, sni);
    return answer(connection, NET_REFUSE);
}

static int take_served(struct net_monitor *monitor, uint32_t port, const struct net_request *counts) {
    if (port > UINT16_MAX || !ports_hold(&monitor->policy->published, port))
        return -EBADMSG;
    AUTO_FREE char *label = xasprintf("published port %u", port);
    count_bytes(monitor, traffic_open(&monitor->traffic, label, ""), counts);
    return 0;
}

static int dispatch(struct net_monitor *monitor, enum net_message type, uint32_t id,
                    const struct net_request *request) {
    if (type == NET_ASK_NAME)
        return answer_name(monitor, id, request);
    if (type == NET_SERVED)
        return take_served(monitor, id, request);
    if (type == NET_ATTEMPT) {
        net_monitor_report_attempt(monitor, request->detail, request->dialled, "");
        return 0;
    }
    if (id >= GATEWAY_MAX_CONNECTIONS || !monitor->dialler)
        return -EBADMSG;
    if (!monitor->connections)
        monitor->connections = xcalloc(GATEWAY_MAX_CONNECTIONS, sizeof *monitor->connections);
    struct connection_state *connection = &monitor->connections[id];
    connection->monitor = monitor;
    if (type == NET_ASK_CONNECTION && connection->phase == CONNECTION_NONE)
        return answer_connection(connection, request);
    if (type == NET_ASK_HELLO && connection->phase == CONNECTION_AWAITS_HELLO)
        return answer_hello(connection, request->detail, request->name.text);
    if (type != NET_CLOSED)
        return -EBADMSG;
    if (connection->phase == CONNECTION_OPEN)
        count_bytes(monitor, connection->row, request);
    dial_cancel(connection->dial);
    connection->phase = CONNECTION_NONE;
    return 0;
}

int net_monitor_handle(struct net_monitor *monitor, struct frame *frame) {
    struct net_request request;
    if (frame->payload.left != sizeof request)
        return -EBADMSG;
    memcpy(&request, frame->payload.data, sizeof request);
    struct hostname given = request.name;
    if (*given.text && !hostname_canonical(given.text, strnlen(given.text, sizeof given.text), &request.name))
        return -EBADMSG;
    int result = dispatch(monitor, (enum net_message)frame->type, frame->id, &request);
    monitor->client = (struct client_socket){0};
    return result;
}

bool net_monitor_is_dialling(const struct net_monitor *monitor) {
    for (size_t id = 0; monitor->connections && id < GATEWAY_MAX_CONNECTIONS; id++)
        if (monitor->connections[id].phase == CONNECTION_DIALLING)
            return true;
    return false;
}

void net_monitor_stop(struct net_monitor *monitor) {
    for (size_t id = 0; monitor->connections && id < GATEWAY_MAX_CONNECTIONS; id++) {
        dial_cancel(monitor->connections[id].dial);
        if (monitor->connections[id].patience.ready)
            loop_remove(monitor->loop, &monitor->connections[id].patience);
    }
    FOR_TABLE(lookup, monitor->lookups)
        waiter_cancel(&lookup->waiter);
    free(TAKE(monitor->connections));
    credential_proxy_free(&monitor->proxy);
}

void net_monitor_free(struct net_monitor *monitor) {
    net_monitor_stop(monitor);
    dialler_free(TAKE(monitor->dialler));
    strings_free(&monitor->names);
    FOR_EACH(row, &monitor->traffic) {
        free(row->destination);
        free(row->address);
    }
    free(monitor->traffic.items);
    monitor->traffic = (struct traffic){0};
}
