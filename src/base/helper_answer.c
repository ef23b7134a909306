/* Takes a helper's answer and its last words, which are hostile if it has been taken over. */
#include <sys/wait.h>

#include "base/fd.h"
#include "base/helper.h"
#include "base/process.h"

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
        return fail(error, -WEXITSTATUS(status), "cannot run the %s helper", helper.role);
    error_set(error, 0, "%s", message);
    return -WEXITSTATUS(status);
}

int receive_into_buffer(void *context, const char *data, size_t size) {
    struct buffer *buffer = context;
    buffer_add(buffer, data, size);
    return buffer->size > HELPER_MAX_ANSWER ? -EFBIG : buffer_status(buffer);
}
