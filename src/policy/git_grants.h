/* Turns --git-fetch, --git-push and --git-sign into rules of the credential proxy. */
#pragma once

#include "policy/policy.h"

/* What their values must look like. */
int git_check_fetch(const char *text, struct error *error);
int git_check_push(const char *text, struct error *error);

/* Appends the grant with each URL that it stands for: itself, or else what the workspace's remote of that
 * name has for `use`, which is "fetch" or "push". -ENOENT if there is no such remote, and -EPERM if a sandbox
 * has set it or it cannot be served. */
int git_grant_pin(const char *workspace, int state, const char *use, const char *text, struct strings *pinned,
                  struct error *error);

/* Due once the rest of the network's policy is in. A remote that cannot be granted is left out, since a hook
 * or a user's file names it for every workspace. */
int git_grants_resolve(struct policy *policy, struct error *error);
/* Where a flag names such a remote for one run, that is an error. */
int git_grants_check_flags(const struct policy *policy, struct error *error);
