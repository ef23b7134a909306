#include "helper/run.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/process.h"

/* The child of a fork has no parent-death signal, and the caller waits only for its parent. */
static int daemonize(void) {
    TRY(sys(setsid()));
    pid_t pid = sys(fork());
    if (pid > 0)
        _exit(EXIT_SUCCESS);
    return pid < 0 ? pid : detach_streams();
}

static int run(const struct role *role, struct error *error) {
    struct buffer storage = {0};
    struct helper_job job;
    char name[16];
    snprintf(name, sizeof name, "specjail-%s", role->name);
    prctl(PR_SET_NAME, name);
    CHECK(helper_accept(&job, &storage), error, "the %s helper cannot read its request", role->name);
    if (role->is_daemon)
        CHECK(daemonize(), error, "the %s helper cannot detach itself", role->name);
    if (role->prepare)
        TRY(role->prepare(&job, error));
    TRY(helper_confine(role->confinement, role->obeys_modes, &job.fds, error));
    TRY(role->function(&job, error));
    CHECK(buffer_status(&job.answer), error, "the %s helper cannot answer", role->name);
    return write_all(job.socket, job.answer.data, job.answer.size);
}

void helper_run_role(const struct role *roles, size_t count, char **argv) {
    struct error error = {""};
    if (!argv[0] || !argv[1] || !streq(argv[1], HELPER_COMMAND) || !argv[2])
        return;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (const struct role *role = roles; role < roles + count; role++)
        if (streq(role->name, argv[2])) {
            int result = run(role, &error);
            if (result < 0)
                write_all(STDERR_FILENO, error.text, strlen(error.text));
            _exit(-MIN(result, 0));
        }
}
