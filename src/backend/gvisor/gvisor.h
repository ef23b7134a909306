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
/* runsc's own files lie over a directory that it does not need, and outside the root that the gofer serves.
 */
#define BUNDLE "/dev/pts"
#define MAX_FIFOS 65536

int gvisor_open(struct backend *backend, const struct backend_inputs *inputs, struct error *error);
/* Builds the jail, and is its pid 1. */
helper_function gvisor_main;

/* In config.c. Each returns a new string, or NULL. With NULL from the second, gVisor may cache nothing. */
char *config_make(const struct backend_inputs *inputs);
char *config_add_writable(const char *text, const struct confinement *confinement);

/* In fifos.c. The first serves a FRAME_FIFO, and adds to the paths that the second takes away. */
int fifos_make(struct strings *made, struct reader *payload);
void fifos_remove(struct strings *made);

/* In gofer.c. Serves one seccomp notification of runsc's. */
void gofer_serve(int listener, struct file_tracker *tracker);
