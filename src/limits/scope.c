#include "limits/scope.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/spawn.h"

/* Never looked up on PATH, which may lead into the workspace. */
#define BUSCTL "/usr/bin/busctl"
#define WAIT_MS 5000

static int call_systemd(const char *unit) {
    char own_pid[16];
    snprintf(own_pid, sizeof own_pid, "%d", getpid());
    // clang-format off
    const char *argv[] = {
        BUSCTL, geteuid() ? "--user" : "--system", "--timeout=5", "call",
        "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
        "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail",
        "3", "PIDs", "au", "1", own_pid, "Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed",
        "0", NULL};
    // clang-format on
    /* The environment says where the session bus is. */
    int status = process_run(&(struct spawn){.argv = (char **)argv, .environment = environ}, 0);
    return status > 0 ? -ECONNREFUSED : status;
}

int scope_request(const char *id) {
    char unit[64], cgroups[4096];
    TRY(sys(access("/run/systemd/system", F_OK)));
    snprintf(unit, sizeof unit, "specjail-%s.scope", id);
    TRY(call_systemd(unit));
    /* The call only queues a job. */
    for (int waited = 0; waited < WAIT_MS; waited++) {
        TRY(read_small(AT_FDCWD, "/proc/self/cgroup", cgroups, sizeof cgroups));
        if (strstr(cgroups, unit))
            return 0;
        usleep(1000);
    }
    return -ETIMEDOUT;
}
