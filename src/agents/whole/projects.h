/* Claude Code's directory of projects, which a profile marks with `where {KEY}`. A conversation is ID.jsonl,
 * with a directory ID beside it, in a directory that is named after the client's own. /a/b-c and /a/b/c have
 * the same name, so only a transcript's first KEY tells whose it is. */
#pragma once

#include "base/buffer.h"

/* Adds a directory's name: a dash for each UTF-16 unit that is no letter or digit, and a hash in place of the
 * end of a long name. */
void project_add_name(struct buffer *out, const char *path);
bool project_has_name(const char *path, const char *name);
/* Whether the workspace, or a directory below it, could have that name. */
bool project_may_be_within(const char *workspace, const char *name);
/* Only for a confined helper. Returns the directory in which the conversation began that `name` is a part of,
 * as a new string; or NULL. `where` is {KEY}. */
char *project_of_conversation(int directory, const char *name, const char *where);
