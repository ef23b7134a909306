#include "base/socket.h"

#include <stdio.h>

#include "base/fd.h"

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(SOCKET_MAX_FDS * sizeof(int))];
};

int fds_add(struct fds *fds, int fd) {
    TRY(fd);
    int *slot = LIST_TRY_ADD(fds);
    if (!slot) {
        close(fd);
        return -ENOMEM;
    }
    *slot = fd;
    return 0;
}

int fds_shift(struct fds *fds) {
    if (!fds->count)
        return -EBADF;
    int fd = fds->items[0];
    memmove(fds->items, fds->items + 1, --fds->count * sizeof fd);
    return fd;
}

void fds_close(struct fds *fds) {
    FOR_EACH(fd, fds)
        fd_close(fd);
    free(TAKE(fds->items));
    fds->count = 0;
}

struct sockaddr_un socket_address_in(int directory, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", fd_path(directory).text, name);
    return address;
}

int socket_pair(int type, int *ours, int *theirs) {
    int ends[2];
    TRY(sys(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends)));
    AUTO_CLOSE int first = fd_above_stdio(ends[0]), second = fd_above_stdio(ends[1]);
    TRY(MIN(first, second));
    *ours = fd_take(&first);
    *theirs = fd_take(&second);
    return 0;
}

int socket_send(int socket, const void *data, size_t size, const struct fds *fds) {
    union control control = {0};
    struct iovec part = {(void *)data, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fds && fds->count) {
        size_t bytes = fds->count * sizeof(int);
        if (fds->count > SOCKET_MAX_FDS)
            return -ETOOMANYREFS;
        control.header.cmsg_len = CMSG_LEN(bytes);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), fds->items, bytes);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(bytes);
    }
    return sys(TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)));
}

int socket_receive(int socket, void *data, size_t size, struct fds *fds) {
    union control control;
    struct iovec part = {data, size};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    int result = sys(TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)));
    TRY(result);
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        for (size_t at = 0; at < header->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
            int fd;
            memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
            if (fds_add(fds, fd_above_stdio(fd)) < 0)
                result = -ENOMEM;
        }
    }
    return message.msg_flags & MSG_CTRUNC ? -EMFILE : result;
}
