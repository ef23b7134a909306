/* The options, whose tables are behind the parser, --help, the man pages and the completions. */
#pragma once

#include "policy/settings.h"

enum command {
    CMD_NONE,
    CMD_RUN,
    CMD_LIST,
    CMD_DIFF,
    CMD_COMMIT,
    CMD_DISCARD,
    CMD_REVIEW,
    CMD_UNDO,
    CMD_REDO,
    CMD_LOG,
    CMD_DOCTOR,
    CMD_SETUP_EBPF,
    CMD_RESILIENCE,
    CMD_SETUP_MICROVM,
    CMD_OPEN,
    CMD_EXEC,
    CMD_LEARN,
    CMD_COMPILE,
    CMD_CHECK,
    CMD_EXPORT,
    CMD_SHOW,
    CMD_TRUST,
    CMD_SCHEMA,
    CMD_INSTALL,
    CMD_UNINSTALL,
    CMD_HOOK,
    CMD_HOOK_RUN,
    CMD_BATCH,
    CMD_ALLOW,
    CMD_CHECKPOINTS, /* checkpoint, rollback and fork */
    CMD_MCP,
    CMD_RACE,
    CMD_SERVE,
    CMD_SYNC,
    CMD_STOP,
    CMD_PRUNE,
    CMD_AGENT,
    CMD_IMAGE_PULL,
    CMD_IMAGE_LIST,
    CMD_IMAGE_REMOVE,
    CMD_IMAGE_SAVE,
};

/* Those that work out a sandbox's policy, and take the options for it. All but `allow` also take --policy. */
#define POLICY_FILE_COMMANDS                                                                                 \
    CMD_HOOK, CMD_HOOK_RUN, CMD_RUN, CMD_MCP, CMD_OPEN, CMD_RACE, CMD_CHECK, CMD_EXPORT, CMD_SHOW,           \
        CMD_LEARN, CMD_COMPILE, CMD_RESILIENCE, CMD_INSTALL, CMD_BATCH, CMD_AGENT
#define POLICY_COMMANDS CMD_ALLOW, POLICY_FILE_COMMANDS
/* Those that take a program to run, whose first word ends the options. */
#define PROGRAM_COMMANDS CMD_RUN, CMD_EXEC, CMD_CHECK, CMD_LEARN

/* A list of subcommands, which ends in CMD_NONE. */
#define FOR(...) ((const enum command[]){__VA_ARGS__, CMD_NONE})
bool command_in(enum command command, const enum command *list);

struct syntax {
    const char *name;
    enum command command;
    const char *usage, *summary;
    size_t least, most; /* operands */
    const char *remarks;
};

struct option {
    const char *name;
    const char *value;            /* its name in the help; NULL for a switch */
    const enum command *commands; /* NULL for all; a setting has its own rule */
    size_t offset;
    enum setting_kind kind;
    const char *help;
    char letter;
    const char *const *choices;
    int (*parse)(const char *text, uint64_t *number, struct error *error);
    const char *implied; /* the value, if it may be left out */
    const struct setting *setting;
};

/* The texts point into argv. */
struct arguments {
    struct policy policy;
    const char *shell_text, *report, *root, *cgroup, *user, *cwd, *connect, *name, *target, *check,
        *conversation;
    const char *to;
    struct strings operands, kernel, candidates;
    struct strings sandbox_words; /* the options that the subcommand hands on to another specjail */
    int profile, fault, pick;     /* indexes into their choices */
    uint64_t jobs, deadline, last, idle_timeout, owner_fd, job_fd, older_than;
    bool project, dry_run, no_rewrite, rewrite, sdk, after_tool, prefix, recorded, auto_approve,
        allow_violation;
    bool cilium, revoke, json, quiet, force, merge, no_undo, stat, all, remove, renew, yes, help;
};

/* `words` ends in NULL. */
int options_parse(const struct syntax *syntax, char **words, struct arguments *arguments,
                  struct error *error);
void options_describe(const struct syntax *syntax, struct buffer *out);
void arguments_free(struct arguments *arguments);
/* Whether the command line itself has the flag of that setting. */
bool flag_is_given(const struct arguments *arguments, const char *flag);
/* A setting's path as a new string that does not depend on the current directory, or NULL with errno set.
 * Links stay in it, so that each run checks anew where they lead. */
char *anchor_path(const char *path, bool expands_tilde);

/* Goes through the options that a subcommand's help shows. `*index` starts at 0. False at the end. */
bool options_next(enum command command, size_t *index, struct option *option);

/* The grammar of a command line, for the parser and the completions. */
struct option_scanner {
    enum command command;
    char **next;
    size_t operands;
    bool options_ended;
};

struct argument {
    enum {
        ARGUMENT_OPERAND,
        ARGUMENT_DASHES,
        ARGUMENT_OPTION,
        ARGUMENT_UNKNOWN
    } kind;
    const char *word;
    struct option option;
    const char *value; /* in the same word, as in --memory=1G or -n5, or in the next; NULL for none */
};

/* `*scanner->next` must not be NULL. */
struct argument options_scan(struct option_scanner *scanner);
