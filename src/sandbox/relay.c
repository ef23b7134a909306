#include "sandbox/relay.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>

#include "base/fd.h"

#define CHUNK (64 * KIB)
#define MAX_DRAIN_STEPS 64
#define DRAIN_WAIT_MS 100
/* A stream that has carried this much gets wider pipes. Not every stream does, since a user's pipes share an
 * allowance, past which new ones are tiny. */
#define BULK (16 * MIB)
#define BULK_PIPE (512 * 1024)
#define PAGE (4 * KIB)
/* A command that has read this much is after it all, and gets it in larger pieces. */
#define PEEK_LIMIT (256 * KIB)
#define TERMINAL_PAUSE (20 * MILLISECOND)

/* A descriptor of our own for the same pipe or terminal, on which nothing waits. */
static int reopen_nonblocking(int fd, int access) {
    int flags = sys(fcntl(fd, F_GETFL));
    TRY(flags);
    if ((flags & O_ACCMODE) != O_RDWR && (flags & O_ACCMODE) != access)
        return -EBADF;
    /* Opening a pty's master again would make a new one. */
    char name[64];
    if (ptsname_r(fd, name, sizeof name) == 0)
        return -ENOTTY;
    return open_at(AT_FDCWD, fd_path(fd).text, access | O_NONBLOCK | O_NOCTTY);
}

void relay_stop(struct relay *relay) {
    if (!relay->loop)
        return;
    loop_remove(relay->loop, &relay->from);
    loop_remove(relay->loop, &relay->to);
    fd_close(&relay->from.fd);
    fd_close(&relay->to.fd);
    buffer_free(&relay->pending);
    relay->loop = NULL;
}

int relay_leave(struct relay *relay, uint64_t enough) {
    if (!relay->loop || relay->written < relay->pending.size ||
        (relay->carried < enough && poll(&(struct pollfd){.fd = relay->from.fd, .events = POLLIN}, 1, 0)))
        return -EAGAIN;
    int from = fd_take(&relay->from.fd);
    relay_stop(relay);
    return from;
}

static void wait_for_outlet(struct relay *relay, bool waiting) {
    relay->from.events = waiting ? 0 : POLLIN;
    relay->to.events = waiting ? POLLOUT : 0;
}

/* Closing our end gives the command the SIGPIPE that it would get bare. */
static void give_up(struct relay *relay, int error) {
    relay->error = error;
    relay_stop(relay);
}

static void write_pending(void *owner) {
    struct relay *relay = owner;
    size_t left = relay->pending.size - relay->written;
    if (left) {
        const char *data = relay->pending.data + relay->written;
        int size =
            sys(relay->outlet == OUTLET_SOCKET
                    ? send(relay->to.fd, data, left, MSG_DONTWAIT | MSG_NOSIGNAL)
                    : write(relay->to.fd, data, relay->outlet == OUTLET_NARROW ? MIN(left, PIPE_BUF) : left));
        if (size < 0 && size != -EAGAIN && size != -EINTR) {
            give_up(relay, size);
            return;
        }
        relay->written += MAX(size, 0);
    }
    wait_for_outlet(relay, relay->written < relay->pending.size);
}

static void widen(int pipe) {
    if (fcntl(pipe, F_GETPIPE_SZ) < BULK_PIPE)
        BEST_EFFORT(fcntl(pipe, F_SETPIPE_SZ, BULK_PIPE));
}

static void read_more(void *owner);

/* One end was ready, so EAGAIN is the other's. */
static void splice_on(void *owner) {
    struct relay *relay = owner;
    int size = sys(splice(relay->from.fd, NULL, relay->to.fd, NULL, MIB, SPLICE_F_NONBLOCK));
    if (size == -EAGAIN) {
        wait_for_outlet(relay, !relay->to.events);
        return;
    }
    if (size == -ENOSYS) {
        relay->outlet = OUTLET_NARROW;
        relay->from.ready = read_more;
        relay->to.ready = write_pending;
        wait_for_outlet(relay, false);
        return;
    }
    if (size <= 0) {
        give_up(relay, size);
        return;
    }
    if (relay->carried < BULK && relay->carried + size >= BULK) {
        widen(relay->from.fd);
        widen(relay->to.fd);
    }
    relay->carried += size;
}

static void read_more(void *owner) {
    struct relay *relay = owner;
    char chunk[CHUNK];
    int size = sys(read(relay->from.fd, chunk, sizeof chunk));
    if (size == -EAGAIN)
        return;
    /* A pty ends with EIO. */
    if (size <= 0) {
        relay_stop(relay);
        return;
    }
    relay->carried += size;
    if (relay->capture)
        capture_add(relay->capture, chunk, size);
    if (relay->outlet == OUTLET_NONE)
        return;
    relay->saw_escape = relay->saw_escape || memchr(chunk, '\033', size);
    buffer_truncate(&relay->pending, relay->written = 0);
    buffer_add(&relay->pending, chunk, size);
    if (relay->pending.failed)
        give_up(relay, -ENOMEM);
    else if (relay->outlet == OUTLET_NARROW)
        wait_for_outlet(relay, true);
    else
        write_pending(relay);
}

void relay_drain(struct relay *relay) {
    for (int step = 0; step < MAX_DRAIN_STEPS && relay->loop; step++) {
        bool writes = relay->to.events;
        struct watch *next = writes ? &relay->to : &relay->from;
        if (poll(&(struct pollfd){.fd = next->fd, .events = next->events}, 1, writes ? DRAIN_WAIT_MS : 0) <=
            0)
            return;
        next->ready(relay);
    }
}

static int open_outlet(struct relay *relay, int to) {
    struct stat source, sink;
    TRY(sys(fstat(relay->from.fd, &source)));
    TRY(sys(fstat(to, &sink)));
    if (S_ISFIFO(sink.st_mode) && S_ISFIFO(source.st_mode) && !relay->capture) {
        relay->outlet = OUTLET_SPLICE;
        relay->from.ready = relay->to.ready = splice_on;
    } else if (S_ISFIFO(sink.st_mode) || (S_ISCHR(sink.st_mode) && isatty(to))) {
        int own = reopen_nonblocking(to, O_WRONLY);
        relay->outlet = own < 0 ? OUTLET_NARROW : OUTLET_PLAIN;
        if (own >= 0)
            return own;
    } else {
        relay->outlet = S_ISSOCK(sink.st_mode) ? OUTLET_SOCKET : OUTLET_PLAIN;
    }
    return fd_dup(to);
}

static void begin(struct relay *relay, struct loop *loop, void (*readable)(void *),
                  void (*writable)(void *)) {
    *relay = (struct relay){loop, .from = {-1, POLLIN, .ready = readable, .owner = relay},
                            .to = {-1, .ready = writable, .owner = relay}};
    loop_add(loop, &relay->from);
    loop_add(loop, &relay->to);
}

int relay_start(struct relay *relay, struct loop *loop, int from, int to, struct capture *capture) {
    begin(relay, loop, read_more, write_pending);
    relay->capture = capture;
    TRY(fd_set_nonblocking(relay->from.fd = from));
    if (to >= 0)
        TRY(relay->to.fd = open_outlet(relay, to));
    return 0;
}

/* Standard input */

static void take_from_host(struct feeder *feeder, size_t size) {
    char sink[PAGE];
    feeder->offered = 0;
    feeder->relay.carried += size;
    if (feeder->source == SOURCE_PEEK_FILE)
        lseek(feeder->relay.from.fd, (off_t)size, SEEK_CUR);
    else if (size)
        vmsplice(feeder->relay.from.fd, &(struct iovec){sink, MIN(size, sizeof sink)}, 1, SPLICE_F_NONBLOCK);
}

void feeder_stop(struct feeder *feeder) {
    int unread = 0;
    if (feeder->relay.loop && feeder->offered && ioctl(feeder->relay.to.fd, FIONREAD, &unread) == 0)
        take_from_host(feeder, feeder->offered - MIN((size_t)unread, feeder->offered));
    relay_stop(&feeder->relay);
}

static void command_has_room(void *owner) {
    struct feeder *feeder = owner;
    if (feeder->relay.to.revents & (POLLERR | POLLHUP)) {
        feeder_stop(feeder);
        return;
    }
    /* The pipe has one slot, so room in it means that all has been read. */
    if (feeder->offered)
        take_from_host(feeder, feeder->offered);
    if (feeder->source != SOURCE_PLAIN && feeder->relay.carried >= PEEK_LIMIT) {
        fcntl(feeder->relay.to.fd, F_SETPIPE_SZ, CHUNK);
        feeder->source = SOURCE_PLAIN;
    }
    write_pending(owner);
}

static int offer(struct feeder *feeder) {
    int from = feeder->relay.from.fd, to = feeder->relay.to.fd;
    char page[PAGE];
    int size = feeder->source == SOURCE_PEEK_PIPE ? sys(tee(from, to, PAGE, SPLICE_F_NONBLOCK))
                                                  : sys(pread(from, page, PAGE, lseek(from, 0, SEEK_CUR)));
    if (size > 0 && feeder->source == SOURCE_PEEK_FILE)
        size = sys(write(to, page, size));
    feeder->offered = MAX(size, 0);
    return size;
}

static int read_pending(struct feeder *feeder) {
    struct relay *relay = &feeder->relay;
    buffer_truncate(&relay->pending, relay->written = 0);
    char *room = buffer_reserve(&relay->pending, CHUNK);
    int size = room ? sys(read(relay->from.fd, room, CHUNK)) : -ENOMEM;
    /* Ctrl-D ends one read, and a terminal goes on afterwards. */
    if (size == 0 && feeder->source == SOURCE_TERMINAL && feeder->to_terminal &&
        !(relay->from.revents & POLLHUP))
        room[size++] = CEOF;
    if (size <= 0)
        return size;
    feeder->saw_interrupt = feeder->source == SOURCE_TERMINAL && memchr(room, CINTR, size);
    buffer_commit(&relay->pending, size);
    return size;
}

/* In the background, or if another program has switched line editing off, the keys are not meant for us. */
static bool may_read_terminal(const struct feeder *feeder) {
    struct termios modes;
    int fd = feeder->relay.from.fd;
    pid_t foreground = tcgetpgrp(fd);
    return foreground < 0 || (foreground == getpgrp() &&
                              (feeder->owns_keys || tcgetattr(fd, &modes) < 0 || modes.c_lflag & ICANON));
}

/* A pty that leaves editing to the terminal outside does not keep lines apart, and knows Ctrl-D only by
 * itself. */
static bool last_line_is_unread(const struct feeder *feeder) {
    if (!feeder->to_terminal || feeder->owns_keys)
        return false;
    AUTO_CLOSE int slave =
        ioctl(feeder->relay.to.fd, TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    return slave >= 0 && poll(&(struct pollfd){.fd = slave, .events = POLLIN}, 1, 0) > 0;
}

static void host_has_input(void *owner) {
    struct feeder *feeder = owner;
    if (!feeder->relay.from.revents) {
        feeder->relay.from.events = POLLIN;
        return;
    }
    if (feeder->source == SOURCE_TERMINAL && (!may_read_terminal(feeder) || last_line_is_unread(feeder))) {
        feeder->relay.from.events = 0;
        feeder->relay.from.deadline = clock_now() + TERMINAL_PAUSE;
        return;
    }
    bool peeks = feeder->source == SOURCE_PEEK_PIPE || feeder->source == SOURCE_PEEK_FILE;
    int size = peeks ? offer(feeder) : read_pending(feeder);
    if (size > 0)
        feeder->last_input = clock_now();
    if (size > 0 || size == -EAGAIN || size == -EINTR)
        wait_for_outlet(owner, true);
    else
        feeder_stop(feeder);
}

static int open_source(struct feeder *feeder, int from) {
    struct stat status;
    TRY(sys(fstat(from, &status)));
    bool is_file = S_ISREG(status.st_mode) && lseek(from, 0, SEEK_CUR) >= 0;
    if ((is_file || S_ISFIFO(status.st_mode)) && fcntl(feeder->relay.to.fd, F_SETPIPE_SZ, PAGE) >= 0)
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
    *feeder = (struct feeder){.to_terminal = to_terminal};
    begin(&feeder->relay, loop, host_has_input, command_has_room);
    TRY(fd_set_nonblocking(feeder->relay.to.fd = to));
    TRY(feeder->relay.from.fd = open_source(feeder, from));
    return 0;
}
