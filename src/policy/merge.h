/* Working a policy out from its statements: their order, the system's locks, and what an untrusted file may
 * do. Of the host it looks only at what the default limits depend on. */
#pragma once

#include "policy/settings.h"

/* Replaces every setting with what `policy->sources` yields, and records each statement's fate. */
int policy_merge(struct policy *policy, struct error *error);

/* Refuses what a lock would not let the flag of `key` say, for a value that comes after the merge. */
int policy_check_lock(const struct policy *policy, const char *key, const char *text, struct error *error);

/* A statement's text as it is applied: a file's relative path starts at the workspace. */
char *statement_value(const struct statement *statement, const struct policy_sources *sources);
/* The value of a switch, a choice or a number. A NULL statement gives the built-in one. */
uint64_t statement_number(const struct setting *setting, const struct statement *statement);
enum source statement_source(const struct statement *statement);
/* "FILE:LINE", or the flag. */
struct origin {
    char text[PATH_MAX + 16];
};
struct origin statement_origin(const struct statement *statement);
/* If `result` is a failure and a file gave `key` this value, puts that file and line before the message. */
int policy_blame(const struct policy *policy, const char *key, const char *value, int result,
                 struct error *error);
/* The last step of that, and the only one for a policy that has no file: adds what follows from the rest. */
int policy_finish(struct policy *policy, struct error *error);
