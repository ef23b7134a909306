/* What each monitor's driver does: start one machine in a cell. */
#pragma once

#include "backend/microvm/cell.h"

struct launch {
    struct cell_plan plan; /* with a state that is not being saved, the machine is restored */
    enum vmm vmm;          /* never VMM_AUTO */
    struct machine_size size;
};

/* What a driver has found out, also if it fails later. */
struct outcome_of_launch {
    char version[64];
    bool has_booted;
};

/* Leaves the machine running with its stream open, unless its state is saved instead. */
typedef int driver(struct cell *cell, const struct launch *launch, struct fds *kept,
                   struct outcome_of_launch *outcome, struct error *error);
driver qemu_drive, firecracker_drive;

void launch_code(struct codec *codec, struct launch *launch);
/* Runs the right driver, in a pid 1 that has its capabilities and no seccomp filter. It takes what
 * cell_gather() added off the front of `kept`, and closes it: fork nothing else before. After a failure
 * nothing is left to end. */
int launch_machine(const struct launch *launch, struct fds *kept, struct machine *machine,
                   struct outcome_of_launch *outcome, struct error *error);

static inline bool launch_restores(const struct launch *launch) {
    return launch->plan.state && !launch->plan.is_saving;
}

/* The kernel's command line, with a monitor's own `options`. A new string, or NULL without memory. */
char *guest_command_line(const char *options, const char *transport);
/* Reads the greeting from the machine's stream. */
int guest_await(struct cell *cell, struct error *error);
