/* The virtual machine's monitor, Firecracker or QEMU: start it confined, and get one byte stream to the
 * guest's init. It gets namespaces and a root directory of its own, which has its program, the libraries, the
 * guest and nothing else; then Landlock, no capabilities, and its own seccomp filter.
 *
 * The filter shows us each execve() and each open for both reading and writing, for as long as the start
 * lasts, and refuses them afterwards. That is how the monitor gets /dev/kvm, which is not in its root, and
 * how a QEMU that insists on opening its memory for writing gets a descriptor that can only read. */
#pragma once

#include "backend/backend.h"
#include "jail/seccomp.h"
#include "proto/guest.h"

/* In the monitor's root directory. */
#define MONITOR_GUEST "/guest"
#define MONITOR_STATE "/state"
#define MONITOR_SOCKETS "/run"
#define STATE_MEMORY "memory"
#define STATE_DEVICES "devices"
#define STATE_MAX_DEVICES (64 * MIB)

/* The kernel's command line, between a monitor's own options and the transport. */
#define GUEST_COMMAND_LINE " panic=-1 quiet cryptomgr.notests lsm=landlock,yama -- " GUEST_ARGUMENT " "

#define VERSION_MAX 64
#define CONSOLE_LINE_MAX 300

/* It holds no pointer, and so goes to a helper as it is. */
struct launch {
    enum vmm vmm; /* never VMM_AUTO */
    char program[PATH_MAX], image[PATH_MAX];
    char state[PATH_MAX]; /* or ""; unless it is being saved, the machine is restored from it */
    bool is_saving;       /* then the state's two files can be written */
    int kvm;              /* or negative */
    unsigned memory_mib, vcpus;
};

/* It begins zeroed, but for `launch`. */
struct monitor {
    struct launch launch;
    pid_t pid;   /* a child of the caller, which dies with it */
    int stream;  /* a blocking socket to the guest's init, whose greeting has been read */
    int console; /* the guest's console and the monitor's errors; it ends when the monitor does */
    char line[CONSOLE_LINE_MAX + 1], telling[CONSOLE_LINE_MAX + 1];
    /* What the driver has found out, also if it fails later. */
    char version[VERSION_MAX];
    bool has_booted;
    /* The rest lasts only as long as the start. */
    struct fds *trees;     /* detached mounts, and then /dev/kvm */
    struct strings places; /* where each of those mounts goes */
    int sockets, state;    /* MONITOR_SOCKETS and MONITOR_STATE */
    int listener;
    bool has_executed;
    int64_t deadline;
};

/* Its program outside `roots`, as a new string; or NULL, and the error says what to install. */
char *monitor_program(enum vmm vmm, const struct strings *roots, struct error *error);

/* As kernel_starter.gather, for a struct monitor. `kept` must be empty, and stay where it is. */
int monitor_gather(void *self, struct fds *kept, struct error *error);
/* Runs the right driver, in a pid 1 that has its capabilities and no seccomp filter. It closes what
 * monitor_gather() kept: fork nothing else before. After a failure the monitor has ended. */
int monitor_start(struct monitor *monitor, struct error *error);
/* Reads what the console has, without waiting. Call it whenever `console` is readable: a full one stalls the
 * guest. Returns false once it has ended. */
bool monitor_read_console(struct monitor *monitor);
/* Fails with `what` and the console's most telling line, such as a panic's. */
int monitor_explain(struct monitor *monitor, const char *what, struct error *error);

/* The drivers. Each leaves the machine running with its stream open, unless its state is saved instead. */
int qemu_drive(struct monitor *monitor, struct error *error);
int firecracker_drive(struct monitor *monitor, struct error *error);

static inline bool launch_restores(const struct launch *launch) {
    return *launch->state && !launch->is_saving;
}

/* Executes the monitor, with `lent` as descriptors 3 and up. */
int monitor_execute(struct monitor *monitor, char *const *argv, const struct fds *lent, struct error *error);
/* Serves the monitor until `fd` has one of these poll() events; for a negative `fd`, for a millisecond. Fails
 * when the monitor ends or the deadline passes. */
int monitor_await(struct monitor *monitor, int fd, short events, struct error *error);
/* Waits, and appends at most `most` bytes. Returns their number, which is 0 at the end. */
int monitor_read(struct monitor *monitor, int fd, struct buffer *into, size_t most, struct error *error);
/* The same, where the end means that the monitor has gone. */
int monitor_read_more(struct monitor *monitor, int fd, struct buffer *into, size_t most, struct error *error);
/* For a descriptor that has ended: gives the monitor a moment to say why, and fails. */
int monitor_lost(struct monitor *monitor, struct error *error);
/* Reads the greeting from the stream. The time for saving starts then. */
int monitor_await_guest(struct monitor *monitor, struct error *error);

/* It can start threads but no process, and has only Unix sockets. The listener decides on execve(), and on
 * opening a file for both reading and writing. */
void filter_compile_monitor(struct filter *filter);
