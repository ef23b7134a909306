/* A secret goes only into a header that servers treat as one, and so neither log nor repeat. */
#include <ctype.h>
#include <strings.h>

#include "base/text.h"
#include "policy/secrets.h"
#include "proxy/request.h"

#define HINT "if the command must bring its own, add --other-tokens allow"
/* Beside the placeholder there is room for a scheme, but not for a token. */
#define MAX_SCHEME 32
#define MAX_DUMMY_PASSWORD 16
#define MAX_COOKIES 1024

static bool is_authentication(const char *name) {
    static const char *const whole[] = {
        "authorization",   "x-authorization",  "token",         "x-token",
        "job-token",       "deploy-token",     "x-vault-token", "x-consul-token",
        "x-nomad-token",   "circle-token",     "x-figma-token", "x-postmark-server-token",
        "x-jfrog-art-api", "x-honeycomb-team", "x-sentry-auth", "fastly-key"};
    static const char *const endings[] = {
        "api-key",    "apikey",        "api_key",         "api-token",        "api-secret",
        "auth-token", "auth-key",      "access-token",    "access-key",       "private-token",
        "secret-key", "client-secret", "application-key", "subscription-key", "license-key"};
    size_t size = strlen(name);
    FOR_TABLE(known, whole)
        if (strcasecmp(name, *known) == 0)
            return true;
    FOR_TABLE(ending, endings)
        if (size >= strlen(*ending) && strcasecmp(name + size - strlen(*ending), *ending) == 0)
            return true;
    return false;
}

/* Appends the text with the secrets for the placeholders, and to `rest` the text without either. Returns
 * whether it had any. */
static bool substitute(struct request *request, const char *text, struct buffer *out, struct buffer *rest) {
    const struct origin *origin = request->origin;
    bool has_any = false;
    while (*text) {
        const struct binding *found = NULL;
        FOR_EACH(binding, &origin->proxy->bindings)
            if (*text == *binding->placeholder && after_prefix(text, binding->placeholder) &&
                binding_covers(binding, origin) &&
                (!found || strlen(binding->placeholder) > strlen(found->placeholder)))
                found = binding;
        has_any |= found != NULL;
        request->read_only = request->read_only ?: found ? found->read_only : NULL;
        buffer_add(out, found ? found->value : text, found ? strlen(found->value) : 1);
        buffer_add(rest, text, !found);
        text += found ? strlen(found->placeholder) : 1;
    }
    return has_any;
}

/* Our placeholders have these formats too, but with a row of X, which does not count. */
static bool has_known_token(const char *text) {
    return secret_find_next(text, strlen(text), &(struct secret){0});
}

enum credential {
    NO_TOKEN,
    OUR_TOKEN,
    OTHER_TOKEN /* it may have one of ours as well */
};

/* The token is the password, or else the user's name, with a dummy such as "x-oauth-basic" for a password. */
static enum credential fill_basic(struct request *request, const char *encoded, struct buffer *value) {
    AUTO(buffer_free) struct buffer given = {0}, login = {0}, user = {0}, password = {0};
    if (text_decode_base64(&given, encoded, strlen(encoded)) < 0 || strlen(buffer_text(&given)) != given.size)
        return OTHER_TOKEN;
    char *after = given.data, *before = strsep(&after, ":");
    if (!before || !after)
        return OTHER_TOKEN;
    bool is_user = substitute(request, before, &login, &user);
    buffer_put_u8(&login, ':');
    bool is_password = substitute(request, after, &login, &password);
    if (!is_user && !is_password)
        return OTHER_TOKEN;
    buffer_truncate(value, 0);
    buffer_add_text(value, "Basic ");
    text_add_base64(value, login.data, login.size);
    value->failed |= login.failed;
    return (is_password ? !password.size : password.size <= MAX_DUMMY_PASSWORD) &&
                   !has_known_token(buffer_text(&user))
               ? OUR_TOKEN
               : OTHER_TOKEN;
}

static enum credential fill(struct request *request, struct buffer *value) {
    AUTO(buffer_free) struct buffer filled = {0}, rest = {0};
    AUTO_FREE char *given = xstrdup(buffer_text(value));
    if (!substitute(request, given, &filled, &rest)) {
        bool is_basic = strncasecmp(given, "Basic ", 6) == 0;
        return !*given    ? NO_TOKEN
               : is_basic ? fill_basic(request, given + 6 + strspn(given + 6, " "), value)
                          : OTHER_TOKEN;
    }
    buffer_free(value);
    *value = filled;
    filled = (struct buffer){0};
    const char *scheme = buffer_text(&rest);
    return rest.size <= MAX_SCHEME && !strpbrk(scheme, ",;\t") && strchr(scheme, ' ') == strrchr(scheme, ' ')
               ? OUR_TOKEN
               : OTHER_TOKEN;
}

/* A ring of the hashes of "name=value". Domains are left to the client, which has the rules for them. */
static struct {
    uint64_t hashes[MAX_COOKIES];
    size_t count;
} cookies;

static uint64_t hash_cookie(const char *cookie) {
    cookie += strspn(cookie, " ");
    return hash_bytes(HASH_START, cookie, strcspn(cookie, ";"));
}

static bool is_known_cookie(const char *cookie) {
    uint64_t hash = hash_cookie(cookie);
    for (size_t i = 0; i < MIN(cookies.count, MAX_COOKIES); i++)
        if (cookies.hashes[i] == hash)
            return true;
    return false;
}

void request_note_cookies(const struct origin *origin, const struct http_head *response) {
    FOR_EACH(field, &response->fields) {
        AUTO(buffer_free) struct buffer shown = {0};
        if (!http_field_is(field, "Set-Cookie"))
            continue;
        buffer_add_text(&shown, buffer_text(&field->value));
        scrub_whole(&origin->proxy->needles, &shown);
        if (!is_known_cookie(buffer_text(&shown)))
            cookies.hashes[cookies.count++ % MAX_COOKIES] = hash_cookie(buffer_text(&shown));
    }
}

static bool has_other_cookie(const char *value) {
    for (; *value; value += strcspn(value, ";"), value += strspn(value, "; "))
        if (!is_known_cookie(value))
            return true;
    return false;
}

/* A placeholder there is no other token. It stays what it is. */
static bool has_token_in_query(struct request *request) {
    static const char *const names[] = {"access_token", "private_token", "auth_token",      "oauth_token",
                                        "api_key",      "api-key",       "apikey",          "job_token",
                                        "api_token",    "client_secret", "subscription-key"};
    AUTO_FREE char *copy = xstrdup(request->query);
    for (char *rest = copy, *value; (value = strsep(&rest, "&;"));) {
        AUTO(buffer_free) struct buffer name = {0}, decoded = {0}, filled = {0}, other = {0};
        path_decode(&name, strsep(&value, "="));
        path_decode(&decoded, value ?: "");
        substitute(request, buffer_text(&decoded), &filled, &other);
        if (has_known_token(buffer_text(&other)))
            return true;
        FOR_TABLE(known, names)
            if (other.size && strcasecmp(buffer_text(&name), *known) == 0)
                return true;
    }
    return false;
}

bool request_authenticate(struct request *request) {
    const struct origin *origin = request->origin;
    const char *bound = NULL, *other = NULL;
    FOR_EACH(binding, &origin->proxy->bindings)
        bound = bound ?: binding_covers(binding, origin) ? binding->name : NULL;
    if (!bound)
        return true;
    FOR_EACH(field, &request->head->fields) {
        const char *value = buffer_text(&field->value);
        enum credential found = is_authentication(field->name.data) ? fill(request, &field->value)
                                : http_field_is(field, "Cookie")
                                    ? (has_other_cookie(value) ? OTHER_TOKEN : NO_TOKEN)
                                : has_known_token(value) ? OTHER_TOKEN
                                                         : NO_TOKEN;
        request->has_secret |= found == OUR_TOKEN;
        other = found == OTHER_TOKEN ? field->name.data : other;
    }
    if (origin->proxy->setup.rules.other_tokens == OTHER_TOKENS_ALLOW)
        return true;
    if (other)
        return request_refuse(request, HINT, "its %.80s header has another token than the placeholder of %s",
                              other, bound);
    return !has_token_in_query(request) ||
           request_refuse(request, HINT, "its query has another token than the placeholder of %s", bound);
}
