/* The micro-VM back end. docs/microvm.md describes it. */
#pragma once

#include "backend/backend.h"
#include "base/helper.h"

/* Chooses the monitor, and builds the guest and its saved state if they are missing. The request that it
 * makes is a struct launch, the limits on memory and tasks within the guest, and whether loopback is shared.
 */
int microvm_open(struct backend *backend, const struct backend_inputs *inputs, struct error *error);
/* Builds the jail, and is its pid 1. */
helper_function microvm_main;
