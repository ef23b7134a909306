/* What the proxy knows of the JSON in which programs keep their logins. */
#pragma once

#include "base/jsonc.h"

enum token_role {
    TOKEN_ACCESS,
    TOKEN_REFRESH,
    TOKEN_ID,
    TOKEN_KEY, /* such as an API key, which no refresh changes */
    TOKEN_NONE
};

/* What a token endpoint has given. A text that it has left out is "". */
struct token_grant {
    char *tokens[TOKEN_KEY];
    char *scope;
    int64_t lifetime; /* in seconds, or 0 */
};
void token_grant_free(struct token_grant *grant);

/* One login in a file. All of it is borrowed. */
struct token_entry {
    json_t *object;
    const char *name; /* of `object` in the top-level one, or NULL if it is that */
    const char *only; /* unless NULL, the one member of `object` that belongs to the login */
};

/* Goes by a member's name. */
enum token_role token_role_of(const char *name);
/* `wanted` is a rule's entry, or NULL. -ENOENT if the file lacks it, and -EINVAL if several could be meant.
 */
int token_entry_find(json_t *root, const char *wanted, struct token_entry *entry);
/* The token of that role, or "". */
const char *token_entry_get(const struct token_entry *entry, enum token_role role);
/* The seconds for which the access token is still good, or TOKEN_LIFETIME_UNKNOWN. */
int64_t token_entry_lifetime(const struct token_entry *entry);
#define TOKEN_LIFETIME_UNKNOWN INT64_MAX
#define TOKEN_USUAL_LIFETIME 3600
/* Changes the text of only those members that the grant is about. */
int token_file_update(struct jsonc *file, const char *wanted, const struct token_grant *grant);

/* A placeholder is the token's public start, the mark of its place in the file, and the version of its value.
 */
struct token_mark {
    char text[17];
};
struct token_mark token_mark_of(const char *path, const char *entry, const char *member);
#define TOKEN_VERSION_SIZE 8
/* A new string. A JWT keeps its header and its claims. */
char *token_placeholder(struct token_mark mark, enum token_role role, const char *value);
/* Where the part starts that is secret: a JWT's signature, or else the whole. */
size_t token_secret_start(const char *value);
/* Puts a placeholder in the place of each token of the file, whether a rule binds it or not. */
void token_file_hide(json_t *root, const char *path);
/* Whether a member at any depth has the name of a token, and a text for its value. */
bool token_fields_in(json_t *value);
