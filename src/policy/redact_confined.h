/* For a file of settings that lies in a root or an image, and so is hostile: the roles "redact" and
 * "git-paths". */
#pragma once

#include "base/helper.h"
#include "policy/redact.h"

struct named_paths;

/* Returns 1 if what it has appended differs from `text`, else 0. */
int redact_confined(redactor *redact, const char *text, struct buffer *out);
/* As named_paths_of_git(), from the file's text. */
int named_paths_confined(const char *text, const char *spelled, struct named_paths *named);

helper_function redact_main, named_paths_main;
