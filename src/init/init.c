#include "init/init.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <termios.h>

#include "base/fd.h"
#include "base/path.h"
#include "init/fifos.h"
#include "init/freezer.h"
#include "init/inotify.h"
#include "init/lineage.h"
#include "init/listener.h"
#include "init/processes.h"
#include "init/spawn.h"
#include "jail/jail.h"

#define MAX_COMMANDS 256
#define MAX_LAST_CALLS 64
/* A program may be refused the same call for ever, and faster than the supervisor reads of it. */
#define MAX_BACKLOG (4 * MIB)
#define MAX_MISSED_HEARTBEATS 6
/* Nothing tells us that a command has changed its pty's modes. */
#define MODES_POLL (50 * MILLISECOND)

struct command {
    uint32_t id;
    pid_t pid;
    int terminal, file; /* as in struct spawned */
    uint32_t offset;    /* of `file`, at the start */
    bool last;
    bool tells_modes;                  /* the supervisor mirrors them, and cannot see the pty */
    tcflag_t input_modes, local_modes; /* as last told */
};

struct init {
    struct loop loop;
    struct link *link;
    struct watch children, listener, heartbeat, modes_poll;
    struct file_tracker tracker;
    struct inotify_relay inotify;
    struct freezer freezer;
    struct recent_exits exits; /* of processes that the kernel's OOM killer may have ended */
    bool has_killed;           /* the next to be reaped are not among those */
    enum syscall_profile profile;
    enum fatal_calls fatal;
    struct {
        struct command *items;
        size_t count;
    } commands;
    unsigned missed_heartbeats;
    bool is_traced, is_guest, passes_fds;
    bool confined, spares_client;
    bool may_linger, is_lingering;
    bool closing;
};

static void notified(void *owner) {
    struct init *init = owner;
    AUTO(refusal_free) struct refusal refusal = {0};
    AUTO(buffer_free) struct buffer payload = {0};
    pid_t client = init->spares_client && init->commands.count ? init->commands.items[0].pid : 0;
    if (!listener_serve(init->listener.fd, &init->tracker, init->fatal, client, &refusal))
        return;
    if (!refusal.fatal && link_unsent(init->link) > MAX_BACKLOG)
        return;
    refusal_encode(&payload, &refusal);
    /* If the supervisor cannot be told, it must not see an ordinary exit. */
    if (link_send(init->link, FRAME_REFUSED, 0, &payload, NULL) < 0)
        _exit(EXIT_FAILURE);
}

/* A splice() that waits holds its pipe's lock, and a supervisor that touches that pipe then sleeps beyond the
 * reach of any signal, with no limit watched. Stopping the command ends that splice(). Periods are counted,
 * and not time, so that a machine that was frozen as a whole misses only one. */
static void miss_heartbeat(void *owner) {
    struct init *init = owner;
    init->missed_heartbeats = MIN(init->missed_heartbeats + 1, MAX_MISSED_HEARTBEATS);
    if (init->missed_heartbeats == MAX_MISSED_HEARTBEATS)
        kill(-1, SIGSTOP);
    init->heartbeat.deadline = clock_now() + HEARTBEAT_PERIOD;
}

static void take_heartbeat(struct init *init) {
    if (init->missed_heartbeats == MAX_MISSED_HEARTBEATS)
        kill(-1, SIGCONT);
    init->missed_heartbeats = 0;
}

static struct command *find_command(struct init *init, uint32_t id, pid_t pid) {
    FOR_EACH(command, &init->commands)
        if (pid ? command->pid == pid : command->id == id)
            return command;
    return NULL;
}

/* Counts the processes that it had to end. Afterwards only init is left. */
static void end_all(struct init *init, struct ending *ending) {
    struct pollfd waiting = {.fd = init->listener.fd, .events = POLLIN};
    for (int i = 0; i < MAX_LAST_CALLS && poll(&waiting, 1, 0) > 0; i++)
        notified(init);
    kill(-1, SIGKILL);
    for (int status; waitpid(-1, &status, __WALL) > 0; ending->leftovers++)
        ending->killed += WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

static void add_usage(struct ending *ending, const struct rusage *usage) {
    ending->cpu_us = (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000 + usage->ru_utime.tv_usec +
                     usage->ru_stime.tv_usec;
    ending->max_rss_kb = usage->ru_maxrss;
}

static void send_ending(struct init *init, uint32_t id, const struct ending *ending) {
    AUTO(buffer_free) struct buffer payload = {0};
    ending_encode(&payload, ending);
    /* The guest's pid 1 then holds the exit back until the host has done the writes that this queues. */
    if (init->is_guest)
        sync();
    if (link_send(init->link, FRAME_EXIT, id, &payload, NULL) < 0)
        _exit(EXIT_FAILURE);
}

static void send_offset(struct init *init, struct command *command) {
    AUTO_CLOSE int file = fd_take(&command->file);
    AUTO(buffer_free) struct buffer payload = {0};
    off_t offset = file < 0 ? -1 : lseek(file, 0, SEEK_CUR);
    if (offset < 0 || offset == command->offset)
        return;
    buffer_put_u64(&payload, offset);
    link_send(init->link, FRAME_OFFSET, command->id, &payload, NULL);
}

static uint32_t count_running(void) {
    AUTO(processes_free) struct processes processes = {0};
    uint32_t count = 0;
    if (waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
        processes_list(&processes) == 0)
        FOR_EACH(process, &processes)
            count += process->state != GONE;
    return count;
}

static void finish(struct init *init, struct command *listed, struct ending ending) {
    struct command command = *listed;
    uint32_t left = command.last && init->may_linger ? count_running() : 0;
    init->is_lingering |= left && link_send_u32(init->link, FRAME_LINGERS, command.id, left) == 0;
    command.last &= !init->is_lingering;
    *listed = init->commands.items[--init->commands.count];
    fd_close(&command.terminal);
    if (!command.last)
        link_end_outputs(init->link, command.id);
    if (command.last) {
        struct rusage all;
        end_all(init, &ending);
        if (init->is_traced)
            fifos_request();
        if (getrusage(RUSAGE_CHILDREN, &all) == 0)
            add_usage(&ending, &all);
        FOR_EACH(other, &init->commands) {
            fd_close(&other->terminal);
            link_end_terminals(init->link, other->id);
            send_ending(init, other->id, &(struct ending){.signal = SIGKILL});
        }
        init->commands.count = 0;
        init->closing = true;
    }
    send_offset(init, &command);
    send_ending(init, command.id, &ending);
}

static void reap(void *owner) {
    struct init *init = owner;
    struct signalfd_siginfo ignored;
    if (read(init->children.fd, &ignored, sizeof ignored) < 0)
        return;
    int status;
    struct rusage usage;
    pid_t pid;
    while ((pid = wait4(-1, &status, WNOHANG | WUNTRACED | __WALL, &usage)) > 0) {
        struct command *command = find_command(init, 0, pid);
        if (!WIFSTOPPED(status) && !init->has_killed)
            recent_exits_add(&init->exits, usage.ru_maxrss * KIB);
        if (command && WIFSTOPPED(status)) {
            if (WSTOPSIG(status) == SIGTSTP)
                link_send(init->link, FRAME_STOPPED, command->id, NULL, NULL);
        } else if (command) {
            struct ending ending = {.code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                                    .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0};
            add_usage(&ending, &usage);
            finish(init, command, ending);
        }
    }
    init->has_killed = false;
    init->closing |= init->is_lingering && pid < 0;
}

static void tell_modes(void *owner) {
    struct init *init = owner;
    FOR_EACH(command, &init->commands) {
        AUTO(buffer_free) struct buffer payload = {0};
        struct termios modes;
        if (!command->tells_modes || tcgetattr(command->terminal, &modes) < 0)
            continue;
        init->modes_poll.deadline = clock_now() + MODES_POLL;
        if (modes.c_iflag == command->input_modes && modes.c_lflag == command->local_modes)
            continue;
        buffer_put_u32(&payload, command->input_modes = modes.c_iflag);
        buffer_put_u32(&payload, command->local_modes = modes.c_lflag);
        link_send(init->link, FRAME_MODES, command->id, &payload, NULL);
    }
}

/* For a process that is confined. */
static int announce(struct init *init, const struct confinement *confinement,
                    const struct confined *confined) {
    init->profile = confinement->profile;
    init->spares_client = confinement->spares_client;
    init->fatal = fatal_calls_of(confinement->profile, confinement->aborts_on_probe);
    init->listener =
        (struct watch){confined->listener, init->is_traced ? 0 : POLLIN, .ready = notified, .owner = init};
    tracker_start(&init->tracker, &init->loop, init->link);
    if (confinement->relays_inotify) {
        inotify_relay_start(&init->inotify, &init->loop, init->link, confined->listener);
        init->tracker.inotify = &init->inotify;
    }
    loop_add(&init->loop, &init->listener);
    init->confined = true;
    return link_send_u32(init->link, FRAME_READY, 0, confined->landlock_abi);
}

/* In a guest the jail's mounts are all one, on which Landlock would refuse a write before the host could say
 * that the place is read-only. Programs tell EACCES from EROFS, so the root mount becomes read-only, but for
 * the places that the rules let a command write. */
static int mirror_mounts(const struct confinement *confinement, struct error *error) {
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    FOR_EACH(rule, &confinement->rules) {
        if (!confinement_is_top_writable(confinement, rule))
            continue;
        if (streq(rule->path, "/"))
            return 0;
        int result = sys(mount(rule->path, rule->path, NULL, MS_BIND, NULL));
        CHECK(result == -ENOENT || result == -EACCES ? 0 : result, error, "the guest cannot mount %s",
              rule->path);
    }
    CHECK(sys(mount_setattr(AT_FDCWD, "/", 0, &read_only, sizeof read_only)), error,
          "the guest cannot make its root directory read-only");
    return 0;
}

/* On a kernel of its own, init has yet to confine itself. */
static int set_up(struct init *init, struct reader *payload, struct error *error) {
    AUTO(confinement_free) struct confinement confinement = {0};
    struct confined confined;
    CHECK(setup_decode(payload, &confinement), error, "init cannot read its set-up");
    if (init->is_guest)
        TRY(mirror_mounts(&confinement, error));
    TRY(confine_guest(&confinement, init->is_traced, &confined, error));
    CHECK(announce(init, &confinement, &confined), error, "init cannot answer");
    return 0;
}

static int try_start(struct init *init, uint32_t id, const struct start *request, struct spawned *spawned,
                     struct error *error) {
    if (init->commands.count == MAX_COMMANDS)
        return refuse(error, "a sandbox runs at most %d commands at once", MAX_COMMANDS);
    if (!link_has_room(init->link))
        return refuse(error, "too many streams of earlier commands are still open");
    return spawn(request, id, init->profile == SYSCALLS_STRICT, spawned, error);
}

static int start(struct init *init, uint32_t id, struct reader *payload, struct error *error) {
    AUTO(start_free) struct start request = {0};
    AUTO(buffer_free) struct buffer mask = {0};
    CHECK(start_decode(payload, &request), error, "init cannot read a command");
    if (!id || find_command(init, id, 0))
        return refuse(error, "each command needs an id of its own, and %u is taken", id);
    /* In a guest they would be late whenever the machine is slow, so the bridge takes the heartbeats. */
    if (request.flags & START_WATCHED && !init->is_guest && !init->heartbeat.deadline)
        init->heartbeat.deadline = clock_now() + HEARTBEAT_PERIOD;
    /* The jail may have been built long before its only command. */
    if (id == 1 && request.flags & START_LAST)
        init->tracker.since = clock_read(CLOCK_REALTIME);
    init->may_linger = request.flags & START_MAY_LINGER;
    struct spawned spawned = {0};
    int result = try_start(init, id, &request, &spawned, error);
    /* One command that cannot start must not cost the others their work. */
    if (result < 0)
        return request.flags & START_LAST ? result : link_send_failure(init->link, id, error->text);
    buffer_put_u8(&mask, spawned.attached);
    struct command *command = LIST_ADD(&init->commands);
    *command = (struct command){id,           spawned.pid,          spawned.terminal,
                                spawned.file, request.kinds.offset, request.flags & START_LAST};
    command->tells_modes =
        (!init->passes_fds || init->is_guest) && request.terminal & 1 && request.flags & START_RAW_OUTPUT;
    if (command->tells_modes)
        init->modes_poll.deadline = clock_now();
    CHECK(link_send(init->link, FRAME_STARTED, id, &mask, &spawned.streams), error, "init cannot answer");
    if (spawned.exec_error)
        finish(init, command, (struct ending){.exec_error = spawned.exec_error});
    return 0;
}

static void signal_command(const struct command *command, int signal) {
    /* These two mean something to the command alone, and would kill its children. */
    if (signal == SIGUSR1 || signal == SIGUSR2 || kill(-command->pid, signal) < 0)
        kill(command->pid, signal);
}

static void kill_command(struct init *init, uint32_t id) {
    const struct command *command = find_command(init, id, 0);
    lineage_kill(id, command ? command->pid : 0);
    init->has_killed = true;
}

/* The answer goes out before reap() runs, so the supervisor knows the cause when the command's EXIT comes. */
static int kill_for_memory(struct init *init, struct reader *payload) {
    uint64_t limit = read_u64(payload);
    bool kernel_has_killed = read_u8(payload);
    struct statfs shm = {0};
    TRY(reader_finish(payload));
    statfs("/dev/shm", &shm);
    bool is_shm = (shm.f_blocks - shm.f_bfree) * shm.f_bsize > limit / 2;
    uint32_t id = is_shm ? 0 : lineage_find_largest(limit, kernel_has_killed, &init->exits);
    init->exits = (struct recent_exits){0};
    if (id)
        kill_command(init, id);
    return link_send_u8(init->link, FRAME_OOM_KILLED, id, is_shm);
}

/* gVisor has its gofer close files in batches, and each that waits stays in an overlay's cache. Only the last
 * close of a deleted file sends a batch early. */
static void flush_closes(void) {
    static const char *const places[] = {"/run/.specjail-refresh", "/tmp/.specjail-refresh"};
    FOR_TABLE(place, places) {
        AUTO_CLOSE int file = sys(open(*place, O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
        if (unlink(*place) == 0 && file >= 0)
            return;
    }
}

static int refresh(struct init *init, struct reader *payload) {
    uint32_t oldest;
    TRY(reader_finish(payload));
    tracker_let_go(&init->tracker);
    init->tracker.names_commands = lineage_find_oldest(&oldest);
    if (init->is_traced)
        flush_closes();
    return link_send_u8(init->link, FRAME_REFRESHED, oldest, init->tracker.names_commands);
}

/* The command gets it if its terminal does not tell the foreground job. */
static void signal_foreground(const struct command *command, int signal) {
    pid_t foreground = tcgetpgrp(command->terminal);
    kill(-(foreground > 1 ? foreground : command->pid), signal);
}

/* gVisor's pty turns these keys into signals, but hands them to the reader as well. */
static bool takes_key(void *init, uint32_t id, char key) {
    static const struct {
        int index, signal;
    } meanings[] = {{VINTR, SIGINT}, {VQUIT, SIGQUIT}, {VSUSP, SIGTSTP}};
    const struct command *command = find_command(init, id, 0);
    struct termios modes;
    if (!command || key == _POSIX_VDISABLE || tcgetattr(command->terminal, &modes) < 0 ||
        !(modes.c_lflag & ISIG))
        return false;
    FOR_TABLE(meaning, meanings) {
        if (modes.c_cc[meaning->index] != (cc_t)key)
            continue;
        signal_foreground(command, meaning->signal);
        return true;
    }
    return false;
}

static int serve(struct init *init, struct frame *frame, struct error *error) {
    if (frame->type == FRAME_SETUP && !init->confined)
        return set_up(init, &frame->payload, error);
    if (!init->confined)
        return refuse(error, "init runs nothing before it is confined");
    if (frame->type == FRAME_START)
        return start(init, frame->id, &frame->payload, error);
    if (frame->type == FRAME_HEARTBEAT) {
        CHECK(reader_finish(&frame->payload), error, "init cannot read a heartbeat");
        take_heartbeat(init);
        return 0;
    }

    if (frame->type == FRAME_FREEZE || frame->type == FRAME_THAW) {
        /* A process cannot be stopped while it waits for our answer. */
        inotify_relay_take(&init->inotify, &(struct frame){.id = UINT32_MAX});
        CHECK(
            freezer_serve(&init->freezer, &init->loop, init->link, frame, init->is_traced || init->is_guest),
            error, "init cannot freeze the sandbox");
        return 0;
    }

    if (frame->type == FRAME_OOM_KILL) {
        CHECK(kill_for_memory(init, &frame->payload), error, "init cannot free memory");
        return 0;
    }

    if (frame->type == FRAME_REFRESH) {
        CHECK(refresh(init, &frame->payload), error, "init cannot look at the sandbox's processes");
        return 0;
    }

    if (frame->type == FRAME_HOST_EVENTS) {
        CHECK(inotify_relay_take(&init->inotify, frame), error, "init cannot read the host's events");
        return 0;
    }

    /* A frame for a command that is not there has crossed its EXIT. */
    const struct command *command = find_command(init, frame->id, 0);
    if (frame->type == FRAME_KILL) {
        CHECK(reader_finish(&frame->payload), error, "init cannot read a request to kill");
        if (frame->id)
            kill_command(init, frame->id);
        return 0;
    }
    if (frame->type == FRAME_RESIZE) {
        struct window window = window_decode(&frame->payload);
        CHECK(reader_finish(&frame->payload), error, "init cannot read a window size");
        if (command && command->terminal >= 0)
            ioctl(command->terminal, TIOCSWINSZ,
                  &(struct winsize){.ws_row = window.rows, .ws_col = window.columns});
        if (command && command->terminal >= 0 && init->is_traced)
            signal_foreground(command, SIGWINCH);
        return 0;
    }
    if (frame->type != FRAME_SIGNAL && frame->type != FRAME_SIGNAL_ALL)
        return refuse(error, "init got an unexpected frame of type %d", frame->type);
    int number = (int)read_u32(&frame->payload);
    CHECK(reader_finish(&frame->payload), error, "init cannot read a signal");
    if (frame->type == FRAME_SIGNAL_ALL)
        kill(-1, number);
    else if (command)
        signal_command(command, number);
    return 0;
}

static int handle(void *owner, struct frame *frame) {
    struct init *init = owner;
    struct error error;
    if (!init->closing && serve(init, frame, &error) < 0) {
        init->closing = true;
        kill(-1, SIGKILL);
        return link_send_failure(init->link, 0, error.text);
    }
    return 0;
}

/* Pid 1 gets no signal from inside that it does not handle, so it handles none. The two that it blocks
 * besides SIGCHLD would otherwise stand in the way of its own calls. */
static int watch_children(struct init *init) {
    sigset_t blocked;
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    int fd = sys(signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK));
    TRY(fd);
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGTTOU);
    TRY(sys(sigprocmask(SIG_SETMASK, &blocked, NULL)));
    init->children = (struct watch){fd, POLLIN, .ready = reap, .owner = init};
    loop_add(&init->loop, &init->children);
    return 0;
}

/* `jailed` is NULL on a kernel of its own, where the supervisor's first frame says how to confine. */
static int run(int in, int out, const struct jailed *jailed, struct init init) {
    /* Anywhere else, kill(-1) would end all of the user's processes. */
    if (getpid() != 1)
        return EXIT_FAILURE;
    /* A session of its own, away from the host's terminal. */
    if (getsid(0) != 1 && setsid() < 0)
        return EXIT_FAILURE;

    struct link_options options = {
        in, out, init.passes_fds, .is_init = true, .handle = handle, .owner = &init};
    options.takes_key = init.is_traced ? takes_key : NULL;
    options.before_data = tell_modes;
    init.modes_poll = (struct watch){.ready = tell_modes, .owner = &init};
    init.heartbeat = (struct watch){.ready = miss_heartbeat, .owner = &init};
    loop_add(&init.loop, &init.modes_poll);
    loop_add(&init.loop, &init.heartbeat);
    int result = watch_children(&init) ?: link_new(&init.loop, &options, &init.link);
    if (!result && jailed)
        result = announce(&init, &jailed->plan.confinement, &jailed->confined);
    while (!result && !(init.closing && link_flushed(init.link)))
        result = loop_step(&init.loop) ?: link_status(init.link);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int init_jail_main(struct helper_job *job, struct error *error) {
    struct jailed jailed;
    TRY(jail_enter(job, NULL, &jailed, error));
    _exit(run(jailed.plan.link, jailed.plan.link, &jailed, (struct init){.passes_fds = true}));
}

int init_serve(int in, int out, bool passes_fds) {
    return run(in, out, NULL, (struct init){.passes_fds = passes_fds});
}

int init_serve_traced(int link) {
    return run(link, link, NULL, (struct init){.is_traced = true});
}

int init_serve_guest(int link, bool passes_fds) {
    return run(link, link, NULL, (struct init){.is_guest = true, .passes_fds = passes_fds});
}
