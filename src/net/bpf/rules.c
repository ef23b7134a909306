/* A network policy, as entries of the kernel's trie. It is made from the policy's data, not from the rulings
 * of policy/ruling.h, so that a mistake in those does not carry over. */
#include <ifaddrs.h>

#include "net/bpf/maps.h"
#include "net/listen_sockets.h"

static struct ebpf_rule head_for(enum ebpf_table table, struct range range, uint16_t port) {
    return (struct ebpf_rule){.table = table, .is_v4 = address_is_v4(range.first), .port = port};
}

static int put(int trie, struct ebpf_rule key, struct range range, uint32_t value) {
    key.bits = EBPF_RULE_HEAD_BITS + range.prefix;
    key.first = address_for_kernel(range.first);
    return map_put(trie, &key, &value);
}

static int put_range(int trie, enum ebpf_table table, struct range range, uint32_t value) {
    return put(trie, head_for(table, range, 0), range, value);
}

static bool overlap(struct range a, struct range b) {
    unsigned shared = MIN(a.prefix, b.prefix), whole = shared / 8;
    return memcmp(a.first.bytes, b.first.bytes, whole) == 0 &&
           (shared % 8 == 0 || (a.first.bytes[whole] ^ b.first.bytes[whole]) >> (8 - shared % 8) == 0);
}

/* An exception narrows only its own rule, which a longer prefix in the trie could not say. So the range is
 * halved until each part is wholly in or out. */
// NOLINTNEXTLINE(misc-no-recursion): at most 128 deep
static int put_without(int trie, struct ebpf_rule head, struct range range, const struct ranges *except) {
    bool is_whole = true;
    FOR_EACH(hole, except) {
        if (address_is_v4(hole->first) != head.is_v4 || !overlap(range, *hole))
            continue;
        if (hole->prefix <= range.prefix)
            return 0;
        is_whole = false;
    }
    if (is_whole)
        return put(trie, head, range, 0);
    struct range lower = {range.first, range.prefix + 1}, upper = lower;
    upper.first.bytes[range.prefix / 8] |= 0x80 >> range.prefix % 8;
    return put_without(trie, head, lower, except) ?: put_without(trie, head, upper, except);
}

static int put_rules(int trie, enum ebpf_table table, const struct range_rules *rules) {
    FOR_EACH(rule, rules)
        TRY(put_without(trie, head_for(table, rule->range, rule->port), rule->range, &rule->except));
    return 0;
}

static int put_classes(int trie) {
    static const enum ebpf_class values[] = {[ADDRESS_PUBLIC] = CLASS_PUBLIC,
                                             [ADDRESS_PRIVATE] = CLASS_PRIVATE,
                                             [ADDRESS_METADATA] = CLASS_METADATA};
    size_t count;
    const struct classed_range *rows = address_classes(&count);
    for (size_t i = 0; i < count; i++)
        TRY(put_range(trie, TABLE_CLASSES, rows[i].range, values[rows[i].class]));
    return 0;
}

static int put_own_addresses(int trie) {
    struct ifaddrs *all;
    int result = 0;
    TRY(sys(getifaddrs(&all)));
    for (const struct ifaddrs *each = all; each && !result; each = each->ifa_next) {
        const struct sockaddr *own = each->ifa_addr;
        if (own && (own->sa_family == AF_INET || own->sa_family == AF_INET6) &&
            address_classify(endpoint_of(own).address) == ADDRESS_PUBLIC)
            result =
                put_range(trie, TABLE_CLASSES, (struct range){endpoint_of(own).address, 128}, CLASS_PRIVATE);
    }
    freeifaddrs(all);
    return result;
}

static int put_inside(int trie) {
    const struct range inside[] = {
        {ADDRESS_V4(127, 0, 0, 0), V4_PREFIX + 8},
        {ADDRESS_V4(0, 0, 0, 0), 128}, /* to connect(), the unspecified address is loopback too */
        {{{0}}, 127},                  /* :: and ::1 */
        STAND_IN_RANGE,
        {SANDBOX_ADDRESS_V6, 128},
    };
    FOR_TABLE(range, inside)
        TRY(put_range(trie, TABLE_INSIDE, *range, 0));
    return 0;
}

int rules_install(int trie, const struct network_policy *policy) {
    TRY(put_rules(trie, TABLE_DENIED, &policy->denied));
    TRY(put_rules(trie, TABLE_DIRECT, &policy->direct));
    FOR_EACH(range, &policy->opened)
        TRY(put_range(trie, TABLE_OPENED, *range, 0));
    return put_classes(trie) ?: put_own_addresses(trie) ?: put_inside(trie);
}
