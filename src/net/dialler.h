/* Makes the connections to the outside. It resolves a name, judges each address, and connects to the very
 * address that it judged, directly or through the host's proxy. The next is tried if one is slow or fails. */
#pragma once

#include "base/loop.h"
#include "net/resolver.h"
#include "policy/ruling.h"

struct dialler;
struct dial;

/* The command's socket that asks for a connection or caused an event. A group finds its run by it. */
struct client_socket {
    struct endpoint from; /* with port 0 if it is not known */
    uint16_t to_port;
    bool is_tcp;
};

struct dial_result {
    int socket;                     /* the callback's to take; negative on a failure */
    struct destination destination; /* with the address that was reached or refused, if one is known */
    bool has_address;
    enum ruling ruling; /* why it was refused */
    bool is_vetoed;     /* or that the policy allows it, and the veto does not */
    char failure[160];  /* why it failed although it was allowed */
};

struct dial_request {
    struct destination destination; /* its name, which must stay valid, has been judged already */
    bool is_host_port;              /* the host's loopback, unjudged */
    void (*done)(void *owner, struct dial_result *result);
    void *owner;
    struct client_socket client;
    const char *sni; /* needed only until dial_start() returns */
};

/* dialler_free() is due whatever the result. */
int dialler_new(struct loop *loop, const struct network_policy *policy, struct dialler **dialler,
                struct error *error);
/* Due when the policy has changed in place. */
int dialler_update(struct dialler *dialler, struct error *error);
/* No dial may be left. */
void dialler_free(struct dialler *dialler);
bool dialler_has_proxy(const struct dialler *dialler);

/* Takes the place of socket_connect(). `is_chosen`: the user named that peer, as the proxy or a host port. */
struct connector {
    int (*connect)(void *owner, struct endpoint peer, bool is_chosen);
    void *owner;
};
void dialler_set_connector(struct dialler *dialler, struct connector connector);

/* A step of a dial that the dialler's own policy allows. */
struct dial_step {
    enum {
        DIAL_BEGIN,
        DIAL_ADDRESS,
        DIAL_NAME_TO_PROXY
    } kind;
    const struct dial_request *request;
    const struct destination *resolved; /* for DIAL_ADDRESS */
};
bool dial_step_is_allowed(const struct dial_step *step, const struct network_policy *policy);

/* A second opinion on each step, for clients that have policies of their own. */
struct veto {
    bool (*forbids)(void *owner, const struct dial_step *step);
    void *owner;
};
void dialler_set_veto(struct dialler *dialler, struct veto veto);

/* `*dial` is set until just before `done` is called, which happens once, perhaps before this returns. */
void dial_start(struct dialler *dialler, const struct dial_request *request, struct dial **dial);
/* Accepts NULL. */
void dial_cancel(struct dial *dial);

/* Resolves an allowed name as a dial would. False, and the waiter is not called, if a dial might not. */
bool dialler_resolve(struct dialler *dialler, const char *name, struct waiter *waiter);

/* Fills in `is_own`. `netlink` is from routes_open(). */
struct destination destination_on_host(int netlink, struct destination destination);
