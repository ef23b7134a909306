#include "policy/ruling.h"

static bool accepts_sni(const struct strings *patterns, const char *sni) {
    FOR_EACH(pattern, patterns)
        if (!sni || (*sni && pattern_matches(*pattern, sni)))
            return true;
    return !patterns->count;
}

bool rules_know_name(const struct network_policy *policy, const char *name) {
    FOR_EACH(rule, &policy->hosts)
        if (pattern_matches(rule->pattern, name))
            return true;
    return false;
}

enum ruling judge_name(const struct network_policy *policy, const char *name, uint16_t port) {
    enum ruling ruling = RULING_UNLISTED;
    FOR_EACH(rule, &policy->hosts) {
        if (rule->port != port || !pattern_matches(rule->pattern, name))
            continue;
        if (accepts_sni(&rule->server_names, name))
            return RULING_ALLOWED;
        ruling = RULING_SERVER_NAME;
    }
    return ruling;
}

static bool covers(const struct range_rule *rule, struct address address, uint16_t port) {
    return (!rule->port || rule->port == port) && range_holds(rule->range, address) &&
           !ranges_hold(&rule->except, address);
}

enum ruling judge_resolved(const struct network_policy *policy, const struct destination *destination) {
    struct address address = address_unwrap(destination->address);
    enum address_class class = address_classify(address);
    if (class == ADDRESS_METADATA)
        return RULING_METADATA;
    FOR_EACH(rule, &policy->denied)
        if (covers(rule, address, destination->port) || covers(rule, destination->address, destination->port))
            return RULING_DENIED;
    bool is_public = class == ADDRESS_PUBLIC && !destination->is_own;
    return is_public || ranges_hold(&policy->opened, address) ? RULING_ALLOWED : RULING_PRIVATE;
}

enum ruling judge_direct(const struct network_policy *policy, const struct destination *destination,
                         const char *sni) {
    enum ruling by_address = judge_resolved(policy, destination), ruling = RULING_UNLISTED;
    if (by_address > RULING_PRIVATE)
        return by_address;
    FOR_EACH(rule, &policy->direct) {
        if (!covers(rule, address_unwrap(destination->address), destination->port))
            continue;
        if (accepts_sni(&rule->server_names, sni))
            return by_address;
        ruling = RULING_SERVER_NAME;
    }
    return ruling;
}
