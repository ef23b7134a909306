/* Claude Code's shell prefix: a script of ours through which the client starts every shell. With it the hook
 * rewrites nothing, so the client's rules and prompts see the model's own text. The hook records the wrapped
 * command instead, and the script has it run. */
#pragma once

#include "agents/memory.h"

/* In the state directory. */
#define PREFIX_DIRECTORY "prefix-v1"
#define PREFIX_SECTION "env"
#define PREFIX_VARIABLE "CLAUDE_CODE_SHELL_PREFIX"
#define PREFIX_SESSION "CLAUDE_CODE_SESSION_ID"
/* Hands what the client gave the prefix on to the wrapped command. */
#define PREFIX_SCRIPT "SPECJAIL_CLIENT_SCRIPT"

/* The script for one settings file, as a new string. */
char *prefix_path(const struct state *state, const char *settings);
bool prefix_is_ours(const char *path);
/* `hook` is the installed command, without its guard. NULL leaves a script that jails nothing, and under
 * which a hook denies: a client that is still running goes on starting it. */
int prefix_write(const struct state *state, const char *path, const char *hook, struct error *error);
/* The same for opencode's shell. NULL removes it, since the plugin could not tell one that jails nothing. */
int prefix_write_shell(const struct state *state, const char *path, const char *hook, struct error *error);

/* In the hook: whether the client has started it through our script. */
bool prefix_is_in_force(void);
int prefix_record(const struct state *state, const char *text, const char *command);
/* Gives the wrapped command once. -ENOENT for a call that the hook has not seen. */
int prefix_take(const struct state *state, const char *text, struct buffer *command);
/* Where the session was started, which only hooks are told; or else `here`, from now on. A new string, or
 * NULL. */
char *prefix_project(const struct state *state, const char *here);

/* What the client gives its prefix: `SETUP eval 'TEXT' [< /dev/null] && pwd -P >| FILE`. */
struct client_script {
    char *setup, *text;
    char *directory_file; /* or NULL */
    bool has_no_input;
};
/* A script of any other form is all `text`. */
struct client_script client_script_split(const char *script);
void client_script_free(struct client_script *script);
