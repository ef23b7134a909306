#include "jail/jail.h"

#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/process.h"
#include "jail/mount_steps.h"
#include "jail/mounts.h"
#include "limits/proc_usage.h"
#include "net/listen_sockets.h"

#define NAMESPACES                                                                                           \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

static int enter_cgroups(const struct strings *files) {
    FOR_EACH(file, files)
        TRY(write_setting(AT_FDCWD, *file, "0"));
    return 0;
}

static int join_namespaces(const struct jail_plan *plan) {
    if (plan->user_namespace >= 0)
        TRY(sys(setns(plan->user_namespace, CLONE_NEWUSER)));
    return plan->net_namespace >= 0 ? sys(setns(plan->net_namespace, CLONE_NEWNET)) : 0;
}

/* Returns only in the child, or with a failure. The supervisor learns the pid even then, to reap it. */
static int become_pid_1(const struct identity *identity, int answer, struct error *error) {
    pid_t pid = -1;
    int result = identity_clone(identity, NAMESPACES | CLONE_PARENT, &pid, error);
    if (pid > 0 && write_all(answer, &pid, sizeof pid) == 0 && result == 0)
        _exit(EXIT_SUCCESS);
    return pid == 0 ? 0 : result ?: fail(error, -EPIPE, "cannot answer the supervisor");
}

int raise_loopback(void) {
    AUTO_CLOSE int inside = sys(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    TRY(inside);
    return sys(ioctl(inside, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}));
}

int jail_make_network(const struct ports *dialled, const struct ports *host_ports, int socket,
                      struct error *error) {
    struct network_policy ports = {.dialled = *dialled, .host_ports = *host_ports};
    int result = sys(unshare(CLONE_NEWNET)) ?: raise_loopback() ?: listen_sockets_make(&ports, socket);
    if (result < 0)
        return refuse(error, "cannot create a network namespace: %s; run 'specjail doctor' for the fix",
                      result == -ENOSPC ? "a limit in /proc/sys/user is 0 or has been reached"
                                        : strerror(-result));
    return 0;
}

/* Its descriptors get the supervisor's numbers, so the caller must have none open of its own. */
static int read_contents(struct jail_plan *plan) {
    AUTO(buffer_free) struct buffer storage = {0};
    struct helper_job job;
    TRY(helper_accept(&job, &storage));
    jail_plan_code_contents(&(struct codec){.in = &job.input}, plan);
    free(job.fds.items);
    return reader_finish(&job.input);
}

static int close_all_but(const struct jail_plan *plan, const struct fds *kept) {
    int open[2 + SOCKET_MAX_FDS] = {plan->link, plan->report};
    size_t count = 2;
    if (kept->count > SOCKET_MAX_FDS)
        return -EMFILE;
    FOR_EACH(fd, kept)
        open[count++] = *fd;
    return fd_close_others(open, count);
}

/* A Landlock rule holds for all below its directory, and an image's "/" can be written. So there the mount
 * has to do what the rules do otherwise, which is to keep /proc/PID/mem and /proc/sys from being written. */
static int seal_proc(const struct jail_plan *plan) {
    if (!plan->image.path || plan->confinement.profile == SYSCALLS_DEBUG)
        return 0;
    AUTO_CLOSE int proc = open_canonical("/proc", O_PATH);
    return mount_seal(proc);
}

/* The whole confinement, in the order that the kernel demands. Every step returns at its first failure, and
 * the process then exits, so no command runs unless all of them have succeeded. */
static int confine(struct jailed *jailed, const struct kernel_starter *starter, int answer,
                   struct fds *probes, struct error *error) {
    struct jail_plan *plan = &jailed->plan;
    const struct confinement *confinement = &plan->confinement;

    /* 1. Cgroups. They precede the cgroup namespace, whose root is the cgroup that its creator is in. */
    CHECK(enter_cgroups(&plan->cgroups), error, "cannot enter the sandbox's cgroup");
    /* If memory runs out all the same, the kernel should pick the sandbox. */
    write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "500");

    /* 2. Namespaces. No process can move itself into a new pid namespace, so this one clones and exits.
     * CLONE_PARENT makes the child the supervisor's, which can then kill it and wait for it. The user
     * namespace is made first and owns the others, so the child has every capability over them and none over
     * the host (user_namespaces(7)). When it dies, the kernel kills all else in its pid namespace
     * (pid_namespaces(7)). */
    CHECK(join_namespaces(plan), error, "cannot enter the shared network namespace");
    TRY(become_pid_1(&plan->identity, answer, error));
    if (plan->net_namespace < 0)
        TRY(jail_make_network(&plan->dialled, &plan->host_ports, plan->listening, error));
    CHECK(read_contents(plan), error, "cannot read the jail's plan");
    CHECK(detach_streams(), error, "cannot open /dev/null");
    if (starter)
        TRY(starter->gather(starter->self, &jailed->kept, error));
    TRY(identity_assume(&plan->identity, error));

    /* 3. Mounts. They follow the namespaces, because procfs and sysfs show the pid and network namespace of
     * whoever mounts them. They precede pivot_root(), because in a user namespace the kernel allows those two
     * only while the host's are fully visible. None reaches the host: a mount namespace that is owned by a
     * new user namespace gets the host's shared mounts as slaves (mount_namespaces(7)). */
    int root = mounts_build(plan, error);
    TRY(root);

    /* 4. The root directory. chroot() would leave the host's mounts in the namespace. */
    CHECK(mount_pivot(root), error, "cannot enter the sandbox's root directory");
    /* A descriptor of a host directory would lead back out, by openat() and "..". */
    CHECK(close_all_but(plan, &jailed->kept), error, "cannot close descriptors");
    CHECK(probes_open(probes), error, "cannot open the sandbox's /proc");
    fd_set_limit(plan->descriptors);
    /* Another kernel's starter must still mount, so it confines itself later: see bridge_confine(). */
    if (starter)
        return 0;

    /* 5. Landlock. It follows the mounts, because its rules name inodes, and because a process under Landlock
     * can neither mount nor pivot. Without capabilities, Landlock and seccomp both demand no_new_privs, which
     * also makes execve() ignore setuid bits and file capabilities. */
    CHECK(seal_proc(plan), error, "cannot make /proc read-only");
    TRY(confine_limits(confinement, error));
    TRY(confine_no_new_privs(error));
    TRY(confine_undumpable(error));
    TRY(confine_files(confinement, &jailed->confined.landlock_abi, error));

    /* 6. Capabilities. Opening the rules' paths was their last use. With them a command could undo the
     * mounts. */
    TRY(confine_capabilities(KEEP_DORMANT_LEASE, confinement->acts_as_root, error));

    /* 7. Seccomp. It comes last, because the filter forbids mounts and namespaces. Like the rest, it
     * is inherited across fork() and execve(), and cannot be lifted. Init, which the caller runs next, holds
     * the filter's listener and starts the commands. */
    TRY(confine_setuid_files(confinement, error));
    TRY(confine_fake_ids(confinement, error));
    return confine_calls(confinement, &jailed->confined.listener, error);
}

int jail_enter(struct helper_job *job, const struct kernel_starter *starter, struct jailed *jailed,
               struct error *error) {
    AUTO(fds_close) struct fds probes = {0};
    struct jail_report report = {0};
    *jailed = (struct jailed){0};
    jail_plan_code_namespaces(&(struct codec){.in = &job->input}, &jailed->plan);
    CHECK(reader_finish(&job->input), error, "cannot read the jail's plan");
    prctl(PR_SET_NAME, "specjail-init");
    fd_set_limit(FD_LIMIT_MOST);

    report.result = confine(jailed, starter, job->socket, &probes, &report.error);
    if (getpid() != 1) {
        *error = report.error;
        return report.result < 0 ? report.result : -EINVAL;
    }
    if (socket_send(jailed->plan.report, &report, sizeof report, &probes) < 0 || report.result != 0)
        _exit(EXIT_FAILURE);
    fd_close(&jailed->plan.report);
    return 0;
}
