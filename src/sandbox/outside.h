/* Names the work that commands did outside the transaction, and that is thrown away: in the private home, in
 * the overlays on toolchains, and beside a workspace in /tmp. It follows no link, and opens no file but those
 * that the jail has made.
 *
 * The supervisor first walks the home for anything new, so that a run which wrote nothing there starts no
 * helper. */
#pragma once

#include "base/text.h"
#include "sandbox/sandbox.h"

/* How such an event's detail ends. */
#define OUTSIDE_DETAIL " is outside the workspace, and will be thrown away"

/* Adds an event for what neither this sandbox nor its group has been told of yet. */
void outside_tell(struct sandbox *sandbox);

static inline bool outside_is_told_by(const char *detail) {
    return ends_with(detail, OUTSIDE_DETAIL);
}
