/* The rules that the credential proxy enforces: which secret is good for which host, and which requests a
 * host takes. None holds a secret's value. Each rule also allows its host. */
#pragma once

#include "base/codec.h"
#include "base/error.h"

#define CREDENTIALS_MAX_RULES 1000
#define REQUEST_GLOB_MAX 1024
/* The host of the rules for SSH and signing. It is the proxy itself, and is never looked up or dialled. */
#define GIT_SERVICE_HOST "git.specjail.invalid"

struct network_policy;

enum credential_kind {
    CREDENTIAL_SECRET,    /* `name` is the variable, and `detail` the file or command, if any */
    CREDENTIAL_GIT_FETCH, /* `name` is the repository's URL */
    CREDENTIAL_GIT_PUSH,  /* likewise, and `detail` is the glob of the branches, if any */
    CREDENTIAL_GIT_SIGN,
    CREDENTIAL_REQUEST, /* `name` is "*" or methods parted by commas, and `detail` the glob of the path */
    /* `name` is the file, and `detail` the rest of a rule of policy/login_files.h. */
    CREDENTIAL_LOGIN_FILE, /* the host gets its tokens */
    CREDENTIAL_REFRESH,    /* the host refreshes them */
    CREDENTIAL_LOGIN,      /* `name` is what --credential takes: see policy/logins.h */
    CREDENTIAL_REGO, /* the host is "*", and is not allowed by this: Rego judges the requests to all that are
                      */
};

enum secret_source {
    SECRET_FROM_VARIABLE, /* the host's, or one in the project's settings */
    SECRET_FROM_FILE,
    SECRET_FROM_COMMAND,
};

#define SECRET_FROM_WORD " from "
extern const char *const secret_source_words[];

/* An option that names several hosts makes a rule for each. */
struct credential_rule {
    enum credential_kind kind;
    char *host; /* a pattern */
    uint16_t port;
    char *name, *detail;
    enum secret_source source;
    bool is_alone; /* of a git grant: nothing else allows its host */
};

static inline bool credential_rule_is_git(const struct credential_rule *rule) {
    return rule->kind >= CREDENTIAL_GIT_FETCH && rule->kind <= CREDENTIAL_GIT_SIGN;
}

struct credential_rules {
    struct credential_rule *items;
    size_t count;
    enum {
        OTHER_TOKENS_REFUSE,
        OTHER_TOKENS_ALLOW
    } other_tokens;
    struct strings login_paths; /* of each --login-file, also of one that is absent */
    /* Only in the policy: a bit for each --credential, and why one has made no rule. */
    unsigned logins;
    char *missing_login;
};

/* Each takes what its flag takes. */
int credentials_add_secret(struct network_policy *policy, const char *text, struct error *error);
int credentials_add_request(struct network_policy *policy, const char *text, struct error *error);
/* Copies the rule, and allows its host. `host` is as the user wrote it, and may end in a port. */
int credentials_add(struct network_policy *policy, struct credential_rule rule, struct error *error);
/* For a gate that has rules on requests. It is due once all hosts are in, and may be repeated. */
void credentials_show_all_to_rego(struct network_policy *policy);
/* Whether the text of a --secret names a file or a command. */
bool secret_has_source(const char *text);

bool credential_rule_covers(const struct credential_rule *rule, const char *name, uint16_t port);
/* Whether the proxy ends TLS for that destination. */
bool credentials_intercept(const struct credential_rules *rules, const char *name, uint16_t port);
/* Whether two policies say the same about that destination. */
bool credentials_agree(const struct credential_rules *a, const struct credential_rules *b, const char *name,
                       uint16_t port);
/* The part of a host's pattern that every name matching it ends in. */
const char *pattern_domain(const char *pattern);
/* As the option that makes it, in a new string. */
char *credential_rule_text(const struct credential_rule *rule);

void code_credential_rules(struct codec *codec, struct credential_rules *rules);
void credential_rules_truncate(struct credential_rules *rules, size_t count);
void credential_rules_free(struct credential_rules *rules);
