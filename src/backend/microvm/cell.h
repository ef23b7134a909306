/* The monitor's confinement. It gets namespaces and a root directory of its own, which has its program, the
 * libraries, the guest and nothing else; then Landlock, no capabilities, and its own seccomp filter.
 *
 * The filter shows us each execve() and each open for both reading and writing, for as long as the start
 * lasts, and refuses them afterwards. That is how the monitor gets /dev/kvm, which is not in its root, and
 * how a QEMU that insists on opening its memory for writing gets a descriptor that can only read. */
#pragma once

#include "backend/microvm/monitor.h"

#define CELL_GUEST "/guest"
#define CELL_STATE "/state"
#define CELL_SOCKETS "/run"
#define STATE_MEMORY "memory"
#define STATE_DEVICES "devices"

struct cell_plan {
    char *program; /* canonical */
    char *image;
    char *state;    /* or NULL */
    bool is_saving; /* then the state's two files can be written */
    int kvm;        /* or negative */
};

int cell_gather(const struct cell_plan *plan, struct fds *kept, struct error *error);

/* A monitor that is starting. */
struct cell {
    struct machine *machine;
    int sockets, state; /* CELL_SOCKETS and CELL_STATE */
    int listener, kvm;
    bool is_saving, has_executed;
    int64_t deadline;
};

/* Uses up what cell_gather() added. The monitor gets `lent` as descriptors 3 and up. Whatever the result,
 * cell_close() is due, and machine_end() once the machine is no longer wanted. */
int cell_start(struct cell *cell, const struct cell_plan *plan, struct fds *kept, char *const *argv,
               const struct fds *lent, struct error *error);
/* Serves the monitor until `fd` has one of these poll() events; for a negative `fd`, for a millisecond. Fails
 * when the monitor ends or the deadline passes. */
int cell_await(struct cell *cell, int fd, short events, struct error *error);
/* Waits, and appends at most `most` bytes. Returns their number, which is 0 at the end. */
int cell_read(struct cell *cell, int fd, struct buffer *into, size_t most, struct error *error);
/* The same, where the end means that the monitor has gone. */
int cell_read_more(struct cell *cell, int fd, struct buffer *into, size_t most, struct error *error);
/* For a descriptor that has ended: gives the monitor a moment to say why, and fails. */
int cell_lost(struct cell *cell, struct error *error);
/* Ends the start. */
void cell_close(struct cell *cell);
