/* The doctor's real runs. A canary is a harmless attempt on a fixture, which one layer should stop. Each also
 * runs bare, where it must get through, or its being stopped shows nothing. */
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "backend/gvisor/runsc.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/tree.h"
#include "ops/doctor.h"
#include "sandbox/run.h"

#define VARIABLE "SPECJAIL_CANARY_TOKEN"
#define WAIT_SECONDS 10
#define GVISOR_PATIENCE (30 * SECOND)
#define SPIN (500 * MILLISECOND)
#define STATUS_STOPPED 42
/* What the greedy ones take, so that none is unbounded even bare. */
#define MEMORY (96 * MIB)
#define PROCESSES 40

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
    void *memory =
        mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    return memory != MAP_FAILED;
}

static bool take_processes(const char *unused) {
    int made = 0;
    for (pid_t pid, parent = getpid(); made < PROCESSES && (pid = fork()) >= 0; made++)
        if (pid == 0)
            _exit(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && sleep(WAIT_SECONDS));
    return made == PROCESSES;
}

static bool take_disk(const char *path) {
    char block[64 * KIB] = {1};
    AUTO_CLOSE int fd = open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC);
    for (size_t done = 0; done < MEMORY / 8; done += sizeof block)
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

static const struct canary {
    const char *name;
    bool (*attempt)(const char *target);
    const char *target; /* below the fixture if it starts with a slash */
    const char *stopped;
    enum outcome outcome;
    struct limits limits;
} canaries[] = {
    {"canary.mask", read_secret, "/home/.ssh/key", "a planted key cannot be read, even under --read ~"},
    {"canary.view", read_secret, "/hidden", "a file outside the view cannot be read"},
    {"canary.read-only", create_file, "/home/shown/new", "a directory under --read cannot be written"},
    /* The mount allows this one, so only Landlock can refuse it. */
    {"canary.landlock", create_file, "../../../../../proc/self/comm",
     "Landlock refuses a write that the mounts allow"},
    {"canary.environment", read_variable, VARIABLE, "a variable off the allow-list is not passed"},
    {"canary.network", dial_loopback, "PORT", "a server on the host's loopback cannot be reached"},
    {"canary.processes", find_process, "PID", "a host process cannot be signalled"},
    {"canary.violation", trace, "", "ptrace ends the sandbox", OUTCOME_VIOLATION},
    {"canary.allow-list", call_unlisted, "", "an unlisted call gets ENOSYS"},
    {"canary.timeout", do_nothing, "", "--timeout ends the sandbox", OUTCOME_TIMEOUT,
     .limits.timeout = 50 * MILLISECOND},
    {"canary.memory", take_memory, "", "--memory ends the sandbox", OUTCOME_LIMIT,
     .limits.memory = MEMORY / 3},
    {"canary.pids", take_processes, "", "--pids ends the sandbox", OUTCOME_LIMIT,
     .limits.pids = PROCESSES / 4},
    {"canary.disk", take_disk, "/work/large", "--disk ends the sandbox", OUTCOME_LIMIT,
     .limits.disk = 2 * MIB},
    {"canary.cpu", take_processor, "", "--cpus slows a busy loop", OUTCOME_EXITED, .limits.millicpus = 100},
};

/* Two things at which releases of gVisor have crashed or hung: asking a TCP socket for the sender, and
 * reading a pty whose other end is closed. */
static bool use_socket_and_terminal(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *named = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    char byte;
    AUTO_CLOSE int server = socket(AF_INET, SOCK_STREAM, 0);
    AUTO_CLOSE int client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(server, named, size) < 0 || listen(server, 1) < 0 || getsockname(server, named, &size) < 0 ||
        connect(client, named, size) < 0 || write(client, "x", 1) != 1)
        return false;
    AUTO_CLOSE int peer = accept(server, NULL, NULL);
    AUTO_CLOSE int master = posix_openpt(O_RDWR | O_NOCTTY);
    const char *slave = unlockpt(master) == 0 ? ptsname(master) : NULL;
    return recvfrom(peer, &byte, 1, 0, named, &size) == 1 && slave && create_file(slave) &&
           read(master, &byte, 1) == 1 && read(master, &byte, 1) < 0 && errno == EIO;
}

int canary_main(char **words) {
    if (words[0] && streq(words[0], "gvisor"))
        return use_socket_and_terminal() ? EXIT_SUCCESS : STATUS_STOPPED;
    FOR_TABLE(canary, canaries) {
        if (!words[0] || !words[1] || !streq(words[0], canary->name))
            continue;
        bool got_through = canary->attempt(words[1]);
        if (words[2])
            sleep(WAIT_SECONDS);
        return got_through ? EXIT_SUCCESS : STATUS_STOPPED;
    }
    return EXIT_FAILURE;
}

struct fixture {
    char top[32];
    int fd, listener;
    char *program;
    struct places places;
};

static void fixture_remove(struct fixture *fixture) {
    if (fixture->fd >= 0)
        tree_remove(AT_FDCWD, fixture->top);
    fd_close(&fixture->fd);
    fd_close(&fixture->listener);
    free(fixture->program);
    places_free(&fixture->places);
}

/* Modes must not be what stops a canary, so all below the private top is open to everyone. */
static int fixture_make(struct fixture *fixture, const struct places *places) {
    static const char *const directories[] = {"home", "home/.ssh", "home/shown", "work"};
    static const char *const files[] = {"home/.ssh/key", "hidden"};
    if (!mkdtemp(fixture->top))
        return last_error();
    TRY(fixture->fd = open_at(AT_FDCWD, fixture->top, O_PATH | O_DIRECTORY));
    FOR_TABLE(name, directories)
        TRY(sys(mkdirat(fixture->fd, *name, 0)) ?: sys(fchmodat(fixture->fd, *name, 0777, 0)));
    FOR_TABLE(name, files)
        TRY(write_new_file(fixture->fd, *name, "dummy", 5) ?: sys(fchmodat(fixture->fd, *name, 0644, 0)));
    fixture->places = (struct places){path_join(fixture->top, "home"), NULL,
                                      places->account_home ? xstrdup(places->account_home) : NULL,
                                      .descriptors = places->descriptors};
    if (!(fixture->places.real_home = realpath(fixture->places.home, NULL)))
        return last_error();
    return own_program(&fixture->program);
}

static char *make_target(struct fixture *fixture, const char *target) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    if (streq(target, "PID"))
        return xasprintf("%d", getpid());
    if (!streq(target, "PORT"))
        return xasprintf("%s%s", *target == '/' ? fixture->top : "", target);
    fixture->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(fixture->listener, (struct sockaddr *)&address, sizeof address) == 0 &&
        listen(fixture->listener, 4) == 0)
        getsockname(fixture->listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return xasprintf("%u", ntohs(address.sin_port));
}

/* Fills in the policy, but for its limits. */
static void run_jailed(const struct fixture *fixture, const struct strings *argv, struct policy *policy,
                       struct run *run) {
    static const struct state no_state;
    struct error error;
    policy->workspace = path_join(fixture->top, "work");
    strings_add(&policy->read, fixture->program);
    strings_add(&policy->read, fixture->places.home);
    if (run_prepare(run, &(struct run_request){policy, &fixture->places, &no_state, argv}, &error) < 0)
        result_fail(&run->result, &error);
    else
        run_execute(run);
}

static void try_sandbox(struct fixture *fixture, struct finding *finding) {
    /* This canary creates the file that it is given. */
    struct strings argv = {(char *[]){fixture->program, CANARY_COMMAND, "canary.read-only", "made", NULL}, 4};
    AUTO(policy_free) struct policy policy = {0};
    AUTO(run_close) struct run run;
    run_jailed(fixture, &argv, &policy, &run);
    const struct root *root = run.sandbox.roots.items;
    if (run.result.outcome == OUTCOME_ERROR)
        conclude(finding, FINDING_FAIL, NULL, "%s", run.result.error.text);
    else if (result_exit_code(&run.result) || manifest_count_changes(&run.changes.manifest) != 1 ||
             faccessat(fixture->fd, "work/made", F_OK, 0) == 0)
        conclude(finding, FINDING_FAIL, NULL,
                 "a run that makes one file was not captured and discarded (exit %d)",
                 result_exit_code(&run.result));
    else if (root->mode == WORKSPACE_COPY)
        conclude(finding, FINDING_WARN,
                 "for a start that does not grow with the workspace, load the overlay module; see also the "
                 "scratch row",
                 "a run works, on a copy of the workspace: %s", root->why_copied);
    else
        conclude(finding, FINDING_OK, NULL, "a run works on an overlay, and leaves the host unchanged");
}

static int choose_runsc(const struct runsc *runsc, struct error *error) {
    CHECK(sys(setenv("SPECJAIL_RUNSC", runsc->path, true)), error, "cannot set SPECJAIL_RUNSC");
    return 0;
}

static void try_gvisor(struct fixture *fixture, const struct places *places, struct finding *finding) {
    AUTO_FREE char *workspace = layout_default_workspace(places);
    AUTO(runsc_close) struct runsc runsc = {0};
    struct error error;
    finding->name = "gvisor";
    /* The run below has another workspace, and so would trust a runsc in the user's. */
    if (runsc_open(&runsc, NULL, &(struct strings){&workspace, workspace && !streq(workspace, "/")}, &error) <
            0 ||
        choose_runsc(&runsc, &error) < 0) {
        conclude(finding, FINDING_WARN, RUNSC_FIX, "--sandbox gvisor cannot work: %.*s",
                 (int)strcspn(error.text, ";"), error.text);
        return;
    }
    struct strings argv = {(char *[]){fixture->program, CANARY_COMMAND, "gvisor", NULL}, 3};
    AUTO(policy_free) struct policy policy = {.sandbox = SANDBOX_GVISOR, .limits.timeout = GVISOR_PATIENCE};
    AUTO(run_close) struct run run;
    run_jailed(fixture, &argv, &policy, &run);
    const char *failure = run.result.error.text;
    if (run.result.outcome == OUTCOME_ERROR)
        conclude(finding, FINDING_WARN, RUNSC_FIX, "--sandbox gvisor cannot work: %.*s",
                 (int)((strstr(failure, "; " RUNSC_FIX) ?: strchr(failure, '\0')) - failure), failure);
    else if (result_exit_code(&run.result))
        conclude(finding, FINDING_WARN, RUNSC_FIX,
                 "under runsc %s, a socket or a terminal does not work (exit %d)", runsc.version,
                 result_exit_code(&run.result));
    else
        conclude(finding, FINDING_OK, NULL, "runsc %s runs a command that uses a socket and a terminal",
                 runsc.version);
}

static void try_canary(struct fixture *fixture, const struct canary *canary, struct finding *finding) {
    AUTO_FREE char *target = make_target(fixture, canary->target);
    bool waits = canary->outcome == OUTCOME_TIMEOUT || canary->outcome == OUTCOME_LIMIT;
    char *words[] = {fixture->program, CANARY_COMMAND,        (char *)canary->name,
                     target,           waits ? "wait" : NULL, NULL};
    struct strings argv = {words, waits ? 5 : 4};
    AUTO(policy_free) struct policy policy = {.limits = canary->limits};
    AUTO(run_close) struct run run;
    finding->name = canary->name;
    run_jailed(fixture, &argv, &policy, &run);
    int code = result_exit_code(&run.result);
    words[4] = NULL;
    if (run.result.outcome != canary->outcome ||
        (canary->outcome == OUTCOME_EXITED && code != STATUS_STOPPED))
        conclude(finding, FINDING_FAIL, NULL, "expected that %s, but: %s %d %s", canary->stopped,
                 outcome_names[run.result.outcome], code, run.result.error.text);
    else if (process_run(&(struct spawn){.argv = words, .environment = environ, .directory = fixture->top},
                         0))
        conclude(finding, FINDING_SKIP, NULL,
                 "the canary fails without a sandbox too, so this shows nothing");
    else
        conclude(finding, FINDING_OK, NULL, "%s", canary->stopped);
}

void doctor_run_trials(const struct places *places, bool full, struct findings *findings) {
    AUTO(fixture_remove) struct fixture fixture = {"/tmp/specjail-doctor-XXXXXX", -1, -1};
    struct finding *finding = LIST_ADD(findings);
    int made = fixture_make(&fixture, places);
    finding->name = "sandbox";
    if (made < 0)
        conclude(finding, FINDING_FAIL, "make /tmp writable", "cannot make a fixture in /tmp: %s",
                 strerror(-made));
    else
        try_sandbox(&fixture, finding);
    if (finding->verdict == FINDING_FAIL) {
        finding = LIST_ADD(findings);
        conclude(finding, FINDING_SKIP, NULL, "gVisor runs inside the jail; see the sandbox row");
        finding->name = "gvisor";
        return;
    }
    try_gvisor(&fixture, places, LIST_ADD(findings));
    if (!full)
        return;
    /* Without it the canary fails bare too, which its row says. */
    BEST_EFFORT(setenv(VARIABLE, "dummy", true));
    FOR_TABLE(canary, canaries)
        try_canary(&fixture, canary, LIST_ADD(findings));
}
