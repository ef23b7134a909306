#include "base/helper.h"

#include "base/fd.h"
#include "base/process.h"
#include "base/spawn.h"

/* Both ends are the same executable. A message for each descriptor follows, and then the input. */
struct header {
    uint64_t fd_count, input_size;
};

static int send_all(int socket, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        int sent = socket_send(socket, (const char *)data + done, MIN(size - done, GIB), NULL);
        TRY(sent);
        done += sent;
    }
    return 0;
}

/* This cannot block for long: a helper reads all of it before it looks at any. */
static int send_request(int socket, const struct helper_request *request) {
    struct header header = {request->fd_count, request->input ? request->input->size : 0};
    TRY(request->input ? buffer_status(request->input) : 0);
    TRY(send_all(socket, &header, sizeof header));
    for (size_t i = 0; i < request->fd_count; i++) {
        int fd = request->fds[i];
        TRY(socket_send(socket, &fd, sizeof fd, &(struct fds){&fd, fd >= 0}));
    }
    return request->input ? send_all(socket, request->input->data, request->input->size) : 0;
}

/* It gets the number that it has in the caller, by which the input may name it. */
static int accept_fd(struct fds *fds) {
    AUTO(fds_close) struct fds received = {0};
    int *fd = LIST_ADD(fds);
    int size = socket_receive(STDIN_FILENO, fd, sizeof *fd, &received);
    if (size != sizeof *fd)
        return size < 0 ? size : -EBADMSG;
    if (*fd < 0)
        return 0;
    AUTO_CLOSE int given = fds_shift(&received);
    return given == *fd ? fd_take(&given) : sys(dup3(given, *fd, O_CLOEXEC));
}

int helper_accept(struct helper_job *job, struct buffer *storage) {
    struct header header;
    if (read_full(STDIN_FILENO, &header, sizeof header) != sizeof header || header.fd_count > INT_MAX ||
        header.input_size > INT64_MAX)
        return -EBADMSG;
    *job = (struct helper_job){.socket = STDIN_FILENO};
    for (size_t i = 0; i < header.fd_count; i++)
        TRY(accept_fd(&job->fds));
    char *room = buffer_reserve(storage, header.input_size);
    if (!room)
        return -ENOMEM;
    if (read_full(STDIN_FILENO, room, header.input_size) != (ssize_t)header.input_size)
        return -EBADMSG;
    buffer_commit(storage, header.input_size);
    job->input = reader_of(room, header.input_size);
    return 0;
}

static int start(struct helper *helper, const struct helper_request *request) {
    AUTO_CLOSE int ours = -EBADF, theirs = -EBADF, errors = -EBADF, their_errors = -EBADF;
    const char *libraries = getenv("LD_LIBRARY_PATH");
    AUTO_FREE char *variable = libraries ? xasprintf("LD_LIBRARY_PATH=%s", libraries) : NULL;
    TRY(socket_pair(SOCK_STREAM, &ours, &theirs));
    /* Nobody reads this one until the helper has ended, so a write to it must not block. */
    TRY(socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &errors, &their_errors));
    /* This link leads to the running build even after an upgrade has replaced the file. */
    pid_t pid = process_spawn(
        &(struct spawn){.path = request->program ?: "/proc/self/exe",
                        .argv = (char *[]){"specjail", HELPER_COMMAND, (char *)request->role, NULL},
                        .environment = request->environment ?: (char *[]){variable, NULL},
                        .in = theirs,
                        .err = their_errors,
                        .own_session = request->own_session,
                        .keeps_signal_mask = request->keeps_signal_mask});
    TRY(pid);
    *helper = (struct helper){pid, fd_take(&ours), fd_take(&errors), request->role, request->timeout};
    return 0;
}

int helper_spawn(struct helper *helper, const struct helper_request *request, struct error *error) {
    *helper = (struct helper){0};
    CHECK(start(helper, request), error, "cannot start the %s helper", request->role);
    return 0;
}

int helper_send(struct helper *helper, const struct helper_request *request, struct error *error) {
    const char *role = helper->role;
    int sent = send_request(helper->socket, request);
    /* If it has died already, helper_finish() can tell why. */
    if (sent == 0 || sent == -EPIPE || sent == -ECONNRESET)
        return 0;
    helper_stop(helper);
    return fail(error, sent, "cannot start the %s helper", role);
}

int helper_start(struct helper *helper, const struct helper_request *request, struct error *error) {
    TRY(helper_spawn(helper, request, error));
    return helper_send(helper, request, error);
}

void helper_stop(struct helper *helper) {
    if (!helper->role)
        return;
    process_end(&helper->pid);
    fd_close(&helper->socket);
    fd_close(&helper->errors);
    *helper = (struct helper){0};
}

int helper_call(const struct helper_request *request, struct buffer *answer, struct error *error) {
    struct helper helper;
    TRY(helper_start(&helper, request, error));
    return helper_finish(&helper, answer ? receive_into_buffer : NULL, answer, error);
}

int helper_call_here(helper_function *function, const struct buffer *input, struct buffer *answer,
                     struct error *error) {
    struct helper_job job = {reader_of(input->data, input->size)};
    int result = input->failed ? out_of_memory(error) : function(&job, error);
    *answer = job.answer;
    return result == 0 && answer->failed ? out_of_memory(error) : result;
}
