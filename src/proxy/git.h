/* The git grants in the proxy: what they are made ready with, and the judging of a push, which is the same
 * for HTTPS (git_http.h) and SSH (git_session.h). specjail-run(1) says what they promise. */
#pragma once

#include "policy/git_url.h"
#include "proxy/git_protocol.h"
#include "proxy/proxy.h"

/* Each SSH repository has these commands in the runner, in this order. */
enum git_command {
    GIT_UPLOAD,
    GIT_UPLOAD_V2,
    GIT_RECEIVE
};

struct repository {
    struct git_url url;
    const char *text;     /* of the first grant's URL */
    struct strings globs; /* of its push grants; "" for the default */
    bool is_alone;        /* nothing else allows its host */
    char *authorization;  /* over HTTPS: the header's value, or NULL if the user has no login */
    uint32_t commands;    /* over SSH: the index of the first */
    char *head;           /* the ref of its default branch, or NULL */
    int64_t head_time;    /* when the server was last asked for that */
};

struct git {
    struct repository *items;
    size_t count;
    char *identity;  /* "Name <address>" if signing is granted, else NULL */
    uint32_t signer; /* the index of that command */
    struct helper runner;
    unsigned sessions;
};

/* git_setup.c. Before the confinement. Without a git grant it leaves `proxy->git` NULL. */
int git_prepare(struct proxy *proxy, struct error *error);

/* Fills in the repositories from the rules. */
void git_gather(struct git *git, const struct credential_rules *rules);
/* Or NULL. Over HTTPS the user's name makes no difference. */
struct repository *git_find(const struct git *git, const struct git_url *url);
/* The hint for a grant, as a new string. `glob` may be NULL. */
char *git_hint(bool is_push, const char *url, const char *glob);

/* Whether a push depends on the default branch, and what we know of that is too old. */
bool git_needs_head(const struct repository *repository);
/* Takes the start of an advertisement. False if it needs more, which it never does once that `has_ended`. */
bool git_learn_head(struct repository *repository, const struct buffer *start, bool has_ended);

/* True if it passes, and then it is in the log. Otherwise the refusal is. */
bool git_judge_push(const struct origin *origin, const struct repository *repository, struct git_push *push);
/* Takes some of the server's answer, and logs what that settles. */
void git_follow_push(const struct origin *origin, const struct repository *repository, struct git_push *push,
                     struct reader piece);
