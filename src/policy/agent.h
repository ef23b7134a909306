/* The section `agent` of a policy, which is a profile for `specjail agent`. specjail-agent(1) has its keys.
 */
#pragma once

#include "base/error.h"
#include "base/path.h"
#include "policy/credentials.h"

/* A private directory in the sandbox, with the socket on which a hook reaches the supervisor. */
#define AGENT_DIRECTORY "/.specjail-agent"
#define AGENT_DIRECTORY_NAME "agent"
#define AGENT_SOCKET "gate"

enum agent_place_kind {
    PLACE_SHOWN,       /* the host's; what is written there is thrown away */
    PLACE_PRIVATE,     /* a directory in specjail's state, which only this workspace's agents see */
    PLACE_TRANSCRIPTS, /* the host's; what is written there is copied out */
    PLACE_SETTINGS,    /* the host's; what is written there is held */
};

/* What may follow a path in a profile. */
struct agent_clauses {
    char *where; /* "" for none */
    struct strings saves, holds, without;
};

struct agent_place {
    enum agent_place_kind kind;
    char *path;           /* where the sandbox has it */
    struct resolved host; /* what it stands for, and the links on the way to `path` */
    struct agent_clauses clauses;
};

struct agent_places {
    struct agent_place *items;
    size_t count;
};

struct agent_profile {
    char *program, *login_hint;
    bool wraps_shell;
    struct strings arguments, logins, telemetry, homes;
    struct strings paths[PLACE_SETTINGS + 1]; /* by kind */

    /* `specjail agent` fills in the rest, once the policy has been worked out. */
    bool is_running;
    uint64_t turns; /* how often the client has turned to its provider */
    struct agent_places places;
    char *scripts;              /* the directory with the hook's shell prefix; or NULL */
    struct strings directories; /* the `homes`, canonical */
    struct strings searched;    /* the directories of settings, and where their links lead */
    struct {
        struct agent_cover {
            char *path, *text; /* a file in one of those, and its contents with placeholders */
            bool is_program;
        } * items;
        size_t count;
    } covers;
};

/* Returns the path as a new string, or NULL with a message. agent_clauses_free() is due whatever the result.
 */
char *agent_parse_path(const char *text, struct agent_clauses *clauses, struct error *error);
void agent_clauses_free(struct agent_clauses *clauses);
/* For the table of settings. */
int agent_check_path(const char *text, struct error *error);
int agent_check_home(const char *text, struct error *error);
int agent_check_login(const char *text, struct error *error);
int agent_check_host(const char *text, struct error *error);

/* Whether an event's detail starts with a host of `telemetry`. */
bool agent_is_telemetry(const struct agent_profile *agent, const char *detail);
/* Whether that HOST[:PORT] gets one of the client's logins. Without any, whether it gets a secret. */
bool agent_is_provider(const struct agent_profile *agent, const struct credential_rules *rules,
                       const char *host);
void agent_profile_free(struct agent_profile *agent);
