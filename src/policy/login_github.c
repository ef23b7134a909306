/* The login that gh would use for its default host. */
#include "base/text.h"
#include "policy/login_sources.h"
#include "policy/places.h"

#define GITHUB "github.com"

static void read_hosts(struct logins *logins, struct buffer *text) {
    const char *moved = absolute_variable("GH_CONFIG_DIR");
    login_read_file(logins, moved ? "$GH_CONFIG_DIR/hosts.yml" : "~/.config/gh/hosts.yml", text);
}

/* Adds "HOST" and its token, or "", for each host. The tokens of inactive accounts are indented more. */
static void parse_hosts(char *text, struct strings *pairs) {
    size_t level = 0;
    for (struct login_line line = {text, ":", "#"}; login_next_line(&line);) {
        if (line.key && !line.indent) {
            strings_add(pairs, line.key);
            strings_add(pairs, "");
            level = 0;
        } else if (line.key && pairs->count && line.indent == (level = level ?: line.indent) &&
                   streq(line.key, "oauth_token")) {
            free(pairs->items[pairs->count - 1]);
            pairs->items[pairs->count - 1] = xstrdup(line.value);
        }
    }
}

static char *find_listed(const struct strings *pairs, const char *host) {
    for (size_t i = 0; i < pairs->count; i += 2)
        if (strcasecmp(pairs->items[i], host) == 0)
            return pairs->items[i + 1];
    return NULL;
}

static char *first_set(const char *const *variables) {
    return login_variable(variables[0]) ?: login_variable(variables[1]);
}

int login_find_github(const struct login_preset *preset, struct logins *logins, struct error *error) {
    static const char *const downloads[] = {"codeload.github.com", "objects.githubusercontent.com",
                                            "release-assets.githubusercontent.com",
                                            "github-cloud.githubusercontent.com"};
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(strings_free) struct strings listed = {0};
    struct login chosen = {0};
    read_hosts(logins, &text);
    parse_hosts(text.data, &listed);
    bool has_public = first_set(preset->variables) || find_listed(&listed, GITHUB) || !listed.count;
    const char *given = login_variable("GH_HOST") ?: has_public ? GITHUB : listed.items[0];
    if (!login_parse_host(given, &chosen))
        return refuse(error, "gh's host, as in GH_HOST, must be a host's name");
    const char *host = chosen.host.text;
    bool is_public = streq(host, GITHUB), is_cloud = is_public || ends_with(host, ".ghe.com");
    char *const *variables = (char *const *)preset->variables + (is_cloud ? 0 : 2);
    char *stored = find_listed(&listed, given);
    struct login login = {variables[0], .secret = first_set((const char *const *)variables)};
    if (!login.secret && !stored)
        return is_public ? 0
                         : refuse(error, "you have no login for %s; run 'gh auth login', or set %s", host,
                                  variables[0]);
    login.secret = login.secret ?: *stored ? stored : NULL;
    /* The first is git's host. */
    for (size_t i = 0; i < 2; i++) {
        login.variable = variables[i];
        login_add(logins, given, login);
    }
    login.variable = NULL;
    AUTO_FREE char *api = xasprintf("api.%s", host), *uploads = xasprintf("uploads.%s", host);
    if (is_cloud) {
        login_add(logins, api, login);
        login_add(logins, uploads, login);
    }
    if (!is_public) {
        strings_addf(&logins->settings, "GH_HOST=%s", given);
        return 0;
    }
    login_add(logins, "raw.githubusercontent.com", login);
    FOR_TABLE(other, downloads)
        strings_add(&logins->downloads, *other);
    return 0;
}
