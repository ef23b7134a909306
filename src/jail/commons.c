#include "jail/commons.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/process.h"

/* Both ends are the same program, so this needs no encoding. */
struct report {
    int result;
    struct error error;
};

static int enter_user(const struct excursion *excursion, int socket) {
    bool is_shifted = identity_is_shifted(excursion->identity);
    char mapped;
    if (excursion->user >= 0)
        TRY(sys(setns(excursion->user, CLONE_NEWUSER)));
    else if (is_shifted && read(socket, &mapped, 1) != 1)
        return -ESRCH;
    if (excursion->user < 0 || is_shifted)
        TRY(identity_assume(excursion->identity));
    return sys(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

static _Noreturn void do_excursion(const struct excursion *excursion, int socket) {
    struct report report = {0};
    struct fds made = {0};
    int entered = enter_user(excursion, socket);
    report.result = entered < 0 ? fail(&report.error, entered, "cannot enter the group's user namespace")
                                : excursion->run(excursion->context, &made, &report.error);
    _exit(socket_send(socket, &report, sizeof report, &made) < 0);
}

int excursion_run(const struct excursion *excursion, struct fds *made, struct error *error) {
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    struct report report;
    CHECK(socket_pair(SOCK_SEQPACKET, &ours, &theirs), error, "cannot start a helper");
    AUTO(process_end) pid_t pid = process_clone(excursion->user < 0 ? CLONE_NEWUSER : 0);
    if (pid < 0 && excursion->user < 0)
        return refuse(error, "cannot create user namespaces: %s; run 'specjail doctor' for the fix",
                      strerror(-pid));
    CHECK(pid, error, "cannot start a helper");
    if (pid == 0) {
        fd_close(&ours);
        do_excursion(excursion, theirs);
    }
    fd_close(&theirs);
    if (excursion->user < 0 && identity_is_shifted(excursion->identity)) {
        CHECK(identity_map(excursion->identity, pid), error, "cannot give the group a uid of its own");
        socket_send(ours, "", 1, NULL);
    }
    if (socket_receive(ours, &report, sizeof report, made) != sizeof report)
        return refuse(error, "a helper died while it was setting up the group");
    if (report.result < 0)
        *error = report.error;
    return report.result;
}

static int make_namespaces(const void *context, struct fds *made, struct error *error) {
    struct netns netns;
    TRY(netns_begin(&netns, *(const struct furnisher *)context, error) ?: netns_enter(&netns, error));
    CHECK(fds_add(made, open_at(AT_FDCWD, "/proc/self/ns/user", O_RDONLY))
              ?: fds_add(made, open_at(AT_FDCWD, "/proc/self/ns/net", O_RDONLY)),
          error, "cannot keep the group's namespaces");
    return 0;
}

int commons_create(struct commons *commons, const struct identity *identity, struct furnisher furnisher,
                   struct error *error) {
    AUTO(fds_close) struct fds made = {0};
    TRY(excursion_run(&(struct excursion){make_namespaces, &furnisher, identity, -1}, &made, error));
    commons->user = fds_shift(&made);
    commons->net = fds_shift(&made);
    return 0;
}

/* Root needs no way in, and could not map the ids of a user namespace that lay within the group's. */
static int enter_network(const struct commons *commons, const struct identity *identity) {
    if (!identity_is_shifted(identity))
        TRY(sys(setns(commons->user, CLONE_NEWUSER)));
    return sys(setns(commons->net, CLONE_NEWNET));
}

/* The caller could not leave the namespaces again, so a go-between makes the child for it. */
pid_t commons_clone(const struct commons *commons, const struct identity *identity, int flags) {
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    TRY(socket_pair(SOCK_SEQPACKET, &ours, &theirs));
    pid_t between = process_clone(0), child;
    TRY(between);
    if (between == 0) {
        child = enter_network(commons, identity) ?: process_clone(flags | CLONE_PARENT);
        if (child == 0)
            return 0;
        _exit(write_all(theirs, &child, sizeof child) < 0);
    }
    fd_close(&theirs);
    if (read_full(ours, &child, sizeof child) != sizeof child)
        child = -ECHILD;
    process_wait(between);
    return child;
}
