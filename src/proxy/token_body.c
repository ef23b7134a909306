#include "proxy/token_body.h"

#include <ctype.h>

#include "base/text.h"
#include "proxy/request.h"
#include "proxy/secrets.h"

#define MAX_LIFETIME 1e9

static bool form_decode(struct buffer *out, char *text) {
    for (char *at = text; (at = strchr(at, '+'));)
        *at = ' ';
    return path_decode(out, text);
}

static json_t *parse_form(const struct buffer *body) {
    AUTO_JSON json_t *fields = json_object();
    AUTO_FREE char *copy = xstrdup(buffer_text(body));
    if (strlen(copy) != body->size)
        return NULL;
    for (char *rest = copy, *pair; (pair = strsep(&rest, "&"));) {
        AUTO(buffer_free) struct buffer name = {0}, value = {0};
        if (!form_decode(&name, strsep(&pair, "=")) || !pair || !form_decode(&value, pair) ||
            json_object_get(fields, name.data) || json_set(fields, name.data, json_string(value.data)) < 0)
            return NULL;
    }
    return TAKE(fields);
}

json_t *token_body_parse(const struct buffer *body, bool is_form) {
    AUTO_JSON json_t *fields =
        is_form ? parse_form(body) : json_loadb(buffer_text(body), body->size, JSON_REJECT_DUPLICATES, NULL);
    return json_is_object(fields) ? TAKE(fields) : NULL;
}

json_t *token_body_guess(const struct buffer *body) {
    return json_loadb(buffer_text(body), body->size, 0, NULL) ?: parse_form(body);
}

static void form_encode(struct buffer *out, const char *text) {
    for (; *text; text++)
        buffer_addf(out, isalnum((uint8_t)*text) || strchr("-._", *text) ? "%c" : "%%%02X", (uint8_t)*text);
}

void token_body_write(struct buffer *out, json_t *fields, bool is_form) {
    const char *name, *separator = "";
    json_t *value;
    if (!is_form) {
        out->failed |= json_add_line(out, fields) < 0;
        return;
    }
    json_object_foreach(fields, name, value) {
        buffer_add_text(out, separator);
        form_encode(out, name);
        buffer_add_text(out, "=");
        form_encode(out, json_string_value(value) ?: "");
        separator = "&";
    }
}

bool token_body_has_tokens(const struct buffer *body) {
    static const char *const signs[] = {"access_token", "refresh_token", "id_token"};
    AUTO_JSON json_t *json = json_loadb(buffer_text(body), body->size, 0, NULL);
    AUTO_JSON json_t *form = json ? NULL : parse_form(body);
    FOR_TABLE(sign, signs)
        if (!json && memmem(buffer_text(body), body->size, *sign, strlen(*sign)))
            return true;
    return token_fields_in(json ?: form);
}

bool token_body_read_grant(const struct buffer *body, struct token_grant *grant) {
    static const char *const names[] = {
        [TOKEN_ACCESS] = "access_token", [TOKEN_REFRESH] = "refresh_token", [TOKEN_ID] = "id_token"};
    AUTO_JSON json_t *fields = token_body_guess(body);
    const json_t *given = json_object_get(fields, "expires_in");
    double lifetime =
        json_is_string(given) ? strtod(json_string_value(given), NULL) : json_number_value(given);
    *grant = (struct token_grant){.scope = xstrdup(json_get_text(fields, "scope")),
                                  .lifetime = lifetime >= 1 ? (int64_t)MIN(lifetime, MAX_LIFETIME) : 0};
    for (size_t role = 0; role < COUNT(names); role++) {
        const char *token = json_get_text(fields, names[role]);
        grant->tokens[role] = xstrdup(secret_check_value(token, &(struct error){0}) == 0 ? token : "");
    }
    return *grant->tokens[TOKEN_ACCESS] || *grant->tokens[TOKEN_REFRESH];
}
