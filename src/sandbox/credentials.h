/* Gets from the credential proxy what a sandbox needs to use it: placeholders, and the files and variables
 * that make programs trust its authority. Each function does nothing for a policy without its rules. */
#pragma once

#include "sandbox/sandbox.h"

/* A name in the scratch directory, for what the sandbox has as SUPPLIED_DIRECTORY. */
#define SUPPLIED "supplied"
/* A name there. It has what a git grant needs that came after the start. */
#define SUPPLIED_GITCONFIG "gitconfig"

/* Before anything is logged or run: refuses a command into whose words the shell has put a secret. */
int credentials_check_command(const struct policy *policy, const struct strings *argv, struct error *error);
/* After the search for the project's secrets, and before the jail is planned. */
int credentials_open(struct sandbox *sandbox, struct error *error);
/* Starts `proxy` with the policy's rules, unless it has those. */
int credentials_ask(struct sandbox *sandbox, struct credential_proxy *proxy, struct proxy_supply *supply,
                    struct error *error);
/* Whether a proxy runs, and no source of a secret could ask at the terminal if it were started again. */
bool credentials_can_renew(const struct sandbox *sandbox);
/* After a change of the policy's rules: gives new connections to a new proxy, and the old one to the caller.
 * No variable can change, so the files are written over in place. After a failure the old proxy still serves.
 */
int credentials_renew(struct sandbox *sandbox, struct credential_proxy *old, struct error *error);
void credentials_set_variables(const struct sandbox *sandbox, struct strings *environment);
void credentials_close(struct sandbox *sandbox);
/* Returns a file with the proxy's struct proxy_setup. */
int credentials_write_setup(const struct sandbox *sandbox, uint64_t *fingerprint);
