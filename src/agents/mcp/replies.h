/* What goes back to the client, cut down to what a model can use. */
#pragma once

#include "api/rpc.h"

/* A tool's result while it is being made. */
struct tool_outcome {
    json_t *fields;
    json_t *notes; /* plain sentences: what happened, and what to do about it */
    bool is_error;
};

void outcome_free(struct tool_outcome *outcome);
int outcome_note(struct tool_outcome *outcome, const char *format, ...) PRINTF(2, 3);
/* These set the member of that name from an answer of the control protocol, and note what they leave out. */
int outcome_set_changes(struct tool_outcome *outcome, const json_t *answer, size_t most);
int outcome_set_events(struct tool_outcome *outcome, const json_t *answer);

/* The head and tail of a string, of `limit` bytes together, around a line that says how much is missing. NULL
 * counts as empty. */
json_t *trimmed(const json_t *text, size_t limit);
/* The first events of an answer, with the fatal ones before all others. */
json_t *trimmed_events(const json_t *answer, size_t most);
/* Whether the answer says that this member of it is incomplete. */
bool is_truncated(const json_t *answer, const char *key);

/* Results of `tools/call`. Like all here that give JSON, they give a new reference, or NULL without memory.
 */
json_t *reply_outcome(const struct tool_outcome *outcome);
json_t *reply_failure(const char *message);
json_t *reply_identity(void);
/* As rpc_answer(), with the members that a modern result must have. */
void reply_send(struct rpc_call *request, bool is_modern, json_t *result);
