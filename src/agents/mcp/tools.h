/* The tools: from a model's arguments to calls of the control protocol, and back. */
#pragma once

#include "agents/mcp/replies.h"
#include "agents/mcp/session.h"

#define TOOL_GOES_ON 1

struct tool {
    const char *name;
    const char *schema;
    /* The task is due when the work is done. */
    int (*begin)(struct task *task, struct error *error);
    /* Or it gives TOOL_GOES_ON, and the task will be due again. -EPIPE if the sandbox has gone. */
    int (*finish)(struct task *task, struct tool_outcome *outcome, struct error *error);
    bool overlaps; /* with others of its kind */
};

const struct tool *tool_find(const char *name);
/* The list for `tools/list`, or NULL without memory. */
json_t *tools_describe(void);
/* Checks the arguments, which may be NULL, against the tool's schema and the server's config, and gives the
 * task's params. This is the only way by which a model's words reach the sandbox's supervisor. */
int tool_translate(const struct mcp_session *session, const struct tool *tool, json_t *arguments,
                   json_t **params, struct error *error);
