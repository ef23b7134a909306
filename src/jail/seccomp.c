#include "jail/seccomp.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/overlay.h"

#define NAMESPACE_FLAGS                                                                                      \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |            \
     CLONE_NEWNET)

/* From Linux 6.6, and so not in Debian 12's headers. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define NOTIF_SYNC_WAKE_UP 1UL

/* BPF only jumps forward, so the program is written from its end: every target exists before its jump.
 * A label is the length that the program had once its instruction was written. */
typedef unsigned label;

static label emit(struct filter *filter, struct sock_filter instruction) {
    if (++filter->length <= FILTER_MAX)
        filter->code[FILTER_MAX - filter->length] = instruction;
    return filter->length;
}

static label answer(struct filter *filter, uint32_t action) {
    return emit(filter, (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, action));
}

static label branch(struct filter *filter, uint16_t test, uint32_t value, label yes, label no) {
    return emit(filter, (struct sock_filter)BPF_JUMP(BPF_JMP | test | BPF_K, value, filter->length - yes,
                                                     filter->length - no));
}

/* Runs on into the instruction that was written last. */
static label load(struct filter *filter, size_t offset) {
    return emit(filter, (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
}

/* Only the low half, which is all that the kernel reads of each argument that we test. */
static label load_argument(struct filter *filter, unsigned index) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low half must come first");
    return load(filter, offsetof(struct seccomp_data, args) + index * sizeof(uint64_t));
}

static label argument_in(struct filter *filter, unsigned index, const uint32_t *values, size_t count,
                         label yes, label no) {
    for (size_t i = 0; i < count; i++)
        no = branch(filter, BPF_JEQ, values[i], yes, no);
    return load_argument(filter, index);
}

/* A pointer is the one argument of which the high half counts. */
static label if_null(struct filter *filter, unsigned index, label yes, label no) {
    branch(filter, BPF_JEQ, 0, yes, no);
    label high =
        load(filter, offsetof(struct seccomp_data, args) + index * sizeof(uint64_t) + sizeof(uint32_t));
    return argument_in(filter, index, &(uint32_t){0}, 1, high, no);
}

static void write_verdicts(struct filter *filter, enum filter_kind kind, bool is_traced, bool shows_writes,
                           uid_t uid, label *verdicts) {
    /* Typing into a terminal. */
    static const uint32_t injections[] = {TIOCSTI, TIOCLINUX};
    /* Others, such as AF_VSOCK, cross network namespaces or load rarely used kernel code. */
    static const uint32_t families[] = {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK};
    static const uint32_t init_pid[] = {1};
    static const uint32_t core[] = {RLIMIT_CORE};
    static const uint32_t init_mark[] = {INIT_CALL_MARK};
    static const uint32_t wake[] = {FUTEX_WAKE_PRIVATE};
    const uint32_t own_ids[] = {uid, (uint32_t)-1};

    label allow = verdicts[VERDICT_ALLOW] = answer(filter, SECCOMP_RET_ALLOW);
    label unlisted = verdicts[VERDICT_UNLISTED] = answer(filter, SECCOMP_RET_ERRNO | ENOSYS);
    label denied = answer(filter, SECCOMP_RET_ERRNO | EPERM);
    label no_family = answer(filter, SECCOMP_RET_ERRNO | EAFNOSUPPORT);
    /* Of stacked filters an errno beats a notification, so the strict one must let violations fall through.
     */
    label notify = kind == FILTER_STRICT  ? allow
                   : !is_traced           ? answer(filter, SECCOMP_RET_USER_NOTIF)
                   : kind == FILTER_DEBUG ? denied
                                          : answer(filter, SECCOMP_RET_TRACE);
    /* gVisor writes no core dumps. */
    label core_limit = is_traced ? allow : notify;
    label harmless = kind == FILTER_STRICT ? unlisted : allow;

    verdicts[VERDICT_NOTIFY] = notify;
    branch(filter, BPF_JSET, NAMESPACE_FLAGS | (is_traced ? CLONE_UNTRACED : 0), notify, harmless);
    verdicts[VERDICT_CLONE] = load_argument(filter, 0);
    verdicts[VERDICT_IOCTL] = argument_in(filter, 1, injections, COUNT(injections), denied, allow);
    verdicts[VERDICT_SOCKET] = argument_in(filter, 0, families, COUNT(families), allow, no_family);
    label sets_core = argument_in(filter, 1, core, COUNT(core), if_null(filter, 2, allow, core_limit), allow);
    verdicts[VERDICT_PRLIMIT] = argument_in(filter, 0, init_pid, COUNT(init_pid), denied, sets_core);
    verdicts[VERDICT_SETRLIMIT] = argument_in(filter, 0, core, COUNT(core), core_limit, allow);
    /* Init is under this filter too, and marks its own calls in the unused sixth argument. */
    verdicts[VERDICT_UNLESS_INIT] = argument_in(filter, 5, init_mark, COUNT(init_mark), allow, notify);
    branch(filter, BPF_JSET, AT_REMOVEDIR, allow, verdicts[VERDICT_UNLESS_INIT]);
    verdicts[VERDICT_UNLINKAT] = load_argument(filter, 2);
    label writes = allow;
    /* Init opens nothing for writing but terminals and streams, with an O_EXCL that means nothing there. */
    if (shows_writes) {
        writes = branch(filter, BPF_JSET, O_EXCL, allow, branch(filter, BPF_JSET, O_ACCMODE, notify, allow));
        writes = branch(filter, BPF_JSET, O_TRUNC, notify, writes);
    }
    for (unsigned flags_at = 1; flags_at <= 2; flags_at++) {
        branch(filter, BPF_JSET, O_APPEND, branch(filter, BPF_JSET, O_TRUNC, writes, notify), writes);
        verdicts[flags_at == 1 ? VERDICT_OPEN : VERDICT_OPENAT] = load_argument(filter, flags_at);
    }
    /* A process can have only one listener. runsc does without its own if the kernel seems to offer none. */
    if (kind == FILTER_RUNTIME) {
        branch(filter, BPF_JSET, SECCOMP_FILTER_FLAG_NEW_LISTENER, answer(filter, SECCOMP_RET_ERRNO | EINVAL),
               allow);
        verdicts[VERDICT_NO_LISTENER] = load_argument(filter, 1);
    }
    if (kind == FILTER_FILE_SERVER)
        verdicts[VERDICT_REFLINK] = argument_in(filter, 1, &(uint32_t){FICLONE}, 1, allow, unlisted);
    /* glibc wakes a futex as it loads a locale, and aborts on ENOSYS. Where there can be no second thread,
     * "nobody woken" is the true answer, and the call need not run. */
    if (kind == FILTER_STRICT)
        verdicts[VERDICT_LONE_FUTEX] =
            argument_in(filter, 1, wake, COUNT(wake), answer(filter, SECCOMP_RET_ERRNO | 0), unlisted);
    for (unsigned i = 0; i < 3; i++)
        harmless = verdicts[VERDICT_SET_1_UID + i] =
            argument_in(filter, i, own_ids, COUNT(own_ids), harmless, notify);
}

/* A run of call numbers with one verdict, up to the next run. */
struct run {
    uint32_t first;
    label target;
};

// NOLINTNEXTLINE(misc-no-recursion): it halves at most SYSCALL_COUNT runs
static label write_search(struct filter *filter, const struct run *runs, size_t count) {
    if (count == 1)
        return runs->target;
    size_t half = count / 2;
    label above = write_search(filter, runs + half, count - half);
    label below = write_search(filter, runs, half);
    return branch(filter, BPF_JGE, runs[half].first, above, below);
}

static int compile(struct filter *filter, enum filter_kind kind, const struct confinement *confinement,
                   bool is_traced, uid_t uid) {
    bool shows_writes = confinement->is_open && confinement->watches_files;
    uint8_t verdicts[SYSCALL_COUNT];
    label targets[VERDICT_COUNT];
    struct run runs[SYSCALL_COUNT + 3];
    size_t count = 0;
    filter->length = 0;
    syscalls_judge(kind, confinement->watches_files, verdicts);
    for (int number = 0; (shows_writes || confinement->relays_inotify) && number < SYSCALL_COUNT; number++)
        if (shows_writes && syscall_is_creat(number) && verdicts[SYS_openat] == VERDICT_OPENAT)
            verdicts[number] = VERDICT_NOTIFY;
        else if (confinement->relays_inotify && syscall_is_inotify(number) &&
                 verdicts[number] == VERDICT_ALLOW)
            verdicts[number] = VERDICT_UNLESS_INIT;
    /* Its flags are in memory, where only init can look. */
    if (shows_writes && verdicts[SYS_openat] == VERDICT_OPENAT)
        verdicts[SYS_openat2] = VERDICT_UNLESS_INIT;
    write_verdicts(filter, kind, is_traced, shows_writes, uid, targets);

    for (uint32_t number = 0; number < SYSCALL_COUNT; number++)
        if (!number || verdicts[number] != verdicts[number - 1])
            runs[count++] = (struct run){number, targets[verdicts[number]]};
    runs[count++] = (struct run){SYSCALL_COUNT, targets[VERDICT_UNLISTED]};
    runs[count++] = (struct run){X32_BIT, targets[VERDICT_NOTIFY]};
    runs[count++] = (struct run){2 * X32_BIT, targets[VERDICT_UNLISTED]};
    write_search(filter, runs, count);

    label native = load(filter, offsetof(struct seccomp_data, nr));
    branch(filter, BPF_JEQ, NATIVE_ARCH, native, targets[VERDICT_NOTIFY]);
    load(filter, offsetof(struct seccomp_data, arch));
    return filter->length > FILTER_MAX ? -E2BIG : 0;
}

int filter_compile(struct filter *filter, enum filter_kind kind, bool watches_files, uid_t uid) {
    return compile(filter, kind, &(struct confinement){.watches_files = watches_files}, false, uid);
}

int filter_compile_jail(struct filter *filter, enum filter_kind kind, const struct confinement *confinement,
                        uid_t uid) {
    return compile(filter, kind, confinement, false, uid);
}

int filter_compile_traced(struct filter *filter, enum filter_kind kind, uid_t uid) {
    return compile(filter, kind, &(struct confinement){0}, true, uid);
}

void filter_compile_modes(struct filter *filter, mode_t forbidden) {
    filter->length = 0;
    label allow = answer(filter, SECCOMP_RET_ALLOW), denied = answer(filter, SECCOMP_RET_ERRNO | EPERM);
    label checks[MODE_CALLS_MAX];
    size_t count;
    const struct mode_call *calls = syscalls_taking_modes(&count);
    for (size_t i = 0; i < count; i++) {
        branch(filter, BPF_JSET, forbidden, denied, allow);
        checks[i] = load_argument(filter, calls[i].mode_at);
        if (!calls[i].only_if_creating)
            continue;
        branch(filter, BPF_JSET, O_CREAT | (O_TMPFILE & ~O_DIRECTORY), checks[i], allow);
        checks[i] = load_argument(filter, calls[i].mode_at - 1);
    }
    /* openat2 keeps its mode in memory, where a filter cannot look. Its users fall back on openat. */
    label next = branch(filter, BPF_JEQ, SYS_openat2, answer(filter, SECCOMP_RET_ERRNO | ENOSYS), allow);
    for (size_t i = 0; i < count; i++)
        next = branch(filter, BPF_JEQ, calls[i].number, checks[i], next);
    load(filter, offsetof(struct seccomp_data, nr));
}

/* Of stacked filters an errno beats a notification, also if it is 0. A call of another ABI is let through to
 * the allow-list, which takes it for a violation. */
void filter_compile_fake_ids(struct filter *filter) {
    filter->length = 0;
    label allow = answer(filter, SECCOMP_RET_ALLOW), skip = answer(filter, SECCOMP_RET_ERRNO | 0),
          next = allow;
    size_t count;
    const short *calls = syscalls_changing_ids(&count);
    for (size_t i = 0; i < count; i++)
        next = branch(filter, BPF_JEQ, calls[i], skip, next);
    branch(filter, BPF_JEQ, NATIVE_ARCH, load(filter, offsetof(struct seccomp_data, nr)), allow);
    load(filter, offsetof(struct seccomp_data, arch));
}

/* No other type of file has the bit of S_IFIFO. */
void filter_compile_fifos(struct filter *filter) {
    filter->length = 0;
    label allow = answer(filter, SECCOMP_RET_ALLOW), trace = answer(filter, SECCOMP_RET_TRACE), next = allow;
    label checks[2];
    for (unsigned i = 0; i < COUNT(checks); i++) {
        branch(filter, BPF_JSET, S_IFIFO, trace, allow);
        checks[i] = load_argument(filter, 1 + i);
    }
    for (int number = 0; number < SYSCALL_COUNT; number++)
        if (syscall_is_mknod(number))
            next = branch(filter, BPF_JEQ, number, checks[number == SYS_mknodat], next);
    load(filter, offsetof(struct seccomp_data, nr));
}

static label argument_is(struct filter *filter, unsigned index, uint32_t value, label yes, label no) {
    return argument_in(filter, index, &value, 1, yes, no);
}

/* TCP Fast Open is a connect() in disguise. */
static label unless_fast_open(struct filter *filter, unsigned flags_at, label allow, label denied) {
    branch(filter, BPF_JSET, MSG_FASTOPEN, denied, allow);
    return load_argument(filter, flags_at);
}

void filter_compile_gateway(struct filter *filter, bool uses_tls) {
    static const short of_openssl[] = {SYS_getrandom, SYS_getpid, SYS_futex};
    static const uint32_t controls[] = {F_GETFL, F_SETPIPE_SZ};
    filter->length = 0;
    label allow = answer(filter, SECCOMP_RET_ALLOW), denied = answer(filter, SECCOMP_RET_ERRNO | EPERM);
    label lingers = argument_is(filter, 2, SO_LINGER, allow, denied);
    /* Other socket options can route a packet elsewhere, and other controls can signal a process. */
    const struct run narrowed[] = {
        {SYS_setsockopt, argument_is(filter, 1, SOL_SOCKET, lingers, denied)},
        {SYS_fcntl, argument_in(filter, 1, controls, COUNT(controls), allow, denied)},
        {SYS_sendto, unless_fast_open(filter, 3, allow, denied)},
        {SYS_sendmsg, unless_fast_open(filter, 2, allow, denied)},
    };
    label next = denied;
    size_t count;
    const short *calls = syscalls_of_gateway(&count);
    FOR_TABLE(call, narrowed)
        next = branch(filter, BPF_JEQ, call->first, call->target, next);
    for (size_t i = 0; i < count + (uses_tls ? COUNT(of_openssl) : 0); i++)
        next = branch(filter, BPF_JEQ, i < count ? calls[i] : of_openssl[i - count], allow, next);
    branch(filter, BPF_JEQ, NATIVE_ARCH, load(filter, offsetof(struct seccomp_data, nr)), denied);
    load(filter, offsetof(struct seccomp_data, arch));
}

static int load_with(const struct filter *filter, unsigned flags) {
    struct sock_fprog program = {.len = filter->length,
                                 .filter = (struct sock_filter *)filter->code + FILTER_MAX - filter->length};
    return sys(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program));
}

int filter_load(const struct filter *filter) {
    return load_with(filter, 0);
}

int filter_load_listening(const struct filter *filter) {
    int listener =
        load_with(filter, SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    /* Until the listener has picked a call up, a signal can interrupt it. Handing the caller's processor
     * straight over makes that moment shorter. */
    if (listener >= 0)
        ioctl(listener, NOTIF_SET_FLAGS, NOTIF_SYNC_WAKE_UP);
    return listener;
}
