/* Where a sandbox may connect to, and the rulings that follow from it. Zeroed, it allows nothing. */
#pragma once

#include "base/buffer.h"
#include "policy/address.h"
#include "policy/credentials.h"
#include "policy/hostname.h"

#define TLS_PORT 443
#define NETWORK_MAX_RULES 4096
/* Of each kind: dialled, published, and the host's. Each takes a listening socket. */
#define NETWORK_MAX_PORTS 64

/* In both kinds of rule, `server_names` are patterns of which the SNI must match one, if there are any. */
struct host_rule {
    char *pattern;
    uint16_t port;
    struct strings server_names;
};

struct range_rule {
    struct range range;
    uint16_t port; /* 0, which only a denial has, is every port */
    struct ranges except;
    struct strings server_names;
};

struct range_rules {
    struct range_rule *items;
    size_t count;
};

struct ports {
    uint16_t *items;
    size_t count;
};

/* A published port. */
struct forward {
    uint16_t host; /* 0 for any that is free */
    uint16_t inside;
    uint16_t bound; /* the host's port, once it has been opened; whoever opens it again asks for the same */
};

struct forwards {
    struct forward *items;
    size_t count;
};

struct network_policy {
    struct {
        struct host_rule *items;
        size_t count;
    } hosts;
    struct range_rules direct; /* may be dialled by address */
    struct range_rules denied; /* whatever else allows them */
    struct ranges opened;      /* not public, but allowed names may resolve there */
    struct ports dialled;      /* every port of `hosts` and `direct`, once */
    struct ports published;    /* every inside port of `forwards`, once */
    struct ports host_ports;
    struct forwards forwards;
    enum {
        REFUSAL_REPORT,
        REFUSAL_ABORT,
        REFUSAL_ASK
    } on_refusal;
    enum {
        EBPF_AUTO,
        EBPF_REQUIRE,
        EBPF_OFF
    } ebpf;
    bool proxy_names; /* an upstream proxy gets names, and resolves them itself */
    struct credential_rules credentials;
};

extern const char *const on_refusal_names[];
extern const char *const ebpf_mode_names[];

/* Each takes what its flag takes. */
typedef int network_setter(struct network_policy *policy, const char *text, struct error *error);
network_setter network_add_presets, network_add_host, network_add_cidr, network_add_private,
    network_add_published, network_add_host_port;

/* These add one rule, which the caller may go on to narrow. They give NULL with `error` set. */
struct host_rule *network_allow_host(struct network_policy *policy, const char *pattern, uint16_t port,
                                     struct error *error);
struct range_rule *network_allow_range(struct network_policy *policy, struct range range, uint16_t port,
                                       struct error *error);
struct range_rule *network_deny_range(struct network_policy *policy, struct range range, uint16_t port,
                                      struct error *error);
int network_open_range(struct network_policy *policy, struct range range, struct error *error);
int network_publish(struct network_policy *policy, struct forward forward, struct error *error);
int network_allow_host_port(struct network_policy *policy, uint16_t port, struct error *error);
/* Adds a line for each rule of `hosts`, `direct` and `denied`, such as "--allow-cidr 10.0.0.0/8:443 except
 * 10.1.0.0/16 for *.example.com". Builds that share a group compare these lines. */
int network_list_rules(const struct network_policy *policy, struct strings *lines);
/* Reads such a line back, and checks it as a flag is checked. */
network_setter network_add_rule;
/* Once all is set: under --on-refusal ask any name may come to be dialled, on port 443. */
int network_prepare_asking(struct network_policy *policy, struct error *error);
void network_policy_free(struct network_policy *policy);

bool ports_hold(const struct ports *ports, uint16_t port);

/* Refuses a published port on which the gateway would listen. It is due once all rules are in. */
int network_check_published(const struct network_policy *policy, struct error *error);
/* Whether the policy names that port of the host's as a published one. */
bool network_publishes_at(const struct network_policy *policy, uint16_t host);
/* The one with the same two ports, or NULL. */
struct forward *forwards_find(const struct forwards *forwards, struct forward wanted);
/* As --publish takes it. */
struct short_text format_forward(struct forward forward);

/* Whether any connection can be made to the outside, or to the host. */
static inline bool network_reaches_out(const struct network_policy *policy) {
    return policy->dialled.count || policy->host_ports.count;
}
