/* What the files and the flags said, kept so that a policy can be worked out again and explained. */
#pragma once

#include "base/helper.h"
#include "base/json.h"

#define SYSTEM_POLICY "/etc/specjail/policy.yaml"
#define POLICY_MAX_STATEMENTS 10000
#define POLICY_MAX_TARGETS 100 /* in one file */

/* In the order in which they apply. A target's settings come just before the flags. */
enum source {
    SOURCE_SYSTEM,
    SOURCE_USER,
    SOURCE_WORKSPACE,
    SOURCE_GRANT,  /* specjail allow */
    SOURCE_OPTION, /* --policy */
    SOURCE_TARGET,
    SOURCE_FLAG
};

struct policy_file {
    char *path;
    struct buffer bytes; /* read once: these are what is hashed, parsed and evaluated */
    enum source source;
    bool is_named;   /* by another file of the same source */
    bool is_trusted; /* if not, it can only tighten */
    size_t target_count;
    struct strings rules; /* of a Cilium policy, for network_add_rule() */
};

struct policy_files {
    struct policy_file **items;
    size_t count;
};

/* One value for one setting. */
struct statement {
    const struct setting *setting;
    char *text;
    const struct policy_file *file; /* NULL for a flag */
    unsigned line;
    char *target;              /* NULL outside one */
    struct policy_file *named; /* what `text` names, once it has been read */
    enum {
        STATEMENT_IDLE, /* overridden, or of another target */
        STATEMENT_IN_FORCE,
        STATEMENT_LEFT_OUT /* it would loosen the policy, and its file is not trusted */
    } fate;
    /* For a switch or a choice: what trusted sources had said before it, or -1 if they had said nothing. */
    int displaced;
};

struct policy_target {
    char *name;
    char *run; /* shell text; NULL if it has only settings */
    const struct policy_file *file;
    unsigned line;
    bool is_left_out; /* its file is not trusted, and another has that name */
};

struct policy_sources {
    struct strings given; /* to --policy */
    struct policy_files files;
    struct {
        struct statement *items;
        size_t count;
    } statements;
    struct {
        struct policy_target *items;
        size_t count;
    } targets;
    struct strings locks; /* keys and sections */
    char *workspace;      /* what relative paths in files start from */
    int state;            /* that directory, borrowed; not positive if there is none */
    const struct policy_target *chosen;
    const char *distrust;   /* why the workspace's file is not trusted, and what to do */
    struct strings stores;  /* git object stores outside the workspace that the user trusts it with */
    struct strings skipped; /* a sentence on each file that was passed over */
    /* Of a hooked call: where the client starts its hooks, and the files that it takes variables from. */
    char *client_directory;
    struct strings client_files;
};

/* Appends an empty file. */
struct policy_file *sources_add_file(struct policy_sources *sources, const char *path, enum source source);
/* Adds a file's statements, targets, locks and rules. Only the system's and the user's own policy file are
 * parsed in this process, and all others in the `yaml` helper. */
int sources_parse_file(struct policy_sources *sources, struct policy_file *file, struct error *error);
/* Its second half, which takes the entries of policy/file.h. */
int sources_take_entries(struct policy_sources *sources, struct policy_file *file, struct reader entries,
                         struct error *error);
/* Appends a copy that owns its strings. */
void sources_add_statement(struct policy_sources *sources, struct statement statement);
/* The definition that counts, or NULL. */
const struct policy_target *sources_find_target(const struct policy_sources *sources, const char *name);
/* The workspace's specjail.yaml, or NULL. */
struct policy_file *sources_workspace_file(const struct policy_sources *sources);
/* The files that were read, in the order in which they apply: `path`, `source` and `trusted`. */
json_t *sources_list_files(const struct policy_sources *sources, bool with_named);
void sources_free(struct policy_sources *sources);
