/* A client takes a conversation's permissions and directories from its transcript when it resumes that, also
 * outside the sandbox. So the names under which it would find them are overwritten. All offsets stay. */
#pragma once

#include "agents/whole/label.h"

#define BLANK_LETTER '_'

/* Fills each JSON string that is one of `words` with BLANK_LETTER, however it is escaped. `NAME:[` stands for
 * a member of that name whose value is a list, and `NAME:/` for one whose value is anything but a path in the
 * workspace. */
void blank_words(char *text, size_t size, const struct strings *words, const struct project_label *label);
