/* The supervisor's side of jail/jail.h: it starts the program that builds a jail, and ends the jail. */
#pragma once

#include "backend/backend.h"
#include "jail/jail.h"
#include "limits/proc_usage.h"

/* A zeroed one was never started. */
struct jail {
    struct helper starter; /* the process that was executed, until it has told us `pid` */
    pid_t pid;             /* of pid 1, which is our child */
    int link;              /* our end of a stream socket */
    int report;
    int proc; /* the jail's own /proc, once it stands */
    bool is_started;
};

/* Replaces the jail's helper with the static program. It returns in a sanitized build, which cannot link
 * statically, and on a host that forbids executing a memfd. This executable then runs the same code. */
void jail_exec_static(char **argv);

/* Executes the program, which then waits for its plan. jail_end() is due whatever the result. */
int jail_load(struct jail *jail, const struct backend *backend, struct error *error);
/* Gives the plan its sockets to the supervisor, sends it, and returns while the jail is being built. */
int jail_start(struct jail *jail, struct jail_plan *plan, const struct backend *backend, struct error *error);
/* Waits until the jail stands. May give NO_OVERLAY. */
int jail_await(struct jail *jail, struct probes *probes, struct error *error);
/* Kills pid 1, and returns while the kernel takes the jail apart. jail_end() is still due. */
void jail_kill(const struct jail *jail);
/* Kills pid 1, and returns when every process of the jail has gone. */
void jail_end(struct jail *jail);
