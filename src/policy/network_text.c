/* Network rules as text: in a flag, in a workspace's file, and in the lines that list them. */
#include "base/text.h"
#include "policy/network.h"
#include "policy/presets.h"

#define HOST_LABEL "--allow-host "
#define DIRECT_LABEL "--allow-cidr "
#define DENIED_LABEL "the denial of "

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
    return network_open_range(policy, range, error);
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
    return network_publish(policy, forward, error);
}

int network_add_host_port(struct network_policy *policy, const char *text, struct error *error) {
    uint16_t port;
    TRY(parse_port(text, &port, error));
    return network_allow_host_port(policy, port, error);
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
