#include "sandbox/registries.h"

#include <ctype.h>
#include <fnmatch.h>
#include <strings.h>

#include "base/text.h"
#include "policy/environment.h"
#include "policy/login_sources.h"
#include "policy/redact.h"
#include "policy/ruling.h"

#define HTTP_PORT 80
/* So many letters and digits in a row may be a token. */
#define TOKEN_MIN 12

/* Patterns, for names in either case. */
static const char *const choosers[] = {
    /* Python. */
    "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_TRUSTED_HOST", "UV_INDEX",
    "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX_STRATEGY", "UV_FIND_LINKS",
    "UV_PUBLISH_URL", "UV_PYTHON_INSTALL_MIRROR", "PIPENV_PYPI_MIRROR", "PDM_PYPI_URL",
    "POETRY_REPOSITORIES_*_URL", "TWINE_REPOSITORY", "TWINE_REPOSITORY_URL", "CONDA_CHANNELS",
    "CONDA_CHANNEL_ALIAS", "CONDA_DEFAULT_CHANNELS",
    /* JavaScript. */
    "NPM_CONFIG_REGISTRY", "NPM_CONFIG_@*:REGISTRY", "PNPM_CONFIG_REGISTRY", "COREPACK_NPM_REGISTRY",
    "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "YARN_NPM_PUBLISH_REGISTRY", "BUN_CONFIG_REGISTRY",
    "JSR_URL",
    /* Go and Rust. */
    "GOPROXY", "GONOPROXY", "GOSUMDB", "GONOSUMDB", "CARGO_REGISTRIES_*_INDEX", "CARGO_REGISTRY_DEFAULT",
    "RUSTUP_DIST_SERVER", "RUSTUP_UPDATE_ROOT",
    /* The rest. */
    "BUNDLE_MIRROR__*", "RUBYGEMS_HOST", "MVNW_REPOURL", "COURSIER_REPOSITORIES", "HEX_MIRROR",
    "PUB_HOSTED_URL", "JULIA_PKG_SERVER", "RENV_CONFIG_REPOS_OVERRIDE", "HF_ENDPOINT"};

/* These try again after any failure, even for a name that does not exist: npm and pnpm after 10 and 60
 * seconds. Each keeps at least one retry, since a settings file may name a mirror that is allowed. */
static const struct registry {
    const char *host;
    const char *variables[3]; /* both end in NULL */
    const char *retries[5];
} registries[] = {
    {"registry.npmjs.org",
     {"npm_config_registry", "NPM_CONFIG_REGISTRY"},
     {"npm_config_fetch_retry_mintimeout=500", "npm_config_fetch_retry_factor=1",
      "pnpm_config_fetch_retry_mintimeout=500", "pnpm_config_fetch_retry_factor=1"}},
    {"registry.yarnpkg.com", {"YARN_NPM_REGISTRY_SERVER", "YARN_REGISTRY"}, {"YARN_HTTP_RETRY=1"}},
    {"pypi.org", {"PIP_INDEX_URL"}, {"PIP_RETRIES=2"}},
    {"index.crates.io", {NULL}, {"CARGO_NET_RETRY=1"}},
};

struct mirror {
    struct hostname name;
    struct destination destination;
    bool is_local;
};

/* Reads the first URL of a list. False unless some option could let a command reach it. */
static bool parse_mirror(const char *url, struct mirror *mirror) {
    const char *secure = after_prefix(url, "https://"), *start = secure ?: after_prefix(url, "http://");
    struct destination *to = &mirror->destination;
    struct error ignored;
    struct range range;
    if (!start)
        return false;
    AUTO_FREE char *authority = xstrndup(start, strcspn(start, "/,| "));
    const char *sign = strrchr(authority, '@'), *host = sign ? sign + 1 : authority;
    *mirror = (struct mirror){.destination.port = secure ? TLS_PORT : HTTP_PORT};
    if (range_parse(host, &range, &to->port, &ignored) == 0)
        to->address = range.first;
    else if (!strchr(host, '*') && pattern_parse(host, &mirror->name, &to->port, &ignored) == 0)
        to->name = mirror->name.text;
    else
        return false;
    mirror->is_local = to->name ? streq(to->name, "localhost") : address_is_loopback(to->address);
    return secure || mirror->is_local;
}

static bool can_reach(const struct network_policy *policy, const struct mirror *mirror) {
    const struct destination *to = &mirror->destination;
    if (mirror->is_local)
        return ports_hold(&policy->host_ports, to->port);
    return (to->name ? judge_name(policy, to->name, to->port) : judge_direct(policy, to, NULL)) ==
           RULING_ALLOWED;
}

static bool is_refused(const struct network_policy *policy, const struct registry *registry,
                       const struct strings *environment) {
    struct mirror mirror;
    for (const char *const *variable = registry->variables; *variable; variable++)
        if (parse_mirror(environment_get(environment->items, *variable) ?: "", &mirror))
            return !can_reach(policy, &mirror);
    return judge_name(policy, registry->host, TLS_PORT) != RULING_ALLOWED;
}

/* npm takes a name in either case. */
static bool has_name_of(const struct strings *environment, const char *setting) {
    FOR_EACH(other, environment)
        if (strncasecmp(*other, setting, strcspn(setting, "=") + 1) == 0)
            return true;
    return false;
}

void registries_shorten_retries(const struct network_policy *policy, struct strings *environment) {
    FOR_TABLE(registry, registries) {
        if (!is_refused(policy, registry, environment))
            continue;
        for (const char *const *setting = registry->retries; *setting; setting++)
            if (!has_name_of(environment, *setting))
                strings_add(environment, *setting);
    }
}

/* Cloudsmith, Gemfury and MyGet put a token into the path. Words have neither digits nor mixed case. */
static bool looks_random(const char *text, size_t size) {
    bool has_digit = false, has_upper = false, has_lower = false;
    for (size_t at = 0, row = 0; at < size; at++) {
        uint8_t letter = text[at];
        row = isalnum(letter) ? row + 1 : 0;
        has_digit = row && (has_digit || isdigit(letter));
        has_upper = row && (has_upper || isupper(letter));
        has_lower = row && (has_lower || islower(letter));
        if (row >= TOKEN_MIN && (has_digit || (has_upper && has_lower)))
            return true;
    }
    return false;
}

/* `value` may be a list. Each URL loses its login, its query and the names in its path that may be tokens. */
static void add_harmless(const char *value, struct buffer *out) {
    AUTO(buffer_free) struct buffer rest = {0};
    const char *at = value;
    for (const char *host; (host = strstr(at, "://"));) {
        size_t end = strcspn(host += 3, " \t\n");
        const char *next = memmem(host, end, "://", 3);
        /* People leave a slash or a comma in a password unescaped. An npm scope follows a slash. */
        const char *sign = memrchr(host, '@', next ? (size_t)(next - host) : end);
        buffer_add(&rest, at, host - at);
        bool is_file = ends_with(buffer_text(&rest), "file://");
        at = sign && sign[-1] != '/' && !is_file ? sign + 1 : host;
        for (size_t size = strcspn(at, "/?,| \t\n");;
             size = 1 + strcspn(at + 1, *at == '?' ? ",| \t\n" : "/?,| \t\n")) {
            if (*at == '/' && !is_file && looks_random(at, size))
                buffer_add_text(&rest, "/REDACTED");
            else if (*at != '?')
                buffer_add(&rest, at, size);
            if (*(at += size) != '/' && *at != '?')
                break;
        }
    }
    buffer_add_text(&rest, at);
    redact_formats(buffer_text(&rest), out);
    out->failed |= rest.failed;
}

static bool is_chooser(const char *name) {
    FOR_TABLE(pattern, choosers)
        if (toupper((uint8_t)*name) == **pattern && fnmatch(*pattern, name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* The --credential that takes the login in that variable's URL, or LOGIN_KINDS. */
static enum login_kind login_for(const char *name, const char *value) {
    const char *url = strstr(value, "https://");
    if (!url || !login_is_in_url(url) || !login_parse_host(url, &(struct login){0}))
        return LOGIN_KINDS;
    bool is_index = (after_prefix(name, "PIP_") || after_prefix(name, "UV_")) && strstr(name, "INDEX");
    return is_index ? LOGIN_PYPI : fnmatch("NPM_CONFIG_*", name, FNM_CASEFOLD) == 0 ? LOGIN_NPM : LOGIN_KINDS;
}

void registries_inherit(const struct network_policy *policy, struct strings *environment,
                        struct events *events) {
    for (char **setting = environ; *setting; setting++) {
        AUTO_FREE char *name = xstrndup(*setting, strcspn(*setting, "="));
        AUTO(buffer_free) struct buffer harmless = {0};
        const char *value = is_chooser(name) ? getenv(name) : NULL;
        struct mirror mirror;
        if (!value || environment_get(environment->items, name))
            continue;
        add_harmless(value, &harmless);
        environment_set(environment, name, harmless.failed ? "REDACTED" : buffer_text(&harmless));
        /* While the registry is refused, that is what the user must hear of first. */
        if (streq(buffer_text(&harmless), value) ||
            !parse_mirror(strstr(buffer_text(&harmless), "http") ?: "", &mirror) ||
            !can_reach(policy, &mirror))
            continue;
        AUTO(buffer_free) struct buffer hint = {0};
        enum login_kind kind = login_for(name, value);
        if (kind < LOGIN_KINDS && logins_include(&policy->credentials, kind))
            continue;
        buffer_add_text(&hint, kind < LOGIN_KINDS ? "add --credential "
                                                  : "to show the command your login, add --env ");
        text_add_shell_word(&hint, kind < LOGIN_KINDS ? login_presets[kind].name : name);
        event_set_topic(events_add(events, EVENT_GATE, false, buffer_text(&hint),
                                   "%s is passed in without its login or token", name),
                        "");
    }
}
