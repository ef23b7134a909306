/* Gets the value of each secret that a rule names, and chooses its placeholder. */
#pragma once

#include "proxy/proxy.h"

/* A shorter one would be found by chance in responses, and replaced. */
#define SECRET_MIN 6
#define SECRET_MAX (16 * KIB)

/* Before the confinement: from the host's variables, files and commands. */
int secrets_read_sources(struct proxy *proxy, struct error *error);
/* After it: from the project's settings, which are hostile. Then every rule must have its secret. */
int secrets_bind_project(struct proxy *proxy, struct error *error);

/* Refuses shell text that names a file of the workspace. */
int secrets_check_command(const struct proxy *proxy, const char *command, struct error *error);

/* Whether a header can hold it, and it is within those sizes. */
int secret_check_value(const char *value, struct error *error);
/* Checks the value, and copies all of the binding. Without a placeholder it gets one, which follows from its
 * name and is the same in every run. The result is valid until the next call. */
int secrets_bind(struct proxy *proxy, struct binding wanted, const struct binding **made,
                 struct error *error);
