#include "api/lines.h"

#include <limits.h>
#include <sys/socket.h>

#include "base/fd.h"

#define READ_SIZE (64 * KIB)
#define CONGESTION MIB
/* During congestion we read on for this much, to notice that the peer has left. */
#define READ_AHEAD MIB
#define LAST_WAIT_MS 3000

bool lines_are_congested(const struct lines *lines) {
    return lines->output.size - lines->written > CONGESTION;
}

static void drop_front(struct buffer *buffer, size_t size) {
    if (size == buffer->size && buffer->capacity > CONGESTION)
        buffer_free(buffer);
    else if (size)
        buffer_drop_front(buffer, size);
}

static void give_up(struct lines *lines, int result) {
    lines->ended = lines->is_broken = true;
    lines->error = result == -EPIPE || result == -ECONNRESET ? 0 : result;
    lines->from.events = lines->to.events = 0;
    lines->written = 0;
    buffer_free(&lines->output);
}

static bool is_writable(int fd, int wait_ms) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, wait_ms) > 0;
}

static int write_some(const struct lines *lines) {
    const char *data = lines->output.data + lines->written;
    size_t size = MIN(lines->output.size - lines->written, MIB);
    if (lines->outlet == LINES_SOCKET)
        return sys(send(lines->to.fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL));
    if (lines->outlet == LINES_FILE)
        return sys(write(lines->to.fd, data, size));
    return is_writable(lines->to.fd, 0) ? sys(write(lines->to.fd, data, MIN(size, PIPE_BUF))) : -EAGAIN;
}

void lines_flush(struct lines *lines) {
    int result = lines->is_broken ? -EPIPE : buffer_status(&lines->output);
    while (result >= 0 && lines->written < lines->output.size)
        if ((result = write_some(lines)) > 0)
            lines->written += result;
    if (result < 0 && result != -EAGAIN && result != -EINTR) {
        give_up(lines, lines->error ?: result);
        return;
    }
    if (lines->written > lines->output.size / 2) {
        drop_front(&lines->output, lines->written);
        lines->written = 0;
    }
    /* With nothing to write, it still tells us when the reader has gone. */
    lines->to.events = lines->output.size ? POLLOUT : POLLHUP;
    lines->was_congested |= lines_are_congested(lines);
    if (lines->was_congested && !lines_are_congested(lines))
        lines->to.deadline = clock_now();
}

static void take_lines(struct lines *lines) {
    struct buffer *input = &lines->input;
    size_t start = 0;
    while (lines->searched < input->size && !lines->ended && !lines_are_congested(lines)) {
        const char *found = memchr(input->data + lines->searched, '\n', input->size - lines->searched);
        size_t end = found ? (size_t)(found - input->data) : input->size;
        bool too_long = end - start > LINE_MAX_SIZE;
        lines->searched = end + (found != NULL);
        if (!found && !too_long && !lines->skips)
            break;
        if (!lines->skips)
            lines->take(lines->owner, input->data + start, end - start, too_long);
        lines->skips = !found;
        start = lines->searched;
    }
    drop_front(input, start);
    lines->searched -= start;
    lines->ended |= lines->saw_end && !input->size;
    bool is_full = lines_are_congested(lines) && input->size > READ_AHEAD;
    lines->from.events = lines->ended || lines->saw_end || is_full ? 0 : POLLIN;
}

static void readable(void *owner) {
    struct lines *lines = owner;
    struct buffer *input = &lines->input;
    char *room = buffer_reserve(input, READ_SIZE);
    int size = room ? sys(read(lines->from.fd, room, READ_SIZE)) : -ENOMEM;
    if (size == -EAGAIN || size == -EINTR)
        return;
    if (size < 0) {
        give_up(lines, size);
        return;
    }
    buffer_commit(input, size);
    lines->saw_end = !size;
    if (lines->saw_end && input->size && input->data[input->size - 1] != '\n')
        buffer_add_text(input, "\n");
    take_lines(lines);
}

static void writable(void *owner) {
    struct lines *lines = owner;
    if (lines->to.revents & (POLLERR | POLLHUP | POLLNVAL)) {
        give_up(lines, -EPIPE);
        return;
    }
    lines_flush(lines);
    if (!lines->was_congested || lines_are_congested(lines))
        return;
    lines->was_congested = false;
    /* The input first, so that endless output cannot keep its own cancellation waiting. */
    take_lines(lines);
    lines->relieved(lines->owner);
}

int lines_start(struct lines *lines, struct loop *loop, int in, int out) {
    struct stat status;
    TRY(sys(fstat(out, &status)));
    lines->outlet = S_ISSOCK(status.st_mode)  ? LINES_SOCKET
                    : S_ISREG(status.st_mode) ? LINES_FILE
                                              : LINES_NARROW;
    lines->loop = loop;
    lines->from = (struct watch){in, POLLIN, .ready = readable, .owner = lines};
    lines->to = (struct watch){out, POLLHUP, .ready = writable, .owner = lines};
    return loop_add(loop, &lines->from) ?: loop_add(loop, &lines->to);
}

void lines_close(struct lines *lines) {
    if (!lines->loop)
        return;
    while (lines->output.size && is_writable(lines->to.fd, LAST_WAIT_MS))
        lines_flush(lines);
    loop_remove(lines->loop, &lines->from);
    loop_remove(lines->loop, &lines->to);
    buffer_free(&lines->input);
    buffer_free(&lines->output);
    lines->loop = NULL;
}
