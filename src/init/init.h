/* Pid 1 of a sandbox. It starts commands, reaps them and reports on them, until the supervisor goes or the
 * last command has ended. It runs nothing before it is confined. */
#pragma once

#include "base/helper.h"

/* Builds the jail of the job's plan, and is its init. */
helper_function init_jail_main;

/* For a kernel of its own, where init confines itself as the first frame says. It serves the link on these
 * descriptors, which must be the only ones open besides harmless standard streams. Returns an exit status. */
int init_serve(int in, int out, bool passes_fds);
/* The same below init/tracer.h, on a kernel that has neither Landlock nor a seccomp listener. */
int init_serve_traced(int link);
/* The same with the file server's mount as the root directory. */
int init_serve_guest(int link, bool passes_fds);
