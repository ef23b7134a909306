/* The jail's pid 1 under a micro-VM. It starts the monitor and the file server, confines itself, and then
 * joins the guest to them, to the jail's network and to the supervisor. */
#pragma once

#include "backend/microvm/driver.h"
#include "jail/jail.h"

struct microvm_plan {
    struct launch launch;
    struct ports published;
    uint64_t memory, pids; /* the limits within the guest */
};

/* Returns an exit status. */
int microvm_serve(const struct microvm_plan *plan, struct jailed *jailed);
