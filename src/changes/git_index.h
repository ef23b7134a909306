/* `git status` rewrites the index with fresh file times and nothing else. This tells that from a real change.
 */
#pragma once

#include "changes/manifest.h"

/* A digest of the paths, modes and objects in an index, which a confined helper parses. 0 if it cannot be
 * read or understood. */
uint64_t git_index_digest(int fd);
/* The parser itself. */
uint64_t git_index_parse(const char *data, size_t size);

/* Whether an entry is some repository's index, going by its name and place. */
bool git_index_is(const struct manifest *manifest, uint32_t index);
/* The entry of the workspace's own index, or NO_ENTRY. */
uint32_t git_index_find(const struct manifest *manifest);
