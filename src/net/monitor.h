/* The network monitor: it answers the gateway's requests, in the supervisor. Every decision about a name, a
 * port and an SNI is made here, and every refusal is reported from here. */
#pragma once

#include "base/json.h"
#include "net/credential_proxy.h"
#include "net/dialler.h"
#include "net/messages.h"

/* What a sandbox's allowed connections carried, added up by destination and address. */
struct traffic {
    struct traffic_row {
        char *destination, *address; /* the address is "" where a proxy resolved the name */
        uint64_t connections, sent, received;
    } * items;
    size_t count;
};

/* Counts a connection, and returns the index of its row. */
int traffic_open(struct traffic *traffic, const char *destination, const char *address);
json_t *traffic_json(const struct traffic *traffic);

/* How long the user has to answer, under --on-refusal ask. */
#define HOLD_TIME (30 * SECOND)

struct net_listener {
    /* `is_refusal` is false for what was allowed and failed all the same, which has a NULL `hint`, and for a
     * connection that waits for net_monitor_answer(), which has one. */
    void (*event)(void *owner, bool is_refusal, const char *detail, const char *hint);
    void *owner;
    /* The socket for the credential proxy's notes on the monitor's `client`. It stays the listener's. */
    int (*find_notes)(void *owner);
};

struct net_monitor {
    const struct network_policy *policy;
    struct net_listener listener;
    struct dialler *dialler; /* NULL if the policy reaches nothing */
    struct link *link;       /* to the gateway */
    struct strings names;    /* with stand-in addresses */
    struct traffic traffic;
    struct connection_state *connections; /* by id, once the first is asked about */
    struct client_socket client;          /* while the listener is told of an event */
    struct loop *loop;
    struct credential_proxy proxy;
    bool resolves_first; /* an allowed name exists in the sandbox only if the host can resolve it */
    struct net_lookup {
        struct net_monitor *monitor;
        uint32_t id;
        bool is_new;
        struct endpoint found;
        struct hostname name;
        struct waiter waiter;
    } lookups[16];
};

/* A negative result means that the gateway has broken the rules of messages.h. */
int net_monitor_handle(struct net_monitor *monitor, struct frame *frame);
/* Reports a connection or datagram that was stopped before it reached the gateway. `note` is added to the
 * destination, and may be "". */
void net_monitor_report_attempt(struct net_monitor *monitor, enum net_attempt attempt,
                                struct endpoint dialled, const char *note);
/* Dials or refuses the connections that wait for that "name:port". The next one waits again. */
void net_monitor_answer(struct net_monitor *monitor, const char *destination, bool allows);
/* Whether a connection may yet be refused for the address that its name resolves to. */
bool net_monitor_is_dialling(const struct net_monitor *monitor);
/* Gives up on what is being dialled. */
void net_monitor_stop(struct net_monitor *monitor);
void net_monitor_free(struct net_monitor *monitor);
