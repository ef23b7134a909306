/* `batch`: runs a file of jobs side by side, and writes one report a line. */
#include <sched.h>
#include <signal.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "cli/batch_progress.h"
#include "cli/commands.h"
#include "ops/batch_reports.h"
#include "ops/batch_worker.h"
#include "policy/merge.h"
#include "sandbox/run.h"

#define MAX_WORKERS 256
#define MAX_NOTES 100
#define SYNC_PERIOD SECOND
#define TICK (250 * MILLISECOND)

enum {
    STATUS_JOB_FAILED = 1,
    STATUS_JOB_NOT_RUN
};

struct batch {
    const char *name; /* of the jobs file, for messages */
    char *directory, *workspace;
    char *output; /* the reports file as it was named; NULL if there is none */
    bool prints;  /* the reports go to stdout */
    struct batch_jobs jobs;
    struct batch_reports reports;
    struct batch_progress progress;
    struct strings prefix, notes;
    struct loop loop;
    struct watch signals, tick;
    int64_t sync_due;
    size_t next; /* the first job that has not been looked at */
    int signal;  /* the one that asked us to end */
    int failure; /* why we cannot go on */
    struct error *error;
    struct batch_worker *items;
    size_t count;
};

static void batch_free(struct batch *batch) {
    FOR_EACH(worker, batch)
        batch_worker_clear(worker);
    free(batch->items);
    fd_close(&batch->signals.fd);
    loop_free(&batch->loop);
    strings_free(&batch->prefix);
    strings_free(&batch->notes);
    batch_reports_close(&batch->reports);
    batch_jobs_free(&batch->jobs);
    free(batch->directory);
    free(batch->workspace);
    free(batch->output);
}

static int check_arguments(const struct arguments *arguments, struct error *error) {
    const struct policy *policy = &arguments->policy;
    struct stat status;
    if (!arguments->operands.count)
        return refuse(error,
                      "batch needs a file of jobs, or - for standard input: specjail batch JOBS.jsonl");
    if (arguments->dry_run)
        return 0;
    if (arguments->jobs > MAX_WORKERS)
        return refuse(error, "--jobs: at most %d can run at once", MAX_WORKERS);
    FOR_EACH(statement, &policy->sources.statements)
        if (!statement->file &&
            (streq(statement->setting->flag, "commit") || streq(statement->setting->flag, "keep")))
            return refuse(error,
                          "--%s: a batch discards every job's changes, and the reports have the patches",
                          statement->setting->flag);
    if (policy->workspace_mode == WORKSPACE_DIRECT)
        return refuse(error, "--workspace-mode direct writes through, and a batch changes no file");
    FOR_EACH(path, &policy->sources.given)
        if (stat(*path, &status) == 0 && !S_ISREG(status.st_mode))
            return refuse(error, "--policy '%s': each job reads it, so it must be a regular file", *path);
    return 0;
}

static int make_canonical(const char *path, char **canonical) {
    AUTO(resolved_free) struct resolved place = {0};
    TRY(path ? path_resolve(path, &place) : -ENOENT);
    *canonical = TAKE(place.path);
    return 0;
}

/* jobs.jsonl gives jobs.reports.jsonl. Any other name stays whole, so that a.txt and a.json share no file. */
static char *default_output(const char *jobs) {
    const char *dot = strrchr(jobs, '.');
    size_t stem = dot && streq(dot, ".jsonl") ? (size_t)(dot - jobs) : strlen(jobs);
    return xasprintf("%.*s.reports.jsonl", (int)stem, jobs);
}

/* `file` is NULL if the jobs came from a stream. */
static int choose_places(struct batch *batch, const struct arguments *arguments, const char *file) {
    const char *given = arguments->report, *slash = file ? strrchr(file, '/') : NULL;
    bool has_file = given ? !streq(given, "-") : file != NULL;
    batch->prints = !has_file || (!given && !isatty(STDOUT_FILENO));
    if (has_file && !(batch->output = given ? strdup(given) : default_output(file)))
        return -ENOMEM;
    AUTO_FREE char *directory = slash ? strndup(file, slash + 1 - file) : strdup(".");
    TRY(directory ? make_canonical(directory, &batch->directory) : -ENOMEM);
    return make_canonical(arguments->policy.sources.workspace, &batch->workspace);
}

static void say_bad_line(void *owner, size_t line, const char *why) {
    say("%s:%zu: %s", ((struct batch *)owner)->name, line, why);
}

static void print_bad_line(void *owner, size_t line, const char *why) {
    struct batch *batch = owner;
    struct error ignored;
    AUTO_JSON json_t *row = json_pack("{sI so}", "line", (json_int_t)line, "error", json_text(why));
    batch->failure = batch->failure ?: print_json(row, &ignored);
}

static int print_jobs(const struct batch *batch, struct error *error) {
    CHECK(batch->failure, error, "cannot print the bad lines");
    FOR_EACH(job, &batch->jobs) {
        AUTO(batch_order_free) struct batch_order order = {0};
        TRY(batch_order_make(&batch->jobs, job, &order, error));
        AUTO_JSON json_t *row =
            json_pack("{sI ss ss so}", "line", (json_int_t)job->line, "job", job->id, "job_sha256",
                      job->digest.hex, "arguments", json_texts(&order.words));
        CHECK(json_set_text(row, "workspace", order.workspace), error, "cannot describe the job '%s'",
              job->id);
        TRY(print_json(row, error));
    }
    return batch->jobs.bad_lines ? STATUS_JOB_NOT_RUN : 0;
}

static int load_jobs(struct batch *batch, const struct invocation *invocation, struct error *error) {
    const char *path = invocation->arguments.operands.items[0];
    AUTO(buffer_free) struct buffer bytes = {0};
    struct stat status;
    bool is_stdin = streq(path, "-") || streq(path, "/dev/stdin");
    batch->name = is_stdin ? "stdin" : path;
    AUTO_CLOSE int fd = is_stdin ? fd_dup(STDIN_FILENO) : open_at(AT_FDCWD, path, O_RDONLY | O_NOCTTY);
    int result = fd < 0 ? fd : sys(fstat(fd, &status)) ?: read_all(fd, &bytes, BATCH_MAX_FILE);
    if (result == -EFBIG)
        return refuse(error, "%s is larger than %d MiB; split it", batch->name, (int)(BATCH_MAX_FILE / MIB));
    CHECK(result, error, "cannot read %s", batch->name);
    CHECK(choose_places(batch, &invocation->arguments, !is_stdin && S_ISREG(status.st_mode) ? path : NULL),
          error, "cannot find the workspace");
    batch->jobs = (struct batch_jobs){batch->directory,
                                      invocation->places.home,
                                      batch->workspace,
                                      &invocation->arguments.policy,
                                      invocation->arguments.dry_run ? print_bad_line : say_bad_line,
                                      batch};
    result = batch_jobs_parse(&batch->jobs, &bytes, error);
    if (result < 0)
        error_prefix(error, "%s", batch->name);
    return result;
}

static bool is_regular(int fd, struct stat *status) {
    return fstat(fd, status) == 0 && S_ISREG(status->st_mode);
}

static int open_outputs(struct batch *batch, const struct strings *options, struct error *error) {
    AUTO(strings_free) struct strings hidden = {0};
    AUTO_FREE char *printed = NULL;
    struct stat ours, out;
    if (batch->output) {
        TRY(batch_reports_open(&batch->reports, batch->output, error)
                ?: batch_reports_read(&batch->reports, &batch->jobs, error));
        CHECK(strings_add(&hidden, batch->reports.path), error, "cannot mask the reports");
    }
    if (is_regular(STDOUT_FILENO, &out)) {
        batch->prints &= !is_regular(batch->reports.fd, &ours) || !same_inode(&ours, &out);
        if (out.st_nlink)
            CHECK(read_link(AT_FDCWD, fd_path(STDOUT_FILENO).text, &printed) ?: strings_add(&hidden, printed),
                  error, "cannot find the file of standard output");
    }
    return batch_worker_prefix(options, &hidden, &batch->prefix, error);
}

static void take_signal(void *owner) {
    struct batch *batch = owner;
    int signal = requests_to_end_take(batch->signals.fd);
    batch->signal = batch->signal ?: signal;
}

/* In pieces that cannot block, so that a reader which has stalled does not make us deaf to signals. */
static int print_line(void *owner, const struct buffer *line) {
    struct batch *batch = owner;
    struct stat status;
    size_t most = is_regular(STDOUT_FILENO, &status) ? line->size : PIPE_BUF;
    if (isatty(STDOUT_FILENO))
        meter_clear(&batch->progress.meter);
    for (size_t done = 0; done < line->size && batch->prints;) {
        struct pollfd waits[] = {{STDOUT_FILENO, POLLOUT}, {batch->signals.fd, POLLIN}};
        struct buffer piece = {line->data + done, MIN(most, line->size - done)};
        poll(waits, COUNT(waits), batch->signal ? 1000 : -1);
        if (waits[0].revents) {
            TRY(print(&piece, batch->error));
            done += piece.size;
        } else if (waits[1].revents) {
            take_signal(batch);
        } else {
            batch->prints = !batch->signal;
        }
    }
    return 0;
}

/* After `>>` the file has those of the earlier attempt already. */
static int print_earlier(struct batch *batch) {
    struct stat status;
    bool continues =
        is_regular(STDOUT_FILENO, &status) && status.st_size && fcntl(STDOUT_FILENO, F_GETFL) & O_APPEND;
    return batch->prints && batch->progress.earlier && !continues
               ? batch_reports_replay(&batch->reports, &batch->jobs, print_line, batch, batch->error)
               : 0;
}

/* Jobs that share a workspace have the same to say of its policy. */
static void say_notes(struct batch *batch, const struct batch_job *job, const struct strings *notes) {
    FOR_EACH(note, notes) {
        if (batch->notes.count == MAX_NOTES || strings_contain(&batch->notes, *note))
            continue;
        strings_add(&batch->notes, *note);
        meter_clear(&batch->progress.meter);
        say("%s:%zu: %s", batch->name, job->line, *note);
    }
}

static int record(struct batch *batch, struct batch_worker *worker) {
    AUTO(strings_free) struct strings notes = {0};
    AUTO(buffer_free) struct buffer line = {0};
    AUTO_JSON json_t *report = batch_worker_finish(worker, &notes);
    const struct batch_job *job = worker->job;
    enum batch_verdict verdict = batch_report_verdict(report);
    /* A signal to all of a service's processes reaches the runs too, and such a failure is not the job's. */
    take_signal(batch);
    if (batch->signal && verdict != BATCH_SUCCEEDED)
        return 0;
    CHECK(report ? batch_report_line(job, report, &line) : -ENOMEM, batch->error,
          "cannot write the job's report");
    TRY(batch->output ? batch_reports_add(&batch->reports, &line, batch->error) : 0);
    batch_progress_count(&batch->progress, verdict);
    say_notes(batch, job, &notes);
    if (verdict == BATCH_ERROR) {
        meter_clear(&batch->progress.meter);
        say("%s:%zu: cannot run '%s': %s", batch->name, job->line, job->id, json_get_text(report, "error"));
    }
    return batch->prints ? print_line(batch, &line) : 0;
}

static int start_next(struct batch *batch, struct batch_worker *worker) {
    while (batch->next < batch->jobs.count) {
        struct batch_job *job = &batch->jobs.items[batch->next++];
        if (job->verdict == BATCH_DUE)
            return batch_worker_start(worker, &batch->loop, &batch->prefix, &batch->jobs, job, batch->error);
    }
    return 0;
}

/* Gives whether any job still runs. */
static bool tend_workers(struct batch *batch) {
    bool is_busy = false;
    FOR_EACH(worker, batch) {
        if (worker->is_done && !worker->is_cancelled && !batch->failure)
            batch->failure = record(batch, worker);
        if (worker->is_done)
            batch_worker_clear(worker);
        if (!worker->job && !batch->signal && !batch->failure)
            batch->failure = start_next(batch, worker);
    }
    FOR_EACH(worker, batch) {
        if (batch->signal || batch->failure)
            batch_worker_cancel(worker);
        is_busy |= worker->job != NULL;
    }
    return is_busy;
}

static void tick(void *owner) {
    struct batch *batch = owner;
    int64_t now = clock_now();
    batch->tick.deadline = now + TICK;
    if (now < batch->sync_due || batch->failure)
        return;
    batch->failure = batch_reports_sync(&batch->reports, batch->error);
    batch->sync_due = clock_now() + SYNC_PERIOD - TICK;
}

static size_t count_processors(void) {
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? MIN(CPU_COUNT(&set), MAX_WORKERS) : MAX_WORKERS;
}

static int run_jobs(struct batch *batch, size_t at_once, struct error *error) {
    if (!(batch->items = calloc(at_once, sizeof *batch->items)))
        return out_of_memory(error);
    batch->count = at_once;
    batch->signals = (struct watch){requests_to_end_open(), POLLIN, .ready = take_signal, .owner = batch};
    batch->tick = (struct watch){.deadline = 1, .ready = tick, .owner = batch};
    CHECK(MIN(batch->signals.fd, 0) ?: loop_add(&batch->loop, &batch->signals) ?: loop_add(&batch->loop, &batch->tick),
          error, "cannot watch for signals");
    TRY(print_earlier(batch));
    while (tend_workers(batch)) {
        batch_progress_show(&batch->progress);
        CHECK(loop_step(&batch->loop), error, "cannot wait for the jobs");
    }
    int synced = batch_reports_sync(&batch->reports, batch->failure ? &(struct error){0} : error);
    return batch->failure ?: synced;
}

static void say_summary(const struct batch *batch, bool has_stopped) {
    AUTO(buffer_free) struct buffer text = {0};
    batch_progress_summarize(&batch->progress, batch->jobs.bad_lines, &text);
    if (batch->reports.path)
        buffer_addf(&text, "; the reports are in %s%s", batch->output,
                    has_stopped ? ", and the same command goes on" : "");
    say("%s%s", batch->signal ? "interrupted: " : has_stopped ? "stopped: " : "", buffer_text(&text));
}

static int status_of(const struct batch *batch) {
    const size_t *counts = batch->progress.counts;
    if (batch->signal)
        return STATUS_SIGNAL_BASE + batch->signal;
    if (batch->jobs.bad_lines || counts[BATCH_ERROR])
        return STATUS_JOB_NOT_RUN;
    return counts[BATCH_FAILED] ? STATUS_JOB_FAILED : 0;
}

static int run_batch(const struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(batch_free) struct batch batch = {.reports.fd = -EBADF, .signals.fd = -EBADF, .error = error};
    TRY(check_arguments(arguments, error) ?: load_jobs(&batch, invocation, error));
    if (arguments->dry_run)
        return print_jobs(&batch, error);
    TRY(batch.jobs.count ? open_outputs(&batch, &arguments->sandbox_words, error) : 0);
    batch.progress = batch_progress_start(&batch.jobs, arguments->quiet);
    if (batch.progress.earlier && !arguments->quiet)
        say("resuming: %zu of %zu jobs finished earlier", batch.progress.earlier, batch.jobs.count);
    int result = run_jobs(&batch, arguments->jobs ?: count_processors(), error);
    meter_clear(&batch.progress.meter);
    if (!arguments->quiet)
        say_summary(&batch, result < 0 || batch.signal);
    return result ?: status_of(&batch);
}

int batch_main(struct invocation *invocation, struct error *error) {
    sigset_t before;
    sigprocmask(SIG_BLOCK, NULL, &before);
    int status = run_batch(invocation, error);
    sigprocmask(SIG_SETMASK, &before, NULL);
    /* A shell leaves its loop only if the signal kills us. */
    if (status > STATUS_SIGNAL_BASE)
        BEST_EFFORT(raise(status - STATUS_SIGNAL_BASE));
    return status;
}
