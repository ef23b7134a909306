/* An address as text to show, and as the struct that a socket call takes. */
#include <arpa/inet.h>

#include "policy/address.h"

struct short_text format_address(struct address address) {
    struct short_text out = {""};
    if (address_is_v4(address))
        inet_ntop(AF_INET, address.bytes + V4_PREFIX / 8, out.text, sizeof out.text);
    else
        inet_ntop(AF_INET6, address.bytes, out.text, sizeof out.text);
    return out;
}

struct short_text format_range(struct range range) {
    return short_format("%s/%d", format_address(range.first).text,
                        range.prefix - (address_is_v4(range.first) ? V4_PREFIX : 0));
}

struct short_text format_endpoint(struct endpoint endpoint) {
    return short_format(address_is_v4(endpoint.address) ? "%s:%d" : "[%s]:%d",
                        format_address(endpoint.address).text, endpoint.port);
}

socklen_t endpoint_to_socket(struct endpoint endpoint, union socket_address *out) {
    if (address_is_v4(endpoint.address)) {
        out->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
        memcpy(&out->v4.sin_addr, endpoint.address.bytes + V4_PREFIX / 8, sizeof out->v4.sin_addr);
        return sizeof out->v4;
    }
    out->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
    memcpy(&out->v6.sin6_addr, endpoint.address.bytes, sizeof out->v6.sin6_addr);
    return sizeof out->v6;
}

struct endpoint endpoint_of(const struct sockaddr *address) {
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    struct endpoint endpoint = {ADDRESS_V4(0, 0, 0, 0), ntohs(v4->sin_port)};
    if (address->sa_family == AF_INET)
        memcpy(endpoint.address.bytes + V4_PREFIX / 8, &v4->sin_addr, sizeof v4->sin_addr);
    else
        memcpy(endpoint.address.bytes, &v6->sin6_addr, sizeof v6->sin6_addr);
    return endpoint;
}
