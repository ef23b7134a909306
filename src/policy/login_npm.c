/* The logins in ~/.npmrc, and in npm's variables. */
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "policy/environment.h"
#include "policy/login_sources.h"
#include "policy/places.h"
#include "policy/presets.h"
#include "policy/secrets.h"

#define PUBLIC_REGISTRY "https://registry." NPM_DOMAIN "/"
#define VARIABLE_PREFIX "npm_config_"

char *login_npmrc_path(struct logins *logins) {
    const char *given =
        absolute_variable("npm_config_userconfig") ?: absolute_variable("NPM_CONFIG_USERCONFIG");
    return xstrdup(given && !login_is_workspaces(logins, given) ? given : "~/.npmrc");
}

/* Fills in ${NAME} and ${NAME?}. One that is unset leaves no text at all, rather than half a token. */
static char *expand(const char *text) {
    AUTO(buffer_free) struct buffer out = {0};
    for (const char *start, *end; (start = strstr(text, "${")) && (end = strchr(start, '}'));
         text = end + 1) {
        AUTO_FREE char *name = xstrndup(start + 2, strcspn(start + 2, "?}"));
        if (!getenv(name) && end[-1] != '?')
            return xstrdup("");
        buffer_addf(&out, "%.*s%s", (int)(start - text), text, getenv(name) ?: "");
    }
    return xasprintf("%s%s", buffer_text(&out), text);
}

/* As KEY=VALUE. The values are not expanded, since a variable's name must be seen. */
static void read_settings(struct logins *logins, struct strings *settings) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_FREE char *path = login_npmrc_path(logins);
    login_read_file(logins, path, &text);
    for (struct login_line line = {text.data, "=", "#;"}; login_next_line(&line) && line.key;) {
        AUTO_FREE char *key = expand(line.key);
        environment_set(settings, key, line.value);
    }
    for (char **setting = environ; *setting; setting++) {
        if (strncasecmp(*setting, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) != 0)
            continue;
        AUTO_FREE char *copy = xstrdup(*setting + strlen(VARIABLE_PREFIX));
        char *value = copy, *key = strsep(&value, "=");
        if (value && *value)
            environment_set(settings, strcasecmp(key, "registry") == 0 ? "registry" : key, value);
    }
}

/* How npm spells a registry in a key: without scheme and login, and with a slash at the end. */
static char *key_of(const char *url) {
    const char *host = after_prefix(url, "https://") ?: after_prefix(url, "//") ?: url;
    const char *sign = memrchr(host, '@', strcspn(host, "/"));
    return xasprintf("//%s%s", sign ? sign + 1 : host, ends_with(url, "/") ? "" : "/");
}

static bool has_login(const struct logins *logins, const char *key) {
    FOR_EACH(login, logins)
        if (login->url && streq(login->url, key))
            return true;
    return false;
}

static void add(struct logins *logins, const char *registry, struct login login) {
    AUTO_FREE char *key = key_of(registry);
    login.name = login.variable ?: key;
    login.url = has_login(logins, key) ? NULL : key;
    if ((!login.url && !login.variable) || !login_add(logins, registry, login))
        return;
    /* Yarn 1 sends that token to its own name for the same registry. */
    login.url = login.variable = NULL;
    if (ends_with(PUBLIC_REGISTRY, key))
        login_add(logins, "registry." YARN_DOMAIN, login);
}

static void add_token(struct logins *logins, const char *registry, const char *value) {
    AUTO_FREE char *secret = expand(value);
    bool is_variable = after_prefix(value, "${") && streq(value + strcspn(value, "}"), "}");
    AUTO_FREE char *variable = is_variable ? xstrndup(value + 2, strcspn(value + 2, "?}")) : NULL;
    if (*secret)
        add(logins, registry, (struct login){.secret = secret, .variable = variable});
}

/* `encoded` is the password in Base64 or, without a `user`, both with a colon between them. */
static int add_password(struct logins *logins, const char *registry, const char *user, const char *encoded,
                        struct error *error) {
    AUTO(buffer_free) struct buffer decoded = {0};
    AUTO_FREE char *value = expand(encoded), *name = expand(user ?: "");
    AUTO_FREE char *padded = xasprintf("%s%.*s", value, (int)(-strlen(value) % 4), "===");
    if (!*value)
        return 0;
    if (text_decode_base64(&decoded, padded, strlen(padded)) < 0 || (!user && !strchr(decoded.data, ':'))) {
        AUTO_FREE char *key = key_of(registry);
        return refuse(error, "npm's %s for %s is not %s in Base64", user ? "_password" : "_auth", key,
                      user ? "a password" : "USER:PASSWORD");
    }
    char *password = decoded.data, *before = user ? name : strsep(&password, ":");
    add(logins, registry, (struct login){.secret = password, .user = before});
    return 0;
}

/* `prefix` is "//host/path/:", or "" for the settings that old versions took for the default registry. */
static int add_registry(struct logins *logins, const struct strings *settings, const char *prefix,
                        const char *registry, struct error *error) {
    static const char *const names[] = {"_authToken", "_auth", "username", "_password"};
    const char *values[COUNT(names)];
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_FREE char *key = xasprintf("%s%s", prefix, names[i]);
        values[i] = environment_get(settings->items, key);
    }
    if (values[0])
        add_token(logins, registry, values[0]);
    else if (values[1])
        TRY(add_password(logins, registry, NULL, values[1], error));
    else if (values[2] && values[3])
        TRY(add_password(logins, registry, values[2], values[3], error));
    return 0;
}

/* npm does not read these, but projects' settings name them. The token's form tells whose it is. One of no
 * known form may be a company's, so npm is not made to send it to the public registry. */
static void add_variable(struct logins *logins, char *name, const char *registry) {
    struct login login = {name, .secret = login_variable(name), .variable = name};
    FOR_EACH(other, logins)
        if (other->variable && streq(other->variable, name))
            return;
    if (!login.secret)
        return;
    if (after_prefix(login.secret, "npm_"))
        add(logins, PUBLIC_REGISTRY, login);
    else if (!strstr(registry, "." NPM_DOMAIN))
        add(logins, registry, login);
    else if (!secret_prefix_size(login.secret, strlen(login.secret)))
        login_add(logins, registry, login);
}

int login_find_npm(const struct login_preset *preset, struct logins *logins, struct error *error) {
    AUTO(strings_free) struct strings settings = {0}, seen = {0};
    read_settings(logins, &settings);
    AUTO_FREE char *usual = expand(environment_get(settings.items, "registry") ?: PUBLIC_REGISTRY);
    FOR_EACH(setting, &settings) {
        size_t length = strcspn(*setting, "=");
        const char *colon = memrchr(*setting, ':', length);
        AUTO_FREE char *prefix = xstrndup(*setting, colon ? colon + 1 - *setting : 0);
        AUTO_FREE char *value = expand(*setting + length + 1);
        if (after_prefix(prefix, "//") && !strings_contain(&seen, prefix)) {
            AUTO_FREE char *registry = xstrndup(prefix, strlen(prefix) - 1);
            strings_add(&seen, prefix);
            TRY(add_registry(logins, &settings, prefix, registry, error));
        } else if (after_prefix(*setting + strlen(prefix), "registry=") && login_is_in_url(value)) {
            add(logins, value, (struct login){0});
        }
    }
    TRY(add_registry(logins, &settings, "", usual, error));
    for (const char *const *name = preset->variables; *name; name++)
        add_variable(logins, (char *)*name, usual);
    return 0;
}
