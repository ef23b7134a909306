/* Finds the files that a plan would take from under a program on the host. Such a program would go on with
 * the old inode, and all that it wrote from then on would be lost. */
#pragma once

#include "changes/changes.h"
#include "changes/objections.h"

/* Each such file is a conflict, and so is any change to a database whose side files are in use or were
 * changed on the host. But one to which the run only appended becomes ACTION_APPEND, and a cache is left
 * alone. */
int in_use_check(struct changes *changes, struct manifest *plan, bool is_commit, struct conflicts *conflicts);
