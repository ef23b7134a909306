#include "proxy/token_file.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "policy/secret_signs.h"
#include "policy/secrets.h"

#define MIN_SIGNATURE 16
/* A word of this length with both letters and digits is taken for a token, whatever its name. */
#define MIN_RANDOM 20
/* As seconds this is the year 5138, and as milliseconds 1973. */
#define MILLISECONDS_FROM 1e11

static bool is_among(const char *words, const char *name) {
    return !strchr(name, ' ') && word_is_among(words, name, strlen(name));
}

enum token_role token_role_of(const char *name) {
    return is_among(" access access_token accesstoken ", name)      ? TOKEN_ACCESS
           : is_among(" refresh refresh_token refreshtoken ", name) ? TOKEN_REFRESH
           : is_among(" id_token idtoken ", name)                   ? TOKEN_ID
           : secret_naming(name, strlen(name)) == NAMED_SECRET      ? TOKEN_KEY
                                                                    : TOKEN_NONE;
}

static bool is_expiry(const char *name) {
    return is_among(" expires expiresat expires_at expiry expiry_date ", name);
}

void token_grant_free(struct token_grant *grant) {
    FOR_TABLE(token, grant->tokens)
        free(*token);
    free(grant->scope);
}

const char *token_entry_get(const struct token_entry *entry, enum token_role role) {
    const char *name;
    json_t *value;
    json_object_foreach(
        entry->object, name,
        value) if (json_string_length(value) && token_role_of(name) == role &&
                   (!entry->only || streq(entry->only, name))) return json_string_value(value);
    return "";
}

static bool has_token(const struct token_entry *entry) {
    return *token_entry_get(entry, TOKEN_ACCESS) || *token_entry_get(entry, TOKEN_REFRESH) ||
           *token_entry_get(entry, TOKEN_KEY);
}

int token_entry_find(json_t *root, const char *wanted, struct token_entry *entry) {
    json_t *value = wanted ? json_object_get(root, wanted) : NULL;
    const char *name;
    size_t count = 0;
    *entry = json_is_object(value) ? (struct token_entry){value, wanted}
                                   : (struct token_entry){root, NULL, wanted};
    if (wanted)
        return json_is_object(value) || json_is_string(value) ? 0 : -ENOENT;
    if (*token_entry_get(entry, TOKEN_ACCESS))
        return 0;
    json_object_foreach(root, name, value) if (has_token(&(struct token_entry){value}) && !count++) *entry =
        (struct token_entry){value, name};
    return count > 1 ? -EINVAL : has_token(entry) ? 0 : -ENOENT;
}

size_t token_secret_start(const char *value) {
    const char *first = strchr(value, '.'), *last = strrchr(value, '.');
    return after_prefix(value, "eyJ") && first && strchr(first + 1, '.') == last &&
                   strlen(last) > MIN_SIGNATURE
               ? (size_t)(last + 1 - value)
               : 0;
}

/* A JWT's "exp", or 0. */
static double claimed_expiry(const char *token) {
    AUTO(buffer_free) struct buffer encoded = {0}, claims = {0};
    for (const char *at = token_secret_start(token) ? strchr(token, '.') + 1 : "."; *at != '.'; at++)
        buffer_put_u8(&encoded, *at == '-' ? '+' : *at == '_' ? '/' : *at);
    buffer_add(&encoded, "===", -encoded.size % 4);
    text_decode_base64(&claims, buffer_text(&encoded), encoded.size);
    AUTO_JSON json_t *object = json_loadb(buffer_text(&claims), claims.size, 0, NULL);
    return json_number_value(json_object_get(object, "exp"));
}

static int64_t lifetime_until(double end) {
    int64_t now = clock_read(CLOCK_REALTIME) / SECOND;
    return (int64_t)MAX(0, MIN(end >= MILLISECONDS_FROM ? end / 1000 : end, MILLISECONDS_FROM)) - now;
}

int64_t token_entry_lifetime(const struct token_entry *entry) {
    const char *name;
    json_t *value;
    json_object_foreach(entry->object, name,
                        value) if (is_expiry(name) &&
                                   json_is_number(value)) return lifetime_until(json_number_value(value));
    double claimed = claimed_expiry(token_entry_get(entry, TOKEN_ACCESS));
    return claimed > 0 ? lifetime_until(claimed) : TOKEN_LIFETIME_UNKNOWN;
}

static json_t *split_scope(const char *scope) {
    AUTO(strings_free) struct strings words = {0};
    AUTO_FREE char *copy = xstrdup(scope);
    for (char *rest = copy, *word; (word = strsep(&rest, " "));)
        if (*word)
            strings_add(&words, word);
    return json_texts(&words);
}

/* What the program itself would write there, or NULL to leave it. */
static json_t *renewed(const char *name, const json_t *old, const struct token_grant *grant) {
    enum token_role role = token_role_of(name);
    int64_t now = clock_read(CLOCK_REALTIME),
            end = now / MILLISECOND + (grant->lifetime ?: TOKEN_USUAL_LIFETIME) * 1000;
    if (role < TOKEN_KEY && !json_is_object(old))
        return *grant->tokens[role] ? json_string(grant->tokens[role]) : NULL;
    if (!*grant->tokens[TOKEN_ACCESS])
        return NULL;
    if (is_expiry(name) && json_is_number(old)) {
        bool is_seconds = json_number_value(old) > 1e9 ? json_number_value(old) < MILLISECONDS_FROM
                                                       : streq(name, "expires_at");
        return json_integer(is_seconds ? end / 1000 : end);
    }
    if (is_among(" scope scopes ", name) && *grant->scope)
        return json_is_array(old) ? split_scope(grant->scope) : json_string(grant->scope);
    if (!json_is_string(old) || !(is_expiry(name) || streq(name, "last_refresh")))
        return NULL;
    char date[32];
    time_t when = is_expiry(name) ? end / 1000 : now / SECOND;
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&when, &(struct tm){0}));
    return json_string(date);
}

static int update_member(struct jsonc *file, const char *entry, const char *name,
                         const struct token_grant *grant) {
    struct jsonc_span object = entry ? jsonc_member(file, jsonc_root(file), entry) : jsonc_root(file);
    struct jsonc_span member = jsonc_member(file, object, name);
    AUTO_JSON json_t *value = member.value ? renewed(name, member.value, grant) : NULL;
    return value ? jsonc_replace(file, member, value, &(struct error){0}) : 0;
}

int token_file_update(struct jsonc *file, const char *wanted, const struct token_grant *grant) {
    AUTO(strings_free) struct strings names = {0};
    struct token_entry entry;
    TRY(token_entry_find(file->root, wanted, &entry));
    /* Each edit parses the text anew. */
    AUTO_FREE char *within = entry.name ? xstrdup(entry.name) : NULL;
    const char *name;
    json_t *value;
    json_object_foreach(entry.object, name, value) strings_add(&names, name);
    FOR_EACH(member, &names)
        TRY(update_member(file, within, *member, grant));
    return update_member(file, NULL, "last_refresh", grant);
}

struct token_mark token_mark_of(const char *path, const char *entry, const char *member) {
    AUTO_FREE char *place = xasprintf("%s\n%s\n%s", member, entry ?: "", path);
    struct token_mark mark;
    snprintf(mark.text, sizeof mark.text, "XXXXXXXX%08" PRIx32, (uint32_t)(hash_text(place) >> 32));
    return mark;
}

char *token_placeholder(struct token_mark mark, enum token_role role, const char *value) {
    AUTO(buffer_free) struct buffer made = {0};
    size_t size = strlen(value), prefix = secret_prefix_size(value, size);
    unsigned char version[SHA256_DIGEST_LENGTH] = {0};
    /* A key may be a password that somebody has chosen, and guesses could be tried against its digest. */
    if (role < TOKEN_KEY)
        SHA256((const unsigned char *)value, size, version);
    buffer_add(&made, value, token_secret_start(value) ?: prefix + MIN_SIGNATURE <= size ? prefix : 0);
    buffer_addf(&made, "%s%02x%02x%02x%02x", mark.text, version[0], version[1], version[2], version[3]);
    while (made.size < size && !made.failed)
        buffer_put_u8(&made, 'X');
    return xstrdup(xcheck(made.failed ? NULL : made.data));
}

static bool looks_random(const char *name, const char *value) {
    size_t size = strlen(value), letters = 0, digits = 0;
    for (const char *at = value; *at; at++) {
        letters += isalpha((uint8_t)*at) != 0;
        digits += isdigit((uint8_t)*at) != 0;
    }
    bool has_capital = strpbrk(value, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
    /* Such as a plan's name: words with underscores between them. */
    bool is_words = !has_capital && strchr(value, '_') && digits * 5 < size;
    bool is_identifier = ends_with(name, "_id") || ends_with(name, "Id") || ends_with(name, "Uuid") ||
                         is_among(" id uuid email emailaddress ", name);
    return size >= MIN_RANDOM && digits && letters > 2 && !strpbrk(value, " \n") && !strstr(value, "://") &&
           !(*value == '/' && strchr(value + 1, '/')) && !is_words && !is_identifier;
}

static bool is_secret(const char *name, const char *value) {
    const char *in_url = strstr(value, "://");
    return token_role_of(name) != TOKEN_NONE || secret_naming(name, strlen(name)) != NAMED_PLAIN ||
           token_secret_start(value) || looks_random(name, value) || (in_url && strpbrk(in_url, "@?")) ||
           secret_find_next(value, strlen(value), &(struct secret){0});
}

/* `place` names the objects above, and is NULL at the top. An array's elements go by its name. */
// NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth
static void hide(json_t *value, const char *path, const char *place, const char *name) {
    const char *key, *text = json_string_value(value);
    json_t *member;
    size_t index;
    if (text && *text && is_secret(name, text)) {
        AUTO_FREE char *shown =
            token_placeholder(token_mark_of(path, place, name), token_role_of(name), text);
        xcheck(json_string_set(value, shown) == 0 ? value : NULL);
    }
    json_array_foreach(value, index, member) hide(member, path, place, name);
    if (!json_is_object(value))
        return;
    AUTO_FREE char *below = place ? xasprintf("%.200s\n%s", place, name) : xstrdup(name);
    json_object_foreach(value, key, member) hide(member, path, below, key);
}

void token_file_hide(json_t *root, const char *path) {
    const char *key;
    json_t *member;
    json_object_foreach(root, key, member) hide(member, path, NULL, key);
}

// NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth
bool token_fields_in(json_t *value) {
    const char *key;
    json_t *member;
    size_t index;
    json_array_foreach(value, index, member) if (token_fields_in(member)) return true;
    json_object_foreach(value, key,
                        member) if ((json_string_length(member) && token_role_of(key) != TOKEN_NONE) ||
                                    token_fields_in(member)) return true;
    return false;
}
