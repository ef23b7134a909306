/* Looks into the texts that a token endpoint has given. */
#include "base/text.h"
#include "proxy/token_file.h"

size_t token_secret_start(const char *value) {
    const char *first = strchr(value, '.'), *last = strrchr(value, '.');
    return after_prefix(value, "eyJ") && first && strchr(first + 1, '.') == last &&
                   strlen(last) > TOKEN_MIN_SIGNATURE
               ? (size_t)(last + 1 - value)
               : 0;
}

double token_claimed_expiry(const char *token) {
    AUTO(buffer_free) struct buffer encoded = {0}, claims = {0};
    for (const char *at = token_secret_start(token) ? strchr(token, '.') + 1 : "."; *at != '.'; at++)
        buffer_put_u8(&encoded, *at == '-' ? '+' : *at == '_' ? '/' : *at);
    buffer_add(&encoded, "===", -encoded.size % 4);
    text_decode_base64(&claims, buffer_text(&encoded), encoded.size);
    AUTO_JSON json_t *object = json_loadb(buffer_text(&claims), claims.size, 0, NULL);
    return json_number_value(json_object_get(object, "exp"));
}

json_t *token_split_scope(const char *scope) {
    AUTO(strings_free) struct strings words = {0};
    AUTO_FREE char *copy = xstrdup(scope);
    for (char *rest = copy, *word; (word = strsep(&rest, " "));)
        if (*word)
            strings_add(&words, word);
    return json_texts(&words);
}
