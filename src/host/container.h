/* Finds out what a container withholds, so that one message can name every flag that it must be given.
 *
 * Where /proc is partly covered, the kernel mounts no new one, not even with subset=pid. Passing the
 * container's own through would show its other processes under the wrong pids, and with none the watchdog
 * could not measure and /dev/fd would be gone. So such a container is refused. */
#pragma once

#include "base/error.h"
#include "host/identity.h"

/* Refuses if root lacks a capability that it needs to give the command an identity of its own. */
int container_check_root(const struct identity *identity, struct error *error);

/* After a sandbox could not be built: adds the flags to the message, if any are missing. */
void container_advise(const struct identity *identity, struct error *error);
