#include "policy/network.h"

const char *const on_refusal_names[] = {"report", "abort", "ask", NULL};
const char *const ebpf_mode_names[] = {"auto", "require", "off", NULL};

bool ports_hold(const struct ports *ports, uint16_t port) {
    FOR_EACH(held, ports)
        if (*held == port)
            return true;
    return false;
}

static int add_port(struct ports *ports, uint16_t port, struct error *error) {
    if (ports_hold(ports, port))
        return 0;
    if (ports->count == NETWORK_MAX_PORTS)
        return refuse(error, "at most %d different ports can be named", NETWORK_MAX_PORTS);
    *LIST_ADD(ports) = port;
    return 0;
}

int network_prepare_asking(struct network_policy *policy, struct error *error) {
    return policy->on_refusal == REFUSAL_ASK ? add_port(&policy->dialled, TLS_PORT, error) : 0;
}

static int check_room(size_t count, struct error *error) {
    return count < NETWORK_MAX_RULES ? 0 : refuse(error, "at most %d rules can be given", NETWORK_MAX_RULES);
}

struct host_rule *network_allow_host(struct network_policy *policy, const char *pattern, uint16_t port,
                                     struct error *error) {
    if (check_room(policy->hosts.count, error) < 0 || add_port(&policy->dialled, port, error) < 0)
        return NULL;
    struct host_rule *rule = LIST_ADD(&policy->hosts);
    *rule = (struct host_rule){xstrdup(pattern), port};
    return rule;
}

static struct range_rule *add_range_rule(struct range_rules *rules, struct range range, uint16_t port,
                                         struct error *error) {
    if (check_room(rules->count, error) < 0)
        return NULL;
    struct range_rule *rule = LIST_ADD(rules);
    *rule = (struct range_rule){range, port};
    return rule;
}

struct range_rule *network_allow_range(struct network_policy *policy, struct range range, uint16_t port,
                                       struct error *error) {
    return add_port(&policy->dialled, port, error) < 0 ? NULL
                                                       : add_range_rule(&policy->direct, range, port, error);
}

struct range_rule *network_deny_range(struct network_policy *policy, struct range range, uint16_t port,
                                      struct error *error) {
    return add_range_rule(&policy->denied, range, port, error);
}

int network_open_range(struct network_policy *policy, struct range range, struct error *error) {
    TRY(check_room(policy->opened.count, error));
    *LIST_ADD(&policy->opened) = range;
    return 0;
}

static int add_forwarded(struct ports *ports, const struct ports *opposite, uint16_t port,
                         struct error *error) {
    if (ports_hold(opposite, port))
        return refuse(error, "port %d cannot be forwarded both out of the sandbox and into it", port);
    return add_port(ports, port, error);
}

struct forward *forwards_find(const struct forwards *forwards, struct forward wanted) {
    FOR_EACH(forward, forwards)
        if (forward->host == wanted.host && forward->inside == wanted.inside)
            return forward;
    return NULL;
}

struct short_text format_forward(struct forward forward) {
    return forward.host == forward.inside ? short_format("%u", forward.inside)
                                          : short_format("%u:%u", forward.host, forward.inside);
}

bool network_publishes_at(const struct network_policy *policy, uint16_t host) {
    FOR_EACH(forward, &policy->forwards)
        if (forward->host == host)
            return true;
    return false;
}

int network_publish(struct network_policy *policy, struct forward forward, struct error *error) {
    if (forwards_find(&policy->forwards, forward))
        return 0;
    if (forward.host && network_publishes_at(policy, forward.host))
        return refuse(error, "the host's port %d cannot lead to two ports inside", forward.host);
    if (policy->forwards.count == NETWORK_MAX_PORTS)
        return refuse(error, "at most %d different ports can be named", NETWORK_MAX_PORTS);
    TRY(add_forwarded(&policy->published, &policy->host_ports, forward.inside, error));
    *LIST_ADD(&policy->forwards) = forward;
    return 0;
}

int network_allow_host_port(struct network_policy *policy, uint16_t port, struct error *error) {
    return add_forwarded(&policy->host_ports, &policy->published, port, error);
}

int network_check_published(const struct network_policy *policy, struct error *error) {
    FOR_EACH(forward, &policy->forwards)
        if (ports_hold(&policy->dialled, forward->inside))
            return refuse(error, "--publish %s: the command cannot listen on a port that is allowed outwards",
                          format_forward(*forward).text);
    return 0;
}

static void range_rules_free(struct range_rules *rules) {
    FOR_EACH(rule, rules) {
        free(rule->except.items);
        strings_free(&rule->server_names);
    }
    free(rules->items);
}

void network_policy_free(struct network_policy *policy) {
    FOR_EACH(rule, &policy->hosts) {
        free(rule->pattern);
        strings_free(&rule->server_names);
    }
    free(policy->hosts.items);
    range_rules_free(&policy->direct);
    range_rules_free(&policy->denied);
    free(policy->opened.items);
    free(policy->dialled.items);
    free(policy->published.items);
    free(policy->host_ports.items);
    free(policy->forwards.items);
    credential_rules_free(&policy->credentials);
    *policy = (struct network_policy){0};
}
