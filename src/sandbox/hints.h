/* Says what to ask for when the jail is why a command failed. */
#pragma once

#include "sandbox/hint_output.h"
#include "sandbox/sandbox.h"

/* How the detail of one of these events starts. */
#define HINT_CANNOT_SIGN "git cannot sign"

/* Static text, or NULL. */
const char *hint_for_refusal(const struct refusal *refusal);

/* Adds one event at most, for the last thing in a failed command's error output that the jail explains. */
void hints_explain(struct sandbox *sandbox, const struct strings *argv, const char *output, size_t size);

/* Appends a path with "~" for the home, and fit for a shell. */
void hints_add_path(struct buffer *out, const struct sandbox *sandbox, const char *path);

/* Appends the command that grants options to this workspace, for a user who is in it. */
void hints_add_allow(struct buffer *out, const char *workspace, const struct places *places);

/* Whether a directory holds much that has nothing to do with one file in it. */
bool hints_is_wide(const struct sandbox *sandbox, const char *directory);
/* Adds an event if the jail is in the way of this path. `spelled` has its links unresolved. */
bool hints_explain_place(struct sandbox *sandbox, const struct resolved *place, const char *spelled,
                         unsigned clues);

/* Mends the hints of refusals that an option would not cure, or that need no cure. `argv` may be NULL. */
void hints_review_refusals(struct sandbox *sandbox, const struct strings *argv);
/* Whether only a browser looks that name up, and unasked. */
bool hints_is_browsers_own(const char *name);
/* A lookup has no port. Mends the hint for a name that was meant for SSH or plain HTTP. */
bool hints_explain_protocol(struct sandbox *sandbox, const char *name, bool is_ssh);
/* For CAUSE_GIT_URL and CAUSE_GIT_HOST. */
bool hints_explain_git(struct sandbox *sandbox, const struct cause *cause);
/* Adds an event if the host listens on that port of its loopback. */
bool hints_explain_port(struct sandbox *sandbox, const char *number);
/* Adds an event if the user has a login of that enum login_kind, and the policy does not use it. */
bool hints_explain_login(struct sandbox *sandbox, unsigned kind, bool needs_index);
/* Adds the event for a variable that only the host has. */
void hints_explain_unset(struct sandbox *sandbox, const char *name);
/* Adds the event for a cause that has no text, if it holds. */
bool hints_explain_fixed(struct sandbox *sandbox, enum cause_kind kind);
