#include "policy/network.h"

#include "base/text.h"
#include "policy/presets.h"

#define HOST_LABEL "--allow-host "
#define DIRECT_LABEL "--allow-cidr "
#define DENIED_LABEL "the denial of "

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

int network_add_host(struct network_policy *policy, const char *text, struct error *error) {
    struct hostname pattern;
    uint16_t port = TLS_PORT;
    TRY(pattern_parse(text, &pattern, &port, error));
    return network_allow_host(policy, pattern.text, port, error) ? 0 : -EINVAL;
}

int network_add_presets(struct network_policy *policy, const char *text, struct error *error) {
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;
    for (const char *name; (name = strsep(&rest, ", "));) {
        const struct preset *preset;
        if (!*name)
            continue;
        TRY(preset_find(name, &preset, error));
        for (const char *const *pattern = preset->patterns; *pattern; pattern++)
            TRY(network_add_host(policy, *pattern, error));
    }
    return 0;
}

int network_add_cidr(struct network_policy *policy, const char *text, struct error *error) {
    struct range range;
    uint16_t port = TLS_PORT;
    TRY(range_parse(text, &range, &port, error));
    return network_allow_range(policy, range, port, error) ? 0 : -EINVAL;
}

int network_add_private(struct network_policy *policy, const char *text, struct error *error) {
    struct range range;
    TRY(range_parse(text, &range, NULL, error));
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

int network_add_published(struct network_policy *policy, const char *text, struct error *error) {
    const char *colon = strchr(text, ':');
    AUTO_FREE char *host = xstrndup(text, strcspn(text, ":"));
    struct forward forward = {0};
    if (streq(text, "0"))
        return refuse(error, "a free port must lead to one inside: write 0:PORT, such as 0:8000");
    if (colon && strchr(colon + 1, ':'))
        return refuse(error, "'%s' is not PORT or HOST:INSIDE; the address is always the host's loopback",
                      text);
    TRY(streq(host, "0") ? 0 : parse_port(host, &forward.host, error));
    TRY(parse_port(colon ? colon + 1 : text, &forward.inside, error));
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

int network_add_host_port(struct network_policy *policy, const char *text, struct error *error) {
    uint16_t port;
    TRY(parse_port(text, &port, error));
    return add_forwarded(&policy->host_ports, &policy->published, port, error);
}

int network_check_published(const struct network_policy *policy, struct error *error) {
    FOR_EACH(forward, &policy->forwards)
        if (ports_hold(&policy->dialled, forward->inside))
            return refuse(error, "--publish %s: the command cannot listen on a port that is allowed outwards",
                          format_forward(*forward).text);
    return 0;
}

static int list_rule(struct strings *lines, const char *label, const char *what,
                     const struct range_rule *rule) {
    AUTO(buffer_free) struct buffer line = {0};
    buffer_addf(&line, "%s%s:%u", label, what, rule->port);
    FOR_EACH(range, &rule->except)
        buffer_addf(&line, " except %s", format_range(*range).text);
    FOR_EACH(name, &rule->server_names)
        buffer_addf(&line, " for %s", *name);
    strings_add(lines, buffer_text(&line));
    return buffer_status(&line);
}

int network_list_rules(const struct network_policy *policy, struct strings *lines) {
    FOR_EACH(rule, &policy->hosts)
        TRY(list_rule(lines, HOST_LABEL, rule->pattern,
                      &(struct range_rule){.port = rule->port, .server_names = rule->server_names}));
    FOR_EACH(rule, &policy->direct)
        TRY(list_rule(lines, DIRECT_LABEL, format_range(rule->range).text, rule));
    FOR_EACH(rule, &policy->denied)
        TRY(list_rule(lines, DENIED_LABEL, format_range(rule->range).text, rule));
    return 0;
}

/* `except` is NULL for a rule that takes none. */
static int narrow_rule(char *words, struct ranges *except, struct strings *server_names,
                       struct error *error) {
    struct hostname name;
    for (const char *word; (word = strsep(&words, " "));) {
        const char *value = strsep(&words, " ") ?: "";
        if (except && streq(word, "except")) {
            TRY(range_parse(value, LIST_ADD(except), NULL, error));
        } else {
            TRY(streq(word, "for") ? pattern_parse(value, &name, NULL, error)
                                   : refuse(error, "'%s' cannot narrow a rule", word));
            strings_add(server_names, name.text);
        }
    }
    return 0;
}

int network_add_rule(struct network_policy *policy, const char *text, struct error *error) {
    const char *host = after_prefix(text, HOST_LABEL), *direct = after_prefix(text, DIRECT_LABEL);
    AUTO_FREE char *copy = xstrdup(host ?: direct ?: after_prefix(text, DENIED_LABEL) ?: "");
    char *words = copy, *what = strsep(&words, " ");
    if (host) {
        TRY(network_add_host(policy, what, error));
        return narrow_rule(words, NULL, &policy->hosts.items[policy->hosts.count - 1].server_names, error);
    }
    struct range range;
    uint16_t port = direct ? TLS_PORT : 0;
    if (!direct && ends_with(what, ":0"))
        *strrchr(what, ':') = '\0';
    TRY(range_parse(what, &range, &port, error));
    struct range_rule *rule = (direct ? network_allow_range : network_deny_range)(policy, range, port, error);
    return rule ? narrow_rule(words, &rule->except, &rule->server_names, error) : -EINVAL;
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
