/* The user's files and commands, as the proxy uses them before it is confined. None may be the workspace's,
 * since a sandbox can write there. */
#pragma once

#include "proxy/proxy.h"

/* Makes the user's environment this process's, without what would lead a program into the transaction. */
void host_use_environment(struct proxy *proxy);
/* Wipes it, with the secrets in it that no rule names. */
void host_forget_environment(struct proxy *proxy);

/* Whether the path lies in the transaction, or is reached through a link there. It may start with "~/". */
bool host_is_workspaces(const struct proxy *proxy, const char *path);
/* The first word of shell text, or of a list of options, that names such a path. A new string, or NULL. */
char *host_find_workspace_word(const struct proxy *proxy, const char *text);
/* Appends the file. -EPERM if it is the workspace's. */
int host_read_file(const struct proxy *proxy, const char *path, struct buffer *bytes, size_t limit,
                   struct error *error);
/* Runs a program of the user's in "/", with the user's terminal if there is one. argv[0] is looked up on
 * PATH. `input` may be NULL. -ENOENT if there is no such program, and -ECHILD if it has failed. */
int host_run(const struct proxy *proxy, char *const *argv, const struct buffer *input, struct buffer *output,
             struct error *error);
