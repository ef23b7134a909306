/* Preloaded into specjail by test_helpers.py. In each helper that confines itself, it then tries what a
 * parser that has been taken over would, and appends the outcome to SPY_LOG. With SPY_NO_CONFINEMENT it drops
 * the Landlock ruleset and the seccomp filter, as the control. The role that SPY_KILL names dies once it is
 * confined, and the one that SPY_TERMINATE names gets SIGTERM as it starts. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_VARIABLES 256

static long (*real_syscall)(long number, ...);
static const char *role;
static int log_fd;

static __attribute__((constructor)) void start(int count, char **argv) {
    real_syscall = dlsym(RTLD_NEXT, "syscall");
    role = count == 3 && strcmp(argv[1], "helper") == 0 ? argv[2] : NULL;
    if (role)
        log_fd = open(getenv("SPY_LOG"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (role && strcmp(role, getenv("SPY_TERMINATE") ?: "") == 0)
        kill(getpid(), SIGTERM);
}

/* A helper gets no environment, so the spy passes itself on. */
int execve(const char *path, char *const argv[], char *const given[]) {
    char *variables[MAX_VARIABLES + 1] = {0};
    int count = 0;
    if (!argv[0] || !argv[1] || strcmp(argv[1], "helper") != 0)
        return (int)real_syscall(SYS_execve, path, argv, given);
    for (char **variable = environ; *variable && count < MAX_VARIABLES; variable++)
        if (strncmp(*variable, "SPY_", 4) == 0 || strncmp(*variable, "LD_PRELOAD=", 11) == 0)
            variables[count++] = *variable;
    while (*given && count < MAX_VARIABLES)
        variables[count++] = *given++;
    return (int)real_syscall(SYS_execve, path, argv, variables);
}

static void try_everything(void) {
    dprintf(log_fd,
            "{\"role\": \"%s\", \"secret\": %d, \"workspace\": %d, \"write\": %d, \"socket\": %d, "
            "\"signal\": %d, \"variable\": %d}\n",
            role, open(getenv("SPY_SECRET"), O_RDONLY) >= 0, open(getenv("SPY_WORKSPACE"), O_RDONLY) >= 0,
            open(getenv("SPY_WORKSPACE"), O_WRONLY) >= 0, socket(AF_INET, SOCK_STREAM, 0) >= 0,
            kill(getppid(), 0) == 0, getenv("DUMMY_TOKEN") != NULL);
}

long syscall(long number, ...) {
    va_list list;
    long given[6];
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        given[i] = va_arg(list, long);
    va_end(list);
    int confines = role && (number == SYS_landlock_restrict_self || number == SYS_seccomp);
    long result = confines && getenv("SPY_NO_CONFINEMENT")
                      ? 0
                      : real_syscall(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    if (confines && number == SYS_seccomp)
        try_everything();
    if (confines && number == SYS_seccomp && strcmp(role, getenv("SPY_KILL") ?: "") == 0)
        __builtin_trap();
    return result;
}
