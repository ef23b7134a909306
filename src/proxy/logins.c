#include "proxy/logins.h"

#include <ctype.h>

#include "base/text.h"
#include "policy/logins.h"
#include "policy/network.h"
#include "policy/places.h"
#include "policy/redact.h"
#include "proxy/host.h"
#include "proxy/secrets.h"

/* A longer user's name is taken for a token. */
#define MAX_USER 19

static int ask_keyring(struct proxy *proxy, struct logins *logins, struct error *error) {
    AUTO(buffer_free) struct buffer token = {0};
    char *host = logins->items[0].host.text;
    if (host_run(proxy, (char *[]){"gh", "auth", "token", "--hostname", host, NULL}, NULL, &token, error) <
        0) {
        error_prefix(error, "gh gives no token for %s, so run 'gh auth login' or set GH_TOKEN", host);
        return -EINVAL;
    }
    FOR_EACH(login, logins)
        login->secret = xstrndup(buffer_text(&token), strcspn(buffer_text(&token), "\r\n"));
    return 0;
}

/* Binds the text, and leaves its placeholder in its place. */
static int hide(struct proxy *proxy, const struct login *login, const char *read_only, char **text,
                struct error *error) {
    AUTO_FREE char *name = xasprintf("%s%s", login->name, text == &login->user ? " (the user)" : "");
    const struct binding *made;
    int result = secrets_bind(
        proxy, (struct binding){name, *text, NULL, (char *)login->host.text, login->port, read_only}, &made,
        error);
    if (result < 0) {
        error_prefix(error, "%s", name);
        return result;
    }
    memcpy(*text, made->placeholder, strlen(*text));
    return 0;
}

/* Some registries take the token for the user's name, with no password or with a dummy. */
static int hide_login(struct proxy *proxy, struct login *login, const char *read_only, struct error *error) {
    char *user = login->user;
    bool is_dummy = user && (strlen(login->secret) <= 1 || streq(login->secret, "x-oauth-basic"));
    bool is_token = is_dummy || (user && strlen(user) > MAX_USER && !strchr(user, '@'));
    for (const char *at = user ?: ""; *at; at++)
        if (iscntrl((uint8_t)*at))
            return refuse(error, "%s: the user's name has a control character", login->name);
    if (is_token)
        TRY(hide(proxy, login, read_only, &login->user, error));
    return is_dummy ? 0 : hide(proxy, login, read_only, &login->secret, error);
}

static struct supplied_file *supply_file(struct proxy *proxy, const char *name) {
    struct supplied_file *file = LIST_ADD(&proxy->supply.files);
    file->name = xstrdup(name);
    return file;
}

/* The empty helper drops the user's own, which have no login inside. */
static void supply_git(struct proxy *proxy, const struct login *login) {
    struct origin origin = {proxy, login->host, login->port};
    AUTO_FREE char *key = xasprintf("credential.https://%s.helper", origin_format(&origin).text);
    AUTO(buffer_free) struct buffer password = {0};
    text_add_shell_word(&password, login->secret);
    strings_addf(&proxy->supply.git_settings, "%s=", key);
    strings_addf(&proxy->supply.git_settings,
                 "%s=!f() { [ $1 != get ] || printf 'username=x-access-token\\npassword=%%s\\n' %s; }; f",
                 key, buffer_text(&password));
}

/* A variable could say as much, but sh drops one whose name has a slash. */
static void supply_npmrc(struct proxy *proxy, struct logins *logins) {
    AUTO(buffer_free) struct buffer own = {0};
    AUTO_FREE char *path = login_npmrc_path(logins);
    struct buffer *text = &supply_file(proxy, "npmrc")->bytes;
    login_read_file(logins, path, &own);
    redact_tokens(buffer_text(&own), text);
    FOR_EACH(login, logins) {
        AUTO_FREE char *pair = xasprintf("%s:%s", login->user ?: "", login->secret);
        if (login->url)
            buffer_addf(text, "\n%s:%s=%s", login->url, login->user ? "_auth" : "_authToken",
                        login->user ? "" : login->secret);
        if (login->url && login->user)
            text_add_base64(text, pair, strlen(pair));
    }
    buffer_add_text(text, "\n");
    strings_add(&proxy->supply.variables, "NPM_CONFIG_USERCONFIG=" SUPPLIED_DIRECTORY "/npmrc");
    strings_add(&proxy->supply.variables, "npm_config_userconfig=" SUPPLIED_DIRECTORY "/npmrc");
}

/* pip and uv look there for an index whose URL has no login, as none has inside. */
static void supply_netrc(struct proxy *proxy, const struct logins *logins) {
    struct buffer *text = &supply_file(proxy, "netrc")->bytes;
    FOR_EACH(login, logins) {
        if (login->section || login->variable)
            continue;
        const char *quote = !*login->user || strchr(login->user, ' ') ? "\"" : "";
        buffer_addf(text, "machine %s login %s%s%s password %s\n", login->host.text, quote, login->user,
                    quote, *login->secret ? login->secret : "\"\"");
    }
    if (text->size)
        strings_add(&proxy->supply.variables, "NETRC=" SUPPLIED_DIRECTORY "/netrc");
}

static void supply_pypirc(struct proxy *proxy, const struct logins *logins) {
    AUTO(buffer_free) struct buffer sections = {0};
    AUTO_FREE char *path = place_in_home("~/.pypirc", proxy->setup.home), *real = realpath(path, NULL);
    struct supplied_file *file = supply_file(proxy, "pypirc");
    buffer_add_text(&file->bytes, "[distutils]\nindex-servers =");
    FOR_EACH(login, logins) {
        if (!login->section)
            continue;
        buffer_addf(&file->bytes, "\n    %s", login->section);
        buffer_addf(&sections, "\n[%s]\nrepository = %s\nusername = %s\npassword = %s\n", login->section,
                    login->url, login->user, login->secret);
    }
    buffer_addf(&file->bytes, "\n%s", buffer_text(&sections));
    if (real && sections.size)
        strings_add(&file->covers, real);
}

static const struct credential_rule *find_rule(const struct proxy *proxy, enum login_kind kind,
                                               const struct login *login) {
    FOR_EACH(rule, &proxy->setup.rules)
        if (login_rule_is(rule, kind) && credential_rule_covers(rule, login->host.text, login->port))
            return rule;
    return NULL;
}

static int bind_all(struct proxy *proxy, enum login_kind kind, struct logins *logins, struct error *error) {
    if (!logins->items[0].secret)
        TRY(ask_keyring(proxy, logins, error));
    FOR_EACH(login, logins) {
        const struct credential_rule *rule = find_rule(proxy, kind, login);
        if (!rule)
            return refuse(error, "the login for %s is newer than this sandbox; start another",
                          login->host.text);
        bool only_reads = (kind == LOGIN_NPM || kind == LOGIN_PYPI) && !ends_with(rule->name, LOGIN_WRITES);
        TRY(hide_login(proxy, login, only_reads ? rule->name : NULL, error));
        if (login->variable)
            strings_addf(&proxy->supply.variables, "%s=%s", login->variable, login->secret);
    }
    FOR_EACH(setting, &logins->settings)
        strings_add(&proxy->supply.variables, *setting);
    if (kind == LOGIN_GITHUB)
        supply_git(proxy, logins->items);
    if (kind == LOGIN_NPM)
        supply_npmrc(proxy, logins);
    if (kind == LOGIN_PYPI) {
        supply_netrc(proxy, logins);
        supply_pypirc(proxy, logins);
    }
    return 0;
}

int logins_bind(struct proxy *proxy, struct error *error) {
    for (enum login_kind kind = 0; kind < LOGIN_KINDS; kind++) {
        AUTO(logins_free) struct logins logins = {.home = proxy->setup.home, .roots = &proxy->setup.roots};
        if (!logins_include(&proxy->setup.rules, kind))
            continue;
        TRY(logins_find(kind, &logins, error));
        if (bind_all(proxy, kind, &logins, error) < 0) {
            error_prefix(error, "--credential %s", login_presets[kind].name);
            return -EINVAL;
        }
    }
    return 0;
}
