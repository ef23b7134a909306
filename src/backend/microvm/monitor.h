/* The virtual machine's monitor, Firecracker or QEMU, behind one interface: choose it, start it confined, and
 * get one byte stream to the guest's init. */
#pragma once

#include "backend/backend.h"

#define MACHINE_MIN_MIB 128
#define MACHINE_MAX_VCPUS 32

/* Each size has a saved state of its own. */
struct machine_size {
    unsigned memory_mib, vcpus;
};

#define VMM_VARIABLE "SPECJAIL_VMM"

/* The policy's enum vmm or, where that is VMM_AUTO, the variable's. */
int monitor_wanted(const struct policy *policy, struct error *error);
/* Its program outside `roots`, as a new string; or NULL, and the error says what to install. */
char *monitor_program(enum vmm vmm, const struct strings *roots, struct error *error);

struct monitor;

/* In the supervisor. Chooses the monitor, and builds the guest and its saved state if they are missing. If
 * none works, the error says what to install. monitor_close() is due whatever the result. */
int monitor_open(struct monitor **monitor, const struct backend_inputs *inputs, struct machine_size size,
                 struct error *error);
/* Accepts NULL. */
void monitor_close(struct monitor *monitor);

/* A new object for the report: vmm, version, accelerator, kernel, start, memory_mib, vcpus and
 * security_boundary. NULL without memory. */
json_t *monitor_facts(const struct monitor *monitor);
bool monitor_is_emulated(const struct monitor *monitor);
/* How to start it: see driver.h. */
const struct launch *monitor_launch(const struct monitor *monitor);

#define CONSOLE_TAIL 2048

struct machine {
    pid_t pid;   /* the monitor: a child of the caller, which dies with it */
    int stream;  /* a blocking socket to the guest's init, whose greeting has been read */
    int console; /* the guest's console and the monitor's errors; it ends when the monitor does */
    char tail[CONSOLE_TAIL];
};

/* Moves what the console has into `tail`, without waiting. Call it whenever `console` is readable: a full one
 * stalls the guest. Returns false once it has ended. */
bool machine_read_console(struct machine *machine);
/* Appends the console's most telling line, such as a panic's, to an error's text. */
void machine_explain(struct machine *machine, struct error *error);
/* Kills the monitor, waits for it, and closes the descriptors. */
void machine_end(struct machine *machine);
