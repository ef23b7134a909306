#include "api/control.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/scratch_base.h"
#include "base/socket.h"
#include "base/tree.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif
#define BASES COUNT((struct scratch_bases){0}.paths)

int control_listen(int directory) {
    struct sockaddr_un address = socket_address_in(directory, CONTROL_SOCKET);
    AUTO_CLOSE int fd = sys(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    TRY(fd);
    TRY(sys(bind(fd, (struct sockaddr *)&address, sizeof address)));
    TRY(sys(fchmodat(directory, CONTROL_SOCKET, 0600, 0)));
    TRY(sys(listen(fd, SOMAXCONN)));
    return fd_take(&fd);
}

int control_check_peer(int socket) {
    struct ucred peer;
    struct stat ours, theirs;
    char path[64];
    TRY(sys(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})));
    snprintf(path, sizeof path, "/proc/%d/ns/user", peer.pid);
    if (peer.uid != geteuid() || peer.pid <= 0 || stat(path, &theirs) < 0 ||
        stat("/proc/self/ns/user", &ours) < 0 || !same_inode(&ours, &theirs))
        return -EPERM;
    /* If it has ended, its pid may be another process's. Linux tells from 6.5 on. */
    AUTO_CLOSE int process = -EBADF;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &process, &(socklen_t){sizeof process}) < 0)
        return errno == ENOPROTOOPT ? 0 : -EPERM;
    return poll(&(struct pollfd){process, POLLIN, 0}, 1, 0) == 0 ? 0 : -EPERM;
}

/* One of the places that scratch/scratch.c chooses from, if only we can write there. */
static int open_base(size_t index) {
    struct scratch_bases usual = scratch_bases(geteuid());
    const char *chosen = getenv("SPECJAIL_SCRATCH_DIR") ?: "";
    struct stat status;
    AUTO_CLOSE int fd = *chosen ? open_at(AT_FDCWD, chosen, O_RDONLY | O_DIRECTORY)
                                : open_at(AT_FDCWD, usual.paths[index], O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    bool is_ours = fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
                   !(status.st_mode & (S_IWGRP | S_IWOTH));
    return is_ours && !(*chosen && index) ? fd_take(&fd) : -ENOENT;
}

static int connect_in(size_t index, const char *id) {
    AUTO_CLOSE int base = open_base(index);
    AUTO_CLOSE int directory = base < 0 ? base : open_at(base, id, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    if (directory < 0)
        return -ENOENT;
    struct sockaddr_un address = socket_address_in(directory, CONTROL_SOCKET);
    AUTO_CLOSE int fd = fd_above_stdio(sys(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)));
    TRY(fd);
    int result = sys(TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)));
    TRY(result == -ECONNREFUSED ? -ENOENT : result);
    TRY(control_check_peer(fd));
    return fd_take(&fd);
}

int control_connect(const char *id, struct error *error) {
    int fd = -ENOENT;
    for (size_t i = 0; i < BASES && fd == -ENOENT && *id && !strpbrk(id, "/."); i++)
        fd = connect_in(i, id);
    if (fd == -ENOENT)
        error_set(error, 0, "no sandbox '%.100s' is open; 'specjail list' shows those that are", id);
    else if (fd == -EPERM)
        error_set(error, 0, "sandbox %s belongs to another user or user namespace", id);
    else if (fd < 0)
        error_set(error, fd, "cannot reach sandbox %s", id);
    return fd;
}

int control_list(struct strings *ids) {
    for (size_t i = 0; i < BASES; i++) {
        AUTO(strings_free) struct strings names = {0};
        AUTO_CLOSE int base = open_base(i);
        TRY(base < 0 ? 0 : directory_list(base, &names));
        FOR_EACH(name, &names) {
            AUTO_FREE char *path = xasprintf("%s/" CONTROL_SOCKET, *name);
            if (faccessat(base, path, F_OK, 0) == 0)
                strings_add(ids, *name);
        }
    }
    strings_sort(ids);
    return 0;
}

int control_send(struct link *link, enum frame_type type, uint32_t id, const json_t *message,
                 struct streams *streams) {
    AUTO_FREE char *text = json_dumps(message, JSON_COMPACT | JSON_REAL_PRECISION(15));
    size_t size = text ? strlen(text) : 0, at = 0;
    bool is_too_large = size > CONTROL_MAX_MESSAGE;
    /* All but the last part fill their frames, and say so by that. */
    for (; !is_too_large && size - at >= FRAME_MAX_PAYLOAD; at += FRAME_MAX_PAYLOAD)
        TRY(link_send(link, type, id, &(struct buffer){text + at, FRAME_MAX_PAYLOAD}, NULL));
    struct buffer last =
        text && !is_too_large ? (struct buffer){text + at, size - at} : (struct buffer){.failed = true};
    int result = link_send(link, type, id, &last, streams);
    return is_too_large ? -E2BIG : result;
}

int control_parse(struct buffer *parts, const struct frame *frame, json_t **message) {
    if (parts->size + frame->payload.left > CONTROL_MAX_MESSAGE)
        return -EBADMSG;
    buffer_add(parts, frame->payload.data, frame->payload.left);
    TRY(buffer_status(parts));
    if (frame->payload.left == FRAME_MAX_PAYLOAD)
        return 0;
    AUTO_JSON json_t *parsed = json_loadb(buffer_text(parts), parts->size, JSON_ALLOW_NUL, NULL);
    buffer_free(parts);
    if (!json_is_object(parsed))
        return -EBADMSG;
    *message = TAKE(parsed);
    return 1;
}
