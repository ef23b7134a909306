/* A sandbox's handle, and its connections. Each call has a connection and a loop to itself, so threads share
 * nothing but the list of the idle ones, and the owner's connection, which only fetches more. Functions give
 * a negative errno, for code_of() to translate. */
#pragma once

#include "api/client.h"
#include "specjail.h"

/* A `program` that is NULL is looked for. -ENOEXEC if it cannot be found or started. */
int handle_open(const char *program, const struct strings *options, specjail_sandbox **sandbox,
                struct error *error);
int handle_fork(specjail_sandbox *origin, specjail_sandbox **fork, struct error *error);
void handle_close(specjail_sandbox *sandbox);

/* Makes the call and waits for it. -EPIPE if the sandbox has ended, -EINVAL if the request is at fault. */
int handle_call(specjail_sandbox *sandbox, const char *method, json_t *params, struct client_call *call,
                struct error *error);
