/* The first process under gVisor, which has no seccomp listener. It starts init in a pid namespace below its
 * own, where no command can see it, and traces all that runs there. So it learns of each forbidden call
 * before the call runs, and of each new task.
 *
 * Init's link is on stdin. On stdout the tracer has a link of its own, for REFUSED, EXCEEDED and FIFO. */
#pragma once

#define TRACER_ARGUMENT "gvisor"
/* Where the static init is found. The tracer unmounts it, and puts the usual tmpfs there. */
#define TRACER_DIRECTORY "/dev/shm"

/* The arguments after TRACER_ARGUMENT, each a decimal number. */
enum {
    TRACER_UID,
    TRACER_GID,
    TRACER_MAX_TASKS,
    TRACER_PROFILE, /* a task has only one tracer, so with the debug profile ours stands back */
    TRACER_ABORTS_ON_PROBE,
    TRACER_ARGUMENTS
};

/* Returns an exit status. */
int tracer_main(char **arguments);
