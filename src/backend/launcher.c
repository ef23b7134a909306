#include "backend/launcher.h"

#include <ctype.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "backend/init_image.h"
#include "base/cursor.h"
#include "base/fd.h"
#include "base/memory_file.h"
#include "base/process.h"
#include "jail/lend.h"

#define BUILD_TIMEOUT (60 * SECOND)
#define EXIT_PATIENCE (100 * MILLISECOND)

/* A command can execute /proc/self/exe while that is still init's, and so reach the file. It must not be able
 * to change it then (CVE-2019-5736): the file is root's, or else a sealed copy. The first page has the
 * build's id. */
static int open_installed_program(const struct identity *identity) {
    AUTO_FREE char *ours = NULL;
    char start[4 * KIB];
    struct stat status;
    TRY(init_image_size ? own_program(&ours) : -ENOENT);
    AUTO_FREE char *path = xasprintf("%s-init", ours);
    AUTO_CLOSE int fd = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
    TRY(fd < 0 ? fd : sys(fstat(fd, &status)));
    if (status.st_uid != 0 || identity->host_uid == 0 ||
        status.st_mode & (S_IWGRP | S_IWOTH | S_ISUID | S_ISGID) ||
        (size_t)status.st_size != init_image_size || read_full(fd, start, sizeof start) != sizeof start ||
        memcmp(start, init_image, sizeof start) != 0)
        return -EPERM;
    return fd_take(&fd);
}

/* This costs about a tenth of a start. */
static int open_sealed_program(const struct identity *identity) {
    return init_image_size ? memory_program("specjail-init", init_image, init_image_size) : -ENOENT;
}

/* A sanitized build cannot link statically, and a host may forbid executing a memfd. This executable then
 * runs the same code. */
static int spawn_starter(struct jail *jail, const char *role, const struct identity *identity,
                         struct error *error) {
    static int (*const sources[])(const struct identity *) = {open_installed_program, open_sealed_program};
    struct helper_request request = {role, .timeout = BUILD_TIMEOUT, .own_session = true};
    for (size_t i = 0; streq(role, JAIL_ROLE) && i < COUNT(sources); i++) {
        AUTO_CLOSE int program = sources[i](identity);
        struct short_text path = fd_path(program);
        request.program = path.text;
        if (program >= 0 && helper_spawn(&jail->starter, &request, error) == 0)
            return 0;
    }
    request.program = NULL;
    return helper_spawn(&jail->starter, &request, error);
}

int jail_start(struct jail *jail, struct jail_plan *plan, const struct backend *backend,
               struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(codec_free) struct codec codec = {&input};
    *jail = (struct jail){
        .link = -1, .report = -1, .proc = -1, .root = -1, .theirs = {-1, -1}, .is_started = true};
    TRY(spawn_starter(jail, backend->role, &plan->identity, error));
    CHECK(socket_pair(SOCK_STREAM, &jail->link, &jail->theirs[0])
              ?: socket_pair(SOCK_SEQPACKET, &jail->report, &jail->theirs[1]),
          error, "cannot make a link to the sandbox");
    plan->link = jail->theirs[0];
    plan->report = jail->theirs[1];
    buffer_add(&input, buffer_text(&backend->request), backend->request.size);
    FOR_EACH(fd, &backend->passed)
        *LIST_ADD(&codec.fds) = *fd;
    jail_plan_code_namespaces(&codec, plan);
    return helper_send(&jail->starter,
                       &(struct helper_request){NULL, &input, codec.fds.items, codec.fds.count}, error);
}

int jail_send_contents(struct jail *jail, struct jail_plan *plan, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(codec_free) struct codec codec = {&input};
    AUTO(fds_close) struct fds trees = {0};
    TRY(lend_sources(plan, &trees, error));
    jail_plan_code_contents(&codec, plan);
    FOR_TABLE(fd, jail->theirs)
        fd_close(fd);
    return helper_send(&jail->starter,
                       &(struct helper_request){NULL, &input, codec.fds.items, codec.fds.count}, error);
}

int jail_await_namespaces(struct jail *jail, struct error *error) {
    AUTO(buffer_free) struct buffer answer = {0};
    int result = jail->starter.pid ? helper_finish(&jail->starter, receive_into_buffer, &answer, error) : 0;
    if (answer.size == sizeof jail->pid)
        memcpy(&jail->pid, answer.data, sizeof jail->pid);
    return result;
}

int jail_await(struct jail *jail, struct probes *probes, struct error *error) {
    AUTO(fds_close) struct fds fds = {0};
    struct jail_report report;
    AUTO_CLOSE int socket = fd_take(&jail->report);
    int size;
    do {
        if (fd_wait_readable(socket, clock_now() + BUILD_TIMEOUT) < 0)
            return refuse(error, "the sandbox was not ready after %d s; is a file system hanging?",
                          (int)(BUILD_TIMEOUT / SECOND));
        if ((size = socket_receive(socket, &report, sizeof report, &fds)) == 1)
            *LIST_ADD(&jail->overlays) = (struct jail_overlay){fds_shift(&fds), *(char *)&report};
        if (size == sizeof(uint16_t))
            fds_add(&jail->memory_store, fds_shift(&fds));
    } while (size == 1 || size == sizeof(uint16_t));
    if (size != sizeof report || jail->pid <= 0)
        return refuse(error, "the sandbox died while it was being built");
    *error = report.error;
    TRY(report.result);
    CHECK(jail->proc = fds.count > 1 ? fd_dup(fds.items[1]) : -EBADMSG, error,
          "cannot open the sandbox's /proc");
    *probes = probes_take(&fds);
    return 0;
}

/* Reconfiguring a file system shrinks its part of the dentry cache, even if no option changes. The owner of a
 * user namespace may do that from outside. An overlay holds entries of any that it lies on, so it goes first.
 */
int jail_forget_lookups(const struct jail *jail) {
    for (size_t i = jail->overlays.count; i--;) {
        const struct jail_overlay *overlay = &jail->overlays.items[i];
        if (overlay->is_read_only)
            TRY(sys(fsconfig(overlay->context, FSCONFIG_SET_FLAG, "ro", NULL, 0)));
        TRY(sys(fsconfig(overlay->context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0)));
    }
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
    FOR_EACH(overlay, &jail->overlays)
        fd_close(&overlay->context);
    free(TAKE(jail->overlays.items));
    jail->overlays.count = 0;
    fd_close(&jail->root);
    /* One that is still waiting for its plan then gives up. */
    if (jail->starter.pid)
        shutdown(jail->starter.socket, SHUT_WR);
    jail_await_namespaces(jail, &ignored);
    end_processes(jail);
    FOR_TABLE(fd, jail->theirs)
        fd_close(fd);
    fd_close(&jail->proc);
    fd_close(&jail->link);
    fd_close(&jail->report);
    jail->is_started = false;
}
