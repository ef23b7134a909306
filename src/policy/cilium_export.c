/* Names and addresses are canonical, so double quotes are all the escaping that they need. */
#include "policy/cilium.h"

/* Moves `entry` to the end of `out`, unless `written` has it already. */
static void add_once(struct buffer *out, struct strings *written, struct buffer *entry) {
    out->failed |= entry->failed;
    if (!strings_contain(written, buffer_text(entry))) {
        buffer_add_text(out, buffer_text(entry));
        strings_add(written, buffer_text(entry));
    }
    buffer_free(entry);
}

static const char *selector_for(const char *pattern) {
    return strchr(pattern, '*') ? "matchPattern" : "matchName";
}

static void add_ports(struct buffer *out, uint16_t port, const struct strings *server_names) {
    if (!port)
        return;
    buffer_addf(out, "      toPorts:\n        - ports: [{port: \"%d\", protocol: TCP}]\n", port);
    FOR_EACH(name, server_names)
        buffer_addf(out, "%s\"%s\"", name == server_names->items ? "          serverNames: [" : ", ", *name);
    buffer_add_text(out, server_names->count ? "]\n" : "");
}

/* A pod tries a name with each of its search domains first. Cilium answers REFUSED to a lookup that no rule
 * has, and musl then gives up ("Alpine/musl deployments and DNS Refused", in Cilium's manual). These are
 * Kubernetes' own, and those that nodes add on AWS, Google Cloud and Azure. A wildcard at the end would let a
 * lookup carry data to anybody's domain. */
static const char *const search_suffixes[CILIUM_LOOKUPS_PER_NAME] = {"",
                                                                     ".*.svc.cluster.local",
                                                                     ".svc.cluster.local",
                                                                     ".cluster.local",
                                                                     ".*.internal",
                                                                     ".*.*.internal",
                                                                     ".*.*.*.internal",
                                                                     ".*.*.internal.cloudapp.net"};

static void add_lookups(struct buffer *out, const struct network_policy *policy) {
    AUTO(strings_free) struct strings written = {0};
    buffer_add_text(out, "    - toEndpoints:\n"
                         "        - matchLabels:\n"
                         "            k8s:io.kubernetes.pod.namespace: kube-system\n"
                         "            k8s:k8s-app: kube-dns\n"
                         "      toPorts:\n"
                         "        - ports: [{port: \"53\", protocol: ANY}]\n"
                         "          rules:\n"
                         "            dns:\n");
    FOR_EACH(rule, &policy->hosts) {
        if (streq(rule->pattern, GIT_SERVICE_HOST))
            continue;
        if (strings_contain(&written, rule->pattern))
            continue;
        strings_add(&written, rule->pattern);
        FOR_TABLE(suffix, search_suffixes) {
            AUTO_FREE char *name = xasprintf("%s%s", rule->pattern, *suffix);
            if (strlen(name) <= HOSTNAME_MAX && !(**suffix && streq(rule->pattern, "*")))
                buffer_addf(out, "              - %s: \"%s\"\n", selector_for(name), name);
        }
    }
}

static void add_host_rule(struct buffer *out, struct strings *written, const struct host_rule *rule) {
    struct buffer entry = {0};
    /* Cilium allows a name's addresses, which other sites may share, so the SNI is pinned as it is here. Not
     * every version of it takes a pattern for that. */
    struct strings own = {(char **)&rule->pattern, !strchr(rule->pattern, '*')};
    buffer_addf(&entry, "    - toFQDNs: [{%s: \"%s\"}]\n", selector_for(rule->pattern), rule->pattern);
    add_ports(&entry, rule->port, rule->server_names.count ? &rule->server_names : &own);
    add_once(out, written, &entry);
}

static void add_range_rule(struct buffer *out, struct strings *written, const struct range_rule *rule) {
    struct buffer entry = {0};
    buffer_addf(&entry, "    - toCIDRSet: [{cidr: \"%s\"", format_range(rule->range).text);
    FOR_EACH(range, &rule->except)
        buffer_addf(&entry, "%s\"%s\"", range == rule->except.items ? ", except: [" : ", ",
                    format_range(*range).text);
    buffer_add_text(&entry, rule->except.count ? "]}]\n" : "}]\n");
    add_ports(&entry, rule->port, &rule->server_names);
    add_once(out, written, &entry);
}

/* Returns whether any of the rule is left. */
static bool spare(struct range_rule *rule, struct range range) {
    if (range_covers(rule->range, range) && range.prefix > rule->range.prefix)
        *LIST_ADD(&rule->except) = range;
    return !range_covers(range, rule->range);
}

/* specjail always refuses private and metadata ranges. Cilium does so only if they are listed. */
static void add_implied_denials(struct buffer *out, struct strings *written, const struct ranges *opened) {
    size_t count;
    const struct classed_range *rows = address_classes(&count);
    for (const struct classed_range *row = rows; row < rows + count; row++) {
        struct range_rule rule = {row->range};
        bool is_due = row->class != ADDRESS_PUBLIC;
        for (const struct classed_range *inner = rows; inner < rows + count; inner++)
            if (inner->class == ADDRESS_PUBLIC)
                spare(&rule, inner->range);
        if (row->class == ADDRESS_PRIVATE)
            FOR_EACH(range, opened)
                is_due &= spare(&rule, *range);
        if (is_due)
            add_range_rule(out, written, &rule);
        free(rule.except.items);
    }
}

int cilium_export(const struct network_policy *policy, const char *name, struct buffer *out) {
    AUTO(strings_free) struct strings allowed = {0};
    AUTO(strings_free) struct strings denied = {0};
    buffer_addf(out,
                "apiVersion: cilium.io/v2\nkind: CiliumNetworkPolicy\nmetadata:\n  name: \"%s\"\nspec:\n"
                "  endpointSelector:\n    matchLabels:\n      app.kubernetes.io/name: \"%s\"\n  egress:\n",
                name, name);
    if (policy->hosts.count)
        add_lookups(out, policy);
    FOR_EACH(rule, &policy->hosts)
        if (!streq(rule->pattern, GIT_SERVICE_HOST))
            add_host_rule(out, &allowed, rule);
    FOR_EACH(rule, &policy->direct)
        add_range_rule(out, &allowed, rule);
    /* An empty rule allows nothing, and turns Cilium's default from allowing to denying. */
    buffer_add_text(out, allowed.count ? "  egressDeny:\n" : "    - {}\n  egressDeny:\n");
    FOR_EACH(rule, &policy->denied)
        add_range_rule(out, &denied, rule);
    add_implied_denials(out, &denied, &policy->opened);
    return buffer_status(out);
}
