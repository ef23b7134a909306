#include "policy/mirrors.h"

bool mirrors_use_https(const char *text, struct buffer *out) {
    bool differs = false;
    for (const char *url; (url = strstr(text, "http://")); text = url + strlen("http")) {
        bool is_local = after_prefix(url, "http://localhost") || after_prefix(url, "http://127.");
        buffer_addf(out, "%.*s%s", (int)(url - text), text, is_local ? "http" : "https");
        differs |= !is_local;
    }
    buffer_add_text(out, text);
    return differs;
}
