#include "net/monitor.h"

#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "net/listen_sockets.h"
#include "net/routes.h"
#include "net/sockets.h"
#include "net/stand_ins.h"

/* One connection. */
struct connection_state {
    enum {
        CONNECTION_NONE,
        CONNECTION_AWAITS_HELLO,
        CONNECTION_DIALLING,
        CONNECTION_OPEN
    } phase;
    struct net_monitor *monitor;
    struct destination destination;
    struct client_socket client;
    struct dial *dial;
    int row;
};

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

static bool find_address(struct net_monitor *monitor, const char *name, bool is_new,
                         struct address *address) {
    struct destination destination = {name, .port = TLS_PORT};
    if (rules_know_name(monitor->policy, name)) {
        if (stand_in_for(&monitor->names, name, address) == 0)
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

/* A question may leave it out. */
static struct client_socket read_client(struct reader *payload, uint16_t to_port, bool is_tcp) {
    struct client_socket client = {.to_port = to_port, .is_tcp = is_tcp};
    if (payload->left)
        client.from = read_endpoint(payload);
    return client;
}

static int answer_name(struct net_monitor *monitor, struct frame *frame) {
    AUTO(buffer_free) struct buffer answer = {0};
    struct hostname name = read_hostname(&frame->payload);
    bool is_new = read_u8(&frame->payload);
    struct endpoint found = {0};
    monitor->client = read_client(&frame->payload, DNS_PORT, false);
    TRY(reader_finish(&frame->payload));
    if (*name.text && find_address(monitor, name.text, is_new, &found.address))
        put_endpoint(&answer, found);
    if (!*name.text && is_new)
        monitor->listener.event(monitor->listener.owner, true, "a lookup of something that is no host name",
                                "no flag allows it");
    return net_send(monitor->link, NET_ADDRESS, frame->id, &answer);
}

static struct destination identify(const struct net_monitor *monitor, struct endpoint dialled) {
    return (struct destination){stand_in_name(&monitor->names, dialled.address), dialled.address,
                                dialled.port};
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

static void dialled(void *owner, struct dial_result *result) {
    struct connection_state *connection = owner;
    struct net_monitor *monitor = connection->monitor;
    const struct destination *reached = &result->destination;
    char note[sizeof result->failure + 32];
    monitor->client = connection->client;
    snprintf(note, sizeof note, " is allowed, but failed: %s", result->failure);
    if (result->ruling != RULING_ALLOWED)
        report_ruling(monitor, reached, result->ruling, "");
    else if (result->socket < 0)
        report(monitor, false, &connection->destination, note, NULL);
    monitor->client = (struct client_socket){0};
    /* A connection that cannot be counted in the report is refused. */
    if (result->socket < 0 || (connection->row = traffic_open(
                                   &monitor->traffic, format_destination(&connection->destination).text,
                                   result->has_address ? format_address(reached->address).text : "")) < 0) {
        answer(connection, NET_REFUSE);
        return;
    }
    connection->phase = CONNECTION_OPEN;
    net_send_sockets(monitor->link, NET_UPSTREAM, connection - monitor->connections,
                     (struct streams){{fd_take(&result->socket)}, 1});
}

static int dial(struct connection_state *connection, bool is_host_port) {
    connection->phase = CONNECTION_DIALLING;
    dial_start(connection->monitor->dialler,
               &(struct dial_request){connection->destination, is_host_port, dialled, connection},
               &connection->dial);
    return 0;
}

static int answer_connection(struct connection_state *connection, struct reader *payload) {
    struct net_monitor *monitor = connection->monitor;
    struct destination *destination = &connection->destination;
    *destination = identify(monitor, read_endpoint(payload));
    monitor->client = connection->client = read_client(payload, destination->port, true);
    TRY(reader_finish(payload));
    /* It is the sandbox's own loopback, where the command may only be looking for a server of its own. */
    if (listen_sockets_stay_inside(destination->address))
        return ports_hold(&monitor->policy->host_ports, destination->port) ? dial(connection, true)
                                                                           : answer(connection, NET_REFUSE);
    enum ruling ruling = judge(monitor, destination, NULL);
    if (ruling != RULING_ALLOWED)
        report_ruling(monitor, destination, ruling, "");
    return answer(connection, ruling == RULING_ALLOWED ? NET_WANT_HELLO : NET_REFUSE);
}

/* Reports why not, if it does not pass. */
static bool hello_passes(struct connection_state *connection, enum greeting greeting, const char *sni) {
    const struct destination *destination = &connection->destination;
    enum ruling ruling = judge(connection->monitor, destination, sni);
    char note[KIB];
    snprintf(note, sizeof note, *sni ? " with SNI %s" : " without SNI", sni);
    if (greeting != GREETING_TLS)
        report(connection->monitor, true, destination,
               greeting == GREETING_LATE ? " with no ClientHello in time" : " without TLS",
               "only TLS passes; no flag allows other protocols");
    else if (destination->name && !streq(sni, destination->name))
        report(connection->monitor, true, destination, note,
               "the SNI must be the name that was looked up; no flag allows another");
    else if (ruling != RULING_ALLOWED)
        report_ruling(connection->monitor, destination, ruling, note);
    else
        return true;
    return false;
}

static int answer_hello(struct connection_state *connection, struct reader *payload) {
    enum greeting greeting = read_u8(payload);
    struct hostname sni = read_hostname(payload);
    connection->monitor->client = connection->client;
    TRY(reader_finish(payload));
    return hello_passes(connection, greeting, sni.text) ? dial(connection, false)
                                                        : answer(connection, NET_REFUSE);
}

static int take_closing(struct connection_state *connection, struct reader *payload) {
    uint64_t sent = read_u64(payload), received = read_u64(payload);
    if (connection->phase == CONNECTION_OPEN) {
        connection->monitor->traffic.items[connection->row].sent += sent;
        connection->monitor->traffic.items[connection->row].received += received;
    }
    dial_cancel(connection->dial);
    connection->phase = CONNECTION_NONE;
    return reader_finish(payload);
}

static int take_served(struct net_monitor *monitor, uint32_t port, struct reader *payload) {
    char label[32];
    uint64_t sent = read_u64(payload), received = read_u64(payload);
    TRY(port <= UINT16_MAX && ports_hold(&monitor->policy->published, port) ? reader_finish(payload)
                                                                            : -EBADMSG);
    snprintf(label, sizeof label, "published port %u", port);
    int row = traffic_open(&monitor->traffic, label, "");
    TRY(row);
    monitor->traffic.items[row].sent += sent;
    monitor->traffic.items[row].received += received;
    return 0;
}

static int take_attempt(struct net_monitor *monitor, struct reader *payload) {
    enum net_attempt attempt = read_u8(payload);
    struct endpoint dialled = read_endpoint(payload);
    TRY(reader_finish(payload));
    net_monitor_report_attempt(monitor, attempt, dialled, "");
    return 0;
}

static int dispatch(struct net_monitor *monitor, struct frame *frame) {
    enum net_message type = (enum net_message)frame->type;
    if (type == NET_ASK_NAME)
        return answer_name(monitor, frame);
    if (type == NET_ATTEMPT)
        return take_attempt(monitor, &frame->payload);
    if (type == NET_SERVED)
        return take_served(monitor, frame->id, &frame->payload);
    if (frame->id >= GATEWAY_MAX_CONNECTIONS || !monitor->dialler)
        return -EBADMSG;
    if (!monitor->connections &&
        !(monitor->connections = calloc(GATEWAY_MAX_CONNECTIONS, sizeof *monitor->connections)))
        return -ENOMEM;
    struct connection_state *connection = &monitor->connections[frame->id];
    connection->monitor = monitor;
    if (type == NET_ASK_CONNECTION && connection->phase == CONNECTION_NONE)
        return answer_connection(connection, &frame->payload);
    if (type == NET_ASK_HELLO && connection->phase == CONNECTION_AWAITS_HELLO)
        return answer_hello(connection, &frame->payload);
    return type == NET_CLOSED ? take_closing(connection, &frame->payload) : -EBADMSG;
}

int net_monitor_handle(struct net_monitor *monitor, struct frame *frame) {
    int result = dispatch(monitor, frame);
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
    for (size_t id = 0; monitor->connections && id < GATEWAY_MAX_CONNECTIONS; id++)
        dial_cancel(monitor->connections[id].dial);
    free(TAKE(monitor->connections));
}

void net_monitor_free(struct net_monitor *monitor) {
    net_monitor_stop(monitor);
    dialler_free(TAKE(monitor->dialler));
    strings_free(&monitor->names);
    traffic_free(&monitor->traffic);
}
