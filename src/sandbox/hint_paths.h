/* Judges one path that a failed command has named: is the jail in its way, and what is the least that helps?
 */
#pragma once

#include "sandbox/hint_output.h"
#include "sandbox/sandbox.h"

/* Adds an event and returns true if the jail explains it. `spelled` is absolute, with its links unresolved.
 */
bool hint_for_path(struct sandbox *sandbox, const struct resolved *place, const char *spelled,
                   unsigned clues);
