/* Answers the seccomp notifications of a sandbox: forbidden calls, and those that overlayfs needs help
 * with. */
#pragma once

#include "base/confinement.h"
#include "init/file_tracker.h"

/* Which of the forbidden calls end the sandbox. The others fail with EPERM. */
enum fatal_calls {
    FATAL_NONE,
    FATAL_BUT_PROBES,
    FATAL_ALL
};

enum fatal_calls fatal_calls_of(enum syscall_profile profile, bool aborts_on_probe);
bool call_is_fatal(const struct seccomp_data *call, enum fatal_calls fatal);

/* Whether it is a chroot() to the directory that is the root already, as apk makes before each of a package's
 * scripts. Root is told that it worked. The call never runs, so nothing rests on the caller's memory. */
bool call_keeps_root(int proc, pid_t pid, const struct seccomp_data *call);

/* Each gives a new string for a refusal. `proc` is a /proc that knows `pid`. */
char *describe_call(const struct seccomp_data *call);
char *describe_program(int proc, pid_t pid);

/* `result` is 0, a negative errno or LEFT_TO_KERNEL. */
void listener_answer(int listener, const struct seccomp_notif *notice, int result);

/* Serves one notification. A forbidden call never runs, and if it is fatal every process is killed or, with
 * an agent's `client`, that tool's. Then it returns true and describes the call. */
bool listener_serve(int listener, struct file_tracker *tracker, enum fatal_calls fatal, pid_t client,
                    struct refusal *refusal);
