#include <strings.h>

#include "policy/cilium.h"

#define DNS_PORT 53
#define MAX_NARROWINGS 256 /* `except` ranges or server names of one rule */
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Fields that Cilium has and we cannot honour. */
static const struct {
    const char *key, *why;
} unenforceable[] = {
    {"nodeSelector", "a sandbox is not a node"},
    {"toEndpoints", "there are no pods here; only a rule for DNS may have it"},
    {"toServices", "there are no services here; only a rule for DNS may have it"},
    {"toEntities", "name the addresses with toCIDR, or the hosts with toFQDNs"},
    {"toNodes", "there are no nodes here"},
    {"toRequires", "there are no pods here"},
    {"toGroups", "no cloud provider is asked"},
    {"cidrGroupRef", "there is no cluster to look it up in"},
    {"cidrGroupSelector", "there is no cluster to look it up in"},
    {"icmps", "only TLS over TCP passes"},
    {"authentication", "a sandbox has no Cilium identity"},
    {"terminatingTLS", "TLS is never opened"},
    {"originatingTLS", "TLS is never opened"},
    {"listener", "there is no Envoy here"},
    {"http", "TLS is never opened"},
    {"kafka", "TLS is never opened"},
    {"l7proto", "TLS is never opened"},
    {"l7", "TLS is never opened"},
};

static const char *const destination_keys[] = {"toFQDNs",    "toCIDR",     "toCIDRSet", "toEndpoints",
                                               "toServices", "toEntities", NULL};

struct import {
    struct network_policy *policy;
    const struct node *selector; /* the first that does not select every pod */
    struct strings lookups;      /* the patterns of every rules.dns */
    struct error *error;
};

/* One destination field of a rule, on one port. */
struct grant {
    const struct node *destinations; /* NULL for all */
    bool denies;
    uint16_t port; /* 0 for every port */
    const struct node *server_names;
};

static int refuse_unenforceable(const struct node *member, struct error *error) {
    FOR_TABLE(field, unenforceable)
        if (member->key && streq(member->key, field->key))
            return node_refuse(member, error, "%s cannot be enforced: %s", field->key, field->why);
    return 0;
}

static int expect_fields(const struct node *node, const char *what, const char *const *known,
                         struct error *error) {
    FOR_EACH(member, node) {
        const char *const *key = known;
        while (*key && !streq(*key, member->key ?: ""))
            key++;
        TRY(*key ? 0 : refuse_unenforceable(member, error));
    }
    return node_expect_keys(node, what, known, error);
}

/* `*list` is empty if the key is missing. */
static int get_list(const struct node *map, const char *key, const struct node **list, struct error *error) {
    static const struct node none = {NODE_LIST};
    *list = node_get(map, key) ?: &none;
    return node_expect(*list, NODE_LIST, key, error);
}

static int read_pattern(const struct node *node, const char *what, struct hostname *pattern,
                        struct error *error) {
    TRY(node_expect(node, NODE_TEXT, what, error));
    return node_blame(node, pattern_parse(node->text, pattern, NULL, error), error);
}

static int read_name_selector(const struct node *node, const char *what, struct hostname *pattern,
                              struct error *error) {
    TRY(node_expect_keys(node, what, KEYS("matchName", "matchPattern"), error));
    if (node->count != 1)
        return node_refuse(node, error, "%s needs either matchName or matchPattern", what);
    TRY(read_pattern(node->items, node->items->key, pattern, error));
    if (streq(node->items->key, "matchName") && strchr(pattern->text, '*'))
        return node_refuse(node, error, "matchName takes no *; use matchPattern");
    return 0;
}

static int read_range(const struct node *node, const char *what, struct range *range, struct error *error) {
    TRY(node_expect(node, NODE_TEXT, what, error));
    return node_blame(node, range_parse(node->text, range, NULL, error), error);
}

static int check_length(const struct node *list, struct error *error) {
    return list->count <= MAX_NARROWINGS
               ? 0
               : node_refuse(list, error, "%s can have at most %d entries", list->key, MAX_NARROWINGS);
}

static int add_server_names(const struct node *list, struct strings *patterns, struct error *error) {
    struct hostname pattern;
    if (!list)
        return 0;
    TRY(check_length(list, error));
    FOR_EACH(item, list) {
        TRY(read_pattern(item, "an entry of serverNames", &pattern, error));
        CHECK(strings_add(patterns, pattern.text), error, "cannot list the allowed names");
    }
    return 0;
}

static int add_host(struct import *import, const struct grant *grant, const struct node *at,
                    const char *pattern) {
    struct host_rule *rule = network_allow_host(import->policy, pattern, grant->port, import->error);
    return rule ? add_server_names(grant->server_names, &rule->server_names, import->error)
                : node_blame(at, -EINVAL, import->error);
}

/* Whether every name that `inner` matches is one that `outer` does. A star of `inner` is taken as a letter,
 * which only a star can match. */
static bool pattern_covers(const char *outer, const char *inner) {
    bool is_deep = after_prefix(inner, "**.");
    return streq(outer, "*") ||
           (!streq(inner, "*") && (!is_deep || after_prefix(outer, "**.")) && pattern_matches(outer, inner));
}

/* Cilium learns a name's addresses from the lookup, so a name that rules.dns leaves out is not reached. */
static int add_names(struct import *import, const struct grant *grant, const struct node *at,
                     const char *pattern) {
    bool is_covered = !import->lookups.count, is_settled = !strchr(pattern, '*');
    FOR_EACH(lookup, &import->lookups)
        is_covered |= pattern_covers(*lookup, pattern);
    if (is_covered)
        return add_host(import, grant, at, pattern);
    FOR_EACH(lookup, &import->lookups) {
        if (pattern_covers(pattern, *lookup)) {
            TRY(add_host(import, grant, at, *lookup));
            is_settled = true;
        }
    }
    return is_settled
               ? 0
               : node_refuse(at, import->error,
                             "rules.dns cannot be enforced for '%s': no entry of it holds that pattern "
                             "or lies within it",
                             pattern);
}

static int add_range(struct import *import, const struct grant *grant, const struct node *at,
                     struct range range, const struct node *exceptions) {
    struct error *error = import->error;
    struct range_rule *rule =
        (grant->denies ? network_deny_range : network_allow_range)(import->policy, range, grant->port, error);
    if (!rule)
        return node_blame(at, -EINVAL, error);
    TRY(check_length(exceptions, error));
    FOR_EACH(item, exceptions) {
        struct range *exception = LIST_ADD(&rule->except);
        TRY(exception ? read_range(item, "an entry of except", exception, error) : out_of_memory(error));
        if (!range_covers(range, *exception))
            return node_refuse(item, error, "%s does not lie within %s", item->text,
                               format_range(range).text);
    }
    return add_server_names(grant->server_names, &rule->server_names, error);
}

static int add_destination(struct import *import, const struct grant *grant, const struct node *item) {
    const char *field = grant->destinations->key;
    const struct node *cidr = item, *exceptions = &(struct node){0};
    struct error *error = import->error;
    struct hostname pattern;
    struct range range;
    if (streq(field, "toFQDNs")) {
        TRY(read_name_selector(item, "an entry of toFQDNs", &pattern, error));
        return add_names(import, grant, item, pattern.text);
    }
    if (streq(field, "toCIDRSet")) {
        TRY(expect_fields(item, "an entry of toCIDRSet", KEYS("cidr", "except"), error));
        TRY(get_list(item, "except", &exceptions, error));
        if (!(cidr = node_get(item, "cidr")))
            return node_refuse(item, error, "an entry of toCIDRSet needs a cidr");
    }
    TRY(read_range(cidr, cidr->key ?: "an entry of toCIDR", &range, error));
    return add_range(import, grant, item, range, exceptions);
}

static int add_grant(struct import *import, struct grant grant, const struct node *at) {
    static const struct range everything[] = {{ADDRESS_V4(0, 0, 0, 0), V4_PREFIX}, {{{0}}, 0}};
    grant.port = grant.port || grant.denies ? grant.port : TLS_PORT;
    if (grant.destinations) {
        TRY(refuse_unenforceable(grant.destinations, import->error));
        FOR_EACH(item, grant.destinations)
            TRY(add_destination(import, &grant, item));
        return 0;
    }
    FOR_TABLE(range, everything)
        TRY(add_range(import, &grant, at, *range, &(struct node){0}));
    if (grant.denies)
        return 0;
    /* Listing the server names, where there are any, keeps other names from being given an address. */
    if (!grant.server_names || !grant.server_names->count)
        return add_names(import, &grant, at, "*");
    FOR_EACH(item, grant.server_names) {
        struct hostname pattern;
        TRY(read_pattern(item, "an entry of serverNames", &pattern, import->error));
        TRY(add_names(import, &(struct grant){.port = grant.port}, item, pattern.text));
    }
    return 0;
}

struct port_span {
    uint16_t first, last;              /* both 0 for every port */
    const struct node *other_protocol; /* if it leaves TCP out */
};

static int read_port(const struct node *node, uint16_t *port, struct error *error) {
    TRY(node_expect(node, NODE_TEXT, node->key, error));
    if (node->text[strspn(node->text, "0123456789")])
        return node_refuse(node, error, "the named %s '%s' cannot be enforced: give its number", node->key,
                           node->text);
    return streq(node->text, "0") ? 0 : node_blame(node, parse_port(node->text, port, error), error);
}

static int read_span(const struct node *node, struct port_span *span, struct error *error) {
    TRY(node_expect_keys(node, "an entry of ports", KEYS("port", "endPort", "protocol"), error));
    const struct node *first = node_get(node, "port"), *last = node_get(node, "endPort"),
                      *protocol = node_get(node, "protocol");
    *span = (struct port_span){0};
    TRY(first ? read_port(first, &span->first, error)
              : node_refuse(node, error, "an entry of ports needs a port"));
    TRY(last ? read_port(last, &span->last, error) : 0);
    span->last = span->last ?: span->first;
    if (span->last < span->first || (!span->first && span->last))
        return node_refuse(node, error, "endPort needs a port from 1 up to itself");
    if (span->first == 1 && span->last == UINT16_MAX)
        span->first = span->last = 0;
    TRY(protocol ? node_expect(protocol, NODE_TEXT, "protocol", error) : 0);
    const char *name = protocol && *protocol->text ? protocol->text : "ANY";
    if (strcasecmp(name, "UDP") == 0 || strcasecmp(name, "SCTP") == 0)
        span->other_protocol = protocol;
    else if (strcasecmp(name, "TCP") != 0 && strcasecmp(name, "ANY") != 0)
        return node_refuse(node, error, "protocol '%s' is not TCP, UDP, SCTP or ANY", name);
    return 0;
}

static int add_span(struct import *import, struct grant grant, const struct node *node) {
    struct port_span span;
    TRY(read_span(node, &span, import->error));
    /* Nothing but TCP ever passes, so such a denial holds already. */
    if (span.other_protocol && grant.denies)
        return 0;
    /* The sandbox's own DNS takes the place of whichever resolver the rule names. */
    if (span.first == DNS_PORT && span.last == DNS_PORT && !grant.denies)
        return 0;
    if (span.other_protocol)
        return node_refuse(span.other_protocol, import->error,
                           "protocol %s cannot be enforced: only TLS over TCP passes",
                           span.other_protocol->text);
    int most = grant.denies ? NETWORK_MAX_RULES / 4 : NETWORK_MAX_PORTS;
    if (span.last - span.first >= most)
        return node_refuse(node, import->error, "endPort cannot be enforced for more than %d ports", most);
    for (unsigned port = span.first; port <= span.last; port++) {
        grant.port = port;
        TRY(add_grant(import, grant, node));
    }
    return 0;
}

static int add_port_rule(struct import *import, struct grant grant, const struct node *node) {
    const struct node *ports, *lookups;
    TRY(expect_fields(node, "an entry of toPorts",
                      grant.denies ? KEYS("ports") : KEYS("ports", "serverNames", "rules"), import->error));
    TRY(get_list(node, "ports", &ports, import->error));
    TRY(get_list(node, "serverNames", &grant.server_names, import->error));
    TRY(get_list(node_get(node, "rules"), "dns", &lookups, import->error));
    if (lookups->count)
        return 0;
    if (!ports->count)
        return node_refuse(node, import->error, "an entry of toPorts needs ports");
    FOR_EACH(port, ports)
        TRY(add_span(import, grant, port));
    return 0;
}

static int find_destinations(const struct node *rule, const struct node **found, struct error *error) {
    for (const char *const *key = destination_keys; *key; key++) {
        const struct node *field = node_get(rule, *key);
        if (!field)
            continue;
        TRY(node_expect(field, NODE_LIST, *key, error));
        if (!field->count)
            return node_refuse(field, error,
                               "an empty %s could mean everything or nothing; fill or remove it", *key);
        if (*found)
            return node_refuse(field, error, "Cilium does not let %s and %s share a rule; make two",
                               (*found)->key, *key);
        *found = field;
    }
    return 0;
}

static int add_rule(struct import *import, const struct node *rule, bool denies) {
    struct grant grant = {.denies = denies};
    const struct node *port_rules, *names = node_get(rule, "toFQDNs");
    if (denies && names)
        return node_refuse(names, import->error,
                           "toFQDNs cannot be enforced in egressDeny: Cilium has none there");
    TRY(expect_fields(
        rule, denies ? "a rule of egressDeny" : "a rule of egress",
        KEYS("toFQDNs", "toCIDR", "toCIDRSet", "toPorts", "toEndpoints", "toServices", "toEntities"),
        import->error));
    TRY(find_destinations(rule, &grant.destinations, import->error));
    TRY(get_list(rule, "toPorts", &port_rules, import->error));
    FOR_EACH(port_rule, port_rules)
        TRY(add_port_rule(import, grant, port_rule));
    return grant.destinations && !port_rules->count ? add_grant(import, grant, rule) : 0;
}

static int add_rules(struct import *import, const struct node *spec) {
    const struct node *allowed, *denied;
    TRY(get_list(spec, "egress", &allowed, import->error));
    TRY(get_list(spec, "egressDeny", &denied, import->error));
    FOR_EACH(rule, allowed)
        TRY(add_rule(import, rule, false));
    FOR_EACH(rule, denied)
        TRY(add_rule(import, rule, true));
    return 0;
}

static int collect_lookups(struct import *import, const struct node *port_rule) {
    const struct node *rules = node_get(port_rule, "rules"), *lookups;
    struct hostname pattern;
    TRY(rules ? expect_fields(rules, "rules", KEYS("dns"), import->error) : 0);
    TRY(get_list(rules, "dns", &lookups, import->error));
    FOR_EACH(item, lookups) {
        TRY(read_name_selector(item, "an entry of rules.dns", &pattern, import->error));
        if (import->lookups.count == NETWORK_MAX_RULES)
            return node_refuse(item, import->error, "rules.dns can have at most %d entries",
                               NETWORK_MAX_RULES);
        CHECK(strings_add(&import->lookups, pattern.text), import->error, "cannot list the allowed names");
    }
    return 0;
}

/* Uniting the rules of different pods would give the sandbox more than any of them has. */
static int check_selector(struct import *import, const struct node *selector) {
    bool selects_all = true;
    if (!selector)
        return 0;
    TRY(node_expect_keys(selector, selector->key, KEYS("matchLabels", "matchExpressions"), import->error));
    FOR_EACH(member, selector)
        selects_all &= !member->count;
    if (selects_all)
        return 0;
    import->selector = import->selector ?: selector;
    if (node_equal(selector, import->selector))
        return 0;
    return node_refuse(
        selector, import->error,
        "endpointSelector cannot be enforced: it differs from that on line %u, and a sandbox is "
        "one endpoint",
        import->selector->line);
}

static int check_posture(const struct node *spec, struct error *error) {
    const struct node *posture = node_get(spec, "enableDefaultDeny"), *egress = node_get(posture, "egress"),
                      *rules;
    bool denies = true;
    TRY(posture ? node_expect_keys(posture, posture->key, KEYS("egress", "ingress"), error) : 0);
    if (egress)
        TRY(node_expect(egress, NODE_TEXT, "egress", error)
                ?: node_blame(egress, parse_truth(egress->text, &denies, error), error));
    if (!denies)
        return node_refuse(spec, error,
                           "enableDefaultDeny cannot be turned off: only what a rule allows passes");
    for (const char *const *key = KEYS("ingress", "ingressDeny"); *key; key++) {
        TRY(get_list(spec, *key, &rules, error));
        FOR_EACH(rule, rules)
            if (rule->count || rule->kind == NODE_TEXT)
                return node_refuse(rules, error, "%s cannot be enforced: nothing comes in but by --publish",
                                   *key);
    }
    return 0;
}

static int survey_spec(struct import *import, const struct node *spec) {
    const struct node *rules, *port_rules;
    TRY(expect_fields(spec, "spec",
                      KEYS("endpointSelector", "egress", "egressDeny", "ingress", "ingressDeny",
                           "enableDefaultDeny", "description", "labels", "log"),
                      import->error));
    TRY(check_selector(import, node_get(spec, "endpointSelector")));
    TRY(check_posture(spec, import->error));
    TRY(get_list(spec, "egress", &rules, import->error));
    FOR_EACH(rule, rules) {
        TRY(get_list(rule, "toPorts", &port_rules, import->error));
        FOR_EACH(port_rule, port_rules)
            TRY(collect_lookups(import, port_rule));
    }
    return 0;
}

static const char *text_of(const struct node *map, const char *key) {
    const struct node *member = node_get(map, key);
    return member && member->text ? member->text : "";
}

typedef int spec_visitor(struct import *import, const struct node *spec);

static int visit_object(struct import *import, const struct node *object, spec_visitor *visit) {
    const char *kind = text_of(object, "kind"), *version = text_of(object, "apiVersion");
    const struct node *spec = node_get(object, "spec"), *specs;
    if (!streq(kind, "CiliumNetworkPolicy") && !streq(kind, "CiliumClusterwideNetworkPolicy"))
        return node_refuse(object, import->error, "kind '%s' is not CiliumNetworkPolicy", kind);
    if (!streq(version, "cilium.io/v2"))
        return node_refuse(object, import->error, "apiVersion '%s' is not cilium.io/v2", version);
    TRY(node_expect_keys(object, kind,
                         KEYS("apiVersion", "kind", "metadata", "spec", "specs", "status", "description"),
                         import->error));
    TRY(get_list(object, "specs", &specs, import->error));
    if (!spec && !specs->count)
        return node_refuse(object, import->error, "%s needs spec or specs", kind);
    FOR_EACH(item, specs)
        TRY(visit(import, item));
    return spec ? visit(import, spec) : 0;
}

static int visit_all(struct import *import, const struct node *documents, spec_visitor *visit) {
    FOR_EACH(document, documents) {
        const struct node *objects = &(struct node){.items = document, .count = 1};
        /* That is how kubectl prints several. */
        if (streq(text_of(document, "kind"), "List"))
            TRY(get_list(document, "items", &objects, import->error));
        FOR_EACH(object, objects)
            TRY(visit_object(import, object, visit));
    }
    return 0;
}

bool cilium_recognise(const struct node *documents) {
    return documents->count &&
           (node_get(documents->items, "apiVersion") || node_get(documents->items, "kind"));
}

int cilium_import(const struct node *documents, struct network_policy *policy, struct error *error) {
    struct import import = {.policy = policy, .error = error};
    int result = visit_all(&import, documents, survey_spec) ?: visit_all(&import, documents, add_rules);
    strings_free(&import.lookups);
    return result;
}
