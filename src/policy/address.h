/* IP addresses and ranges, and which of them are public. An IPv4 address is held in its IPv6-mapped form, so
 * that there is one way to write each. */
#pragma once

#include <netinet/in.h>

#include "base/buffer.h"
#include "base/error.h"

struct address {
    uint8_t bytes[16];
};

struct range {
    struct address first;
    uint8_t prefix; /* of all 128 bits */
};

struct ranges {
    struct range *items;
    size_t count;
};

struct endpoint {
    struct address address;
    uint16_t port;
};

#define ADDRESS_V4(a, b, c, d)                                                                               \
    {                                                                                                        \
        { [10] = 0xff, 0xff, a, b, c, d }                                                                    \
    }
#define V4_PREFIX 96

bool address_is_v4(struct address address);
bool address_is_loopback(struct address address);
/* The IPv4 address behind one of 64:ff9b::/96, which a NAT64 router would dial; any other as it is. */
struct address address_unwrap(struct address address);

/* An IPv6 range holds no IPv4 address, not even ::/0. */
bool range_holds(struct range range, struct address address);
bool ranges_hold(const struct ranges *ranges, struct address address);
bool range_covers(struct range outer, struct range inner);

enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE, /* anything that is not routed on the internet */
    ADDRESS_METADATA /* a cloud's metadata service may answer there */
};
enum address_class address_classify(struct address address);

/* The table behind it. Of the rows that hold an unwrapped address, the longest decides. */
struct classed_range {
    struct range range;
    enum address_class class;
};
const struct classed_range *address_classes(size_t *count);

bool address_parse(const char *text, struct address *address);
int parse_port(const char *text, uint16_t *port, struct error *error);
/* "10.0.0.0/8", "fd00::/8" or one address. If `port` is not NULL, a ":PORT" may follow and is stored there;
 * an IPv6 address without a length then stands in brackets. */
int range_parse(const char *text, struct range *range, uint16_t *port, struct error *error);

struct short_text format_address(struct address address);
struct short_text format_range(struct range range);
struct short_text format_endpoint(struct endpoint endpoint);

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};
/* Returns the length that the kernel wants. */
socklen_t endpoint_to_socket(struct endpoint endpoint, union socket_address *out);
/* `address` must be AF_INET or AF_INET6. */
struct endpoint endpoint_of(const struct sockaddr *address);
