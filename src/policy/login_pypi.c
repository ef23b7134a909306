/* The logins for the indexes that pip and uv are set to use, and those with which twine and uv publish. */
#include <ctype.h>

#include "base/text.h"
#include "policy/login_sources.h"
#include "policy/redact.h"

#define UPLOAD_URL "https://upload.pypi.org/legacy/"
#define TEST_UPLOAD_URL "https://test.pypi.org/legacy/"
#define TOKEN_USER "__token__"
#define SPACES " \t\r\n"

/* A section of ~/.pypirc, an [[index]] of uv.toml, or a [[credential]] of uv's store. */
struct section {
    char *title, *name, *url, *user, *password;
};

static bool has_index(const struct logins *logins, const struct login *wanted) {
    FOR_EACH(login, logins)
        if (!login->section && !login->variable && streq(login->host.text, wanted->host.text))
            return true;
    return false;
}

/* Inside they are in a netrc, which has one for each host. */
static void add_index(struct logins *logins, const char *url, char *user, char *password) {
    struct login login = {.secret = password, .user = user};
    login.name = login.host.text;
    if ((password || login_is_in_url(url)) && login_parse_host(url, &login) && !has_index(logins, &login))
        login_add(logins, url, login);
}

static void add_named_index(struct logins *logins, const char *name, const char *url) {
    AUTO_FREE char *stem = xstrdup(name);
    for (char *at = stem; *at; at++)
        *at = (char)(isalnum((uint8_t)*at) ? toupper((uint8_t)*at) : '_');
    char *password = login_variable(short_format("UV_INDEX_%s_PASSWORD", stem).text);
    if (password)
        add_index(logins, url, login_variable(short_format("UV_INDEX_%s_USERNAME", stem).text) ?: "",
                  password);
}

/* Takes each URL of a list. uv's may follow "NAME=". */
static void add_urls(struct logins *logins, const char *text, struct strings *urls) {
    AUTO_FREE char *copy = xstrdup(text);
    for (char *rest = copy, *word; (word = strsep(&rest, SPACES "\"'"));) {
        char *url = strstr(word, "https://");
        if (!url)
            continue;
        strings_add(urls, url);
        if (url > word && url[-1] == '=') {
            url[-1] = '\0';
            add_named_index(logins, word, url);
        }
        add_index(logins, url, NULL, NULL);
    }
}

static void add_section(struct logins *logins, const struct section *section, bool is_pypirc) {
    AUTO(buffer_free) struct buffer harmless = {0};
    const char *url = section->url;
    if (!is_pypirc) {
        if (url && section->name)
            add_named_index(logins, section->name, url);
        if (url && section->password)
            add_index(logins, url, section->user ?: TOKEN_USER, section->password);
        return;
    }
    url = url
              ?: streq(section->title, "pypi")   ? UPLOAD_URL
             : streq(section->title, "testpypi") ? TEST_UPLOAD_URL
                                                 : NULL;
    if (!url || !section->password || !*section->password)
        return;
    redact_formats(url, &harmless);
    AUTO_FREE char *name = xasprintf("[%s] in ~/.pypirc", section->title);
    login_add(logins, url,
              (struct login){name, .secret = section->password, .user = section->user ?: TOKEN_USER,
                             .url = harmless.data, .section = section->title});
}

static void add_sections(struct logins *logins, char *text, bool is_pypirc) {
    struct section section = {""};
    for (struct login_line line = {text, is_pypirc ? "=:" : "=", ""}; login_next_line(&line);) {
        if (!line.key) {
            add_section(logins, &section, is_pypirc);
            section = (struct section){line.section};
        } else if (streq(line.key, "repository") || streq(line.key, "url") || streq(line.key, "service")) {
            section.url = line.value;
        } else if (streq(line.key, "name")) {
            section.name = line.value;
        } else if (streq(line.key, "username")) {
            section.user = line.value;
        } else if (streq(line.key, "password")) {
            section.password = line.value;
        }
    }
    add_section(logins, &section, is_pypirc);
}

static void add_settings(struct logins *logins, const char *pattern, struct strings *urls) {
    AUTO(buffer_free) struct buffer text = {0};
    if (!login_read_file(logins, pattern, &text))
        return;
    AUTO_FREE char *copy = xstrdup(buffer_text(&text));
    for (char *rest = copy, *line; (line = strsep(&rest, "\r\n"));)
        if (!strchr("#;", line[strspn(line, SPACES)]) && !memmem(line, strcspn(line, "=:"), "proxy", 5))
            add_urls(logins, line, urls);
    add_sections(logins, text.data, false);
}

static char *next_word(char **rest) {
    *rest += strspn(*rest, SPACES);
    bool is_quoted = **rest == '"';
    char *word = *rest + is_quoted, *end = word + strcspn(word, is_quoted ? "\"" : SPACES);
    *rest = end + (*end != '\0');
    *end = '\0';
    return word;
}

/* Only for the hosts of indexes: the file has the user's other logins too. */
static void add_netrc(struct logins *logins, const struct strings *urls) {
    AUTO(buffer_free) struct buffer text = {0};
    char *machine = "", *user = NULL, *password = NULL;
    if (!login_read_file(logins, "$NETRC", &text))
        login_read_file(logins, "~/.netrc", &text);
    for (char *rest = text.data; rest && *rest;) {
        rest += strspn(rest, SPACES);
        const char *word = *rest == '#' ? NULL : next_word(&rest);
        if (!word) {
            rest += strcspn(rest, "\n");
        } else if (streq(word, "machine") || streq(word, "default")) {
            machine = *word == 'm' ? next_word(&rest) : "";
            user = password = NULL;
        } else if (streq(word, "login")) {
            user = next_word(&rest);
        } else if (streq(word, "password")) {
            password = next_word(&rest);
        }
        struct login index;
        FOR_EACH(url, urls)
            if (user && password && login_parse_host(*url, &index) &&
                strcasecmp(index.host.text, machine) == 0)
                add_index(logins, *url, user, password);
    }
}

static void add_publisher(struct logins *logins, char *variable) {
    bool is_twines = after_prefix(variable, "TWINE_");
    const char *user = is_twines ? "TWINE_USERNAME" : "UV_PUBLISH_USERNAME";
    const char *section = is_twines ? login_variable("TWINE_REPOSITORY") ?: "pypi" : "pypi";
    const char *url = login_variable(is_twines ? "TWINE_REPOSITORY_URL" : "UV_PUBLISH_URL");
    FOR_EACH(login, logins)
        if (!url && is_twines && login->section && streq(login->section, section))
            url = login->url;
    url = url ?: streq(section, "pypi") ? UPLOAD_URL : streq(section, "testpypi") ? TEST_UPLOAD_URL : NULL;
    if (url && login_variable(variable) &&
        login_add(logins, url,
                  (struct login){variable, .secret = login_variable(variable), .variable = variable}) &&
        login_variable(user) && !command_has_secret(login_variable(user)))
        strings_addf(&logins->settings, "%s=%s", user, login_variable(user));
}

int login_find_pypi(const struct login_preset *preset, struct logins *logins, struct error *error) {
    static const char *const variables[] = {
        "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS",    "UV_DEFAULT_INDEX",
        "UV_INDEX",      "UV_INDEX_URL",        "UV_EXTRA_INDEX_URL"};
    /* The first login for a host holds, so what overrides comes first. */
    static const char *const files[] = {"$PIP_CONFIG_FILE",
                                        "$VIRTUAL_ENV/pip.conf",
                                        "~/.config/pip/pip.conf",
                                        "~/.pip/pip.conf",
                                        "/etc/pip.conf",
                                        "/etc/xdg/pip/pip.conf",
                                        "$UV_CONFIG_FILE",
                                        "~/.config/uv/uv.toml",
                                        "/etc/uv/uv.toml",
                                        "$UV_CREDENTIALS_DIR/credentials.toml",
                                        "~/.local/share/uv/credentials/credentials.toml"};
    AUTO(strings_free) struct strings urls = {0};
    AUTO(buffer_free) struct buffer pypirc = {0};
    FOR_TABLE(name, variables)
        add_urls(logins, login_variable(*name) ?: "", &urls);
    FOR_TABLE(file, files)
        add_settings(logins, *file, &urls);
    add_netrc(logins, &urls);
    login_read_file(logins, "~/.pypirc", &pypirc);
    add_sections(logins, pypirc.data, true);
    for (const char *const *name = preset->variables; *name; name++)
        add_publisher(logins, (char *)*name);
    return 0;
}
