#include "net/bpf/dial_helper.h"

#include "base/fd.h"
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

int dial_helper_main(struct helper_job *job, struct error *error) {
    AUTO_FREE char *cgroup = read_string(&job->input);
    struct request request;
    int link = job->socket, entered = reader_finish(&job->input) ?: cgroup_join(cgroup);
    TRY(answer(link, entered, -1));
    TRY(entered);
    while (TEMP_FAILURE_RETRY(read(link, &request, sizeof request)) == sizeof request) {
        AUTO_CLOSE int fd = request.is_probe ? -1 : socket_connect(request.endpoint);
        TRY(answer(link, request.is_probe ? probe(request.endpoint) : MIN(fd, 0), fd));
    }
    return 0;
}

/* Returns the socket if one came, and else the result. */
static int await_answer(struct dial_helper *dial) {
    AUTO(fds_close) struct fds fds = {0};
    int result, size = socket_receive(dial->helper.socket, &result, sizeof result, &fds);
    if (size == sizeof result)
        return fds.count ? fds_shift(&fds) : result;
    if (size == -EMFILE || size == -ENOMEM)
        return size;
    /* A late answer would be taken for that to the next request. */
    dial_helper_stop(dial);
    return -ESRCH;
}

static int ask(struct dial_helper *dial, struct request request) {
    if (!dial->helper.pid || socket_send(dial->helper.socket, &request, sizeof request, NULL) < 0)
        return -ESRCH;
    return await_answer(dial);
}

int dial_helper_start(struct dial_helper *dial, const char *cgroup) {
    AUTO(buffer_free) struct buffer input = {0};
    struct error ignored;
    buffer_put_string(&input, cgroup);
    TRY(helper_start(&dial->helper, &(struct helper_request){"dial", &input, .own_session = true}, &ignored));
    struct timeval patience = {PATIENCE_SECONDS};
    TRY(sys(setsockopt(dial->helper.socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience)));
    return await_answer(dial);
}

int dial_helper_connect(struct dial_helper *dial, struct endpoint endpoint) {
    return ask(dial, (struct request){endpoint, false});
}

int dial_helper_probe(struct dial_helper *dial, struct endpoint endpoint) {
    return ask(dial, (struct request){endpoint, true});
}

void dial_helper_stop(struct dial_helper *dial) {
    helper_stop(&dial->helper);
}
