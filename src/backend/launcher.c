#include "backend/launcher.h"

#include <ctype.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "backend/init_image.h"
#include "base/cursor.h"
#include "base/fd.h"
#include "base/process.h"

#define BUILD_TIMEOUT (60 * SECOND)
#define EXIT_PATIENCE (100 * MILLISECOND)
#ifndef MFD_EXEC
#define MFD_EXEC 0x10U
#endif

/* The static program comes from our own image, so it is always of this build, and no file on the host can
 * take its place. The seals keep it from being rewritten through /proc/PID/exe. */
static int open_static_program(void) {
    const unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    AUTO_CLOSE int fd = init_image_size ? sys(memfd_create("specjail-init", flags | MFD_EXEC)) : -ENOENT;
    if (fd == -EINVAL) /* before Linux 6.3 */
        fd = sys(memfd_create("specjail-init", flags));
    TRY(fd);
    TRY(write_all(fd, init_image, init_image_size));
    TRY(sys(fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)));
    return fd_take(&fd);
}

void jail_exec_static(char **argv) {
    AUTO_CLOSE int program = open_static_program();
    if (program >= 0)
        fexecve(program, argv, (char *[]){NULL});
}

int jail_load(struct jail *jail, const struct backend *backend, struct error *error) {
    struct helper_request request = {backend->role, .timeout = BUILD_TIMEOUT, .own_session = true};
    *jail = (struct jail){.link = -1, .report = -1, .proc = -1, .is_started = true};
    return helper_spawn(&jail->starter, &request, error);
}

int jail_start(struct jail *jail, struct jail_plan *plan, const struct backend *backend,
               struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(codec_free) struct codec codec = {&input};
    AUTO_CLOSE int link = -1, report = -1;
    CHECK(socket_pair(SOCK_STREAM, &jail->link, &link) ?: socket_pair(SOCK_SEQPACKET, &jail->report, &report),
          error, "cannot make a link to the sandbox");
    plan->link = link;
    plan->report = report;
    buffer_add(&input, buffer_text(&backend->request), backend->request.size);
    FOR_EACH(fd, &backend->passed)
        *LIST_ADD(&codec.fds) = *fd;
    jail_plan_code(&codec, plan);
    return helper_send(&jail->starter,
                       &(struct helper_request){NULL, &input, codec.fds.items, codec.fds.count}, error);
}

static int learn_pid(struct jail *jail, struct error *error) {
    AUTO(buffer_free) struct buffer answer = {0};
    int result = jail->starter.pid ? helper_finish(&jail->starter, receive_into_buffer, &answer, error) : 0;
    if (answer.size == sizeof jail->pid)
        memcpy(&jail->pid, answer.data, sizeof jail->pid);
    return result;
}

int jail_await(struct jail *jail, struct probes *probes, struct error *error) {
    AUTO(fds_close) struct fds fds = {0};
    struct jail_report report;
    TRY(learn_pid(jail, error));
    AUTO_CLOSE int socket = fd_take(&jail->report);
    if (fd_wait_readable(socket, clock_now() + BUILD_TIMEOUT) < 0)
        return refuse(error, "the sandbox was not ready after %d s; is a file system hanging?",
                      (int)(BUILD_TIMEOUT / SECOND));
    if (socket_receive(socket, &report, sizeof report, &fds) != sizeof report || jail->pid <= 0)
        return refuse(error, "the sandbox died while it was being built");
    *error = report.error;
    TRY(report.result);
    CHECK(jail->proc = fds.count ? fd_dup(*fds.items) : -EBADMSG, error, "cannot open the sandbox's /proc");
    *probes = probes_take(&fds);
    return 0;
}

void jail_kill(const struct jail *jail) {
    if (jail->pid > 0)
        kill(jail->pid, SIGKILL);
}

static void kill_all_in(int proc) {
    AUTO(strings_free) struct strings names = {0};
    directory_list(proc, &names);
    FOR_EACH(name, &names) {
        AUTO_CLOSE int process = isdigit(**name) ? open_at(proc, *name, O_RDONLY | O_DIRECTORY) : -ESRCH;
        if (process >= 0)
            syscall(SYS_pidfd_send_signal, process, SIGKILL, NULL, 0);
    }
}

/* The kernel kills a pid namespace only once its pid 1 exits, and SIGKILL does not end a wait for an inode's
 * lock. A command holds that lock for as long as it likes, by a splice() from an empty pipe into an overlay's
 * file, and can have init touch that file. So if pid 1 lingers, the others are killed from outside. */
static void end_processes(struct jail *jail) {
    int status = -ESRCH;
    jail_kill(jail);
    while (jail->pid > 0 && jail->proc >= 0 &&
           (status = process_wait_until(jail->pid, clock_now() + EXIT_PATIENCE)) == -ETIMEDOUT)
        kill_all_in(jail->proc);
    if (status >= 0)
        jail->pid = 0;
    process_end(&jail->pid);
}

void jail_end(struct jail *jail) {
    struct error ignored;
    if (!jail->is_started)
        return;
    /* One that is still waiting for its plan then gives up. */
    if (jail->starter.pid)
        shutdown(jail->starter.socket, SHUT_WR);
    learn_pid(jail, &ignored);
    end_processes(jail);
    fd_close(&jail->proc);
    fd_close(&jail->link);
    fd_close(&jail->report);
    jail->is_started = false;
}
