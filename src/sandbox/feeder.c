#include "sandbox/feeder.h"

#include <sys/ioctl.h>
#include <termios.h>

#include "base/fd.h"
#include "sandbox/relay.h"

#define PAGE (4 * KIB)
#define CHUNK (64 * KIB)
/* A command that has read this much is after it all, and gets it in larger pieces. */
#define PEEK_LIMIT (256 * KIB)
#define TERMINAL_PAUSE (20 * MILLISECOND)

static void take_from_host(struct feeder *feeder, size_t size) {
    char sink[CHUNK];
    feeder->offered = 0;
    feeder->taken += size;
    if (feeder->source == SOURCE_PEEK_FILE)
        lseek(feeder->from.fd, (off_t)size, SEEK_CUR);
    else if (size)
        vmsplice(feeder->from.fd, &(struct iovec){sink, MIN(size, sizeof sink)}, 1, SPLICE_F_NONBLOCK);
}

void feeder_stop(struct feeder *feeder) {
    int unread = 0;
    if (!feeder->loop)
        return;
    if (feeder->offered && ioctl(feeder->to.fd, FIONREAD, &unread) == 0)
        take_from_host(feeder, feeder->offered - MIN((size_t)unread, feeder->offered));
    loop_remove(feeder->loop, &feeder->from);
    loop_remove(feeder->loop, &feeder->to);
    fd_close(&feeder->from.fd);
    fd_close(&feeder->to.fd);
    buffer_free(&feeder->pending);
    feeder->loop = NULL;
}

static void wait_for_command(struct feeder *feeder, bool waiting) {
    feeder->from.events = waiting ? 0 : POLLIN;
    feeder->to.events = waiting ? POLLOUT : 0;
}

static void command_has_room(void *owner) {
    struct feeder *feeder = owner;
    int size =
        feeder->pending.size ? sys(write(feeder->to.fd, feeder->pending.data, feeder->pending.size)) : 0;
    if (feeder->to.revents & (POLLERR | POLLHUP) || (size < 0 && size != -EAGAIN)) {
        feeder_stop(feeder);
        return;
    }
    buffer_drop_front(&feeder->pending, MAX(size, 0));
    /* The pipe has one slot, so room in it means that all has been read. */
    if (feeder->offered)
        take_from_host(feeder, feeder->offered);
    if (feeder->source != SOURCE_PLAIN && feeder->taken >= PEEK_LIMIT) {
        fcntl(feeder->to.fd, F_SETPIPE_SZ, CHUNK);
        feeder->source = SOURCE_PLAIN;
    }
    wait_for_command(feeder, feeder->pending.size);
}

static int offer(struct feeder *feeder) {
    char page[PAGE];
    int size = feeder->source == SOURCE_PEEK_PIPE
                   ? sys(tee(feeder->from.fd, feeder->to.fd, PAGE, SPLICE_F_NONBLOCK))
                   : sys(pread(feeder->from.fd, page, sizeof page, lseek(feeder->from.fd, 0, SEEK_CUR)));
    if (size > 0 && feeder->source == SOURCE_PEEK_FILE)
        size = sys(write(feeder->to.fd, page, size));
    feeder->offered = MAX(size, 0);
    return size;
}

static int read_pending(struct feeder *feeder) {
    char *room = buffer_reserve(&feeder->pending, CHUNK);
    int size = room ? sys(read(feeder->from.fd, room, CHUNK)) : -ENOMEM;
    /* Ctrl-D ends one read, and a terminal goes on afterwards. */
    if (size == 0 && feeder->source == SOURCE_TERMINAL && feeder->to_terminal &&
        !(feeder->from.revents & POLLHUP))
        room[size++] = CEOF;
    if (size <= 0)
        return size;
    feeder->saw_interrupt = feeder->source == SOURCE_TERMINAL && memchr(room, CINTR, size);
    buffer_commit(&feeder->pending, size);
    return size;
}

/* In the background, or if another program has switched line editing off, the keys are not meant for us. */
static bool may_read_terminal(const struct feeder *feeder) {
    struct termios modes;
    int fd = feeder->from.fd;
    pid_t foreground = tcgetpgrp(fd);
    return foreground < 0 || (foreground == getpgrp() &&
                              (feeder->owns_keys || tcgetattr(fd, &modes) < 0 || modes.c_lflag & ICANON));
}

/* A pty that leaves editing to the terminal outside does not keep lines apart, and knows Ctrl-D only by
 * itself. */
static bool last_line_is_unread(const struct feeder *feeder) {
    if (!feeder->to_terminal || feeder->owns_keys)
        return false;
    AUTO_CLOSE int slave = ioctl(feeder->to.fd, TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    return slave >= 0 && poll(&(struct pollfd){.fd = slave, .events = POLLIN}, 1, 0) > 0;
}

static void host_has_input(void *owner) {
    struct feeder *feeder = owner;
    if (!feeder->from.revents) {
        feeder->from.events = POLLIN;
        return;
    }
    if (feeder->source == SOURCE_TERMINAL && (!may_read_terminal(feeder) || last_line_is_unread(feeder))) {
        feeder->from.events = 0;
        feeder->from.deadline = clock_now() + TERMINAL_PAUSE;
        return;
    }
    bool peeks = feeder->source == SOURCE_PEEK_PIPE || feeder->source == SOURCE_PEEK_FILE;
    int size = peeks ? offer(feeder) : read_pending(feeder);
    if (size > 0)
        feeder->last_input = clock_now();
    if (size > 0 || size == -EAGAIN || size == -EINTR)
        wait_for_command(feeder, true);
    else
        feeder_stop(feeder);
}

static int open_source(struct feeder *feeder, int from) {
    struct stat status;
    TRY(sys(fstat(from, &status)));
    bool is_file = S_ISREG(status.st_mode) && lseek(from, 0, SEEK_CUR) >= 0;
    if ((is_file || S_ISFIFO(status.st_mode)) && fcntl(feeder->to.fd, F_SETPIPE_SZ, PAGE) >= 0)
        feeder->source = is_file ? SOURCE_PEEK_FILE : SOURCE_PEEK_PIPE;
    bool is_terminal = S_ISCHR(status.st_mode) && isatty(from);
    if (is_terminal)
        feeder->source = SOURCE_TERMINAL;
    /* Another reader may take what poll() has promised. */
    int own = is_terminal || S_ISFIFO(status.st_mode) ? reopen_nonblocking(from, O_RDONLY) : -1;
    /* On a descriptor that is open for writing too, vmsplice() would write to the host's pipe. */
    if (own < 0 && feeder->source == SOURCE_PEEK_PIPE && (fcntl(from, F_GETFL) & O_ACCMODE) != O_RDONLY)
        feeder->source = SOURCE_PLAIN;
    return own >= 0 ? own : fd_dup(from);
}

int feeder_start(struct feeder *feeder, struct loop *loop, int from, int to, bool to_terminal) {
    *feeder = (struct feeder){
        .loop = loop,
        .from = {.fd = -1, .events = POLLIN, .ready = host_has_input, .owner = feeder},
        .to = {.fd = to, .ready = command_has_room, .owner = feeder},
        .to_terminal = to_terminal,
    };
    TRY(fd_set_nonblocking(to));
    TRY(feeder->from.fd = open_source(feeder, from));
    return loop_add(loop, &feeder->from) ?: loop_add(loop, &feeder->to);
}
