/* Preloaded into specjail by test_landlock.py. It notes what each Landlock domain handles and denies in
 * /tmp/landlock, and on request plays an older kernel or takes a layer away. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

static long (*real_syscall)(long number, ...);
static long abi;
static int writable_mounts, no_landlock;
static uint64_t handled[3];

/* Early, because init changes `environ`. */
static __attribute__((constructor)) void read_wishes(void) {
    real_syscall = dlsym(RTLD_NEXT, "syscall");
    abi = strtol(getenv("SPY_ABI") ?: "0", NULL, 10);
    writable_mounts = getenv("SPY_WRITABLE_MOUNTS") != NULL;
    no_landlock = getenv("SPY_NO_LANDLOCK") != NULL;
}

int mount_setattr(int directory, const char *path, unsigned flags, struct mount_attr *wanted, size_t size) {
    struct mount_attr change = *wanted;
    if (writable_mounts)
        change.attr_set &= ~MOUNT_ATTR_RDONLY;
    return (int)real_syscall(SYS_mount_setattr, directory, path, flags, &change, size);
}

static int is_denied(long call, int type) {
    struct sockaddr_in address = {AF_INET, htons(8000), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, type, 0);
    int denied = real_syscall(call, fd, &address, sizeof address) < 0 && errno == EACCES;
    close(fd);
    return denied;
}

static long restrict_and_note(long ruleset, long flags) {
    int log = open("/tmp/landlock", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    long result = no_landlock ? 0 : real_syscall(SYS_landlock_restrict_self, ruleset, flags);
    dprintf(log, "{\"handled\": [%ju, %ju, %ju], \"tcp\": [%d, %d], \"udp\": [%d, %d], ", handled[0],
            handled[1], handled[2], is_denied(SYS_bind, SOCK_STREAM), is_denied(SYS_connect, SOCK_STREAM),
            is_denied(SYS_bind, SOCK_DGRAM), is_denied(SYS_connect, SOCK_DGRAM));
    dprintf(log, "\"signal\": %d, \"read\": %d}\n", kill(getppid(), 0) < 0 && errno == EPERM,
            open("/etc/passwd", O_RDONLY | O_CLOEXEC) < 0 && errno == EACCES);
    close(log);
    return result;
}

long syscall(long number, ...) {
    va_list list;
    long given[6];
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        given[i] = va_arg(list, long);
    va_end(list);
    if (number == SYS_landlock_restrict_self)
        return restrict_and_note(given[0], given[1]);
    if (number == SYS_landlock_create_ruleset && given[0])
        memcpy(handled, (void *)given[0], sizeof handled);
    else if (number == SYS_landlock_create_ruleset && abi)
        return abi;
    return real_syscall(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}
