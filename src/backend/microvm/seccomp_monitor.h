/* The seccomp profile of a virtual machine's monitor. */
#pragma once

#include "jail/seccomp.h"

/* It can start threads but no process, and has only Unix sockets. The listener decides on execve(), and on
 * opening a file for both reading and writing. */
void filter_compile_monitor(struct filter *filter);
