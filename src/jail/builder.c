#include "jail/builder.h"

#include <sched.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/process.h"
#include "jail/mounts.h"
#include "jail/shared_mounts.h"

#define BUILD_TIMEOUT_MS 60000

/* Both ends are the same program, so this needs no encoding. */
struct report {
    int result;
    struct error error;
};

struct inheritance {
    int link, report;
    struct stores stores;
};

static void inheritance_free(struct inheritance *inheritance) {
    fd_close(&inheritance->link);
    fd_close(&inheritance->report);
    fd_close(&inheritance->stores.scratch);
    fd_close(&inheritance->stores.cache);
    fds_close(&inheritance->stores.shared);
}

static int namespace_failure(int code, struct error *error) {
    const char *why = code == -ENOSPC   ? "a limit in /proc/sys/user is 0 or has been reached"
                      : code == -EINVAL ? "this kernel was built without them"
                      : code == -EPERM || code == -EACCES || code == -ENOSYS
                          ? "this system or container forbids them"
                          : strerror(-code);
    return refuse(error, "cannot create user namespaces: %s; run 'specjail doctor' for the fix", why);
}

static int become_user(const struct identity *identity, int report) {
    char mapped;
    if (identity_is_shifted(identity) && read(report, &mapped, 1) != 1)
        return -ESRCH;
    TRY(identity_assume(identity));
    /* After the ids, whose change clears it. If the supervisor is dead already, init finds its link closed.
     */
    return sys(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

/* The kernel puts the arguments, the environment and the program's name one after the other. */
static void forget_arguments(void) {
    static const char name[] = "specjail-init";
    char *start = program_invocation_name;
    size_t size = getauxval(AT_EXECFN) - (uintptr_t)start;
    prctl(PR_SET_NAME, name);
    if (size < sizeof name || size > 16 * MIB)
        return;
    explicit_bzero(start, size);
    memcpy(start, name, sizeof name);
    environ = NULL;
}

static int close_all_but(const struct inheritance *inheritance, const struct fds *kept) {
    int open[2 + SOCKET_MAX_FDS] = {inheritance->link, inheritance->report};
    size_t count = 2;
    if (kept->count > SOCKET_MAX_FDS)
        return -EMFILE;
    FOR_EACH(fd, kept)
        open[count++] = *fd;
    return fd_close_others(open, count);
}

static int build(const struct jail_plan *plan, const struct inheritance *inheritance, struct netns *netns,
                 struct fds *kept, struct fds *probes, struct error *error) {
    struct view_feed feed = {plan->view, plan->unplanned, plan->unplanned ? inheritance->link : -1};
    CHECK(detach_streams(), error, "cannot open /dev/null");
    CHECK(cgroup_enter(plan->cgroup), error, "cannot enter the sandbox's cgroup");
    if (!plan->commons)
        TRY(netns_begin(netns, plan->network, error));
    /* If memory runs out all the same, the kernel should pick the sandbox. */
    write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "500");
    if (plan->tenant.gather)
        TRY(plan->tenant.gather(plan->tenant.self, kept, error));
    int result = sys(unshare(CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP))
                     ?: become_user(&plan->group->identity, inheritance->report);
    if (result < 0)
        return namespace_failure(result, error);
    TRY(mounts_build(&feed, plan->group, inheritance->stores, plan->memory, plan->commons ? NULL : netns,
                     error));
    CHECK(close_all_but(inheritance, kept), error, "cannot close descriptors");
    CHECK(probes_open(probes), error, "cannot open the sandbox's /proc");
    fd_set_limit(plan->descriptors);
    forget_arguments();
    return 0;
}

static _Noreturn void run_builder(const struct jail_plan *plan, const struct inheritance *inheritance) {
    struct report report = {0};
    struct fds kept = {0}, probes = {0};
    struct netns netns;
    report.result = build(plan, inheritance, &netns, &kept, &probes, &report.error);
    if (socket_send(inheritance->report, &report, sizeof report, &probes) < 0 || report.result < 0)
        _exit(EXIT_FAILURE);
    fds_close(&probes);
    close(inheritance->report);
    _exit(plan->tenant.enter(plan->tenant.self, inheritance->link, &kept));
}

int jail_start(const struct jail_plan *plan, struct jail *jail, struct error *error) {
    const struct identity *identity = &plan->group->identity;
    AUTO(inheritance_free) struct inheritance inheritance = {-1, -1, {-1, -1, plan->commons}};
    AUTO_CLOSE int link = -1;
    AUTO_CLOSE int report = -1;
    CHECK(socket_pair(SOCK_STREAM, &link, &inheritance.link)
              ?: socket_pair(SOCK_SEQPACKET, &report, &inheritance.report),
          error, "cannot make a link to the sandbox");
    TRY(mounts_lend(plan->view, plan->group, &inheritance.stores, error));
    if (plan->commons)
        TRY(shared_mounts_borrow(plan->commons, plan->group, plan->view, &inheritance.stores.shared, error));

    /* The builder makes the other namespaces, which are slow, while the supervisor goes on. */
    int flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID;
    pid_t pid = plan->commons ? commons_clone(plan->commons, identity, flags) : process_clone(flags);
    if (pid < 0)
        return namespace_failure(pid, error);
    if (pid == 0) {
        fd_close(&link);
        fd_close(&report);
        run_builder(plan, &inheritance);
    }
    *jail = (struct jail){pid, fd_take(&link), fd_take(&report)};
    if (identity_is_shifted(identity)) {
        CHECK(identity_map(identity, pid), error, "cannot give the sandbox a uid of its own");
        socket_send(jail->report, "", 1, NULL);
    }
    return 0;
}

int jail_send_view(const struct jail *jail, const struct jail_plan *plan, struct error *error) {
    int result = view_feed_send(&(struct view_feed){plan->view, plan->unplanned, jail->link});
    /* A builder that has failed already says why in its report. */
    CHECK(result == -EPIPE || result == -ECONNRESET ? 0 : result, error, "cannot talk to the sandbox");
    return 0;
}

int jail_await(struct jail *jail, struct probes *probes, struct error *error) {
    AUTO(fds_close) struct fds fds = {0};
    AUTO_CLOSE int socket = fd_take(&jail->report);
    struct report report;
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, BUILD_TIMEOUT_MS)) <= 0)
        return refuse(error, "the sandbox was not ready after %d s; is a file system hanging?",
                      BUILD_TIMEOUT_MS / 1000);
    int size = socket_receive(socket, &report, sizeof report, &fds);
    /* A builder that fails before it has read our word resets the socket; its report is still queued. */
    if (size == -ECONNRESET)
        size = socket_receive(socket, &report, sizeof report, &fds);
    if (size != sizeof report)
        return refuse(error, "the sandbox died while it was being built");
    *error = report.error;
    TRY(report.result);
    *probes = probes_take(&fds);
    return 0;
}

void jail_kill(const struct jail *jail) {
    if (jail->pid)
        kill(jail->pid, SIGKILL);
}

void jail_end(struct jail *jail) {
    if (!jail->pid)
        return;
    process_end(&jail->pid);
    fd_close(&jail->link);
    fd_close(&jail->report);
}
