#include "backend/launcher.h"

#include <signal.h>
#include <sys/mman.h>

#include "backend/init_image.h"
#include "base/fd.h"
#include "base/process.h"

#define BUILD_TIMEOUT (60 * SECOND)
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

/* This executable has the same code as a role. That serves the back ends that need libraries, a sanitized
 * build, which cannot link statically, and a host that forbids executing a memfd. */
int jail_load(struct jail *jail, const struct backend *backend, struct error *error) {
    struct helper_request request = {backend->role, .timeout = BUILD_TIMEOUT, .own_session = true};
    request.open_program = streq(backend->role, JAIL_ROLE) ? open_static_program : NULL;
    *jail = (struct jail){.link = -1, .report = -1, .is_started = true};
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
    if (backend->code)
        backend->code(&codec, backend->self);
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
    *probes = probes_take(&fds);
    return 0;
}

void jail_kill(const struct jail *jail) {
    if (jail->pid > 0)
        kill(jail->pid, SIGKILL);
}

void jail_end(struct jail *jail) {
    struct error ignored;
    if (!jail->is_started)
        return;
    /* One that is still waiting for its plan then gives up. */
    if (jail->starter.pid)
        shutdown(jail->starter.socket, SHUT_WR);
    learn_pid(jail, &ignored);
    process_end(&jail->pid);
    fd_close(&jail->link);
    fd_close(&jail->report);
    jail->is_started = false;
}
