/* Pid 1 of a micro-VM. It runs the ordinary init in a cell (guest/cell.h), and joins that to the host:
 * its frames, its files and its network all travel in the one link. It runs no command itself. */
#pragma once

#include "base/error.h"

_Noreturn void guest_main(const char *transport);

/* In guest/boot.c. Mounts /dev and /proc, and loads the modules. */
int guest_boot(struct error *error);
/* Greets the host. Returns the stream, once there is something to read from it. */
int guest_meet_host(const char *transport, struct error *error);
/* Writes to the console, whose last lines the host shows when the guest has gone. */
void guest_complain(const struct error *error);
