/* --credential: finds the logins that the user has already, in variables and in the tools' own files. The
 * supervisor takes their hosts for its rules, and the credential proxy their values. */
#pragma once

#include "base/buffer.h"
#include "policy/credentials.h"
#include "policy/hostname.h"

/* After the name of a login up to LOGIN_PYPI. Without it, those only read. */
#define LOGIN_WRITES ":write"

struct policy;

enum login_kind {
    LOGIN_GITHUB,
    LOGIN_NPM,
    LOGIN_PYPI,
    LOGIN_ANTHROPIC,
    LOGIN_OPENAI,
    LOGIN_GEMINI,
    LOGIN_KINDS
};

/* One secret, for one host. Each text but `name` may be NULL. */
struct login {
    char *name; /* for messages; the placeholder follows from it too */
    struct hostname host;
    uint16_t port;
    char *secret;   /* NULL if it is in gh's keyring */
    char *user;     /* if the secret is a password */
    char *variable; /* that gets the placeholder */
    char *url;      /* of a registry, without the login; for npm, without the scheme */
    char *section;  /* in ~/.pypirc */
};

struct logins {
    struct login *items;
    size_t count;
    const char *home;
    const struct strings *roots; /* no file is read there */
    struct strings settings;     /* NAME=VALUE that go with them, and hold no secret */
    struct strings downloads;    /* the hosts that theirs redirect to */
    char *passed_over;           /* a file that lies in `roots` */
    uint64_t stamp;              /* a hash of the files that were read */
};

struct login_preset {
    const char *name;
    int (*find)(const struct login_preset *preset, struct logins *logins, struct error *error);
    const char *advice;       /* how to get a login */
    const char *variables[5]; /* that hold its secrets; these lists end in NULL */
    /* Of a model's provider: its host, the variables that name another, and those that choose an account. */
    const char *host, *base_urls[3], *settings[3];
};
extern const struct login_preset login_presets[LOGIN_KINDS];

/* Takes what the flag takes. logins_resolve() then makes the rules. */
int logins_ask(struct network_policy *policy, const char *text, struct error *error);
/* Appends the places that a sandbox can write. */
void logins_list_roots(const struct policy *policy, const char *home, struct strings *roots);
/* A login that is missing is no failure here, since a policy is also read where nothing is run. */
int logins_resolve(struct policy *policy, struct error *error);
/* Fails if one was missing. */
int logins_check(const struct credential_rules *rules, struct error *error);
bool login_rule_is(const struct credential_rule *rule, enum login_kind kind);
bool logins_include(const struct credential_rules *rules, enum login_kind kind);
/* A hash that changes with each login that the rules use. */
uint64_t logins_fingerprint(const struct credential_rules *rules, const char *home,
                            const struct strings *roots);

/* The caller sets `home` and `roots`. Without any login it fails, and says how to get one. */
int logins_find(enum login_kind kind, struct logins *logins, struct error *error);
void logins_free(struct logins *logins);

/* The npm settings of the user's, as a new string. */
char *login_npmrc_path(struct logins *logins);
/* Appends a file of the user's as UTF-8. `pattern` is as in policy/tables.h. False if there is none. */
bool login_read_file(struct logins *logins, const char *pattern, struct buffer *text);
