/* The rules for logins that programs keep in JSON files. specjail-agent(1) has their syntax. */
#pragma once

#include "base/json.h"
#include "policy/credentials.h"
#include "policy/hostname.h"

#define LOGIN_FILE_MAX (16 * MIB)

/* All that follows the file in a rule. */
struct login_terms {
    char *entry;    /* a member of the top-level object, or NULL */
    char *variable; /* unless NULL, the command gets this and no copy */
    char *refresh;  /* HOST/PATH, or NULL */
    struct strings hosts;
    struct strings never; /* each is HOST/GLOB */
    struct strings lock_directories, lock_files;
};

int login_terms_parse(const char *text, struct login_terms *terms, struct error *error);
void login_terms_free(struct login_terms *terms);
/* Splits a HOST[:PORT]/PATH. Returns the path, or NULL if the text is something else. */
const char *login_endpoint(const char *text, struct hostname *host, uint16_t *port);

/* Takes what --login-file takes. If the file or its entry is absent, the path is only masked. */
int login_files_add(struct network_policy *policy, const char *text, struct error *error);
/* Whether any of the files has a login. */
bool login_files_exist(const struct credential_rules *rules);
