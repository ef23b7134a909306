#include "proxy/git_runner.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/spawn.h"

#define STATUS_NOT_RUN 127

enum {
    DATA,
    ERRORS,
    STATUS,
    SOCKETS
};

/* It outlasts the runner, so as to end what ssh has started, such as a ProxyCommand. In a session of its own,
 * the command has no terminal to ask at. */
static void supervise(const struct strings *argv, const struct strings *environment, int *sockets) {
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &children, NULL);
    pid_t pid = process_spawn(&(struct spawn){NULL, argv->items, environment->items, sockets[DATA],
                                              sockets[DATA], sockets[ERRORS], .own_session = true});
    fd_close_others(&sockets[STATUS], 1);
    struct pollfd waits[] = {{sockets[STATUS], POLLIN}, {signalfd(-1, &children, 0), POLLIN}};
    if (pid > 0 && (poll(waits, COUNT(waits), -1) < 0 || waits[0].revents))
        kill(-pid, SIGKILL);
    int status = pid < 0 ? pid : process_wait(pid);
    uint8_t code = status < 0          ? STATUS_NOT_RUN
                   : WIFEXITED(status) ? WEXITSTATUS(status)
                                       : 128 + WTERMSIG(status);
    write_all(sockets[STATUS], &code, sizeof code);
}

static int serve(int proxy, const struct strings *argv, const struct strings *environment) {
    AUTO(fds_close) struct fds ours = {0}, theirs = {0};
    for (int i = 0; i < SOCKETS; i++) {
        AUTO_CLOSE int one = -EBADF, other = -EBADF;
        TRY(socket_pair(SOCK_STREAM, &one, &other) ?: fd_set_nonblocking(other));
        TRY(fds_add(&ours, fd_take(&one)) ?: fds_add(&theirs, fd_take(&other)));
    }
    pid_t pid = sys(fork());
    TRY(pid);
    if (pid == 0) {
        close(proxy);
        supervise(argv, environment, ours.items);
        _exit(EXIT_SUCCESS);
    }
    return socket_send(proxy, "", 1, &theirs);
}

int git_runner_main(struct helper_job *job, struct error *error) {
    static struct strings environment;
    static struct {
        struct strings *items;
        size_t count;
    } commands;
    uint32_t index;
    prctl(PR_SET_DUMPABLE, 0);
    signal(SIGCHLD, SIG_IGN);
    read_strings(&job->input, &environment);
    while (job->input.left && !job->input.failed)
        read_strings(&job->input, LIST_ADD(&commands));
    TRY(reader_finish(&job->input));
    while (read_full(job->socket, &index, sizeof index) == sizeof index && index < commands.count)
        if (serve(job->socket, &commands.items[index], &environment) < 0)
            TRY(write_all(job->socket, "", 1));
    return 0;
}

int git_runner_start(const struct helper *runner, uint32_t command, struct git_job *job) {
    AUTO(fds_close) struct fds fds = {0};
    char byte;
    TRY(write_all(runner->socket, &command, sizeof command));
    TRY(socket_receive(runner->socket, &byte, sizeof byte, &fds));
    if (fds.count != SOCKETS)
        return -EAGAIN;
    job->data = fds_shift(&fds);
    job->errors = fds_shift(&fds);
    job->status = fds_shift(&fds);
    return 0;
}
