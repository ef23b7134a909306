#include "ops/batch_worker.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/spawn.h"
#include "ops/batch_reports.h"
#include "policy/settings.h"
#include "sandbox/report.h"

#define CHUNK (64 * KIB)
#define MAX_NOTES (16 * KIB)

/* The value of `--flag=value`, if it is a path that depends on the current directory. */
static const char *relative_path_in(const char *word) {
    const char *value = after_prefix(word, "--policy=");
    if (value)
        return *value == '/' ? NULL : value;
    FOR_EACH(setting, &settings) {
        const char *rest = setting->is_path ? after_prefix(word + 2, setting->flag) : NULL;
        if (rest && *rest == '=')
            return rest[1] == '/' || rest[1] == '~' ? NULL : rest + 1;
    }
    return NULL;
}

static int add_option(struct strings *prefix, const char *word) {
    const char *path = relative_path_in(word);
    if (!path)
        return strings_add(prefix, word);
    AUTO_FREE char *here = getcwd(NULL, 0);
    return here ? strings_addf(prefix, "%.*s%s/%s", (int)(path - word), word, here, path) : last_error();
}

int batch_worker_prefix(const struct strings *options, const struct strings *hidden, struct strings *prefix,
                        struct error *error) {
    /* --discard outranks a policy file that commits or keeps, and makes a run refuse direct mode. */
    static const char *const fixed[] = {"run", "--json", "--discard"};
    AUTO_FREE char *program = NULL;
    CHECK(own_program(&program), error, "cannot find this program");
    int result = strings_add(prefix, program);
    FOR_TABLE(word, fixed)
        result = result ?: strings_add(prefix, *word);
    FOR_EACH(word, options)
        if (!after_prefix(*word, "--workspace="))
            result = result ?: add_option(prefix, *word);
    FOR_EACH(path, hidden)
        result = result ?: strings_addf(prefix, "--mask=%s", *path);
    CHECK(result, error, "cannot list the jobs' options");
    return 0;
}

static void read_output(void *owner) {
    struct batch_worker *worker = owner;
    char *room = buffer_reserve(&worker->text, CHUNK);
    int count = room ? sys(read(worker->output.fd, room, CHUNK)) : -ENOMEM;
    if (count > 0)
        buffer_commit(&worker->text, count);
    worker->failure = worker->text.size > BATCH_MAX_REPORT ? -EFBIG : MIN(count, 0);
    worker->is_done = !count || worker->failure;
}

/* The run explains a workspace that cannot be entered. */
static int enter_workspace(const void *path) {
    BEST_EFFORT(chdir(path));
    return 0;
}

static int make_argv(const struct strings *prefix, const struct batch_order *order, struct strings *argv) {
    FOR_EACH(word, prefix)
        TRY(strings_add(argv, *word));
    TRY(strings_addf(argv, "--workspace=%s", order->workspace));
    FOR_EACH(word, &order->words)
        TRY(strings_add(argv, *word));
    return 0;
}

static int start(struct batch_worker *worker, const struct strings *prefix, const struct batch_order *order) {
    AUTO(strings_free) struct strings argv = {0};
    int ends[2];
    TRY(make_argv(prefix, order, &argv));
    TRY(worker->errors = sys(memfd_create("errors", MFD_CLOEXEC)));
    TRY(sys(pipe2(ends, O_CLOEXEC)));
    AUTO_CLOSE int theirs = ends[1];
    worker->output = (struct watch){ends[0], POLLIN, .ready = read_output, .owner = worker};
    TRY(loop_add(worker->loop, &worker->output));
    /* In a session of its own, the run gets no Ctrl-C behind our back, and has no terminal to ask at. */
    TRY(worker->pid = process_spawn(&(struct spawn){.argv = argv.items,
                                                    .environment = environ,
                                                    .out = theirs,
                                                    .err = worker->errors,
                                                    .own_session = true,
                                                    .before_exec = enter_workspace,
                                                    .context = order->workspace}));
    return 0;
}

int batch_worker_start(struct batch_worker *worker, struct loop *loop, const struct strings *prefix,
                       const struct batch_jobs *jobs, struct batch_job *job, struct error *error) {
    AUTO(batch_order_free) struct batch_order order = {0};
    TRY(batch_order_make(jobs, job, &order, error));
    *worker = (struct batch_worker){job, .loop = loop, .output.fd = -EBADF, .errors = -EBADF};
    int result = start(worker, prefix, &order);
    if (result < 0)
        batch_worker_clear(worker);
    CHECK(result, error, "cannot start the job '%s'", job->id);
    return 0;
}

void batch_worker_cancel(struct batch_worker *worker) {
    if (!worker->job || worker->is_cancelled || worker->text.size ||
        poll(&(struct pollfd){worker->output.fd, POLLIN}, 1, 0) > 0)
        return;
    worker->is_cancelled = true;
    kill(worker->pid, SIGTERM);
}

static void read_notes(const struct batch_worker *worker, struct strings *notes) {
    char text[MAX_NOTES] = "", *rest = text;
    BEST_EFFORT(pread(worker->errors, text, sizeof text - 1, 0));
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (*line)
            strings_add(notes, after_prefix(line, "specjail: ") ?: line);
}

/* A run that refuses its options says why in its last line, which then is no note. */
static json_t *report_absence(const struct batch_worker *worker, int status, struct strings *notes) {
    struct run run = {.result.outcome = OUTCOME_ERROR};
    if (worker->failure)
        error_set(&run.result.error, worker->failure, "cannot read the run's report");
    else if (WIFSIGNALED(status))
        error_set(&run.result.error, 0, "signal %d ended the run's supervisor", WTERMSIG(status));
    else if (!notes->count)
        error_set(&run.result.error, 0, "the run gave no report");
    else {
        AUTO_FREE char *last = TAKE(notes->items[notes->count - 1]);
        notes->count--;
        error_set(&run.result.error, 0, "%s", last);
    }
    return report_make(&run, &run.result);
}

json_t *batch_worker_finish(struct batch_worker *worker, struct strings *notes) {
    if (worker->failure)
        kill(worker->pid, SIGKILL);
    int status = process_wait(worker->pid);
    worker->pid = 0;
    read_notes(worker, notes);
    AUTO_JSON json_t *report =
        json_loadb(buffer_text(&worker->text), worker->text.size, JSON_ALLOW_NUL, NULL);
    return *json_get_text(report, "outcome") ? TAKE(report) : report_absence(worker, status, notes);
}

void batch_worker_clear(struct batch_worker *worker) {
    if (!worker->job)
        return;
    process_end(&worker->pid);
    loop_remove(worker->loop, &worker->output);
    fd_close(&worker->output.fd);
    fd_close(&worker->errors);
    buffer_free(&worker->text);
    *worker = (struct batch_worker){0};
}
