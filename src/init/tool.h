/* Ends one tool of an agent. Nothing marks where the client ends and its tool begins, so this goes by the
 * tree of processes. It is no security boundary, and need not be one: the forbidden call has not run. */
#pragma once

#include <sys/types.h>

/* Kills the tool that `thread` belongs to, with all that it has started. `client` is the command's first
 * process. If the thread is the client's own, that is the tool. */
void tool_kill(pid_t thread, pid_t client, const char *call);
