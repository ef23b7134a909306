#include "policy/address.h"

#include <arpa/inet.h>
#include <stdio.h>

// clang-format off
#define V4(a, b, c, d, bits) {ADDRESS_V4(a, b, c, d), V4_PREFIX + (bits)}
#define V6(bits, ...) {{{__VA_ARGS__}}, bits}

static const struct classed_range classes[] = {
    {V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},
    {V4(0, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {V4(100, 64, 0, 0, 10), ADDRESS_PRIVATE},
    {V4(127, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE},
    {V4(192, 0, 0, 0, 24), ADDRESS_PRIVATE},
    {V4(192, 0, 2, 0, 24), ADDRESS_PRIVATE},
    {V4(192, 88, 99, 0, 24), ADDRESS_PRIVATE},
    {V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE},
    {V4(198, 18, 0, 0, 15), ADDRESS_PRIVATE},
    {V4(198, 51, 100, 0, 24), ADDRESS_PRIVATE},
    {V4(203, 0, 113, 0, 24), ADDRESS_PRIVATE},
    {V4(224, 0, 0, 0, 3), ADDRESS_PRIVATE},
    {V4(169, 254, 0, 0, 16), ADDRESS_METADATA},
    {V4(168, 63, 129, 16, 32), ADDRESS_METADATA},   /* Azure */
    {V4(100, 100, 100, 200, 32), ADDRESS_METADATA}, /* Alibaba */
    {V4(192, 0, 0, 192, 32), ADDRESS_METADATA},     /* Oracle */

    {V6(0, 0), ADDRESS_PRIVATE},
    {V6(3, 0x20), ADDRESS_PUBLIC},
    {V6(23, 0x20, 0x01), ADDRESS_PRIVATE},
    {V6(32, 0x20, 0x01, 0x0d, 0xb8), ADDRESS_PRIVATE},
    {V6(16, 0x20, 0x02), ADDRESS_PRIVATE},
    {V6(20, 0x3f, 0xff), ADDRESS_PRIVATE},
    {V6(10, 0xfe, 0x80), ADDRESS_METADATA},
    {V6(32, 0xfd, 0x00, 0x0e, 0xc2), ADDRESS_METADATA},                                  /* AWS */
    {V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), ADDRESS_METADATA},              /* Google */
    {V6(128, 0xfd, 0x00, 0x00, 0xc1, [12] = 0xa9, 0xfe, 0xa9, 0xfe), ADDRESS_METADATA},  /* Oracle */
};

static const struct range all_v4 = V4(0, 0, 0, 0, 0), loopback_v4 = V4(127, 0, 0, 0, 8),
                          loopback_v6 = V6(128, [15] = 1), nat64 = V6(96, 0x00, 0x64, 0xff, 0x9b);
// clang-format on

static struct address first_of(struct address address, unsigned prefix) {
    for (unsigned i = prefix / 8; i < sizeof address.bytes; i++)
        address.bytes[i] &= i == prefix / 8 ? 0xff00 >> prefix % 8 : 0;
    return address;
}

static bool starts_with(struct address address, struct range range) {
    return memcmp(first_of(address, range.prefix).bytes, range.first.bytes, sizeof address.bytes) == 0;
}

bool address_is_v4(struct address address) {
    return starts_with(address, all_v4);
}

bool address_is_loopback(struct address address) {
    return starts_with(address, loopback_v4) || starts_with(address, loopback_v6);
}

struct address address_unwrap(struct address address) {
    if (starts_with(address, nat64))
        memcpy(address.bytes, all_v4.first.bytes, V4_PREFIX / 8);
    return address;
}

bool range_holds(struct range range, struct address address) {
    return starts_with(address, range) && address_is_v4(address) == address_is_v4(range.first);
}

bool ranges_hold(const struct ranges *ranges, struct address address) {
    FOR_EACH(range, ranges)
        if (range_holds(*range, address))
            return true;
    return false;
}

bool range_covers(struct range outer, struct range inner) {
    return outer.prefix <= inner.prefix && range_holds(outer, inner.first);
}

enum address_class address_classify(struct address address) {
    const struct classed_range *longest = NULL;
    address = address_unwrap(address);
    FOR_TABLE(row, classes)
        if (starts_with(address, row->range) && (!longest || row->range.prefix > longest->range.prefix))
            longest = row;
    return longest ? longest->class : ADDRESS_PRIVATE;
}

const struct classed_range *address_classes(size_t *count) {
    *count = COUNT(classes);
    return classes;
}

bool address_parse(const char *text, struct address *address) {
    struct address parsed = all_v4.first;
    if (inet_pton(AF_INET, text, parsed.bytes + V4_PREFIX / 8) != 1 &&
        inet_pton(AF_INET6, text, parsed.bytes) != 1)
        return false;
    *address = parsed;
    return true;
}

/* Up to five digits and nothing else, or -1. */
static long small_number(const char *text) {
    size_t digits = strspn(text, "0123456789");
    return digits && digits <= 5 && !text[digits] ? strtol(text, NULL, 10) : -1;
}

int parse_port(const char *text, uint16_t *port, struct error *error) {
    long number = small_number(text);
    if (number < 1 || number > UINT16_MAX)
        return refuse(error, "'%s' is not a port from 1 to 65535", text);
    *port = (uint16_t)number;
    return 0;
}

/* Cuts off and returns what follows the colon of a port, if there is one. */
static char *split_port(char *text) {
    char *after = strchr(text, '/') ?: strchr(text, ']'), *colon = strchr(after ?: text, ':');
    if (!colon || (!after && strchr(colon + 1, ':')))
        return NULL;
    *colon = '\0';
    return colon + 1;
}

int range_parse(const char *text, struct range *range, uint16_t *port, struct error *error) {
    char copy[80], *length = copy;
    struct address address;
    bool fits = snprintf(copy, sizeof copy, "%s", text) < (int)sizeof copy;
    const char *port_text = port ? split_port(copy) : NULL;
    char *spelled = strsep(&length, "/");
    if (*spelled == '[' && spelled[strlen(spelled) - 1] == ']') {
        spelled[strlen(spelled) - 1] = '\0';
        spelled++;
    }
    if (!fits || !address_parse(spelled, &address))
        return refuse(error, "'%s' is not an address or a range such as 10.0.0.0/8", text);
    long most = strchr(spelled, ':') ? 128 : 32, bits = length ? small_number(length) : most;
    if (bits < 0 || bits > most)
        return refuse(error, "'%s': the length after the slash must be from 0 to %ld", text, most);
    struct range parsed = {first_of(address, 128 - most + bits), (uint8_t)(128 - most + bits)};
    if (memcmp(&parsed.first, &address, sizeof address) != 0)
        return refuse(error, "'%s' has bits set beyond its length; write %s, or the address alone", text,
                      format_range(parsed).text);
    if (port_text)
        TRY(parse_port(port_text, port, error));
    *range = parsed;
    return 0;
}
