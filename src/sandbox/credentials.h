/* Gets from the credential proxy what a sandbox needs to use it: placeholders, and the files and variables
 * that make programs trust its authority. Each function does nothing for a policy without its rules. */
#pragma once

#include "sandbox/sandbox.h"

/* Before anything is logged or run: refuses a command into whose words the shell has put a secret. */
int credentials_check_command(const struct policy *policy, const struct strings *argv, struct error *error);
/* After the search for the project's secrets, and before the jail is planned. */
int credentials_open(struct sandbox *sandbox, struct error *error);
void credentials_set_variables(const struct sandbox *sandbox, struct strings *environment);
void credentials_close(struct sandbox *sandbox);
/* Returns a file with the proxy's struct proxy_setup. */
int credentials_write_setup(const struct sandbox *sandbox, uint64_t *fingerprint);
