#include "policy/git_url.h"

#include <stdio.h>

#include "policy/network.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define MAX_HTTPS_USER 19 /* a longer one may be a token */

static bool is_plain(const char *text, const char *letters) {
    return *text && *text != '-' && !text[strspn(text, letters)];
}

void git_url_drop_login(char *text) {
    char *login = (char *)after_prefix(text, "https://");
    char *sign = login ? memrchr(login, '@', strcspn(login, "/")) : NULL;
    if (sign && (sign - login > MAX_HTTPS_USER || login + strspn(login, NAME_LETTERS) != sign))
        memmove(login, sign + 1, strlen(sign + 1) + 1);
}

size_t git_path_stem(const char *path) {
    size_t size = strlen(path);
    while (size && path[size - 1] == '/')
        size--;
    size -= size > 4 && strncmp(path + size - 4, ".git", 4) == 0 ? 4 : 0;
    return size - (size && path[size - 1] == '/');
}

static int parse_authority(char *text, struct git_url *url, struct error *error) {
    struct hostname name;
    const char *user = strchr(text, '@') ? strsep(&text, "@") : NULL, *host = strsep(&text, ":");
    if (user && (!is_plain(user, NAME_LETTERS) || strlen(user) > (url->is_ssh ? 63 : MAX_HTTPS_USER)))
        return refuse(error, "a repository's URL can have a plain user name, but no password or token");
    if (url->is_ssh ? !is_plain(host, NAME_LETTERS) || strlen(host) > HOSTNAME_MAX
                    : !hostname_canonical(host, strlen(host), &name))
        return refuse(error, "a repository's URL needs a plain host name");
    if (text && parse_port(text, &url->port, error) < 0)
        return refuse(error, "a repository's URL can have only a port after its host");
    snprintf(url->user, sizeof url->user, "%s", user ?: "");
    snprintf(url->host, sizeof url->host, "%s", url->is_ssh ? host : name.text);
    return 0;
}

int git_url_parse(const char *text, struct git_url *url, struct error *error) {
    const char *secure = after_prefix(text, "https://");
    const char *rest = secure ?: after_prefix(text, "ssh://") ?: after_prefix(text, "git+ssh://") ?: text;
    size_t length = strcspn(rest, rest == text ? ":/" : "/");
    *url = (struct git_url){!secure, .port = secure ? TLS_PORT : 0};
    if (strlen(text) >= GIT_URL_MAX)
        return refuse(error, "a repository's URL can have at most %d bytes", GIT_URL_MAX - 1);
    if (rest == text && (text[length] != ':' || strstr(text, "://") || strstr(text, "::")))
        return refuse(error, "only https://HOST/PATH, ssh://HOST/PATH and [USER@]HOST:PATH can be granted");
    AUTO_FREE char *authority = xstrndup(rest, length);
    TRY(parse_authority(authority, url, error));
    const char *path = rest + length + (rest == text);
    path += url->is_ssh && after_prefix(path, "/~");
    AUTO_FREE char *closed = xasprintf("/%s/", path);
    if (!is_plain(path, secure ? NAME_LETTERS "/~+@%" : NAME_LETTERS "/~+@") || !git_path_stem(path) ||
        strstr(path, "//") || strstr(closed, "/../") || strstr(closed, "/./"))
        return refuse(error, "a repository's path must have only letters, digits and ._-/~+@, and no '..'");
    snprintf(url->path, sizeof url->path, "%s", path);
    return 0;
}
