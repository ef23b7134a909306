#include "jail/syscalls.h"

#include <sched.h>
#include <sys/syscall.h>

/* Calls that are newer than Debian 12's headers. Their numbers are the same on every architecture. */
enum {
    NEW_cachestat = 451,
    NEW_fchmodat2,
    NEW_map_shadow_stack,
    NEW_futex_wake,
    NEW_futex_wait,
    NEW_futex_requeue,
    NEW_mseal = 462,
    NEW_setxattrat,
    NEW_getxattrat,
    NEW_listxattrat,
    NEW_removexattrat,
    NEW_open_tree_attr,
};

/* aarch64 never had the calls that the *at() ones replaced. */
#ifdef __x86_64__
#define X86(...) __VA_ARGS__
#define PLAIN_LINK SYS_link
#define PLAIN_OPEN SYS_open
#define PLAIN_UNLINK SYS_unlink
#else
#define X86(...)
#define PLAIN_LINK SYS_linkat
#define PLAIN_OPEN SYS_openat
#define PLAIN_UNLINK SYS_unlinkat
#endif

// clang-format off
static const short basic_io[] = {
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
    SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl,
    SYS_pipe2, SYS_sendfile, SYS_splice, SYS_tee, SYS_vmsplice, SYS_copy_file_range,
    X86(SYS_dup2, SYS_pipe)};

static const short reading_files[] = {
    SYS_openat, SYS_openat2, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat,
    SYS_faccessat2, SYS_getdents64, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_readahead,
    SYS_fadvise64, NEW_cachestat, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, NEW_getxattrat, SYS_listxattr,
    SYS_llistxattr, SYS_flistxattr, NEW_listxattrat,
    X86(SYS_open, SYS_stat, SYS_lstat, SYS_access, SYS_getdents, SYS_readlink)};

static const short changing_files[] = {
    SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_linkat, SYS_symlinkat, SYS_truncate, SYS_ftruncate,
    SYS_fallocate, SYS_fchmod, SYS_fchmodat, NEW_fchmodat2, SYS_fchown, SYS_fchownat, SYS_utimensat,
    SYS_umask, SYS_flock, SYS_fsync, SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_sync_file_range, SYS_setxattr,
    SYS_lsetxattr, SYS_fsetxattr, NEW_setxattrat, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    NEW_removexattrat,
    X86(SYS_creat, SYS_mkdir, SYS_rmdir, SYS_mknod, SYS_unlink, SYS_link, SYS_symlink, SYS_chmod, SYS_chown,
        SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat)};

static const short renaming[] = {SYS_renameat, SYS_renameat2, X86(SYS_rename)};

static const short memory[] = {
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_mlock,
    SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier, SYS_memfd_create, NEW_mseal,
    NEW_map_shadow_stack, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect, SYS_mbind, SYS_get_mempolicy,
    SYS_set_mempolicy, SYS_set_mempolicy_home_node, SYS_remap_file_pages};

static const short own_thread[] = {
    SYS_exit, SYS_exit_group, SYS_getpid, SYS_gettid, SYS_getppid, SYS_futex, SYS_futex_waitv, NEW_futex_wake,
    NEW_futex_wait, NEW_futex_requeue, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_sched_yield,
    SYS_restart_syscall, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack,
    SYS_getrandom, SYS_getuid, SYS_geteuid, SYS_getresuid, SYS_getgid, SYS_getegid, SYS_getresgid,
    SYS_getgroups, SYS_uname, SYS_sysinfo, SYS_getcpu, SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday,
    X86(SYS_arch_prctl, SYS_time)};

/* clone3 is absent on purpose: a filter cannot see its flags, and after ENOSYS the C library uses clone. */
static const short processes[] = {
    SYS_execve, SYS_execveat, SYS_wait4, SYS_waitid, SYS_setsid, SYS_getsid, SYS_setpgid, SYS_getpgid,
    SYS_prctl, SYS_personality, SYS_capget, SYS_capset, SYS_getrlimit, SYS_getrusage, SYS_times,
    SYS_pidfd_open, SYS_kcmp, SYS_get_robust_list,
    X86(SYS_fork, SYS_vfork, SYS_getpgrp)};

/* Without a capability the kernel itself refuses any other group. */
static const short group_ids[] = {SYS_setgid, SYS_setregid, SYS_setresgid, SYS_setfsgid, SYS_setgroups};

static const short scheduling[] = {
    SYS_getpriority, SYS_setpriority, SYS_ioprio_get, SYS_ioprio_set, SYS_sched_getaffinity,
    SYS_sched_setaffinity, SYS_sched_getattr, SYS_sched_setattr, SYS_sched_getparam, SYS_sched_setparam,
    SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_get_priority_max, SYS_sched_get_priority_min,
    SYS_sched_rr_get_interval};

static const short signals[] = {
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_pidfd_send_signal, SYS_rt_sigpending, SYS_rt_sigsuspend,
    SYS_rt_sigtimedwait, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_signalfd4,
    X86(SYS_pause, SYS_signalfd)};

static const short timers[] = {
    SYS_nanosleep, SYS_clock_nanosleep, SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_delete,
    SYS_timer_gettime, SYS_timer_settime, SYS_timer_getoverrun, SYS_timerfd_create, SYS_timerfd_gettime,
    SYS_timerfd_settime, SYS_adjtimex, SYS_clock_adjtime,
    X86(SYS_alarm)};

static const short waiting[] = {
    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2,
    SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch, SYS_io_setup, SYS_io_destroy,
    SYS_io_submit, SYS_io_cancel, SYS_io_getevents, SYS_io_pgetevents,
    X86(SYS_poll, SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_inotify_init)};

static const short sockets[] = {
    SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown, SYS_getsockname, SYS_getpeername,
    SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom, SYS_recvmsg,
    SYS_recvmmsg};

static const short ipc[] = {
    SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgget,
    SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_mq_timedsend, SYS_mq_timedreceive,
    SYS_mq_notify, SYS_mq_getsetattr};

/* A program may confine itself further. */
static const short self_confinement[] = {
    SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self};

static const short tracing[] = {SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev};

static const short runtime[] = {
    SYS_clone, SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_setuid,
    SYS_setresuid, SYS_setrlimit, SYS_prlimit64};

static const short strict[] = {
    SYS_read, SYS_write, SYS_openat, SYS_close, SYS_fstat, SYS_lseek, SYS_mmap, SYS_mprotect, SYS_munmap,
    SYS_brk, SYS_exit_group,
    /* What loading a program needs. */
    SYS_execve, SYS_newfstatat, SYS_pread64, X86(SYS_arch_prctl)};

static const short gateway[] = {
    SYS_read, SYS_write, SYS_close, SYS_pipe2, SYS_splice, SYS_accept4, SYS_getsockname, SYS_shutdown,
    SYS_recvfrom, SYS_recvmsg, SYS_ppoll, SYS_clock_gettime, SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap,
    SYS_restart_syscall, SYS_exit_group, X86(SYS_poll)};

static const short changing_ids[] = {
    SYS_fchown, SYS_fchownat, SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setfsuid, SYS_setgid, SYS_setregid,
    SYS_setresgid, SYS_setfsgid, SYS_setgroups, X86(SYS_chown, SYS_lchown)};

static const short pausing[] = {SYS_ppoll, SYS_clock_nanosleep, X86(SYS_poll)};

#define NAMED(name, verdict) {#name, SYS_##name, VERDICT_##verdict}
static const struct special_call {
    const char *name;
    short number;
    enum verdict verdict;
} violations[] = {
    NAMED(ptrace, NOTIFY), NAMED(process_vm_readv, NOTIFY), NAMED(process_vm_writev, NOTIFY),
    NAMED(init_module, NOTIFY), NAMED(finit_module, NOTIFY), NAMED(delete_module, NOTIFY),
    NAMED(kexec_load, NOTIFY), NAMED(kexec_file_load, NOTIFY), NAMED(reboot, NOTIFY), NAMED(bpf, NOTIFY),
    NAMED(clone, CLONE),
}, probes[] = {
    NAMED(mount, NOTIFY), NAMED(umount2, NOTIFY), NAMED(pivot_root, NOTIFY), NAMED(chroot, NOTIFY),
    NAMED(open_tree, NOTIFY), NAMED(move_mount, NOTIFY), NAMED(mount_setattr, NOTIFY), NAMED(fsopen, NOTIFY),
    NAMED(fsconfig, NOTIFY), NAMED(fsmount, NOTIFY), NAMED(fspick, NOTIFY),
    {"open_tree_attr", NEW_open_tree_attr, VERDICT_NOTIFY},
    NAMED(unshare, NOTIFY), NAMED(setns, NOTIFY),
    NAMED(setuid, SET_1_UID), NAMED(setfsuid, SET_1_UID), NAMED(setreuid, SET_2_UIDS),
    NAMED(setresuid, SET_3_UIDS),
}, narrowed[] = {
    NAMED(ioctl, IOCTL), NAMED(socket, SOCKET), NAMED(socketpair, SOCKET), NAMED(prlimit64, PRLIMIT),
    NAMED(setrlimit, SETRLIMIT),
};

static const struct mode_call mode_calls[] = {
    {SYS_fchmod, 1}, {SYS_fchmodat, 2}, {NEW_fchmodat2, 2}, {SYS_mknodat, 2}, {SYS_openat, 3, true},
    X86({SYS_chmod, 1}, {SYS_mknod, 1}, {SYS_creat, 1}, {SYS_open, 2, true})};

struct group {
    const short *calls;
    size_t count;
};
#define GROUP(calls) {calls, COUNT(calls)}

static const struct group default_groups[] = {
    GROUP(basic_io), GROUP(reading_files), GROUP(changing_files), GROUP(renaming), GROUP(memory),
    GROUP(own_thread), GROUP(processes), GROUP(group_ids), GROUP(scheduling), GROUP(signals), GROUP(timers),
    GROUP(waiting), GROUP(sockets), GROUP(ipc), GROUP(self_confinement)};
static const struct group inspector_groups[] = {
    GROUP(basic_io), GROUP(reading_files), GROUP(memory), GROUP(own_thread)};
static const struct group file_server_groups[] = {GROUP(changing_files), GROUP(renaming), GROUP(pausing)};
// clang-format on

static void mark(uint8_t *verdicts, struct group group, enum verdict verdict) {
    for (size_t i = 0; i < group.count; i++)
        verdicts[group.calls[i]] = verdict;
}

void syscalls_judge(enum filter_kind kind, bool watches_files, uint8_t verdicts[SYSCALL_COUNT]) {
    memset(verdicts, VERDICT_UNLISTED, SYSCALL_COUNT);
    if (kind == FILTER_FILE_SERVER) {
        FOR_TABLE(group, file_server_groups)
            mark(verdicts, *group, VERDICT_ALLOW);
        verdicts[SYS_ioctl] = VERDICT_REFLINK;
    }
    if (kind == FILTER_INSPECTOR || kind == FILTER_FILE_SERVER) {
        FOR_TABLE(group, inspector_groups)
            mark(verdicts, *group, VERDICT_ALLOW);
        return;
    }
    FOR_TABLE(call, violations)
        verdicts[call->number] = call->verdict;
    FOR_TABLE(call, probes)
        verdicts[call->number] = call->verdict;
    if (kind == FILTER_STRICT) {
        mark(verdicts, (struct group)GROUP(strict), VERDICT_ALLOW);
        verdicts[SYS_futex] = VERDICT_LONE_FUTEX;
        return;
    }
    FOR_TABLE(group, default_groups)
        mark(verdicts, *group, VERDICT_ALLOW);
    FOR_TABLE(call, narrowed)
        verdicts[call->number] = call->verdict;
    if (kind == FILTER_RUNTIME) {
        mark(verdicts, (struct group)GROUP(runtime), VERDICT_ALLOW);
        verdicts[SYS_seccomp] = VERDICT_NO_LISTENER;
    }
    if (kind == FILTER_DEBUG || kind == FILTER_RUNTIME)
        mark(verdicts, (struct group)GROUP(tracing), VERDICT_ALLOW);
    /* Init answers these, so it would wait for ever if it made one. It renames, unlinks and sets times
     * with the mark of base/overlay.h, and must not link a file or open one to append. */
    if (watches_files) {
        mark(verdicts, (struct group)GROUP(renaming), VERDICT_UNLESS_INIT);
        verdicts[PLAIN_LINK] = VERDICT_NOTIFY;
        verdicts[SYS_linkat] = VERDICT_NOTIFY;
        verdicts[SYS_utimensat] = VERDICT_UNLESS_INIT;
        verdicts[SYS_landlock_restrict_self] = VERDICT_NOTIFY;
        verdicts[PLAIN_UNLINK] = VERDICT_NOTIFY;
        verdicts[SYS_unlinkat] = VERDICT_UNLINKAT;
    }
    /* gVisor appends by itself, so its gofer's calls never show O_APPEND. */
    if (watches_files && kind != FILTER_RUNTIME) {
        verdicts[PLAIN_OPEN] = VERDICT_OPEN;
        verdicts[SYS_openat] = VERDICT_OPENAT;
        for (int number = 0; number < SYSCALL_COUNT; number++)
            if (syscall_is_old_utime(number))
                verdicts[number] = VERDICT_NOTIFY;
    }
}

const struct mode_call *syscalls_taking_modes(size_t *count) {
    _Static_assert(COUNT(mode_calls) <= MODE_CALLS_MAX, "raise MODE_CALLS_MAX");
    *count = COUNT(mode_calls);
    return mode_calls;
}

const short *syscalls_changing_ids(size_t *count) {
    *count = COUNT(changing_ids);
    return changing_ids;
}

const short *syscalls_of_gateway(size_t *count) {
    *count = COUNT(gateway);
    return gateway;
}

const char *syscall_name(int number) {
    FOR_TABLE(call, violations)
        if (call->number == number)
            return call->name;
    FOR_TABLE(call, probes)
        if (call->number == number)
            return call->name;
    return NULL;
}

bool syscall_is_probe(int number, uint32_t first_argument) {
    FOR_TABLE(call, probes)
        if (call->number == number)
            return true;
    /* Any other namespace takes a capability. CLONE_UNTRACED would leave gVisor's tracer behind. */
    return number == SYS_clone && !(first_argument & (CLONE_NEWUSER | CLONE_UNTRACED));
}

bool syscall_is_link(int number) {
    return number == PLAIN_LINK;
}

bool syscall_is_watched(int number) {
    return syscall_is_rename(number) || syscall_is_link(number) || number == SYS_linkat ||
           number == SYS_utimensat || number == SYS_landlock_restrict_self || number == SYS_setrlimit ||
           number == SYS_prlimit64 || syscall_is_unlink(number) || syscall_is_open(number) ||
           syscall_is_old_utime(number);
}

bool syscall_is_unlink(int number) {
    return number == PLAIN_UNLINK || number == SYS_unlinkat;
}

bool syscall_is_open(int number) {
    return number == PLAIN_OPEN || number == SYS_openat || number == SYS_openat2 || syscall_is_creat(number);
}

bool syscall_is_inotify(int number) {
    return X86(number == SYS_inotify_init ||) number == SYS_inotify_init1 ||
           number == SYS_inotify_add_watch || number == SYS_inotify_rm_watch;
}

bool syscall_is_mknod(int number) {
    return X86(number == SYS_mknod ||) number == SYS_mknodat;
}

bool syscall_is_creat(int number) {
    return X86(number == SYS_creat ||) false;
}

bool syscall_is_old_utime(int number) {
    return X86(number == SYS_utime || number == SYS_utimes || number == SYS_futimesat ||) false;
}

bool syscall_is_rename(int number) {
    FOR_TABLE(call, renaming)
        if (*call == number)
            return true;
    return false;
}
