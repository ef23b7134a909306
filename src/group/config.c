#include "group/config.h"

#include <inttypes.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

#define MAX_NAMED 3

static int add_paths(struct strings *config, const char *flag, const struct strings *given,
                     const char *home) {
    FOR_EACH(path, given) {
        AUTO(resolved_free) struct resolved place = {0};
        AUTO_FREE char *full = **path == '~' ? place_expand(*path, home) : strdup(*path);
        TRY(full ? strings_addf(config, "%s %s", flag, path_resolve(full, &place) < 0 ? full : place.path)
                 : -ENOMEM);
    }
    return 0;
}

static int add_view(struct strings *config, const struct group_config_inputs *in) {
    const char *home = in->places->home;
    FOR_EACH(root, &in->layout->roots)
        TRY(strings_addf(config, "%s %s", root == in->layout->roots.items ? "--workspace" : "--write",
                         *root));
    TRY(add_paths(config, "--read", &in->policy->read, home));
    TRY(add_paths(config, "--mask", &in->policy->mask, home));
    TRY(add_paths(config, "--unmask", &in->policy->unmask, home));
    TRY(strings_addf(config, "the home %s", in->places->real_home));
    return strings_addf(config, "--sandbox %s", sandbox_kind_names[in->kind]);
}

static int take_rule(struct strings *config, struct buffer *line, const struct strings *server_names) {
    FOR_EACH(name, server_names)
        buffer_addf(line, " for %s", *name);
    int result = buffer_status(line) ?: strings_add(config, line->data);
    buffer_free(line);
    return result;
}

static int add_ranges(struct strings *config, const char *label, const struct range_rules *rules) {
    FOR_EACH(rule, rules) {
        struct buffer line = {0};
        buffer_addf(&line, "%s %s:%u", label, format_range(rule->range).text, rule->port);
        FOR_EACH(range, &rule->except)
            buffer_addf(&line, " except %s", format_range(*range).text);
        TRY(take_rule(config, &line, &rule->server_names));
    }
    return 0;
}

/* The daemon dials with its first run's network namespace and proxy. A proxy's address may hold a password.
 */
static int add_way_out(struct strings *config, const struct network_policy *network) {
    static const char *const variables[] = {"https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"};
    struct stat host;
    FOR_TABLE(name, variables) {
        const char *value = getenv(*name);
        if (value && *value)
            TRY(strings_addf(config, "the $%s with the hash %08" PRIx32, *name, (uint32_t)hash_text(value)));
    }
    TRY(sys(stat("/proc/self/ns/net", &host)));
    TRY(strings_addf(config, "the host's network namespace %ju", (uintmax_t)host.st_ino));
    TRY(strings_addf(config, "--ebpf %s", ebpf_mode_names[network->ebpf]));
    return network->proxy_names ? strings_add(config, "--proxy-names") : 0;
}

static int add_network(struct strings *config, const struct network_policy *network) {
    FOR_EACH(rule, &network->hosts) {
        struct buffer line = {0};
        buffer_addf(&line, "--allow-host %s:%u", rule->pattern, rule->port);
        TRY(take_rule(config, &line, &rule->server_names));
    }
    TRY(add_ranges(config, "--allow-cidr", &network->direct));
    TRY(add_ranges(config, "the denial of", &network->denied));
    FOR_EACH(range, &network->opened)
        TRY(strings_addf(config, "--allow-private %s", format_range(*range).text));
    FOR_EACH(port, &network->host_ports)
        TRY(strings_addf(config, "--host-port %u", *port));
    TRY(strings_addf(config, "--on-refusal %s", on_refusal_names[network->on_refusal]));
    return network_reaches_out(network) ? add_way_out(config, network) : 0;
}

int group_config_list(const struct group_config_inputs *inputs, struct strings *config) {
    AUTO(strings_free) struct strings all = {0};
    TRY(add_view(&all, inputs) ?: add_network(&all, &inputs->policy->network));
    strings_sort(&all);
    FOR_EACH(line, &all)
        if (line == all.items || !streq(line[-1], *line))
            TRY(strings_add(config, *line));
    return 0;
}

uint64_t group_config_hash(const struct strings *config) {
    uint64_t hash = HASH_START;
    FOR_EACH(line, config)
        hash = hash_bytes(hash, *line, strlen(*line) + 1);
    return hash;
}

static void name_extras(struct buffer *out, const char *who, const struct strings *these,
                        const struct strings *those) {
    size_t count = 0;
    FOR_EACH(line, these) {
        if (strings_contain(those, *line) || ++count > MAX_NAMED)
            continue;
        if (count == 1)
            buffer_addf(out, "%sonly %s has", out->size ? ", and " : "", who);
        buffer_addf(out, "%s %.120s", count == 1 ? "" : ",", *line);
    }
    if (count > MAX_NAMED)
        buffer_addf(out, " and %zu more", count - MAX_NAMED);
}

int group_config_compare(const char *group, const struct strings *its, const struct strings *ours,
                         struct error *error) {
    AUTO(buffer_free) struct buffer differences = {0};
    size_t same = 0;
    while (same < MIN(its->count, ours->count) && streq(its->items[same], ours->items[same]))
        same++;
    if (same == its->count && same == ours->count)
        return 0;
    name_extras(&differences, "the group", its, ours);
    name_extras(&differences, "this run", ours, its);
    return refuse(error, "--group %s has another workspace, view or network rules: %s; give another name",
                  group, buffer_text(&differences));
}
