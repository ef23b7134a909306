/* What the finders of logins share. All that they read is the user's own. */
#pragma once

#include "policy/logins.h"

int login_find_github(const struct login_preset *preset, struct logins *logins, struct error *error);
int login_find_npm(const struct login_preset *preset, struct logins *logins, struct error *error);
int login_find_pypi(const struct login_preset *preset, struct logins *logins, struct error *error);

/* NULL if it is unset or empty. */
char *login_variable(const char *name);
/* Whether the path lies in the roots, or is reached through a link there. */
bool login_is_workspaces(struct logins *logins, const char *path);

/* Copies it, for the host that `where` starts with after any "https://" or "//". A login in that URL is used
 * if `login` has no secret. NULL if the proxy cannot serve the host: an address, localhost or plain HTTP. */
struct login *login_add(struct logins *logins, const char *where, struct login login);
/* Gives a URL's host and port. False as above. */
bool login_parse_host(const char *where, struct login *login);
bool login_is_in_url(const char *url);

/* A setting of an INI, TOML or YAML file. All of it points into the text, which is cut up. */
struct login_line {
    char *rest;             /* the caller sets it to the text */
    const char *separators; /* of a key and its value */
    const char *comments;   /* the characters that end a value outside quotes */
    char *section;          /* without brackets */
    char *key, *value;      /* both NULL for the line that starts a section */
    size_t indent;
};
bool login_next_line(struct login_line *line);
