/* The micro-VM back end.
 *
 *   supervisor - bridge (the jail's pid 1) -+- monitor == guest's pid 1 - init - commands
 *                                           +- file server - the jail's root
 *                                           +- the jail's loopback - gateway
 *
 * The bridge, the monitor and the file server run in the jail that a plain process gets, so a guest that
 * takes one of them over has no more than a command has there. */
#pragma once

#include "backend/backend.h"
#include "base/helper.h"

/* Chooses the monitor, and builds the guest and its saved state if they are missing. The request that it
 * makes is a struct launch, the limits on memory and tasks within the guest, and whether loopback is shared.
 */
int microvm_open(struct backend *backend, const struct backend_inputs *inputs, struct error *error);
/* Builds the jail, and is its pid 1. */
helper_function microvm_main;
