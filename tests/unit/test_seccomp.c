/* Runs the generated programs in an interpreter. No filter is loaded, and none of these calls is made. */
#include "jail/seccomp.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/overlay.h"
#include "support.h"

#define UID 1234
#define KEEP UINT32_MAX
#define HIGH (UINT64_C(1) << 32)
#define ALLOW SECCOMP_RET_ALLOW
#define NOTIFY SECCOMP_RET_USER_NOTIF
#define FAILS(code) (SECCOMP_RET_ERRNO | (code))

static const enum filter_kind kinds[] = {FILTER_DEFAULT, FILTER_DEBUG, FILTER_STRICT, FILTER_INSPECTOR};

static uint32_t run(const struct filter *filter, const struct seccomp_data *call) {
    uint32_t value = 0;
    for (size_t at = FILTER_MAX - filter->length; at < FILTER_MAX; at++) {
        const struct sock_filter *step = &filter->code[at];
        if (step->code == (BPF_RET | BPF_K))
            return step->k;
        if (step->code == BPF_LD + BPF_ABS) {
            expect(step->k % 4 == 0 && step->k < sizeof *call, "a load from %u", step->k);
            memcpy(&value, (const char *)call + step->k, sizeof value);
            continue;
        }
        int test = step->code ^ BPF_JMP;
        expect(test == BPF_JEQ || test == BPF_JGE || test == BPF_JSET, "instruction %#x", step->code);
        bool yes = test == BPF_JEQ ? value == step->k : test == BPF_JGE ? value >= step->k : value & step->k;
        at += yes ? step->jt : step->jf;
    }
    unmet(__FILE__, __LINE__, "call %d runs off the end", call->nr);
}

/* What a command meets: the strict filter lies on the default one, and the lower action wins. */
static uint32_t answer(enum filter_kind kind, const struct seccomp_data *call) {
    struct filter filter;
    expect_ok(filter_compile(&filter, kind == FILTER_STRICT ? FILTER_DEFAULT : kind, true, UID));
    uint32_t below = run(&filter, call);
    if (kind != FILTER_STRICT)
        return below;
    expect_ok(filter_compile(&filter, kind, false, UID));
    uint32_t above = run(&filter, call);
    return (above & SECCOMP_RET_ACTION) <= (below & SECCOMP_RET_ACTION) ? above : below;
}

static bool names_own_ids(const __u64 *arguments, int count) {
    while (count--)
        if ((uint32_t)arguments[count] != UID && (uint32_t)arguments[count] != KEEP)
            return false;
    return true;
}

static uint32_t meaning(enum verdict verdict, bool strict, const __u64 *arguments) {
    const uint32_t namespaces = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER |
                                CLONE_NEWPID | CLONE_NEWNET;
    uint32_t first = arguments[0], second = arguments[1];
    uint32_t notify = strict ? ALLOW : NOTIFY, harmless = strict ? FAILS(ENOSYS) : ALLOW;
    switch (verdict) {
    case VERDICT_UNLISTED:
        return FAILS(ENOSYS);
    case VERDICT_ALLOW:
        return ALLOW;
    case VERDICT_NOTIFY:
        return notify;
    case VERDICT_CLONE:
        return first & namespaces ? notify : harmless;
    case VERDICT_IOCTL:
        return second == TIOCSTI || second == TIOCLINUX ? FAILS(EPERM) : ALLOW;
    case VERDICT_SOCKET:
        return first == AF_UNIX || first == AF_INET || first == AF_INET6 || first == AF_NETLINK
                   ? ALLOW
                   : FAILS(EAFNOSUPPORT);
    case VERDICT_PRLIMIT:
        return first == 1 ? FAILS(EPERM) : second == RLIMIT_CORE && arguments[2] ? notify : ALLOW;
    case VERDICT_SETRLIMIT:
        return first == RLIMIT_CORE ? notify : ALLOW;
    case VERDICT_UNLINKAT:
        return arguments[2] & AT_REMOVEDIR || (uint32_t)arguments[5] == INIT_CALL_MARK ? ALLOW : notify;
    case VERDICT_OPEN:
    case VERDICT_OPENAT:
        return (arguments[verdict == VERDICT_OPEN ? 1 : 2] & (O_APPEND | O_TRUNC)) == O_APPEND ? notify
                                                                                               : ALLOW;
    case VERDICT_UNLESS_INIT:
        return (uint32_t)arguments[5] == INIT_CALL_MARK ? ALLOW : notify;
    case VERDICT_LONE_FUTEX:
        return FAILS(second == FUTEX_WAKE_PRIVATE ? 0 : ENOSYS);
    case VERDICT_SET_1_UID ... VERDICT_SET_3_UIDS:
        return names_own_ids(arguments, (int)(verdict - VERDICT_SET_1_UID + 1)) ? harmless : notify;
    default:
        unmet(__FILE__, __LINE__, "verdict %d has no meaning here yet", verdict);
    }
}

static struct seccomp_data random_call(int number) {
    static const uint32_t telling[] = {0,
                                       1,
                                       UID,
                                       UID,
                                       KEEP,
                                       KEEP,
                                       AF_INET,
                                       AF_INET6,
                                       AF_NETLINK,
                                       AF_VSOCK,
                                       RLIMIT_CORE,
                                       TIOCSTI,
                                       TIOCLINUX,
                                       CLONE_NEWUSER,
                                       CLONE_NEWNET,
                                       CLONE_VM,
                                       FUTEX_WAKE_PRIVATE,
                                       O_APPEND,
                                       O_APPEND | O_TRUNC,
                                       INIT_CALL_MARK};
    struct seccomp_data call = {number, NATIVE_ARCH};
    FOR_TABLE(argument, call.args)
        *argument = telling[random_below(COUNT(telling))] | random_below(2) * HIGH;
    return call;
}

TEST(an_open_sandbox_shows_init_who_may_overwrite_a_file) {
    static const struct {
        int flags;
        uint32_t verdict;
    } opens[] = {{O_RDONLY, ALLOW},
                 {O_WRONLY, NOTIFY},
                 {O_RDWR | O_CREAT, NOTIFY},
                 {O_WRONLY | O_APPEND | O_TRUNC, NOTIFY},
                 {O_WRONLY | O_TRUNC | O_NOCTTY, NOTIFY},
                 {O_WRONLY | O_CREAT | O_EXCL, ALLOW},
                 {O_RDWR | O_NOCTTY, NOTIFY},
                 {O_RDWR | O_NOCTTY | O_EXCL, ALLOW}};
    const struct confinement open = {.watches_files = true, .is_open = true, .relays_inotify = true};
    for (int is_debug = 0; is_debug < 2; is_debug++) {
        struct filter filter;
        expect_ok(filter_compile_jail(&filter, is_debug ? FILTER_DEBUG : FILTER_DEFAULT, &open, UID));
        FOR_TABLE(row, opens) {
            struct seccomp_data call = {SYS_openat, NATIVE_ARCH, .args = {0, 0, row->flags}};
            expect(run(&filter, &call) == row->verdict, "flags %#o", row->flags);
        }
        struct seccomp_data second = {SYS_openat2, NATIVE_ARCH};
        expect(run(&filter, &second) == SECCOMP_RET_USER_NOTIF, "a command's openat2");
        second.args[5] = INIT_CALL_MARK;
        expect(run(&filter, &second) == ALLOW, "init's own");
        struct seccomp_data watch = {SYS_inotify_add_watch, NATIVE_ARCH};
        expect(run(&filter, &watch) == SECCOMP_RET_USER_NOTIF, "a command's inotify_add_watch");
        watch.args[5] = INIT_CALL_MARK;
        expect(run(&filter, &watch) == ALLOW, "init's own watch");
    }
}

TEST(every_call_gets_the_verdict_of_its_table) {
    FOR_TABLE(kind, kinds)
        for (int renames = 0; renames < 2; renames++) {
            struct filter filter;
            uint8_t verdicts[2 * SYSCALL_COUNT] = {0};
            syscalls_judge(*kind, renames, verdicts);
            expect_ok(filter_compile(&filter, *kind, renames, UID));
            for (int number = 0; number < (int)COUNT(verdicts); number++)
                for (int round = verdicts[number] > VERDICT_NOTIFY ? 2000 : 10; round; round--) {
                    struct seccomp_data call = random_call(number);
                    expect(run(&filter, &call) ==
                               meaning(verdicts[number], *kind == FILTER_STRICT, call.args),
                           "kind %d, call %d", *kind, number);
                }
        }
}

/* These are stated apart from the tables, so that a slip in a table shows too. */
TEST(the_profiles_keep_their_promises) {
    static const struct {
        int number;
        uint32_t usual, debug, strict;
        uint64_t arguments[3];
    } rows[] = {
#define VIOLATION(call, ...)                                                                                 \
    {                                                                                                        \
        SYS_##call, NOTIFY, NOTIFY, NOTIFY, {                                                                \
            __VA_ARGS__                                                                                      \
        }                                                                                                    \
    }
#define TRACING(call)                                                                                        \
    { SYS_##call, NOTIFY, ALLOW, NOTIFY }
#define ABSENT(call)                                                                                         \
    { SYS_##call, FAILS(ENOSYS), FAILS(ENOSYS), FAILS(ENOSYS) }
#define EVERYDAY(call, ...)                                                                                  \
    {                                                                                                        \
        SYS_##call, ALLOW, ALLOW, FAILS(ENOSYS), {                                                           \
            __VA_ARGS__                                                                                      \
        }                                                                                                    \
    }
#define DENIED(call, code, ...)                                                                              \
    {                                                                                                        \
        SYS_##call, FAILS(code), FAILS(code), FAILS(ENOSYS), {                                               \
            __VA_ARGS__                                                                                      \
        }                                                                                                    \
    }
        // clang-format off
        TRACING(ptrace), TRACING(process_vm_readv), TRACING(process_vm_writev),
        VIOLATION(init_module), VIOLATION(finit_module), VIOLATION(kexec_load), VIOLATION(bpf), VIOLATION(mount),
        VIOLATION(fsopen), VIOLATION(move_mount), VIOLATION(open_tree), VIOLATION(mount_setattr),
        VIOLATION(reboot), VIOLATION(chroot), VIOLATION(pivot_root), VIOLATION(unshare), VIOLATION(setns),
        VIOLATION(clone, CLONE_NEWUSER), VIOLATION(setuid, 0), VIOLATION(setfsuid, 0),
        VIOLATION(setreuid, UID, 0), VIOLATION(setresuid, UID, UID, 0), VIOLATION(setresuid, 0, UID, UID),
        ABSENT(clone3), ABSENT(io_uring_setup), ABSENT(userfaultfd), ABSENT(perf_event_open), ABSENT(keyctl),
        ABSENT(add_key), ABSENT(open_by_handle_at), ABSENT(pidfd_getfd), ABSENT(acct),
        EVERYDAY(clone, CLONE_VM | CLONE_THREAD), EVERYDAY(setresuid, KEEP, UID, UINT64_MAX),
        EVERYDAY(socket, AF_UNIX), EVERYDAY(ioctl, 0, TCGETS), EVERYDAY(futex), EVERYDAY(prlimit64, 0),
        DENIED(ioctl, EPERM, 0, TIOCSTI | HIGH), DENIED(socket, EAFNOSUPPORT, AF_VSOCK),
        DENIED(socket, EAFNOSUPPORT, AF_PACKET), DENIED(prlimit64, EPERM, 1),
        {SYS_read, ALLOW, ALLOW, ALLOW}, {SYS_exit_group, ALLOW, ALLOW, ALLOW},
        // clang-format on
    };
    FOR_TABLE(row, rows) {
        struct seccomp_data call = {row->number, NATIVE_ARCH};
        memcpy(call.args, row->arguments, sizeof row->arguments);
        expect(answer(FILTER_DEFAULT, &call) == row->usual && answer(FILTER_DEBUG, &call) == row->debug &&
                   answer(FILTER_STRICT, &call) == row->strict &&
                   (row->usual != NOTIFY || syscall_name(row->number)),
               "row %td, call %d", row - rows, row->number);
    }
}

TEST(a_foreign_abi_is_always_a_violation) {
    static const uint32_t foreign[] = {AUDIT_ARCH_I386, AUDIT_ARCH_ARM, AUDIT_ARCH_RISCV64};
    FOR_TABLE(kind, kinds)
        for (int number = 0; number < SYSCALL_COUNT + 64; number++) {
            assert_int_equal(answer(*kind, &(struct seccomp_data){number | (int)X32_BIT, NATIVE_ARCH}),
                             NOTIFY);
            FOR_TABLE(arch, foreign)
                assert_int_equal(answer(*kind, &(struct seccomp_data){number, *arch}), NOTIFY);
        }
}

/* A tracer cancels a call by making its number -1. */
TEST(numbers_that_are_no_call_are_absent) {
    static const int numbers[] = {-1, INT32_MIN, X32_BIT - 1};
    FOR_TABLE(kind, kinds)
        FOR_TABLE(number, numbers)
            assert_int_equal(answer(*kind, &(struct seccomp_data){*number, NATIVE_ARCH}), FAILS(ENOSYS));
}

TEST(an_inspector_can_reach_no_other_process) {
    static const int calls[] = {SYS_execve, SYS_clone, SYS_socket, SYS_connect,
                                SYS_kill,   SYS_ioctl, SYS_ptrace};
    FOR_TABLE(call, calls)
        assert_int_equal(answer(FILTER_INSPECTOR, &(struct seccomp_data){*call, NATIVE_ARCH}), FAILS(ENOSYS));
    assert_int_equal(answer(FILTER_INSPECTOR, &(struct seccomp_data){SYS_read, NATIVE_ARCH}), ALLOW);
}

TEST(the_mode_filter_stops_only_the_forbidden_bits) {
    static const struct {
        struct seccomp_data call;
        uint32_t answer;
    } rows[] = {
        {{SYS_fchmod, .args = {0, 04755}}, FAILS(EPERM)},
        {{SYS_fchmod, .args = {0, 02755}}, ALLOW},
        {{SYS_fchmodat, .args = {0, 0, 04755}}, FAILS(EPERM)},
        {{SYS_mknodat, .args = {0, 0, 04755}}, FAILS(EPERM)},
        {{SYS_openat, .args = {0, 0, O_CREAT, 04755}}, FAILS(EPERM)},
        {{SYS_openat, .args = {0, 0, O_TMPFILE, 04755}}, FAILS(EPERM)},
        {{SYS_openat, .args = {0, 0, O_CREAT, 0755}}, ALLOW},
        {{SYS_openat, .args = {0, 0, O_DIRECTORY, 04755}}, ALLOW},
        {{SYS_openat2}, FAILS(ENOSYS)},
        {{SYS_write, .args = {04755, 04755, 04755, 04755}}, ALLOW},
    };
    struct filter filter;
    filter_compile_modes(&filter, S_ISUID);
    FOR_TABLE(row, rows)
        expect(run(&filter, &row->call) == row->answer, "row %td", row - rows);
}

TEST(the_gateway_can_only_use_the_sockets_that_it_is_given) {
    static const struct seccomp_data allowed[] = {{SYS_splice},
                                                  {SYS_accept4},
                                                  {SYS_sendto},
                                                  {SYS_sendmsg, .args = {0, 0, MSG_NOSIGNAL}},
                                                  {SYS_setsockopt, .args = {0, SOL_SOCKET, SO_LINGER}},
                                                  {SYS_fcntl, .args = {0, F_SETPIPE_SZ}}};
    static const struct seccomp_data denied[] = {
        {SYS_connect},
        {SYS_bind},
        {SYS_listen},
        {SYS_socket},
        {SYS_socketpair},
        {SYS_sendmmsg},
        {SYS_sendto, .args = {0, 0, 0, MSG_FASTOPEN | MSG_NOSIGNAL}},
        {SYS_sendmsg, .args = {0, 0, HIGH | MSG_FASTOPEN}},
        {SYS_setsockopt, .args = {0, SOL_SOCKET, SO_BINDTODEVICE}},
        {SYS_setsockopt, .args = {0, IPPROTO_TCP, SO_LINGER}},
        {SYS_setsockopt, .args = {0, IPPROTO_TCP, TCP_FASTOPEN_CONNECT}},
        {SYS_fcntl, .args = {0, F_SETOWN}},
        {SYS_ioctl},
        {SYS_openat},
        {SYS_execve},
        {SYS_clone},
        {SYS_kill},
        {SYS_ptrace},
        {SYS_setns},
        {SYS_io_uring_setup},
        {SYS_read | (int)X32_BIT}};
    struct filter filter;
    filter_compile_gateway(&filter, false);
    FOR_TABLE(row, allowed) {
        struct seccomp_data call = *row;
        expect(run(&filter, &call) == FAILS(EPERM), "call %d of another architecture", call.nr);
        call.arch = NATIVE_ARCH;
        expect(run(&filter, &call) == ALLOW, "call %d", call.nr);
    }
    FOR_TABLE(row, denied) {
        struct seccomp_data call = *row;
        call.arch = NATIVE_ARCH;
        expect(run(&filter, &call) == FAILS(EPERM), "row %td", row - denied);
    }
}

RUN(CASE(the_gateway_can_only_use_the_sockets_that_it_is_given),
    CASE(an_open_sandbox_shows_init_who_may_overwrite_a_file), CASE(every_call_gets_the_verdict_of_its_table),
    CASE(the_profiles_keep_their_promises), CASE(a_foreign_abi_is_always_a_violation),
    CASE(numbers_that_are_no_call_are_absent), CASE(an_inspector_can_reach_no_other_process),
    CASE(the_mode_filter_stops_only_the_forbidden_bits))
