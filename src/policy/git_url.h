/* The address of a repository that a grant can name. It may come from a workspace, and becomes arguments of
 * the user's ssh, so only the plainest forms are taken. */
#pragma once

#include "policy/hostname.h"

#define GIT_URL_MAX 512

struct git_url {
    bool is_ssh;
    char user[64];               /* or "" */
    char host[HOSTNAME_MAX + 1]; /* for SSH as it was written, since it may be an alias */
    uint16_t port;               /* 0 if an SSH URL has none */
    char path[GIT_URL_MAX];      /* as git gives it to the server */
};

/* No message repeats the text, which may hold a password. */
int git_url_parse(const char *text, struct git_url *url, struct error *error);
/* Takes a password, or a token in the user's place, out of an https:// URL. */
void git_url_drop_login(char *text);
/* The length of a repository's path without a final "/" and ".git", which servers take as optional. */
size_t git_path_stem(const char *path);
