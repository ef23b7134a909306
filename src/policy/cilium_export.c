/* Names and addresses are canonical, so double quotes are all the escaping that they need. */
#include "policy/cilium.h"

/* Entries of one list, each of which is written once. */
struct section {
    struct buffer *out;
    struct strings written;
    struct buffer entry;
};

static void section_free(struct section *section) {
    strings_free(&section->written);
    buffer_free(&section->entry);
}

static void end_entry(struct section *section) {
    const char *text = buffer_text(&section->entry);
    if (!strings_contain(&section->written, text)) {
        buffer_add_text(section->out, text);
        section->out->failed |= section->entry.failed || strings_add(&section->written, text) < 0;
    }
    buffer_truncate(&section->entry, 0);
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

static void add_lookups(struct buffer *out, const struct network_policy *policy) {
    AUTO(section_free) struct section names = {out};
    buffer_add_text(out, "    - toEndpoints:\n"
                         "        - matchLabels:\n"
                         "            k8s:io.kubernetes.pod.namespace: kube-system\n"
                         "            k8s:k8s-app: kube-dns\n"
                         "      toPorts:\n"
                         "        - ports: [{port: \"53\", protocol: ANY}]\n"
                         "          rules:\n"
                         "            dns:\n");
    FOR_EACH(rule, &policy->hosts) {
        buffer_addf(&names.entry, "              - %s: \"%s\"\n", selector_for(rule->pattern), rule->pattern);
        end_entry(&names);
    }
}

static void add_host_rule(struct section *section, const struct host_rule *rule) {
    /* Cilium allows a name's addresses, which other sites may share, so the SNI is pinned as it is here. Not
     * every version of it takes a pattern for that. */
    struct strings own = {(char **)&rule->pattern, !strchr(rule->pattern, '*')};
    buffer_addf(&section->entry, "    - toFQDNs: [{%s: \"%s\"}]\n", selector_for(rule->pattern),
                rule->pattern);
    add_ports(&section->entry, rule->port, rule->server_names.count ? &rule->server_names : &own);
    end_entry(section);
}

static void add_range_rule(struct section *section, const struct range_rule *rule) {
    struct buffer *out = &section->entry;
    buffer_addf(out, "    - toCIDRSet: [{cidr: \"%s\"", format_range(rule->range).text);
    FOR_EACH(range, &rule->except)
        buffer_addf(out, "%s\"%s\"", range == rule->except.items ? ", except: [" : ", ",
                    format_range(*range).text);
    buffer_add_text(out, rule->except.count ? "]}]\n" : "}]\n");
    add_ports(out, rule->port, &rule->server_names);
    end_entry(section);
}

/* Returns whether any of the rule is left. */
static bool spare(struct range_rule *rule, struct range range, struct buffer *out) {
    if (!range_covers(rule->range, range) || range.prefix == rule->range.prefix)
        return !range_covers(range, rule->range);
    struct range *exception = LIST_ADD(&rule->except);
    if (exception)
        *exception = range;
    out->failed |= !exception;
    return true;
}

/* specjail always refuses private and metadata ranges. Cilium does so only if they are listed. */
static void add_implied_denials(struct section *section, const struct network_policy *policy) {
    size_t count;
    const struct classed_range *rows = address_classes(&count);
    for (const struct classed_range *row = rows; row < rows + count; row++) {
        struct range_rule rule = {row->range};
        bool is_due = row->class != ADDRESS_PUBLIC;
        for (const struct classed_range *inner = rows; inner < rows + count; inner++)
            if (inner->class == ADDRESS_PUBLIC && inner->range.prefix > row->range.prefix)
                spare(&rule, inner->range, section->out);
        if (row->class == ADDRESS_PRIVATE)
            FOR_EACH(opened, &policy->opened)
                is_due &= spare(&rule, *opened, section->out);
        if (is_due)
            add_range_rule(section, &rule);
        free(rule.except.items);
    }
}

int cilium_export(const struct network_policy *policy, const char *name, struct buffer *out) {
    AUTO(section_free) struct section allowed = {out};
    AUTO(section_free) struct section denied = {out};
    buffer_addf(out,
                "apiVersion: cilium.io/v2\nkind: CiliumNetworkPolicy\nmetadata:\n  name: \"%s\"\nspec:\n"
                "  endpointSelector:\n    matchLabels:\n      app.kubernetes.io/name: \"%s\"\n  egress:\n",
                name, name);
    if (policy->hosts.count)
        add_lookups(out, policy);
    FOR_EACH(rule, &policy->hosts)
        add_host_rule(&allowed, rule);
    FOR_EACH(rule, &policy->direct)
        add_range_rule(&allowed, rule);
    /* An empty rule allows nothing, and turns Cilium's default from allowing to denying. */
    buffer_add_text(out, allowed.written.count ? "  egressDeny:\n" : "    - {}\n  egressDeny:\n");
    FOR_EACH(rule, &policy->denied)
        add_range_rule(&denied, rule);
    add_implied_denials(&denied, policy);
    return buffer_status(out);
}
