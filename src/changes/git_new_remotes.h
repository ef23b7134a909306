/* Records the remotes that a sandbox's changes would set: see policy/git_remotes.h. */
#pragma once

#include "changes/changes.h"

/* Due before they land. `state` is that directory, open. */
int git_record_new_remotes(int state, struct changes *changes, struct error *error);
