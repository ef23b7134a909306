#include "base/helper.h"

#include <sys/wait.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/spawn.h"

/* Both ends are the same executable. The descriptors' numbers follow, and then the input. */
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
    TRY(send_all(socket, &header, sizeof header));
    TRY(send_all(socket, request->fds, request->fd_count * sizeof *request->fds));
    return request->input ? send_all(socket, request->input->data, request->input->size) : 0;
}

int helper_accept(struct helper_job *job, struct buffer *storage) {
    struct header header;
    if (read_full(STDIN_FILENO, &header, sizeof header) != sizeof header || header.fd_count > INT_MAX ||
        header.input_size > INT64_MAX)
        return -EBADMSG;
    size_t fds_size = header.fd_count * sizeof(int), size = fds_size + header.input_size;
    char *room = buffer_reserve(storage, size);
    if (!room)
        return -ENOMEM;
    if (read_full(STDIN_FILENO, room, size) != (ssize_t)size)
        return -EBADMSG;
    buffer_commit(storage, size);
    *job =
        (struct helper_job){.input = reader_of(room + fds_size, header.input_size), .socket = STDIN_FILENO};
    for (size_t i = 0; i < header.fd_count; i++) {
        int *fd = LIST_ADD(&job->fds);
        if (!fd)
            return -ENOMEM;
        memcpy(fd, room + i * sizeof *fd, sizeof *fd);
        if (*fd >= 0)
            TRY(sys(fcntl(*fd, F_SETFD, FD_CLOEXEC)));
    }
    return 0;
}

static int start(struct helper *helper, const struct helper_request *request) {
    AUTO_CLOSE int ours = -EBADF, theirs = -EBADF, errors = -EBADF, their_errors = -EBADF;
    const char *libraries = getenv("LD_LIBRARY_PATH");
    AUTO_FREE char *variable = libraries ? string_format("LD_LIBRARY_PATH=%s", libraries) : NULL;
    TRY(request->input ? buffer_status(request->input) : 0);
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
                        .fds = request->fds,
                        .fd_count = request->fd_count,
                        .own_session = request->own_session});
    TRY(pid);
    fd_close(&theirs);
    *helper = (struct helper){pid, fd_take(&ours), fd_take(&errors), request->role, request->timeout};
    /* If it has died already, helper_finish() can tell why. */
    int sent = send_request(helper->socket, request);
    return sent == -EPIPE || sent == -ECONNRESET ? 0 : sent;
}

int helper_start(struct helper *helper, const struct helper_request *request, struct error *error) {
    *helper = (struct helper){0};
    int result = start(helper, request);
    if (result < 0)
        helper_stop(helper);
    CHECK(result, error, "cannot start the %s helper", request->role);
    return 0;
}

void helper_stop(struct helper *helper) {
    if (!helper->role)
        return;
    process_end(&helper->pid);
    fd_close(&helper->socket);
    fd_close(&helper->errors);
    *helper = (struct helper){0};
}

/* Returns the wait status. The deadline covers the exit too: a helper could close its socket and live on. */
static int read_answer(const struct helper *helper, helper_receive *receive, void *context) {
    char chunk[64 * KIB];
    int64_t deadline = helper->timeout ? clock_now() + helper->timeout : 0;
    for (;;) {
        TRY(fd_wait_readable(helper->socket, deadline));
        int size = sys(TEMP_FAILURE_RETRY(read(helper->socket, chunk, sizeof chunk)));
        if (size == 0 || size == -ECONNRESET)
            return process_wait_until(helper->pid, deadline);
        TRY(size);
        int64_t before = clock_now();
        TRY(receive ? receive(context, chunk, size) : -EBADMSG);
        deadline += deadline ? clock_now() - before : 0;
    }
}

int helper_finish(struct helper *running, helper_receive *receive, void *context, struct error *error) {
    AUTO(helper_stop) struct helper helper = *running;
    char message[sizeof error->text] = "";
    *running = (struct helper){0};
    int status = read_answer(&helper, receive, context);
    CHECK(status, error, "cannot get the answer of the %s helper", helper.role);
    helper.pid = 0;
    if (status == 0)
        return 0;
    if (WIFSIGNALED(status))
        return fail(error, -ECANCELED, "the %s helper died of signal %d", helper.role, WTERMSIG(status));
    if (read(helper.errors, message, sizeof message - 1) <= 0)
        return fail(error, -WEXITSTATUS(status), "the %s helper failed", helper.role);
    error_set(error, 0, "%s", message);
    return -WEXITSTATUS(status);
}

int helper_call(const struct helper_request *request, struct buffer *answer, struct error *error) {
    struct helper helper;
    TRY(helper_start(&helper, request, error));
    return helper_finish(&helper, answer ? receive_into_buffer : NULL, answer, error);
}

int receive_into_buffer(void *context, const char *data, size_t size) {
    struct buffer *buffer = context;
    buffer_add(buffer, data, size);
    return buffer->size > HELPER_MAX_ANSWER ? -EFBIG : buffer_status(buffer);
}
