#include "net/proxy.h"

#include <netdb.h>

#define MAX_ANSWER (16 * KIB)

struct resolution proxy_resolve(const struct proxy *proxy) {
    struct resolution resolution = {.failure = "it is a metadata address"};
    struct addrinfo *found;
    int status = getaddrinfo(proxy->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status)
        return (struct resolution){.failure = gai_strerror(status)};
    for (const struct addrinfo *node = found; node && resolution.count < MAX_ADDRESSES;
         node = node->ai_next) {
        struct address address = endpoint_of(node->ai_addr).address;
        if (address_classify(address) != ADDRESS_METADATA)
            resolution.items[resolution.count++] = address;
    }
    freeaddrinfo(found);
    return resolution;
}

/* An entry is "*", a range, or a domain that stands for all below it too; either may have a port. */
static bool excepts(const char *entry, const struct destination *destination, bool has_address) {
    struct error ignored;
    struct range range;
    struct hostname domain;
    uint16_t port = destination->port;
    if (streq(entry, "*"))
        return true;
    if (range_parse(entry, &range, &port, &ignored) == 0)
        return has_address && port == destination->port && range_holds(range, destination->address);
    if (!destination->name || pattern_parse(entry + strspn(entry, "*."), &domain, &port, &ignored) < 0)
        return false;
    for (const char *name = destination->name; name; name = strchr(name, '.'))
        if (streq(name += *name == '.', domain.text))
            return port == destination->port;
    return false;
}

bool proxy_serves(const struct proxy *proxy, const struct destination *destination, bool has_address) {
    FOR_EACH(entry, &proxy->exceptions)
        if (excepts(*entry, destination, has_address))
            return false;
    return proxy->host != NULL;
}

void proxy_write_request(const struct proxy *proxy, const char *target, struct buffer *out) {
    buffer_addf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target, target);
    if (proxy->credentials)
        buffer_addf(out, "Proxy-Authorization: Basic %s\r\n", proxy->credentials);
    buffer_add_text(out, "\r\n");
}

int proxy_read_status(const struct buffer *answer) {
    const char *text = buffer_text(answer), *end = strstr(text, "\r\n\r\n");
    if (!end)
        return answer->size < MAX_ANSWER ? 0 : -EBADMSG;
    const char *code = after_prefix(text, "HTTP/1.1 ") ?: after_prefix(text, "HTTP/1.0 ");
    long status = code && strspn(code, "0123456789") == 3 ? strtol(code, NULL, 10) : 0;
    /* A TLS server says nothing before the hello, so nothing can follow a success. */
    bool runs_on = status / 100 == 2 && end + strlen("\r\n\r\n") != text + answer->size;
    return status < 100 || runs_on ? -EBADMSG : (int)status;
}
