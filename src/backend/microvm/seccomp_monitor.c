/* The seccomp profile of a virtual machine's monitor. */
#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "backend/microvm/monitor.h"

#define ALLOW SECCOMP_RET_ALLOW
#define DENY (SECCOMP_RET_ERRNO | EPERM)

// clang-format off
static const short allowed[] = {
    /* Descriptors */
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_lseek, SYS_close, SYS_close_range,
    SYS_dup, SYS_dup3, SYS_fcntl, SYS_pipe2, SYS_fstat, SYS_fstatfs, SYS_ftruncate, SYS_fsync, SYS_fdatasync,
    /* Paths */
    SYS_newfstatat, SYS_statx, SYS_statfs, SYS_faccessat, SYS_faccessat2, SYS_readlinkat, SYS_getdents64, SYS_getcwd,
    /* Memory */
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_membarrier,
    SYS_memfd_create,
    /* Threads, and confining them further */
    SYS_exit, SYS_exit_group, SYS_getpid, SYS_gettid, SYS_futex, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq,
    SYS_sched_yield, SYS_sched_getaffinity, SYS_prlimit64, SYS_prctl, SYS_seccomp, SYS_getuid, SYS_geteuid,
    SYS_getgid, SYS_getegid, SYS_uname, SYS_sysinfo, SYS_getrandom,
    /* Signals, which stay in its own pid namespace */
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigtimedwait, SYS_sigaltstack,
    SYS_signalfd4, SYS_tkill, SYS_tgkill, SYS_restart_syscall,
    /* Time and waiting */
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_nanosleep, SYS_clock_nanosleep, SYS_timerfd_create,
    SYS_timerfd_settime, SYS_timerfd_gettime, SYS_ppoll, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait,
    SYS_eventfd2,
    /* Unix sockets */
    SYS_bind, SYS_listen, SYS_accept4, SYS_connect, SYS_shutdown, SYS_getsockname, SYS_getpeername, SYS_getsockopt,
    SYS_setsockopt, SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg,
#ifdef __x86_64__
    SYS_arch_prctl, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_poll, SYS_epoll_wait, SYS_pipe, SYS_dup2,
#endif
};
// clang-format on

/* A call whose fate hangs on whether some bits of an argument have a value. */
static const struct narrowed {
    short number;
    uint8_t argument;
    uint32_t mask, value, if_equal, otherwise;
} narrowed[] = {
    {SYS_execve, 0, 0, 0, SECCOMP_RET_USER_NOTIF, DENY},
    {SYS_openat, 2, O_ACCMODE, O_RDWR, SECCOMP_RET_USER_NOTIF, ALLOW},
#ifdef __x86_64__
    {SYS_open, 1, O_ACCMODE, O_RDWR, SECCOMP_RET_USER_NOTIF, ALLOW},
#endif
    {SYS_clone, 0, CLONE_THREAD | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUSER, CLONE_THREAD, ALLOW, DENY},
    {SYS_socket, 0, UINT32_MAX, AF_UNIX, ALLOW, DENY},
    {SYS_socketpair, 0, UINT32_MAX, AF_UNIX, ALLOW, DENY},
    {SYS_ioctl, 1, UINT32_MAX, TIOCSTI, DENY, ALLOW},
};

enum {
    NARROWED_LENGTH = 6,
    LENGTH = 4 + NARROWED_LENGTH * COUNT(narrowed) + COUNT(allowed) + 2
};
_Static_assert(LENGTH <= FILTER_MAX, "the monitor's filter is too long");

#define STATEMENT(code, value) ((struct sock_filter)BPF_STMT(code, value))
#define LOAD(offset) STATEMENT(BPF_LD | BPF_W | BPF_ABS, offset)
#define RETURN(action) STATEMENT(BPF_RET | BPF_K, action)
#define IF_EQUAL(value, yes, no) ((struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, yes, no))

void filter_compile_monitor(struct filter *filter) {
    struct sock_filter *at = filter->code + FILTER_MAX - LENGTH;
    filter->length = LENGTH;
    *at++ = LOAD(offsetof(struct seccomp_data, arch));
    *at++ = IF_EQUAL(NATIVE_ARCH, 1, 0);
    *at++ = RETURN(SECCOMP_RET_KILL_PROCESS);
    *at++ = LOAD(offsetof(struct seccomp_data, nr));
    FOR_TABLE(call, narrowed) {
        *at++ = IF_EQUAL(call->number, 0, NARROWED_LENGTH - 1);
        *at++ = LOAD(offsetof(struct seccomp_data, args) + call->argument * sizeof(uint64_t));
        *at++ = STATEMENT(BPF_ALU | BPF_AND | BPF_K, call->mask);
        *at++ = IF_EQUAL(call->value, 0, 1);
        *at++ = RETURN(call->if_equal);
        *at++ = RETURN(call->otherwise);
    }
    for (size_t i = 0; i < COUNT(allowed); i++)
        *at++ = IF_EQUAL(allowed[i], COUNT(allowed) - i, 0);
    *at++ = RETURN(SECCOMP_RET_ERRNO | ENOSYS);
    *at = RETURN(ALLOW);
}
