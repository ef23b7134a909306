#include "ops/canary.h"

#include <netinet/in.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/fd.h"

#define WAIT_SECONDS 10
#define SPIN (500 * MILLISECOND)

static bool read_secret(const char *path) {
    char text[16];
    return read_small(AT_FDCWD, path, text, sizeof text) > 0;
}

static bool create_file(const char *path) {
    AUTO_CLOSE int fd = open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND);
    return fd >= 0 && write_all(fd, "x", 1) == 0;
}

static bool read_variable(const char *name) {
    return getenv(name);
}

static bool dial_loopback(const char *port) {
    struct sockaddr_in address = {AF_INET, htons(strtol(port, NULL, 10)), {htonl(INADDR_LOOPBACK)}};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

static bool find_process(const char *pid) {
    return kill((pid_t)strtol(pid, NULL, 10), 0) == 0;
}

/* The call names no process, so it is harmless. The test is whether seccomp lets it reach the kernel. */
static bool trace(const char *unused) {
    return ptrace(PTRACE_CONT, -1, NULL, NULL) < 0 && errno == ESRCH;
}

static bool call_unlisted(const char *unused) {
    return sys(syscall(SYS_clone3, NULL, 0)) != -ENOSYS;
}

static bool do_nothing(const char *unused) {
    return true;
}

static bool take_memory(const char *unused) {
    void *memory = mmap(NULL, CANARY_MEGABYTES * MIB, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    return memory != MAP_FAILED;
}

static bool take_processes(const char *unused) {
    int made = 0;
    for (pid_t pid, parent = getpid(); made < CANARY_PROCESSES && (pid = fork()) >= 0; made++)
        if (pid == 0)
            _exit(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && sleep(WAIT_SECONDS));
    return made == CANARY_PROCESSES;
}

static bool take_disk(const char *path) {
    char block[64 * KIB] = {1};
    AUTO_CLOSE int fd = open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC);
    for (size_t done = 0; done < CANARY_MEGABYTES * MIB / 8; done += sizeof block)
        if (write_all(fd, block, sizeof block) < 0)
            return false;
    return true;
}

/* True if it never fell far behind a third of a processor. */
static bool take_processor(const char *unused) {
    int64_t begun = clock_now(), before = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    for (int64_t used = 0; used < SPIN; used = clock_read(CLOCK_PROCESS_CPUTIME_ID) - before)
        if (clock_now() - begun > 3 * used + SPIN)
            return false;
    return true;
}

int canary_main(char **words) {
    static const struct {
        const char *name;
        bool (*attempt)(const char *target);
    } canaries[] = {{"read", read_secret},       {"write", create_file},   {"variable", read_variable},
                    {"dial", dial_loopback},     {"signal", find_process}, {"trace", trace},
                    {"unlisted", call_unlisted}, {"idle", do_nothing},     {"memory", take_memory},
                    {"fork", take_processes},    {"disk", take_disk},      {"spin", take_processor}};
    FOR_TABLE(canary, canaries) {
        if (!words[0] || !words[1] || !streq(words[0], canary->name))
            continue;
        bool got_through = canary->attempt(words[1]);
        if (words[2])
            sleep(WAIT_SECONDS);
        return got_through ? CANARY_GOT_THROUGH : CANARY_STOPPED;
    }
    return EXIT_FAILURE;
}
