/* Finds a project's files of settings, and makes the placeholder file of each that has secrets. Its cost
 * follows the size of a few directories, which specjail-run(1) lists, and not the workspace's. */
#pragma once

#include "scratch/placeholder_files.h"

/* With `watches`, it also notes what placeholder_files_are_stale() needs. `state_path` may be NULL. The
 * caller frees whatever the result. */
int secret_search(const struct layout *layout, const char *state_path, bool watches,
                  struct placeholder_files *files, struct error *error);
