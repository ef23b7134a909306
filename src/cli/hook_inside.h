/* The hook in a sandbox of `specjail agent`. Every call is jailed there already, so it only tells the
 * supervisor outside, which has the gate judge a shell call. */
#pragma once

#include "agents/clients.h"
#include "cli/commands.h"

bool hook_is_inside(void);
/* Reads a tool call, and appends the client's answer. */
int hook_inside_answer(const struct arguments *arguments, const struct agent *client, struct buffer *out,
                       struct error *error);
void hook_inside_end_call(void);
/* For `--shell`: it becomes the shell, or fails. */
int hook_inside_run(const struct agent *client, const char *whole, struct error *error);
