#include "net/sockets.h"

#include <netinet/tcp.h>
#include <poll.h>

#include "base/fd.h"

const struct address loopbacks[2] = {ADDRESS_V4(127, 0, 0, 1), {{[15] = 1}}};

static int set_option(int fd, int level, int name, int value) {
    return sys(setsockopt(fd, level, name, &value, sizeof value));
}

static int open_socket(int type, struct address address) {
    AUTO_CLOSE int fd = sys(socket(family_of(address), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    TRY(fd);
    if (type == SOCK_STREAM)
        TRY(set_option(fd, IPPROTO_TCP, TCP_NODELAY, true));
    return fd_take(&fd);
}

int socket_bound(int type, struct endpoint endpoint) {
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    AUTO_CLOSE int fd = open_socket(type, endpoint.address);
    TRY(fd);
    /* On UDP, SO_REUSEADDR would let the command bind the same port and take our datagrams. */
    if (type == SOCK_STREAM)
        TRY(set_option(fd, SOL_SOCKET, SO_REUSEADDR, true));
    if (!address_is_v4(endpoint.address))
        TRY(set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, false));
    TRY(sys(bind(fd, &address.any, size)));
    return fd_take(&fd);
}

int socket_listen(struct endpoint endpoint) {
    AUTO_CLOSE int fd = socket_bound(SOCK_STREAM, endpoint);
    TRY(fd);
    /* Each listener is on loopback, where the pacing of a default such as BBR only costs timers. */
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    TRY(sys(listen(fd, SOMAXCONN)));
    return fd_take(&fd);
}

int socket_accept(int listener, struct endpoint *local, struct endpoint *remote) {
    union socket_address ours = {0}, theirs = {0};
    AUTO(socket_reset)
    int fd = sys(accept4(listener, &theirs.any, &(socklen_t){sizeof theirs}, SOCK_NONBLOCK | SOCK_CLOEXEC));
    TRY(fd < 0 ? fd : sys(getsockname(fd, &ours.any, &(socklen_t){sizeof ours})));
    *local = endpoint_of(&ours.any);
    if (remote)
        *remote = endpoint_of(&theirs.any);
    return fd_take(&fd);
}

int socket_connect_as(int type, struct endpoint endpoint) {
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    AUTO_CLOSE int fd = open_socket(type, endpoint.address);
    TRY(fd);
    /* The command's TCP keep-alives reach only the gateway, so the outside socket needs its own. */
    if (type == SOCK_STREAM)
        TRY(set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true) ?: set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60));
    int result = sys(connect(fd, &address.any, size));
    return result < 0 && result != -EINPROGRESS ? result : fd_take(&fd);
}

int socket_result(int fd) {
    int code;
    TRY(sys(getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code})));
    return -code;
}

/* On loopback a refusal is there when connect() returns. */
int socket_connect_local(uint16_t port) {
    FOR_TABLE(address, loopbacks) {
        AUTO_CLOSE int fd = socket_connect((struct endpoint){*address, port});
        if (fd >= 0 && poll(&(struct pollfd){fd, POLLOUT}, 1, 1) >= 0 && socket_result(fd) == 0)
            return fd_take(&fd);
    }
    return -ECONNREFUSED;
}

void socket_reset(int *fd) {
    if (*fd >= 0)
        setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = true}, sizeof(struct linger));
    fd_close(fd);
}
