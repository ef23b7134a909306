#include <strings.h>

#include "policy/cilium.h"

#define DNS_PORT 53
#define MAX_LOOKUPS ((size_t)CILIUM_LOOKUPS_PER_NAME * NETWORK_MAX_RULES)
#define MAX_NARROWINGS 256 /* `except` ranges or server names of one rule */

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

#define DESTINATION_FIELDS "toFQDNs", "toCIDR", "toCIDRSet", "toEndpoints", "toServices", "toEntities"
/* The fields that must hold a list. */
static const char *const list_fields[] = {DESTINATION_FIELDS, "specs",       "egress",  "egressDeny",
                                          "ingress",          "ingressDeny", "toPorts", "ports",
                                          "serverNames",      "dns",         "except",  NULL};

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
    FOR_TABLE(row, unenforceable)
        if (streq(member->key, row->key))
            return node_refuse(member, error, "%s cannot be enforced: %s", row->key, row->why);
    return 0;
}

/* The node must be a map with no keys but the `known`. */
static int expect_keys(const struct node *node, const char *what, const char *const *known,
                       struct error *error) {
    TRY(node_expect(node, NODE_MAP, what, error));
    FOR_EACH(member, node) {
        if (word_among(member->key, known))
            continue;
        TRY(refuse_unenforceable(member, error));
        return node_refuse(member, error, "unknown key '%s' in %s; the nearest is '%s'", member->key, what,
                           nearest_word(member->key, known));
    }
    return 0;
}

/* The same, and its lists must be lists. */
static int expect_fields(const struct node *node, const char *what, const char *const *known,
                         struct error *error) {
    TRY(expect_keys(node, what, known, error));
    FOR_EACH(member, node) {
        if (word_among(member->key, list_fields))
            TRY(node_expect(member, NODE_LIST, member->key, error));
        if (word_among(member->key, WORDS("except", "serverNames")) && member->count > MAX_NARROWINGS)
            return node_refuse(member, error, "%s can have at most %d entries", member->key, MAX_NARROWINGS);
    }
    return 0;
}

static const struct node nothing = {.text = ""};

static const struct node *field(const struct node *map, const char *key) {
    return node_get(map, key) ?: &nothing;
}

static int read_pattern(const struct node *node, const char *what, struct hostname *pattern,
                        struct error *error) {
    TRY(node_expect(node, NODE_TEXT, what, error));
    return node_blame(node, pattern_parse(node->text, pattern, NULL, error), error);
}

static int read_name_selector(const struct node *node, const char *what, struct hostname *pattern,
                              struct error *error) {
    TRY(expect_keys(node, what, WORDS("matchName", "matchPattern"), error));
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

static int add_server_names(const struct node *list, struct strings *patterns, struct error *error) {
    struct hostname pattern;
    FOR_EACH(item, list) {
        TRY(read_pattern(item, "an entry of serverNames", &pattern, error));
        strings_add(patterns, pattern.text);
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
    if (is_settled)
        return 0;
    return node_refuse(
        at, import->error,
        "rules.dns cannot be enforced for '%s': no entry of it holds that pattern or lies within it",
        pattern);
}

static int add_range(struct import *import, const struct grant *grant, const struct node *at,
                     struct range range) {
    struct error *error = import->error;
    struct range_rule *rule =
        (grant->denies ? network_deny_range : network_allow_range)(import->policy, range, grant->port, error);
    if (!rule)
        return node_blame(at, -EINVAL, error);
    FOR_EACH(item, field(at, "except")) {
        struct range *exception = LIST_ADD(&rule->except);
        TRY(read_range(item, "an entry of except", exception, error));
        if (!range_covers(range, *exception))
            return node_refuse(item, error, "%s does not lie within %s", item->text,
                               format_range(range).text);
    }
    return add_server_names(grant->server_names, &rule->server_names, error);
}

static int add_destination(struct import *import, const struct grant *grant, const struct node *item) {
    const struct node *cidr = item;
    struct error *error = import->error;
    struct hostname pattern;
    struct range range;
    if (streq(grant->destinations->key, "toFQDNs")) {
        TRY(read_name_selector(item, "an entry of toFQDNs", &pattern, error));
        return add_names(import, grant, item, pattern.text);
    }
    if (streq(grant->destinations->key, "toCIDRSet")) {
        TRY(expect_fields(item, "an entry of toCIDRSet", WORDS("cidr", "except"), error));
        if (!(cidr = node_get(item, "cidr")))
            return node_refuse(item, error, "an entry of toCIDRSet needs a cidr");
    }
    TRY(read_range(cidr, cidr->key ?: "an entry of toCIDR", &range, error));
    return add_range(import, grant, item, range);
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
        TRY(add_range(import, &grant, at, *range));
    /* Listing the server names, where there are any, keeps other names from being given an address. */
    FOR_EACH(item, grant.server_names) {
        struct hostname pattern;
        TRY(read_pattern(item, "an entry of serverNames", &pattern, import->error));
        TRY(add_names(import, &(struct grant){.port = grant.port, .server_names = &nothing}, item,
                      pattern.text));
    }
    return grant.denies || grant.server_names->count ? 0 : add_names(import, &grant, at, "*");
}

static int read_port(const struct node *node, uint16_t *port, struct error *error) {
    TRY(node_expect(node, NODE_TEXT, node->key, error));
    if (node->text[strspn(node->text, "0123456789")])
        return node_refuse(node, error, "the named %s '%s' cannot be enforced: give its number", node->key,
                           node->text);
    return streq(node->text, "0") ? 0 : node_blame(node, parse_port(node->text, port, error), error);
}

/* One entry of `ports`. Port 0 is every port. */
static int add_ports(struct import *import, struct grant grant, const struct node *node) {
    const struct node *protocol = field(node, "protocol");
    struct error *error = import->error;
    uint16_t first = 0, last = 0;
    TRY(expect_keys(node, "an entry of ports", WORDS("port", "endPort", "protocol"), error));
    if (!node_get(node, "port"))
        return node_refuse(node, error, "an entry of ports needs a port");
    TRY(read_port(node_get(node, "port"), &first, error));
    TRY(node_get(node, "endPort") ? read_port(node_get(node, "endPort"), &last, error) : 0);
    last = last ?: first;
    if (last < first || (!first && last))
        return node_refuse(node, error, "endPort needs a port from 1 up to itself");
    if (first == 1 && last == UINT16_MAX)
        first = last = 0;
    TRY(protocol == &nothing ? 0 : node_expect(protocol, NODE_TEXT, "protocol", error));
    const char *name = protocol->text;
    bool has_tcp = !*name || strcasecmp(name, "TCP") == 0 || strcasecmp(name, "ANY") == 0;
    if (!has_tcp && strcasecmp(name, "UDP") != 0 && strcasecmp(name, "SCTP") != 0)
        return node_refuse(node, error, "protocol '%s' is not TCP, UDP, SCTP or ANY", name);
    /* Nothing but TCP ever passes, so such a denial holds already. */
    if (!has_tcp && grant.denies)
        return 0;
    /* The sandbox's own DNS takes the place of whichever resolver the rule names. */
    if (first == DNS_PORT && last == DNS_PORT && !grant.denies)
        return 0;
    if (!has_tcp)
        return node_refuse(protocol, error, "protocol %s cannot be enforced: only TLS over TCP passes", name);
    int most = grant.denies ? NETWORK_MAX_RULES / 4 : NETWORK_MAX_PORTS;
    if (last - first >= most)
        return node_refuse(node, error, "endPort cannot be enforced for more than %d ports", most);
    for (unsigned port = first; port <= last; port++) {
        grant.port = port;
        TRY(add_grant(import, grant, node));
    }
    return 0;
}

static int add_port_rule(struct import *import, struct grant grant, const struct node *node) {
    TRY(expect_fields(node, "an entry of toPorts",
                      grant.denies ? WORDS("ports") : WORDS("ports", "serverNames", "rules"), import->error));
    grant.server_names = field(node, "serverNames");
    if (field(field(node, "rules"), "dns")->count)
        return 0;
    if (!field(node, "ports")->count)
        return node_refuse(node, import->error, "an entry of toPorts needs ports");
    FOR_EACH(ports, field(node, "ports"))
        TRY(add_ports(import, grant, ports));
    return 0;
}

static int add_rule(struct import *import, const struct node *rule, bool denies) {
    struct grant grant = {.denies = denies, .server_names = &nothing};
    struct error *error = import->error;
    if (denies && node_get(rule, "toFQDNs"))
        return node_refuse(node_get(rule, "toFQDNs"), error,
                           "toFQDNs cannot be enforced in egressDeny: Cilium has none there");
    TRY(expect_fields(rule, denies ? "a rule of egressDeny" : "a rule of egress",
                      WORDS(DESTINATION_FIELDS, "toPorts"), error));
    FOR_EACH(member, rule) {
        if (streq(member->key, "toPorts"))
            continue;
        if (!member->count)
            return node_refuse(member, error,
                               "an empty %s could mean everything or nothing; fill or remove it",
                               member->key);
        if (grant.destinations)
            return node_refuse(member, error, "Cilium does not let %s and %s share a rule; make two",
                               grant.destinations->key, member->key);
        grant.destinations = member;
    }
    FOR_EACH(port_rule, field(rule, "toPorts"))
        TRY(add_port_rule(import, grant, port_rule));
    return grant.destinations && !field(rule, "toPorts")->count ? add_grant(import, grant, rule) : 0;
}

static int add_rules(struct import *import, const struct node *spec) {
    FOR_EACH(rule, field(spec, "egress"))
        TRY(add_rule(import, rule, false));
    FOR_EACH(rule, field(spec, "egressDeny"))
        TRY(add_rule(import, rule, true));
    return 0;
}

static int collect_lookups(struct import *import, const struct node *rules) {
    struct hostname pattern;
    TRY(expect_fields(rules, "rules", WORDS("dns"), import->error));
    FOR_EACH(item, field(rules, "dns")) {
        TRY(read_name_selector(item, "an entry of rules.dns", &pattern, import->error));
        if (import->lookups.count == MAX_LOOKUPS)
            return node_refuse(item, import->error, "rules.dns can have at most %zu entries", MAX_LOOKUPS);
        strings_add(&import->lookups, pattern.text);
    }
    return 0;
}

/* Uniting the rules of different pods would give the sandbox more than any of them has. */
static int check_selector(struct import *import, const struct node *selector) {
    bool selects_all = true;
    TRY(expect_keys(selector, "endpointSelector", WORDS("matchLabels", "matchExpressions"), import->error));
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
    const struct node *posture = field(spec, "enableDefaultDeny"), *egress = node_get(posture, "egress");
    bool denies = true;
    TRY(expect_keys(posture, "enableDefaultDeny", WORDS("egress", "ingress"), error));
    if (egress) {
        TRY(node_expect(egress, NODE_TEXT, "egress", error));
        TRY(node_blame(egress, parse_truth(egress->text, &denies, error), error));
    }
    if (!denies)
        return node_refuse(spec, error,
                           "enableDefaultDeny cannot be turned off: only what a rule allows passes");
    for (const char *const *key = WORDS("ingress", "ingressDeny"); *key; key++)
        FOR_EACH(rule, field(spec, *key))
            if (rule->count || rule->kind == NODE_TEXT)
                return node_refuse(field(spec, *key), error,
                                   "%s cannot be enforced: nothing comes in but by --publish", *key);
    return 0;
}

static int survey_spec(struct import *import, const struct node *spec) {
    TRY(expect_fields(spec, "spec",
                      WORDS("endpointSelector", "egress", "egressDeny", "ingress", "ingressDeny",
                            "enableDefaultDeny", "description", "labels", "log"),
                      import->error));
    TRY(check_selector(import, field(spec, "endpointSelector")));
    TRY(check_posture(spec, import->error));
    FOR_EACH(rule, field(spec, "egress"))
        FOR_EACH(port_rule, field(rule, "toPorts"))
            TRY(collect_lookups(import, field(port_rule, "rules")));
    return 0;
}

typedef int spec_visitor(struct import *import, const struct node *spec);

static int visit_object(struct import *import, const struct node *object, spec_visitor *visit) {
    const char *kind = field(object, "kind")->text ?: "", *version = field(object, "apiVersion")->text ?: "";
    const struct node *spec = node_get(object, "spec"), *specs = field(object, "specs");
    if (!streq(kind, "CiliumNetworkPolicy") && !streq(kind, "CiliumClusterwideNetworkPolicy"))
        return node_refuse(object, import->error, "kind '%s' is not CiliumNetworkPolicy", kind);
    if (!streq(version, "cilium.io/v2"))
        return node_refuse(object, import->error, "apiVersion '%s' is not cilium.io/v2", version);
    TRY(expect_fields(object, kind,
                      WORDS("apiVersion", "kind", "metadata", "spec", "specs", "status", "description"),
                      import->error));
    if (!spec && !specs->count)
        return node_refuse(object, import->error, "%s needs spec or specs", kind);
    FOR_EACH(item, specs)
        TRY(visit(import, item));
    return spec ? visit(import, spec) : 0;
}

static int visit_all(struct import *import, const struct node *documents, spec_visitor *visit) {
    FOR_EACH(document, documents) {
        /* That is how kubectl prints several. */
        bool is_list = streq(field(document, "kind")->text ?: "", "List");
        const struct node *objects =
            is_list ? field(document, "items") : &(struct node){NODE_LIST, .items = document, .count = 1};
        TRY(node_expect(objects, NODE_LIST, "items", import->error));
        FOR_EACH(object, objects)
            TRY(visit_object(import, object, visit));
    }
    return 0;
}

int cilium_import(const struct node *documents, struct network_policy *policy, struct error *error) {
    struct import import = {.policy = policy, .error = error};
    int result = visit_all(&import, documents, survey_spec) ?: visit_all(&import, documents, add_rules);
    strings_free(&import.lookups);
    return result;
}
