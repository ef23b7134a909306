#include "policy/login_sources.h"

#include <ctype.h>

#include "base/encoding.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/network.h"
#include "policy/places.h"

#define BLANKS " \t"
/* A larger file of logins or settings is passed over. */
#define MAX_FILE MIB

char *login_variable(const char *name) {
    char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool login_is_workspaces(struct logins *logins, const char *path) {
    AUTO(resolved_free) struct resolved place = {0};
    if (path_resolve(path, &place) == 0 && !path_below_any(place.path, logins->roots) &&
        !resolved_has_link_in(&place, logins->roots))
        return false;
    if (place.mode && !logins->passed_over)
        logins->passed_over = xstrdup(path);
    return true;
}

static char *expand(const char *pattern, const char *home) {
    const char *config = after_prefix(pattern, "~/.config/"),
               *data = after_prefix(pattern, "~/.local/share/");
    const char *moved =
        config || data ? absolute_variable(config ? "XDG_CONFIG_HOME" : "XDG_DATA_HOME") : NULL;
    return moved ? path_join(moved, config ?: data) : place_expand(pattern, home);
}

bool login_read_file(struct logins *logins, const char *pattern, struct buffer *text) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_FREE char *path = expand(pattern, logins->home);
    struct stat status;
    if (!path || stat(path, &status) < 0 || !S_ISREG(status.st_mode) || login_is_workspaces(logins, path) ||
        read_file(AT_FDCWD, path, &bytes, MAX_FILE) < 0)
        return false;
    logins->stamp = hash_bytes(logins->stamp, buffer_text(&bytes), bytes.size);
    return encoding_decode(&bytes, text) == 0 && !text->failed;
}

static char *copy_authority(const char *where) {
    const char *start = after_prefix(where, "https://") ?: after_prefix(where, "//") ?: where;
    return xstrndup(start, strcspn(start, "/?#"));
}

bool login_is_in_url(const char *url) {
    AUTO_FREE char *authority = copy_authority(url);
    return strchr(authority, '@');
}

bool login_parse_host(const char *where, struct login *login) {
    AUTO_FREE char *authority = copy_authority(where);
    const char *sign = strrchr(authority, '@'), *host = sign ? sign + 1 : authority;
    login->port = TLS_PORT;
    return !after_prefix(where, "http://") && !strchr(host, '*') &&
           pattern_parse(host, &login->host, &login->port, &(struct error){0}) == 0 &&
           !streq(login->host.text, "localhost");
}

static char *unescape(char *text) {
    char *out = text;
    for (const char *at = text; *at; at++) {
        bool is_escape = *at == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]);
        *out++ = (char)(is_escape ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : *at);
        at += is_escape ? 2 : 0;
    }
    *out = '\0';
    return text;
}

struct login *login_add(struct logins *logins, const char *where, struct login login) {
    AUTO_FREE char *authority = copy_authority(where);
    char *sign = strrchr(authority, '@'), *password = authority;
    if (!login_parse_host(where, &login))
        return NULL;
    if (sign && !login.secret) {
        *sign = '\0';
        login.user = unescape(strsep(&password, ":"));
        login.secret = password ? unescape(password) : "";
    }
    char **texts[] = {&login.name, &login.secret, &login.user, &login.variable, &login.url, &login.section};
    FOR_TABLE(text, texts)
        **text = **text ? xstrdup(**text) : NULL;
    struct login *added = LIST_ADD(logins);
    *added = login;
    return added;
}

static char *trim(char *text) {
    text += strspn(text, BLANKS);
    for (char *end = text + strlen(text); end > text && strchr(BLANKS, end[-1]);)
        *--end = '\0';
    return text;
}

static char *unquote(char *text, const char *comments) {
    text += strspn(text, BLANKS);
    char *closing = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
    *(closing ?: text + strcspn(text, comments)) = '\0';
    return closing ? text + 1 : trim(text);
}

bool login_next_line(struct login_line *line) {
    for (char *text; (text = strsep(&line->rest, "\r\n"));) {
        text += line->indent = strspn(text, BLANKS);
        line->key = line->value = NULL;
        if (*text == '[') {
            text += strspn(text, "[");
            line->section = trim(strsep(&text, "]"));
            return true;
        }
        char *key = strchr("#;", *text) ? NULL : strsep(&text, line->separators);
        if (key && text) {
            line->key = unquote(key, "");
            line->value = unquote(text, line->comments);
            return true;
        }
    }
    return false;
}
