/* How specjail executes a program outside a jail; only the client library has a way of its own. For a process
 * of ours, see base/helper.h. */
#pragma once

#include <sys/types.h>

#include "base/macros.h"

/* The child gets SIGKILL when the caller ends. By default it has no signal blocked, and only the descriptors
 * below. */
struct spawn {
    const char *path; /* never looked up on PATH; NULL for argv[0] */
    char *const *argv;
    char *const *environment; /* NULL for none */
    int in, out, err;         /* its standard streams; 0 stands for /dev/null */
    const int *fds;           /* stay open under the same numbers; negative ones are skipped */
    size_t fd_count;
    const char *directory;  /* NULL for "/" */
    bool own_session;       /* setsid(): it has no terminal, and so gets no Ctrl-C */
    bool keeps_signal_mask; /* it outlasts the signals that the caller has blocked */
    /* Runs in the child of vfork(), which shares our memory: it may make system calls, but not allocate. */
    int (*before_exec)(const void *context);
    const void *context;
};

/* Returns the pid, or the errno of the step that failed, execve() included. */
pid_t process_spawn(const struct spawn *request);

/* Also waits, and returns the wait status. Unless `timeout` is 0, kills it then and gives -ETIMEDOUT. */
int process_run(const struct spawn *request, int64_t timeout);
