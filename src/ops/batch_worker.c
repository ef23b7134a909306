#include <sys/mman.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/memory_file.h"
#include "base/process.h"
#include "base/spawn.h"
#include "ops/batch.h"
#include "sandbox/report.h"

#define CHUNK (64 * KIB)
#define MAX_NOTES (16 * KIB)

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

static int open_setup(struct batch_job *job) {
    AUTO(buffer_free) struct buffer bytes = {0};
    job_setup_code(&(struct codec){&bytes}, &job->setup);
    return buffer_status(&bytes) ?: memory_file("job", &bytes);
}

/* 0 stands for /dev/null. */
static int open_input(const struct batch_job *job, int *fd) {
    if (!job->input.size)
        return 0;
    TRY(*fd = memory_file("input", &job->input));
    return lseek(*fd, 0, SEEK_SET) < 0 ? last_error() : *fd;
}

int batch_worker_start(struct batch_worker *worker, struct loop *loop, const char *program,
                       const struct strings *options, struct batch_job *job) {
    /* --discard outranks a policy file that commits or keeps, and makes a run refuse direct mode. */
    const char *const fixed[] = {program, "run", "--json", "--discard"};
    AUTO(strings_free) struct strings argv = {0};
    int ends[2];
    *worker = (struct batch_worker){job, .loop = loop, .output.fd = -EBADF, .errors = -EBADF};
    AUTO_CLOSE int setup = open_setup(job), input = -EBADF;
    int in = setup < 0 ? setup : open_input(job, &input);
    TRY(in);
    FOR_TABLE(word, fixed)
        strings_add(&argv, *word);
    /* Unlike a limit, it cannot be given twice. */
    FOR_EACH(word, options)
        if (!job->has_image || !after_prefix(*word, "--image="))
            strings_add(&argv, *word);
    strings_addf(&argv, "--job-fd=%d", setup);
    strings_addf(&argv, "--workspace=%s", job->workspace);
    FOR_EACH(word, &job->words)
        strings_add(&argv, *word);
    TRY(worker->errors = sys(memfd_create("errors", MFD_CLOEXEC)));
    TRY(sys(pipe2(ends, O_CLOEXEC)));
    AUTO_CLOSE int theirs = ends[1];
    worker->output = (struct watch){ends[0], POLLIN, .ready = read_output, .owner = worker};
    loop_add(loop, &worker->output);
    /* In a session of its own, the run gets no Ctrl-C behind our back, and has no terminal to ask at. */
    struct spawn run = {program,
                        argv.items,
                        environ,
                        .in = in,
                        .out = theirs,
                        .err = worker->errors,
                        .fds = (int[]){setup, job->setup.collect_fd},
                        .fd_count = job->setup.globs.count ? 2 : 1,
                        .own_session = true,
                        .before_exec = enter_workspace,
                        .context = job->workspace};
    worker->pid = process_spawn(&run);
    return MIN(worker->pid, 0);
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
