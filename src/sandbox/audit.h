/* The audit log: JSON Lines in the state directory, bounded in size. It holds names of environment variables,
 * never their values, and none of a command's output. docs/formats.md describes the records. */
#pragma once

#include "sandbox/run.h"

#define AUDIT_VERSION 1

/* What a run was: its time, workspace, command and ending. NULL without memory. */
json_t *audit_describe(const struct run *run, const struct result *result);

/* `action` is "run", or for a long-lived sandbox "open" or "exec". */
int audit_command(const struct run *run, const struct result *result, const char *action);
static inline int audit_run(const struct run *run) {
    return audit_command(run, &run->result, "run");
}
/* For one step of `specjail agent`, which has an ID of its own. `changes` has that member and `change_count`.
 */
int audit_step(const struct run *run, const struct result *result, const char *id, json_t *changes);
/* Due before any command, so that no kill can keep it out of the log. */
int audit_unmask(const struct run *run, struct error *error);
/* The owner is the sandbox. */
push_recorder audit_push;
/* For those that went through the credential proxy, and are in no command's record. */
int audit_requests(const struct sandbox *sandbox, json_t *fields);
/* For "commit", "undo", "redo" and "discard". `workspace` may be NULL. The conversation is that of the kept
 * run, or else of the history's entry. */
int audit_action(const struct state *state, const char *action, const char *id, const char *workspace,
                 const char *result, size_t changes);
/* The same for a caller that knows the conversation, which is NULL or "" if there is none. */
int audit_action_in(const char *conversation, const struct state *state, const char *action, const char *id,
                    const char *workspace, const char *result, size_t changes);
/* What the user said in `specjail review` about a destination that run `id` was refused. */
int audit_answer(const struct state *state, const char *id, const char *workspace, const char *host,
                 const char *answer);

/* Appends the whole log, oldest first. */
int audit_read(const struct state *state, struct buffer *lines);
