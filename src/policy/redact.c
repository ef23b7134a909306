#include "policy/redact.h"

#include "policy/git_settings.h"

static bool has_secret_url(const char *text) {
    for (const char *url = text; (url = strstr(url, "//")); url += 2) {
        /* conda puts its token into the path. */
        const char *after_host = url + 2 + strcspn(url + 2, "/@ ");
        if (*after_host == '@' || after_prefix(after_host, "/t/"))
            return true;
    }
    return false;
}

static bool has_secret(const char *line, size_t length) {
    static const char *const words[] = {"_auth",  "token",  "password", "secret", "authident",
                                        "bearer", "passwd", "_key",     "apikey", "api-key"};
    AUTO_FREE char *copy = xstrndup(line, length);
    FOR_TABLE(word, words)
        if (strcasestr(copy, *word))
            return true;
    return has_secret_url(copy);
}

static bool is_kept(const struct git_setting *setting) {
    bool is_command = streq(setting->section, "alias") || streq(setting->section, "filter");
    if (is_command && (has_secret(setting->key, strlen(setting->key)) ||
                       has_secret(setting->value, strlen(setting->value))))
        return false;
    if (streq(setting->section, "includeif") && has_secret_url(setting->subsection ?: ""))
        return false;
    return git_setting_is_shown(setting);
}

bool redact_gitconfig(const char *text, struct buffer *out) {
    AUTO(gitconfig_free) struct gitconfig config = {0};
    bool dropped = gitconfig_parse(text, strlen(text), &config) < 0;
    FOR_EACH(setting, &config) {
        if (is_kept(setting))
            gitconfig_write(out, setting);
        else
            dropped = true;
    }
    return dropped;
}

static size_t line_length(const char *text) {
    size_t length = strcspn(text, "\r\n");
    return length + strspn(text + length, "\r\n");
}

/* npm's "key" is a client certificate's private key, for every registry or after the name of one. */
static bool sets_private_key(const char *line) {
    line = after_prefix(line, "\xef\xbb\xbf") ?: line;
    line += strspn(line, " \t");
    size_t length = strcspn(line, "= \t\r\n");
    return length >= 3 && after_prefix(line + length - 3, "key") &&
           (length == 3 || line[length - 4] == ':') && line[length + strspn(line + length, " \t")] == '=';
}

/* A value runs on to the end of TOML's triple quotes, and in YAML and INI over lines that are indented more.
 */
static const char *after_setting(const char *line) {
    static const char *const quotes[] = {"\"\"\"", "'''"};
    const char *end = line + line_length(line);
    FOR_TABLE(quote, quotes) {
        const char *opening = memmem(line, end - line, *quote, 3);
        if (!opening)
            continue;
        const char *closing = strstr(opening + 3, *quote) ?: strchr(opening, '\0');
        return closing + line_length(closing);
    }
    for (size_t indent = strspn(line, " \t"); strspn(end, " \t") > indent;)
        end += line_length(end);
    return end;
}

bool redact_tokens(const char *text, struct buffer *out) {
    bool dropped = false;
    while (*text) {
        size_t length = line_length(text);
        if (has_secret(text, length) || sets_private_key(text)) {
            dropped = true;
            text = after_setting(text);
        } else {
            buffer_add(out, text, length);
            text += length;
        }
    }
    return dropped;
}
