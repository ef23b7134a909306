#include "net/bpf/caller.h"

#include <sys/prctl.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/socket.h"
#include "limits/cgroup.h"
#include "net/sockets.h"

#define PATIENCE_SECONDS 20

/* Both ends are the same program, so this needs no encoding. The answer is an int, and perhaps a socket. */
struct request {
    struct endpoint endpoint;
    uint16_t is_probe;
};

static int probe(struct endpoint endpoint) {
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    AUTO_CLOSE int fd = sys(socket(family_of(endpoint.address), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    return fd < 0 ? fd : sys(connect(fd, &address.any, size));
}

static int answer(int link, int result, int fd) {
    return socket_send(link, &result, sizeof result, &(struct fds){&fd, fd >= 0});
}

static int serve(int link, const char *cgroup) {
    struct request request;
    prctl(PR_SET_NAME, "specjail-dial");
    /* In a session of its own, it outlasts a Ctrl-C for as long as the command does. */
    int entered = MIN(sys(setsid()), 0) ?: cgroup_join(cgroup);
    TRY(answer(link, entered, -1));
    TRY(entered);
    while (TEMP_FAILURE_RETRY(read(link, &request, sizeof request)) == sizeof request) {
        AUTO_CLOSE int fd = request.is_probe ? -1 : socket_connect(request.endpoint);
        TRY(answer(link, request.is_probe ? probe(request.endpoint) : MIN(fd, 0), fd));
    }
    return 0;
}

/* Returns the socket if one came, and else the result. */
static int await_answer(struct caller *caller) {
    AUTO(fds_close) struct fds fds = {0};
    int result, size = socket_receive(caller->link, &result, sizeof result, &fds);
    if (size == sizeof result)
        return fds.count ? fds_shift(&fds) : result;
    if (size == -EMFILE || size == -ENOMEM)
        return size;
    /* A late answer would be taken for that to the next request. */
    caller_stop(caller);
    return -ESRCH;
}

static int ask(struct caller *caller, struct request request) {
    if (!caller->pid || socket_send(caller->link, &request, sizeof request, NULL) < 0)
        return -ESRCH;
    return await_answer(caller);
}

int caller_start(struct caller *caller, const char *cgroup) {
    int ends[2];
    TRY(sys(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)));
    AUTO_CLOSE int ours = ends[0];
    pid_t pid = helper_fork(&ends[1], 1);
    if (pid == 0)
        _exit(serve(ends[1], cgroup) < 0);
    close(ends[1]);
    TRY(pid);
    *caller = (struct caller){pid, fd_take(&ours)};
    struct timeval patience = {PATIENCE_SECONDS};
    TRY(sys(setsockopt(caller->link, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience)));
    return await_answer(caller);
}

int caller_connect(struct caller *caller, struct endpoint endpoint) {
    return ask(caller, (struct request){endpoint, false});
}

int caller_probe(struct caller *caller, struct endpoint endpoint) {
    return ask(caller, (struct request){endpoint, true});
}

void caller_stop(struct caller *caller) {
    if (!caller->pid)
        return;
    process_end(&caller->pid);
    fd_close(&caller->link);
}
