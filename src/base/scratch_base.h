/* The directories that hold the scratch directories, unless SPECJAIL_SCRATCH_DIR names one. */
#pragma once

#include <sys/types.h>

#include "base/macros.h"

#define SCRATCH_BASE_NAME "agent-sandbox"

/* In /var/tmp and then in /tmp: the plain name, and one with the uid for when another user has that. */
struct scratch_bases {
    char paths[4][48];
};
struct scratch_bases scratch_bases(uid_t uid);

/* The index of the first to try. It is in /var/tmp only if /tmp is in memory and /var/tmp is on a local disk.
 */
size_t scratch_base_first(void);
