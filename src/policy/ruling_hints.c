/* Words a ruling, and says which flag would change it. */
#include <stdio.h>

#include "policy/presets.h"
#include "policy/ruling.h"

struct destination_text format_destination(const struct destination *destination) {
    struct destination_text out;
    if (destination->name)
        snprintf(out.text, sizeof out.text, "%s:%d", destination->name, destination->port);
    else
        snprintf(out.text, sizeof out.text, "%s",
                 format_endpoint((struct endpoint){destination->address, destination->port}).text);
    return out;
}

static void hint_listing(const struct network_policy *policy, const struct destination *destination,
                         const char *range, struct explanation *out) {
    char port[8] = "";
    if (destination->port != TLS_PORT)
        snprintf(port, sizeof port, ":%d", destination->port);
    const char *only_tls = *port ? " (only TLS passes)" : "";
    const char *preset = destination->name && !*port ? preset_allowing(destination->name) : NULL;
    if (preset)
        snprintf(out->hint, sizeof out->hint, "allow it with --net %s, or --allow-host %s", preset,
                 destination->name);
    else if (destination->name)
        snprintf(out->hint, sizeof out->hint, "allow it with --allow-host %s%s%s", destination->name, port,
                 only_tls);
    else if (judge_resolved(policy, destination) == RULING_PRIVATE)
        snprintf(out->hint, sizeof out->hint, "allow it with --allow-cidr %s%s --allow-private %s%s", range,
                 port, range, only_tls);
    else
        snprintf(out->hint, sizeof out->hint, "allow it with --allow-cidr %s%s%s", range, port, only_tls);
}

struct explanation ruling_explain(const struct network_policy *policy, const struct destination *destination,
                                  enum ruling ruling) {
    struct explanation out = {"", ""};
    struct short_text range = format_range((struct range){address_unwrap(destination->address), 128});
    bool shows_address = destination->name && ruling >= RULING_PRIVATE;
    snprintf(out.detail, sizeof out.detail, shows_address ? "%s resolves to %s" : "%s",
             format_destination(destination).text, format_address(destination->address).text);
    if (ruling == RULING_UNLISTED && plain_port_hint(destination->port))
        snprintf(out.hint, sizeof out.hint, "%s", plain_port_hint(destination->port));
    else if (ruling == RULING_UNLISTED)
        hint_listing(policy, destination, range.text, &out);
    else if (ruling == RULING_PRIVATE)
        snprintf(out.hint, sizeof out.hint, "that address is %s; allow it with --allow-private %s",
                 destination->is_own ? "the host's own" : "not public", range.text);
    else if (ruling != RULING_ALLOWED)
        snprintf(out.hint, sizeof out.hint, "%s",
                 ruling == RULING_METADATA ? "a cloud's metadata service may answer there; no flag allows it"
                 : ruling == RULING_DENIED ? "an egressDeny rule of the policy forbids it"
                                           : "the policy's serverNames do not list its server name");
    return out;
}
