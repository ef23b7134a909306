/* Files that the user may change, and an overlay may not: the kernel copies up only what has an owner and a
 * group that the user namespace maps, and root's command owns only what the workspace's owner does. */
#pragma once

#include "scratch/roots.h"

/* How many names a search looks at: before every run, and to explain a failure. */
#define FOREIGN_NAMES_AT_START 160
#define FOREIGN_SEARCH 200000

/* One such file at `path`, on the way to it or below it, as a new string; or NULL. `path` is canonical and in
 * the root. Below it the search goes level by level over no more than `budget` names, of which one directory
 * takes an eighth at most, so that the cost does not grow with the workspace. */
char *foreign_find(const struct root *root, const struct identity *identity, const char *path, size_t budget);
