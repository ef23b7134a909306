#include "init/tracer.h"

#include <ctype.h>
#include <elf.h>
#include <linux/magic.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "base/cursor.h"
#include "base/process.h"
#include "init/fifos.h"
#include "init/init.h"
#include "init/listener.h"
#include "jail/seccomp.h"
#include "limits/cgroup.h"
#include "proto/link.h"

#define OPTIONS                                                                                              \
    (PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |                \
     PTRACE_O_TRACESYSGOOD)
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define COUNT_PERIOD_US 50000
#define OWN_TASKS 2 /* the tracer and init */

#ifdef __x86_64__
#define CALL_NUMBER orig_rax
#define RESULT rax
#define FIRST_ARGUMENT rdi
#define SECOND_ARGUMENT rsi
#else
#define CALL_NUMBER regs[8]
#define RESULT regs[0]
#define FIRST_ARGUMENT regs[0]
#define SECOND_ARGUMENT regs[1]
#endif

struct tracer {
    uint64_t given[TRACER_ARGUMENTS];
    struct loop loop;
    struct link *link;
    int proc; /* of our own namespace; init's covers it */
    pid_t init;
    struct fifos fifos;
    uint64_t tasks; /* no fewer than there are */
    bool is_ending; /* it has reported what ends the sandbox */
};

static void flush(struct tracer *tracer, int result) {
    while (!result && link_unsent(tracer->link))
        result = loop_step(&tracer->loop) ?: link_status(tracer->link);
    if (result < 0)
        _exit(EXIT_FAILURE);
}

static void report(struct tracer *tracer, enum frame_type type, const struct buffer *payload, bool fatal) {
    flush(tracer, tracer->is_ending ? 0 : link_send(tracer->link, type, 0, payload, NULL));
    tracer->is_ending |= fatal;
}

/* Returns whether the call is fatal. */
static bool report_call(struct tracer *tracer, pid_t pid, const struct seccomp_data *call) {
    const uint64_t *given = tracer->given;
    AUTO(buffer_free) struct buffer payload = {0};
    AUTO(refusal_free)
    struct refusal refusal = {
        describe_call(call), describe_program(tracer->proc, pid),
        call_is_fatal(call, fatal_calls_of(given[TRACER_PROFILE], given[TRACER_ABORTS_ON_PROBE]))};
    refusal_encode(&payload, &refusal);
    report(tracer, FRAME_REFUSED, &payload, refusal.fatal);
    return refusal.fatal;
}

/* The number comes from the registers, since a command's own filter could choose the event's message. */
static void judge_call(struct tracer *tracer, pid_t pid) {
    struct user_regs_struct call;
    struct iovec registers = {&call, sizeof call};
    if (ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &registers) < 0)
        return; /* it was killed, and its call did not run */
    struct seccomp_data data = {(int)call.CALL_NUMBER, NATIVE_ARCH,
                                .args = {call.FIRST_ARGUMENT, call.SECOND_ARGUMENT}};
    if (syscall_is_mknod(data.nr)) {
        if (pid == tracer->init)
            flush(tracer, fifos_send(&tracer->fifos, tracer->proc, tracer->link));
        fifos_follow_call(&tracer->fifos, pid, &data);
        return;
    }
    bool is_idle = !tracer->given[TRACER_UID] && call_keeps_root(tracer->proc, pid, &data);
    if (!is_idle && report_call(tracer, pid, &data))
        return;
    /* The number -1 skips the call, and leaves the result as we set it (seccomp(2)). */
    call.CALL_NUMBER = -1;
    call.RESULT = is_idle ? 0 : -EPERM;
    if (ptrace(PTRACE_SETREGSET, pid, NT_PRSTATUS, &registers) == 0)
        ptrace(PTRACE_CONT, pid, NULL, NULL);
}

static uint64_t count_tasks(int proc) {
    AUTO(strings_free) struct strings names = {0};
    uint64_t total = 0;
    directory_list(proc, &names);
    FOR_EACH(name, &names) {
        AUTO(strings_free) struct strings threads = {0};
        AUTO_CLOSE int directory =
            isdigit(**name) ? open_at(proc, short_format("%s/task", *name).text, O_RDONLY | O_DIRECTORY) : -1;
        if (directory >= 0 && directory_list(directory, &threads) == 0)
            total += MAX(threads.count, 1);
    }
    return total - MIN(total, OWN_TASKS);
}

static bool is_crowded(struct tracer *tracer) {
    tracer->tasks = count_tasks(tracer->proc);
    if (tracer->tasks <= tracer->given[TRACER_MAX_TASKS])
        return false;
    report(tracer, FRAME_EXCEEDED, &(struct buffer){.data = &(char){RESOURCE_PIDS}, .size = 1}, true);
    return true;
}

/* Whoever commits a violation or passes the limit stays stopped until the supervisor has everything killed,
 * so that no parent can see it end and go on to exit as if all were well. */
static void attend(struct tracer *tracer, pid_t pid, int status) {
    int event = status >> 16;
    long signal = WSTOPSIG(status);
    bool is_birth = event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK || event == PTRACE_EVENT_CLONE;
    if (event == PTRACE_EVENT_SECCOMP) {
        judge_call(tracer, pid);
        return;
    }
    if (signal == SYSCALL_STOP) {
        struct user_regs_struct call;
        bool is_read = ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &(struct iovec){&call, sizeof call}) == 0;
        fifos_take_stop(&tracer->fifos, tracer->proc, pid, is_read && !call.RESULT);
        return;
    }
    if (pid != tracer->init && tracer->is_ending)
        return;
    if (is_birth && ++tracer->tasks > tracer->given[TRACER_MAX_TASKS] && is_crowded(tracer) &&
        pid != tracer->init)
        return;
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP)
        ptrace(PTRACE_LISTEN, pid, NULL, NULL);
    else /* gVisor, unlike Linux, lets signals reach a namespace's pid 1 */
        ptrace(PTRACE_CONT, pid, NULL, event || pid == tracer->init ? 0 : signal);
}

static void trace(struct tracer *tracer) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
        if (WIFSTOPPED(status))
            attend(tracer, pid, status);
        else if (pid == tracer->init)
            return;
    }
}

static void stand_back(struct tracer *tracer) {
    int status;
    for (pid_t pid; (pid = waitpid(tracer->init, &status, WNOHANG | WUNTRACED)) >= 0;) {
        if (pid && !WIFSTOPPED(status))
            return;
        if (pid)
            kill(pid, SIGCONT);
        usleep(COUNT_PERIOD_US);
        is_crowded(tracer);
    }
}

/* runsc is uid 0 of its namespace, and so it shows the user's files as root's. This undoes that. */
static int become_user(const uint64_t *given) {
    return sys(unshare(CLONE_NEWUSER)) ?: userns_map(given[TRACER_UID], given[TRACER_GID], 0, 0);
}

static int show_fifos(void) {
    struct filter filter;
    filter_compile_fifos(&filter);
    return sys(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) ?: filter_load(&filter);
}

static int prepare_init(const uint64_t *given, int link, struct error *error) {
    CHECK(sys(mount("proc", "/proc", "proc", 0, NULL)), error, "cannot mount /proc");
    if (given[TRACER_PROFILE] != SYSCALLS_DEBUG)
        CHECK(show_fifos(), error, "cannot load a seccomp filter");
    CHECK(become_user(given), error, "cannot take the user's ids");
    CHECK(fd_close_others(&link, 1), error, "cannot close descriptors");
    CHECK(detach_streams(), error, "cannot open /dev/null");

    return 0;
}

static _Noreturn void run_init(const uint64_t *given, int gate) {
    struct error error;
    int link = fd_dup(STDIN_FILENO);
    if (read(gate, &(char){0}, 1) != 1)
        _exit(EXIT_FAILURE);
    if (prepare_init(given, link, &error) == 0)
        _exit(init_serve_traced(link));
    dprintf(STDERR_FILENO, "init: %s\n", error.text);
    _exit(EXIT_FAILURE);
}

static int arrange_mounts(void) {
    struct statfs tmp;
    /* runsc covers an empty /tmp with memory, but the jail's is on disk and counts against that limit. */
    if (statfs("/tmp", &tmp) == 0 && tmp.f_type == TMPFS_MAGIC)
        TRY(sys(umount2("/tmp", MNT_DETACH)));
    TRY(sys(umount2(TRACER_DIRECTORY, MNT_DETACH)));
    return sys(mount("shm", TRACER_DIRECTORY, "tmpfs", 0, "mode=1777"));
}

static int start_init(struct tracer *tracer, struct error *error) {
    int gate[2];
    CHECK(arrange_mounts(), error, "cannot arrange the mounts");
    CHECK(tracer->proc = open_at(AT_FDCWD, "/proc", O_RDONLY | O_DIRECTORY), error, "cannot open /proc");
    CHECK(sys(pipe2(gate, O_CLOEXEC)) ?: sys(unshare(CLONE_NEWPID)), error, "cannot make a pid namespace");
    CHECK(tracer->init = sys(fork()), error, "cannot start init");
    if (tracer->init == 0)
        run_init(tracer->given, gate[0]);
    fd_set_limit(FD_LIMIT_MOST); /* one for each FIFO */
    if (tracer->given[TRACER_PROFILE] != SYSCALLS_DEBUG)
        CHECK(sys(ptrace(PTRACE_SEIZE, tracer->init, NULL, OPTIONS)), error, "cannot trace init");
    CHECK(write_all(gate[1], "", 1), error, "cannot start init");
    return 0;
}

int tracer_main(char **arguments) {
    struct tracer tracer = {0};
    struct link_options options = {STDOUT_FILENO, STDOUT_FILENO, .is_init = true};
    struct error error;
    for (int i = 0; i < TRACER_ARGUMENTS; i++)
        tracer.given[i] = strtoull(arguments[i], NULL, 10);
    if (getpid() != 1 || link_new(&tracer.loop, &options, &tracer.link) < 0)
        return EXIT_FAILURE;
    if (start_init(&tracer, &error) < 0) {
        dprintf(STDERR_FILENO, "the tracer %s\n", error.text);
        return EXIT_FAILURE;
    }
    if (tracer.given[TRACER_PROFILE] == SYSCALLS_DEBUG)
        stand_back(&tracer);
    else
        trace(&tracer);
    return EXIT_SUCCESS;
}
