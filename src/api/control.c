#include "api/control.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/scratch_base.h"
#include "base/socket.h"
#include "base/tree.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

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

static int open_own_directory(int parent, const char *path, int flags) {
    struct stat status;
    AUTO_CLOSE int fd = open_at(parent, path, O_RDONLY | O_DIRECTORY | flags);
    bool is_ours = fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
                   !(status.st_mode & (S_IWGRP | S_IWOTH));
    return is_ours ? fd_take(&fd) : -ENOENT;
}

/* The places that scratch/scratch.c chooses from. */
static int open_bases(struct fds *bases) {
    struct scratch_bases usual = scratch_bases(geteuid());
    const char *chosen = getenv("SPECJAIL_SCRATCH_DIR");
    bool is_chosen = chosen && *chosen;
    for (size_t i = 0; i < (is_chosen ? 1 : COUNT(usual.paths)); i++) {
        int fd =
            open_own_directory(AT_FDCWD, is_chosen ? chosen : usual.paths[i], is_chosen ? 0 : O_NOFOLLOW);
        if (fd >= 0)
            TRY(fds_add(bases, fd));
    }
    return 0;
}

static int connect_in(int base, const char *id) {
    AUTO_CLOSE int directory = open_at(base, id, O_PATH | O_DIRECTORY | O_NOFOLLOW);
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
    AUTO(fds_close) struct fds bases = {0};
    CHECK(open_bases(&bases), error, "cannot look for the sandbox");
    int fd = -ENOENT;
    FOR_EACH(base, &bases)
        if (fd == -ENOENT && *id && !strpbrk(id, "/."))
            fd = connect_in(*base, id);
    if (fd == -ENOENT)
        error_set(error, 0, "no sandbox '%.100s' is open; 'specjail list' shows those that are", id);
    else if (fd == -EPERM)
        error_set(error, 0, "sandbox %s belongs to another user or user namespace", id);
    else if (fd < 0)
        error_set(error, fd, "cannot reach sandbox %s", id);
    return fd;
}

int control_list(struct strings *ids) {
    AUTO(fds_close) struct fds bases = {0};
    TRY(open_bases(&bases));
    FOR_EACH(base, &bases) {
        AUTO(strings_free) struct strings names = {0};
        TRY(directory_list(*base, &names));
        FOR_EACH(name, &names) {
            AUTO_FREE char *path = xasprintf("%s/" CONTROL_SOCKET, *name);
            if (path && faccessat(*base, path, F_OK, 0) == 0)
                TRY(strings_add(ids, *name));
        }
    }
    strings_sort(ids);
    return 0;
}

static int add_to_buffer(const char *data, size_t size, void *buffer) {
    buffer_add(buffer, data, size);
    return 0;
}

int control_send(struct link *link, enum frame_type type, uint32_t id, const json_t *message,
                 struct streams *streams) {
    AUTO(buffer_free) struct buffer text = {0};
    if (json_dump_callback(message, add_to_buffer, &text, JSON_COMPACT | JSON_REAL_PRECISION(15)) < 0)
        text.failed = true;
    /* All but the last part fill their frames, and say so by that. */
    for (size_t at = 0;; at += FRAME_MAX_PAYLOAD) {
        struct buffer part = {(char *)buffer_text(&text) + at, MIN(text.size - at, FRAME_MAX_PAYLOAD),
                              .failed = text.failed || text.size > CONTROL_MAX_MESSAGE};
        if (part.failed || part.size < FRAME_MAX_PAYLOAD) {
            int result = link_send(link, type, id, &part, streams);
            return text.size > CONTROL_MAX_MESSAGE ? -E2BIG : result;
        }
        TRY(link_send(link, type, id, &part, NULL));
    }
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
