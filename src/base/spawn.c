#include "base/spawn.h"

#include <linux/close_range.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"

/* Each is copied above 2 first, since one dup2() could otherwise overwrite the source of the next. */
static int set_streams(const struct spawn *request) {
    int streams[] = {request->in, request->out, request->err};
    FOR_TABLE(fd, streams)
        TRY(*fd = *fd ? fd_dup(*fd) : fd_above_stdio(open_at(AT_FDCWD, "/dev/null", O_RDWR)));
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        TRY(sys(dup2(streams[fd], fd)));
    return 0;
}

static int execute(const struct spawn *request, pid_t parent) {
    sigset_t none;
    sigemptyset(&none);
    TRY(set_streams(request));
    TRY(sys(close_range(STDERR_FILENO + 1, INT_MAX, CLOSE_RANGE_CLOEXEC)));
    for (size_t i = 0; i < request->fd_count; i++)
        if (request->fds[i] >= 0)
            TRY(sys(fcntl(request->fds[i], F_SETFD, 0)));
    if (request->own_session)
        TRY(sys(setsid()));
    TRY(sys(chdir(request->directory ?: "/")));
    if (request->before_exec)
        TRY(request->before_exec(request->context));
    /* A change of credentials clears this setting, so it comes last. The parent may have died before it. */
    TRY(sys(prctl(PR_SET_PDEATHSIG, SIGKILL)));
    if (getppid() != parent)
        return -ESRCH;
    /* main() ignores these two, and execve() would pass that on. */
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    if (!request->keeps_signal_mask)
        TRY(sys(sigprocmask(SIG_SETMASK, &none, NULL)));
    char *const *environment = request->environment ?: (char *[]){NULL};
    return sys(execve(request->path ?: *request->argv, request->argv, environment));
}

/* vfork() copies no page tables, so a start costs the same whatever the caller's size. */
pid_t process_spawn(const struct spawn *request) {
    volatile int failure = 0;
    pid_t parent = getpid();
    // NOLINTBEGIN(clang-analyzer-unix.Vfork,clang-analyzer-security.insecureAPI.vfork)
    pid_t pid = vfork();
    if (pid == 0) {
        failure = execute(request, parent);
        _exit(EXIT_FAILURE);
    }
    // NOLINTEND(clang-analyzer-unix.Vfork,clang-analyzer-security.insecureAPI.vfork)
    TRY(sys(pid));
    if (failure)
        process_wait(pid);
    return failure < 0 ? failure : pid;
}

int process_run(const struct spawn *request, int64_t timeout) {
    pid_t pid = process_spawn(request);
    TRY(pid);
    int status = process_wait_until(pid, timeout ? clock_now() + timeout : 0);
    if (status < 0)
        process_end(&pid);
    return status;
}
