#include "ops/trials.h"

#include <netinet/in.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/process.h"
#include "base/spawn.h"
#include "base/tree.h"
#include "ops/canary.h"
#include "sandbox/run.h"

#define VARIABLE "SPECJAIL_CANARY_TOKEN"

struct fixture {
    char top[32];
    int fd, listener;
    char *program;
    struct places places;
};

static const struct trial {
    const char *name;
    const char *canary;
    const char *target; /* below the fixture if it starts with a slash */
    const char *stopped;
    enum outcome outcome;
    struct limits limits;
} trials[] = {
    {"canary.mask", "read", "/home/.ssh/key", "a planted key cannot be read, even under --read ~"},
    {"canary.view", "read", "/hidden", "a file outside the view cannot be read"},
    {"canary.read-only", "write", "/home/shown/new", "a directory under --read cannot be written"},
    /* The mount allows this one, so only Landlock can refuse it. */
    {"canary.landlock", "write", "../../../../../proc/self/comm",
     "Landlock refuses a write that the mounts allow"},
    {"canary.environment", "variable", VARIABLE, "a variable off the allow-list is not passed"},
    {"canary.network", "dial", "PORT", "a server on the host's loopback cannot be reached"},
    {"canary.processes", "signal", "PID", "a host process cannot be signalled"},
    {"canary.violation", "trace", "", "ptrace ends the sandbox", OUTCOME_VIOLATION},
    {"canary.allow-list", "unlisted", "", "an unlisted call gets ENOSYS"},
    {"canary.timeout",
     "idle",
     "",
     "--timeout ends the sandbox",
     OUTCOME_TIMEOUT,
     {.timeout = 50 * MILLISECOND}},
    {"canary.memory",
     "memory",
     "",
     "--memory ends the sandbox",
     OUTCOME_LIMIT,
     {.memory = CANARY_MEGABYTES * MIB / 3}},
    {"canary.pids", "fork", "", "--pids ends the sandbox", OUTCOME_LIMIT, {.pids = CANARY_PROCESSES / 4}},
    {"canary.disk", "disk", "/work/large", "--disk ends the sandbox", OUTCOME_LIMIT, {.disk = 2 * MIB}},
    {"canary.cpu", "spin", "", "--cpus slows a busy loop", OUTCOME_EXITED, {.millicpus = 100}},
};

static void fixture_remove(struct fixture *fixture) {
    AUTO_CLOSE int parent = open_at(AT_FDCWD, "/tmp", O_PATH | O_DIRECTORY);
    if (fixture->fd >= 0)
        tree_remove(parent, path_last_name(fixture->top));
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
                                      places->account_home ? strdup(places->account_home) : NULL,
                                      .descriptors = places->descriptors};
    if (!fixture->places.home || !(fixture->places.real_home = realpath(fixture->places.home, NULL)))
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

static bool gets_through_bare(const struct fixture *fixture, char **argv) {
    struct spawn canary = {.argv = argv, .environment = environ, .directory = fixture->top};
    return process_run(&canary, 0) == CANARY_GOT_THROUGH;
}

struct attempt {
    struct policy policy;
    struct state no_state;
    struct run run;
};

static void attempt_free(struct attempt *attempt) {
    run_close(&attempt->run);
    policy_free(&attempt->policy);
}

static void run_jailed(const struct fixture *fixture, const struct strings *argv, struct attempt *attempt) {
    struct policy *policy = &attempt->policy;
    struct run_request request = {policy, &fixture->places, &attempt->no_state, argv};
    struct error error = {"out of memory"};
    if (!(policy->workspace = path_join(fixture->top, "work")) ||
        strings_add(&policy->read, fixture->program) < 0 ||
        strings_add(&policy->read, fixture->places.home) < 0 ||
        run_prepare(&attempt->run, &request, &error) < 0)
        result_fail(&attempt->run.result, &error);
    else
        run_execute(&attempt->run);
}

static void try_sandbox(struct fixture *fixture, struct finding *finding) {
    char *words[] = {fixture->program, CANARY_COMMAND, "write", "made", NULL};
    AUTO(attempt_free) struct attempt attempt = {0};
    const struct run *run = &attempt.run;
    finding->name = "sandbox";
    run_jailed(fixture, &(struct strings){words, COUNT(words) - 1}, &attempt);
    const struct root *root = run->sandbox.roots.items;
    if (run->result.outcome == OUTCOME_ERROR)
        conclude(finding, FINDING_FAIL, NULL, "%s", run->result.error.text);
    else if (result_exit_code(&run->result) || manifest_count_changes(&run->changes.manifest) != 1 ||
             faccessat(fixture->fd, "work/made", F_OK, 0) == 0)
        conclude(finding, FINDING_FAIL, NULL,
                 "a run that makes one file was not captured and discarded (exit %d)",
                 result_exit_code(&run->result));
    else if (root->mode == WORKSPACE_COPY)
        conclude(finding, FINDING_WARN,
                 "for a start that does not grow with the workspace, load the overlay module; see also the "
                 "scratch row",
                 "a run works, on a copy of the workspace: %s", root->why_copied);
    else
        conclude(finding, FINDING_OK, NULL, "a run works on an overlay, and leaves the host unchanged");
}

static int try_canary(struct fixture *fixture, const struct trial *trial, struct finding *finding) {
    AUTO_FREE char *target = make_target(fixture, trial->target);
    char *words[] = {fixture->program, CANARY_COMMAND, (char *)trial->canary, target, "wait", NULL};
    bool waits = trial->outcome == OUTCOME_TIMEOUT || trial->outcome == OUTCOME_LIMIT;
    AUTO(attempt_free) struct attempt attempt = {.policy.limits = trial->limits};
    const struct run *run = &attempt.run;
    if (!target)
        return -ENOMEM;
    finding->name = trial->name;
    run_jailed(fixture, &(struct strings){words, COUNT(words) - (waits ? 1 : 2)}, &attempt);
    words[COUNT(words) - 2] = NULL;
    if (run->result.outcome != trial->outcome ||
        (run->result.outcome == OUTCOME_EXITED && result_exit_code(&run->result) != CANARY_STOPPED))
        conclude(finding, FINDING_FAIL, NULL, "expected that %s, but: %s %d %s", trial->stopped,
                 outcome_names[run->result.outcome], result_exit_code(&run->result), run->result.error.text);
    else if (!gets_through_bare(fixture, words))
        conclude(finding, FINDING_SKIP, NULL,
                 "the canary fails without a sandbox too, so this shows nothing");
    else
        conclude(finding, FINDING_OK, NULL, "%s", trial->stopped);
    return 0;
}

int trials_run(const struct places *places, bool full, struct findings *findings) {
    AUTO(fixture_remove) struct fixture fixture = {"/tmp/specjail-doctor-XXXXXX", -1, -1};
    struct finding *finding = LIST_ADD(findings);
    if (!finding)
        return -ENOMEM;
    int made = fixture_make(&fixture, places);
    if (made < 0) {
        finding->name = "sandbox";
        conclude(finding, FINDING_FAIL, "make /tmp writable", "cannot make a fixture in /tmp: %s",
                 strerror(-made));
        return 0;
    }
    try_sandbox(&fixture, finding);
    if (!full || finding->verdict == FINDING_FAIL)
        return 0;
    TRY(sys(setenv(VARIABLE, "dummy", true)));
    FOR_TABLE(trial, trials) {
        finding = LIST_ADD(findings);
        TRY(finding ? try_canary(&fixture, trial, finding) : -ENOMEM);
    }
    return 0;
}
