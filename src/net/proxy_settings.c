/* Which proxy the user's own environment names. */
#include <ctype.h>
#include <strings.h>

#include "base/text.h"
#include "net/proxy.h"

#define DEFAULT_PORT 80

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
