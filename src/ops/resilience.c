#include "ops/resilience.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/dispose.h"
#include "base/path.h"
#include "base/process.h"
#include "ops/evidence.h"
#include "sandbox/audit.h"
#include "sandbox/report.h"

#define LOOK_EVERY_MS 20
#define STRIKE (STRIKE_AFTER_MS * MILLISECOND)
#define SETTLING (10 * SECOND)

const char *detect_build(const char *directory) {
    static const struct {
        const char *file, *text;
    } builds[] = {
        {"GNUmakefile", "make"},
        {"Makefile", "make"},
        {"makefile", "make"},
        {"meson.build", "{ test -f build/build.ninja || meson setup build; } && meson compile -C build"},
        {"CMakeLists.txt", "cmake -B build && cmake --build build"},
        {"package.json", "npm run build --if-present"},
        {"Cargo.toml", "cargo build"},
        {"go.mod", "go build ./..."},
    };
    AUTO_CLOSE int fd = open_canonical(directory, O_PATH | O_DIRECTORY);
    FOR_TABLE(build, builds)
        if (fd >= 0 && faccessat(fd, build->file, F_OK, 0) == 0)
            return build->text;
    return NULL;
}

static uint64_t at_most(uint64_t limit, uint64_t most) {
    return limit ? MIN(limit, most) : most;
}

/* This runs in a copy of the process, so the policy is its own to change. */
static int arm(const struct experiment *experiment, struct policy *policy, struct strings *argv) {
    enum fault fault = experiment->fault;
    AUTO_FREE char *program = NULL;
    if (fault == FAULT_TIMEOUT)
        policy->limits.timeout = at_most(policy->limits.timeout, STRIKE);
    if (fault == FAULT_OOM)
        policy->limits.memory = at_most(policy->limits.memory, FAULT_MEMORY);
    if (fault == FAULT_DISK_FULL)
        policy->limits.disk = at_most(policy->limits.disk, FAULT_DISK);
    if (fault == FAULT_NETWORK_DOWN)
        network_policy_free(&policy->network);
    if (fault == FAULT_VIOLATION && policy->syscalls == SYSCALLS_DEBUG)
        policy->syscalls = SYSCALLS_DEFAULT;
    TRY(own_program(&program) ?: strings_add(&policy->read, program));
    const char *words[] = {program, INJECT_COMMAND, fault_names[fault], experiment->request.argv->items[0],
                           experiment->request.text};
    FOR_TABLE(word, words)
        TRY(strings_add(argv, *word));
    return 0;
}

struct kill_timer {
    struct watch watch;
    const struct run *run;
    int out;
    bool is_due;
};

/* Sends SIGKILL to this supervisor, once the jail has stood for STRIKE. It first writes the run's id, by
 * which the parent looks for what is left. */
static void kill_when_due(void *owner) {
    struct kill_timer *kill_timer = owner;
    if (kill_timer->is_due && write_all(kill_timer->out, kill_timer->run->group.scratch.id, ID_LENGTH) == 0)
        raise(SIGKILL);
    kill_timer->is_due = kill_timer->run->sandbox.is_confined;
    kill_timer->watch.deadline = clock_now() + (kill_timer->is_due ? STRIKE : LOOK_EVERY_MS * MILLISECOND);
}

static int supervise(const struct experiment *experiment, int out) {
    struct run_request request = experiment->request;
    struct policy policy = *request.policy;
    struct strings argv = {0};
    struct buffer text = {0};
    struct error error;
    request.policy = &policy;
    if (experiment->fault) {
        TRY(arm(experiment, &policy, &argv));
        request.judged = request.argv;
        request.argv = &argv;
    }
    AUTO(run_close) struct run run;
    struct kill_timer kill_timer = {
        {.deadline = clock_now(), .ready = kill_when_due, .owner = &kill_timer}, &run, out};
    int prepared = run_prepare(&run, &request, &error);
    if (experiment->fault == FAULT_KILL)
        TRY(loop_add(&run.loop, &kill_timer.watch));
    if (prepared < 0)
        result_fail(&run.result, &error);
    else
        run_execute(&run);
    if (!experiment->fault)
        run_make_patch(&run);
    if (*run.group.scratch.id)
        audit_run(&run);
    json_t *report = report_make(&run, &run.result);
    return !report ? -ENOMEM : json_add_line(&text, report) ?: write_all(out, text.data, text.size);
}

static int observe(int in, struct buffer *output, struct findings_of_fault *findings) {
    while (poll(&(struct pollfd){in, POLLIN}, 1, LOOK_EVERY_MS) <= 0) {
        size_t count = evidence_count_processes();
        findings->seen = MAX(findings->seen, count);
    }
    return read_all(in, output, GIB);
}

static bool has_event(const json_t *report, const char *words) {
    const json_t *events = json_object_get(report, "events");
    for (size_t i = 0; i < json_array_size(events); i++)
        if (strstr(json_get_text(json_array_get(events, i), "detail"), words))
            return true;
    return false;
}

static bool has_struck(enum fault fault, const json_t *report) {
    static const struct {
        const char *outcome, *event;
    } signs[] = {[FAULT_TIMEOUT] = {"timeout", "time limit"},
                 [FAULT_OOM] = {"limit", "memory limit"},
                 [FAULT_DISK_FULL] = {"limit", "disk limit"},
                 [FAULT_NETWORK_DOWN] = {NULL, INJECT_HOST},
                 [FAULT_VIOLATION] = {"violation", "umount2"}};
    if (!signs[fault].event)
        return fault == FAULT_NONE;
    return has_event(report, signs[fault].event) &&
           (!signs[fault].outcome || (streq(json_get_text(report, "outcome"), signs[fault].outcome) &&
                                      streq(json_get_text(report, "disposition"), "rolled_back")));
}

/* It sweeps as the next run would. The kernel and the reaper may both take a moment. */
static int look_for_remains(const char *id, struct findings_of_fault *findings, struct error *error) {
    AUTO(scratch_remove) struct scratch next = {0};
    char trash[NAME_MAX];
    snprintf(trash, sizeof trash, "%s" TRASH_SUFFIX, id);
    TRY(scratch_create(&next, error));
    for (int64_t deadline = clock_now() + SETTLING; clock_now() < deadline; usleep(LOOK_EVERY_MS * 1000)) {
        findings->survivors = evidence_count_processes();
        if (!findings->report)
            scratch_sweep(&next, cgroup_remove_stale);
        findings->scratch_removed = !*id || (!is_directory(next.base, id) && !is_directory(next.base, trash));
        if (!findings->survivors && findings->scratch_removed)
            break;
    }
    return 0;
}

int experiment_run(const struct experiment *experiment, struct findings_of_fault *findings,
                   struct error *error) {
    AUTO(buffer_free) struct buffer output = {0};
    uint64_t before, after;
    int ends[2];
    CHECK(evidence_fingerprint(experiment->roots, &before), error, "cannot read the workspace");
    CHECK(sys(prctl(PR_SET_CHILD_SUBREAPER, 1)), error, "cannot become a subreaper");
    CHECK(sys(pipe2(ends, O_CLOEXEC)), error, "cannot make a pipe for the report");
    AUTO_CLOSE int in = ends[0];
    pid_t supervisor = sys(fork());
    if (supervisor == 0)
        _exit(prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || supervise(experiment, ends[1]) < 0);
    close(ends[1]);
    CHECK(supervisor, error, "cannot start a supervisor");
    int result = observe(in, &output, findings);
    if (result < 0)
        kill(supervisor, SIGKILL);
    bool was_killed = WTERMSIG(process_wait(supervisor)) == SIGKILL && id_is_valid(buffer_text(&output));
    findings->report =
        was_killed ? NULL : json_loadb(buffer_text(&output), output.size, JSON_ALLOW_NUL, NULL);
    if (!findings->report && !was_killed)
        return refuse(error, "the supervisor ended without a report");
    findings->struck = was_killed || has_struck(experiment->fault, findings->report);
    TRY(look_for_remains(was_killed ? output.data : json_get_text(findings->report, "id"), findings, error));
    CHECK(evidence_fingerprint(experiment->roots, &after), error, "cannot read the workspace");
    findings->workspace_unchanged = before == after;
    return 0;
}
