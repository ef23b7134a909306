/* The file server, which shows the jail's root directory to a guest over FUSE. It runs inside the jail with
 * no more rights than a command, so what is masked or read-only there is so for the guest, whatever the
 * guest's kernel sends.
 *
 * files_wire.c checks each message before libfuse sees it. Nodes and handles are indexes into tables,
 * never addresses. No link is followed and no device made, and each procfs or sysfs is served empty. The
 * server can start no process, send no signal and make no socket. */
#pragma once

#include "base/confinement.h"
#include "base/error.h"

/* Loads libfuse3, or says why this build cannot. It must come before the jail is entered, while the host's
 * files are in sight. */
int files_load(struct error *error);

/* For the jail's pid 1, before it confines itself. Once the server is confined, it returns the socket of a
 * link that passes no descriptors. The server takes GUEST_FILES, and sends that and FRAME_FILE_EVENT, each
 * event before the reply that it belongs to. It dies with its parent, and leaves when the link breaks. */
int files_start(const struct confinement *confinement, bool is_in_group, struct error *error);
