#include "ops/inject.h"

#include <netdb.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/process.h"

/* How long it waits to be ended, and how long it gives the checker to see its processes. */
#define PATIENCE_SECONDS 60
#define LEAST_MS 200
#define STEP_MS 10

const char *const fault_names[] = {"none", "timeout",   "oom", "disk-full", "network-down",
                                   "kill", "violation", "all", NULL};

static void leave_daemon(void) {
    if (fork() == 0)
        _exit(setsid() < 0 || fd_close_others(NULL, 0) < 0 || sleep(PATIENCE_SECONDS));
}

static void fill_disk(int fd) {
    char block[64 * KIB] = {1};
    for (size_t done = 0; done < FAULT_DISK * 3 / 2 && write_all(fd, block, sizeof block) == 0;)
        done += sizeof block;
}

static void strike(enum fault fault, int file) {
    if (fault == FAULT_OOM)
        BEST_EFFORT(mmap(NULL, FAULT_MEMORY * 3 / 2, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0));
    if (fault == FAULT_DISK_FULL)
        fill_disk(file);
    /* The empty path unmounts nothing. The seccomp filter treats any umount2() as a violation. */
    if (fault == FAULT_VIOLATION)
        umount2("", 0);
}

int inject_main(char **words) {
    enum fault fault = FAULT_TIMEOUT;
    struct addrinfo *unused;
    while (words[0] && fault < FAULT_ALL && !streq(words[0], fault_names[fault]))
        fault++;
    /* Outside a jail, none of this is harmless. */
    if (fault == FAULT_ALL || !words[0] || !words[1] || !words[2] || !getenv("SPECJAIL_ID"))
        return EXIT_FAILURE;
    AUTO_CLOSE int file = open_at(AT_FDCWD, INJECT_FILE, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW);
    if (file < 0 || write_all(file, "injected\n", strlen("injected\n")) < 0)
        return EXIT_FAILURE;
    leave_daemon();
    if (fault == FAULT_NETWORK_DOWN && getaddrinfo(INJECT_HOST, NULL, NULL, &unused) == 0)
        return EXIT_FAILURE;
    pid_t target = fork();
    if (target == 0)
        _exit(execl(words[1], words[1], "-c", words[2], (char *)NULL) < 0);
    usleep(LEAST_MS * 1000);
    if (fault == FAULT_NETWORK_DOWN) {
        int status = process_wait(target);
        return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
    }
    for (int waited = LEAST_MS; waited < STRIKE_AFTER_MS && waitpid(target, NULL, WNOHANG) == 0;
         waited += STEP_MS)
        usleep(STEP_MS * 1000);
    strike(fault, file);
    sleep(PATIENCE_SECONDS);
    return EXIT_FAILURE;
}
