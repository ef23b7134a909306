/* The back end that runs init on gVisor's kernel, with runsc inside the jail.
 *
 *   supervisor - bridge (the jail's pid 1) - runsc -+- gofer
 *                                                   +- sentry .. tracer - init - commands
 *
 * The sentry is gVisor's kernel, and the gofer opens files for it. runsc has the default seccomp filter
 * plus tracing, mounts and namespaces, and capabilities only in a user namespace below the jail's. The
 * sentry uses the host's network stack, within the jail's network namespace. The tracer reports forbidden
 * calls and counts tasks, from a pid namespace that commands cannot see. A task has only one tracer, so
 * under `--syscalls debug` ours stands back, and counts tasks by the clock. */
#pragma once

#include "backend/backend.h"
#include "base/helper.h"
#include "init/file_tracker.h"

/* Where the gofer has the jail's root, in its own mount namespace. */
#define GOFER_ROOT "/root"

int gvisor_open(struct backend *backend, const struct backend_inputs *inputs, struct error *error);
/* Builds the jail, and is its pid 1. */
helper_function gvisor_main;
/* In gofer.c. Serves one seccomp notification of runsc's. */
void gofer_serve(int listener, struct file_tracker *tracker);
