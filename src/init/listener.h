/* Answers the seccomp notifications of a sandbox: forbidden calls, and those that overlayfs needs help
 * with. */
#pragma once

#include "init/file_tracker.h"

/* Each gives a new string for a refusal. `proc` is a /proc that knows `pid`. */
char *describe_call(const struct seccomp_data *call);
char *describe_program(int proc, pid_t pid);

/* `result` is 0, a negative errno or LEFT_TO_KERNEL. */
void listener_answer(int listener, const struct seccomp_notif *notice, int result);

/* Serves one notification. A forbidden call never runs: with `fatal` every process is killed, and without it
 * the call fails with EPERM. Then it returns true and describes the call. */
bool listener_serve(int listener, struct file_tracker *tracker, bool fatal, struct refusal *refusal);
