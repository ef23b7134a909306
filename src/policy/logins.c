#include "policy/logins.h"

#include <strings.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/login_sources.h"
#include "policy/places.h"
#include "policy/policy.h"
#include "policy/redact.h"

/* Bits of `credential_rules.logins`, after those of the kinds. */
#define WRITES(kind) (1U << (LOGIN_KINDS + (kind)))

static void pass_setting(struct logins *logins, const char *name) {
    AUTO(buffer_free) struct buffer harmless = {0};
    redact_formats(login_variable(name) ?: "", &harmless);
    if (harmless.size)
        strings_addf(&logins->settings, "%s=%.*s", name, (int)strcspn(harmless.data, "?"), harmless.data);
}

/* A key that the user sends to a gateway is not for the provider, so that host takes the provider's place. */
static int find_provider(const struct login_preset *preset, struct logins *logins, struct error *error) {
    const char *where = NULL;
    for (const char *const *name = preset->base_urls; *name; name++) {
        const char *url = login_variable(*name);
        if (url && !login_parse_host(url, &(struct login){0}))
            return refuse(error, "%s must be an https:// URL with a host's name, or be unset", *name);
        where = where ?: url;
        pass_setting(logins, *name);
    }
    for (const char *const *name = preset->settings; *name; name++)
        pass_setting(logins, *name);
    for (char *const *name = (char *const *)preset->variables; *name; name++)
        if (login_variable(*name))
            login_add(logins, where ?: preset->host,
                      (struct login){*name, .secret = login_variable(*name), .variable = *name});
    return 0;
}

const struct login_preset login_presets[LOGIN_KINDS] = {
    [LOGIN_GITHUB] = {"github",
                      login_find_github,
                      "run 'gh auth login', or set GH_TOKEN",
                      {"GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"}},
    [LOGIN_NPM] = {"npm",
                   login_find_npm,
                   "run 'npm login' for an https:// registry, or set NPM_TOKEN",
                   {"NPM_TOKEN", "NODE_AUTH_TOKEN"}},
    [LOGIN_PYPI] = {"pypi",
                    login_find_pypi,
                    "put one into ~/.pypirc, into the https:// URL of an index in pip.conf or PIP_INDEX_URL, "
                    "or into ~/.netrc for such an index",
                    {"TWINE_PASSWORD", "UV_PUBLISH_TOKEN", "UV_PUBLISH_PASSWORD"}},
    [LOGIN_ANTHROPIC] = {"anthropic",
                         find_provider,
                         "set ANTHROPIC_API_KEY",
                         {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"},
                         "api.anthropic.com",
                         {"ANTHROPIC_BASE_URL"}},
    [LOGIN_OPENAI] = {"openai",
                      find_provider,
                      "set OPENAI_API_KEY",
                      {"OPENAI_API_KEY", "CODEX_API_KEY"},
                      "api.openai.com",
                      {"OPENAI_BASE_URL", "OPENAI_API_BASE"},
                      {"OPENAI_ORG_ID", "OPENAI_PROJECT_ID"}},
    [LOGIN_GEMINI] = {"gemini",
                      find_provider,
                      "set GEMINI_API_KEY",
                      {"GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"},
                      "generativelanguage.googleapis.com",
                      {"GOOGLE_GEMINI_BASE_URL"}},
};

static unsigned bits_of(const char *name) {
    for (enum login_kind kind = 0; kind < LOGIN_KINDS; kind++) {
        size_t size = strlen(login_presets[kind].name);
        if (strncasecmp(name, login_presets[kind].name, size) == 0 &&
            (!name[size] || (kind <= LOGIN_PYPI && strcasecmp(name + size, LOGIN_WRITES) == 0)))
            return 1U << kind | (name[size] ? WRITES(kind) : 0);
    }
    return 0;
}

/* No message repeats the word, where a user may have put a token by mistake. */
int logins_ask(struct network_policy *policy, const char *text, struct error *error) {
    AUTO_FREE char *copy = xstrdup(text);
    for (char *rest = copy, *name; (name = strsep(&rest, ", "));) {
        if (*name && !bits_of(name))
            return refuse(error,
                          "expected github, npm or pypi, each perhaps with :write, or anthropic, openai or "
                          "gemini; --secret NAME@HOST takes any other token");
        policy->credentials.logins |= bits_of(name);
    }
    return 0;
}

bool login_rule_is(const struct credential_rule *rule, enum login_kind kind) {
    return rule->kind == CREDENTIAL_LOGIN && bits_of(rule->name) & 1U << kind;
}

bool logins_include(const struct credential_rules *rules, enum login_kind kind) {
    FOR_EACH(rule, rules)
        if (login_rule_is(rule, kind))
            return true;
    return false;
}

int logins_find(enum login_kind kind, struct logins *logins, struct error *error) {
    const struct login_preset *preset = &login_presets[kind];
    int result = preset->find(preset, logins, error);
    if (result == 0 && !logins->count && logins->passed_over)
        result =
            refuse(error, "%s lies in the workspace or under --write, so it cannot say where a login goes",
                   logins->passed_over);
    else if (result == 0 && !logins->count)
        result = refuse(error, "you have no login; %s", preset->advice);
    if (result < 0)
        error_prefix(error, "--credential %s", preset->name);
    return result;
}

void logins_free(struct logins *logins) {
    FOR_EACH(login, logins) {
        char *texts[] = {login->name,     login->secret, login->user,
                         login->variable, login->url,    login->section};
        if (login->secret)
            explicit_bzero(login->secret, strlen(login->secret));
        FOR_TABLE(text, texts)
            free(*text);
    }
    free(logins->items);
    strings_free(&logins->settings);
    strings_free(&logins->downloads);
    free(logins->passed_over);
    *logins = (struct logins){0};
}

static int add_rules(struct network_policy *policy, enum login_kind kind, const struct logins *logins,
                     struct error *error) {
    AUTO_FREE char *name = xasprintf("%s%s", login_presets[kind].name,
                                     policy->credentials.logins & WRITES(kind) ? LOGIN_WRITES : "");
    FOR_EACH(login, logins) {
        AUTO_FREE char *host = xasprintf("%s:%u", login->host.text, login->port);
        bool is_known = false;
        FOR_EACH(rule, &policy->credentials)
            is_known |=
                login_rule_is(rule, kind) && credential_rule_covers(rule, login->host.text, login->port);
        if (!is_known)
            TRY(credentials_add(policy, (struct credential_rule){CREDENTIAL_LOGIN, host, .name = name},
                                error));
    }
    FOR_EACH(host, &logins->downloads)
        TRY(network_add_host(policy, *host, error));
    return 0;
}

/* The layout is not known yet. The proxy, which knows it, reads the files again. */
static void add_root(struct strings *roots, const char *given, const char *home) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_FREE char *path = place_in_home(given, home), *here = *path == '/' ? NULL : getcwd(NULL, 0);
    AUTO_FREE char *full = path_join(here ?: "/", path);
    if (path_resolve(full, &place) == 0)
        strings_add(roots, place.path);
}

void logins_list_roots(const struct policy *policy, const char *home, struct strings *roots) {
    add_root(roots, policy->workspace ?: ".", home);
    FOR_EACH(path, &policy->write)
        add_root(roots, *path, home);
}

int logins_resolve(struct policy *policy, struct error *error) {
    struct credential_rules *rules = &policy->network.credentials;
    AUTO(places_free) struct places places = {0};
    AUTO(strings_free) struct strings roots = {0};
    if (!rules->logins)
        return 0;
    TRY(places_find(&places, error));
    logins_list_roots(policy, places.home, &roots);
    for (enum login_kind kind = 0; kind < LOGIN_KINDS; kind++) {
        AUTO(logins_free) struct logins logins = {.home = places.home, .roots = &roots};
        struct error missing;
        if (!(rules->logins & 1U << kind))
            continue;
        if (logins_find(kind, &logins, &missing) == 0)
            TRY(add_rules(&policy->network, kind, &logins, error));
        else if (!rules->missing_login)
            rules->missing_login = xstrdup(missing.text);
    }
    return 0;
}

int logins_check(const struct credential_rules *rules, struct error *error) {
    return rules->missing_login ? refuse(error, "%s", rules->missing_login) : 0;
}

static uint64_t hash_more(uint64_t hash, const char *text) {
    return hash_bytes(hash, text ?: "", strlen(text ?: "") + 1);
}

uint64_t logins_fingerprint(const struct credential_rules *rules, const char *home,
                            const struct strings *roots) {
    uint64_t hash = HASH_START;
    for (enum login_kind kind = 0; kind < LOGIN_KINDS; kind++) {
        AUTO(logins_free) struct logins logins = {.home = home, .roots = roots, .stamp = hash};
        if (logins_include(rules, kind))
            BEST_EFFORT(logins_find(kind, &logins, &(struct error){0}));
        hash = logins.stamp;
        FOR_EACH(login, &logins)
            hash = hash_more(hash_more(hash_more(hash, login->name), login->user), login->secret);
        FOR_EACH(setting, &logins.settings)
            hash = hash_more(hash, *setting);
    }
    return hash;
}
