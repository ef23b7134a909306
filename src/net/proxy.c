#include "net/proxy.h"

#include <ctype.h>
#include <netdb.h>
#include <strings.h>

#include "base/text.h"

#define DEFAULT_PORT 80
#define MAX_ANSWER (16 * KIB)

static char *encode_credentials(const char *text) {
    AUTO(buffer_free) struct buffer plain = {0};
    AUTO(buffer_free) struct buffer encoded = {0};
    bool has_password = strchr(text, ':');
    for (; *text; text++) {
        char byte = *text;
        if (byte == '%' && isxdigit((uint8_t)text[1]) && isxdigit((uint8_t)text[2])) {
            byte = (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
            text += 2;
        }
        buffer_add(&plain, &byte, 1);
    }
    buffer_add_text(&plain, has_password ? "" : ":");
    text_add_base64(&encoded, plain.data, plain.size);
    return xcheck(plain.failed || encoded.failed ? NULL : TAKE(encoded.data));
}

static int parse_authority(char *text, struct proxy *proxy, struct error *error) {
    char *at = strrchr(text, '@');
    if (at) {
        *at = '\0';
        proxy->credentials = encode_credentials(text);
        text = at + 1;
    }
    text[strcspn(text, "/")] = '\0';
    bool in_brackets = *text == '[';
    size_t length = strcspn(text += in_brackets, in_brackets ? "]" : ":");
    const char *port = text + length + (in_brackets && text[length]);
    proxy->port = DEFAULT_PORT;
    if (!length || (*port && (*port != ':' || parse_port(port + 1, &proxy->port, error) < 0)))
        return refuse(error, "HTTPS_PROXY is not of the form http://[USER:PASSWORD@]HOST[:PORT]");
    proxy->host = xstrndup(text, length);
    return 0;
}

int proxy_parse(const char *url, const char *exceptions, struct proxy *proxy, struct error *error) {
    if (!url || !*url)
        return 0;
    const char *after_scheme = strstr(url, "://");
    if (after_scheme && strncasecmp(url, "http://", strlen("http://")) != 0)
        return refuse(error, "HTTPS_PROXY: only an http:// proxy can be used; unset it to connect directly");
    AUTO_FREE char *authority = xstrdup(after_scheme ? after_scheme + strlen("://") : url);
    for (const char *at = exceptions ?: ""; *(at += strspn(at, ", \t")); at += strcspn(at, ", \t"))
        strings_take(&proxy->exceptions, xstrndup(at, strcspn(at, ", \t")));
    return parse_authority(authority, proxy, error);
}

static const char *variable(const char *lower, const char *upper) {
    const char *value = getenv(lower);
    return value && *value ? value : getenv(upper);
}

int proxy_from_environment(struct proxy *proxy, struct error *error) {
    return proxy_parse(variable("https_proxy", "HTTPS_PROXY"), variable("no_proxy", "NO_PROXY"), proxy,
                       error);
}

void proxy_free(struct proxy *proxy) {
    free(TAKE(proxy->host));
    free(TAKE(proxy->credentials));
    strings_free(&proxy->exceptions);
}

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
