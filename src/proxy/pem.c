#include "proxy/pem.h"

#include <string.h>

#define OPENING "-----BEGIN "
#define SPACES " \t\r\n"
#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

static const char *after_label(const char *at) {
    return at ? after_prefix(after_prefix(at, "TRUSTED ") ?: at, "CERTIFICATE-----") : NULL;
}

bool pem_next_certificate(struct reader *rest, struct reader *found) {
    const char *end = rest->data + rest->left;
    for (const char *at = rest->data; (at = memmem(at, end - at, OPENING, strlen(OPENING))); at++) {
        const char *body = after_label(at + strlen(OPENING)) ?: at;
        const char *padding = body + strspn(body, BASE64 SPACES);
        const char *last = after_label(after_prefix(padding + strspn(padding, "=" SPACES), "-----END "));
        if (last) {
            *found = reader_of(at, last - at);
            *rest = reader_of(last, end - last);
            return true;
        }
    }
    return false;
}
