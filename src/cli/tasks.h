/* The subcommands, grouped by task, as --help and the manual list them. */
#pragma once

#include "cli/options.h"

/* NULL after the last task. */
const char *task_title(size_t task);
/* Counts through that task's subcommands. NULL at the end. */
const struct syntax *task_syntax(size_t task, size_t index);
