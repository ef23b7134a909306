/* `batch`: runs a file of jobs side by side, and writes one report a line. */
#include <sched.h>
#include <signal.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "ops/batch.h"
#include "sandbox/result.h"
#include "sandbox/terminal.h"

#define MAX_WORKERS 256
/* Different warnings from the jobs. The rest are not shown. */
#define MAX_NOTES 100
#define SYNC_PERIOD SECOND
#define TICK (250 * MILLISECOND)
#define BAR_PERIOD (100 * MILLISECOND)
#define LINE_PERIOD (10 * SECOND)
#define BAR_WIDTH 24

enum {
    STATUS_JOB_FAILED = 1,
    STATUS_JOB_NOT_RUN
};

struct batch {
    struct arguments *arguments;
    const char *name; /* of the jobs file, for messages */
    char *program;
    char *output; /* the reports file as it was named; NULL if there is none */
    char *beside; /* the same, or the one that `--output -` stands in for */
    bool prints;  /* the reports go to stdout */
    struct batch_jobs jobs;
    struct batch_reports reports;
    struct batch_collected collected;
    size_t counts[BATCH_VERDICTS], earlier; /* `earlier` of them were finished before this attempt */
    struct meter meter;
    struct strings notes;
    struct loop loop;
    struct watch signals, tick;
    int64_t begun, sync_due;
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
    strings_free(&batch->notes);
    batch_reports_close(&batch->reports);
    batch_collected_close(&batch->collected);
    batch_jobs_free(&batch->jobs);
    free(batch->program);
    free(batch->output);
    free(batch->beside);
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
    if (flag_is_given(arguments, "commit") || flag_is_given(arguments, "keep"))
        return refuse(error, "%s: a batch discards every job's changes, and the reports have the patches",
                      flag_is_given(arguments, "commit") ? "--commit" : "--keep");
    if (policy->workspace_mode == WORKSPACE_DIRECT)
        return refuse(error, "--workspace-mode direct writes through, and a batch changes no file");
    FOR_EACH(path, &policy->sources.given)
        if (stat(*path, &status) == 0 && !S_ISREG(status.st_mode))
            return refuse(error, "--policy '%s': each job reads it, so it must be a regular file", *path);
    return 0;
}

static size_t count_workers(const struct arguments *arguments) {
    cpu_set_t set;
    if (arguments->jobs)
        return arguments->jobs;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? MIN(CPU_COUNT(&set), MAX_WORKERS) : MAX_WORKERS;
}

/* Which of the jobs found the port taken would be a matter of chance. */
static int check_ports(const struct batch *batch, struct error *error) {
    const struct policy *policy = &batch->arguments->policy;
    FOR_EACH(port, &policy->network.forwards)
        if (port->host && flag_is_given(batch->arguments, "publish") && !policy->group &&
            MIN(count_workers(batch->arguments), batch->jobs.count) > 1)
            return refuse(error,
                          "--publish: only one job at a time can have port %u; add --jobs 1, or give 0:%u",
                          port->host, port->inside);
    return 0;
}

/* `file` is NULL if the jobs came from a stream. jobs.jsonl gives jobs.reports.jsonl. Any other name stays
 * whole, so that a.txt and a.json share no file. */
static void choose_output(struct batch *batch, const char *given, const char *file) {
    if (given && !streq(given, "-")) {
        batch->beside = xstrdup(given);
    } else if (file) {
        size_t stem = strlen(file) - (ends_with(file, ".jsonl") ? strlen(".jsonl") : 0);
        batch->beside = xasprintf("%.*s.reports.jsonl", (int)stem, file);
    }
    batch->output = batch->beside && !streq(given ?: "", "-") ? xstrdup(batch->beside) : NULL;
    batch->prints = !batch->output || (!given && !isatty(STDOUT_FILENO));
}

static void reject_line(void *owner, size_t line, const char *why) {
    struct batch *batch = owner;
    AUTO_JSON json_t *row = json_pack("{sI so}", "line", (json_int_t)line, "error", json_text(why));
    if (batch->arguments->dry_run)
        batch->failure = batch->failure ?: print_json(row, &(struct error){0});
    else
        say("%s:%zu: %s", batch->name, line, why);
}

static int print_jobs(const struct batch *batch, struct error *error) {
    CHECK(batch->failure, error, "cannot print the bad lines");
    FOR_EACH(job, &batch->jobs) {
        AUTO_JSON json_t *row =
            json_pack("{sI ss ss so sO ss*}", "line", (json_int_t)job->line, "job", job->id, "job_sha256",
                      job->digest.hex, "arguments", json_texts(&job->words), "definition", job->definition,
                      "metadata_json", job->metadata.data);
        CHECK(json_set_text(row, "workspace", job->workspace), error, "cannot describe the job '%s'",
              job->id);
        TRY(print_json(row, error));
    }
    return batch->jobs.bad_lines ? STATUS_JOB_NOT_RUN : 0;
}

static bool is_regular(int fd, struct stat *status) {
    return fstat(fd, status) == 0 && S_ISREG(status->st_mode);
}

static int load_jobs(struct batch *batch, const char *home, struct error *error) {
    const struct policy *policy = &batch->arguments->policy;
    const char *path = batch->arguments->operands.items[0];
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO(resolved_free) struct resolved directory = {0}, workspace = {0};
    bool is_stdin = streq(path, "-") || streq(path, "/dev/stdin");
    batch->name = is_stdin ? "stdin" : path;
    AUTO_CLOSE int fd = is_stdin ? fd_dup(STDIN_FILENO) : open_at(AT_FDCWD, path, O_RDONLY | O_NOCTTY);
    int result = fd < 0 ? fd : read_all(fd, &bytes, BATCH_MAX_FILE);
    if (result == -EFBIG)
        return refuse(error, "%s is larger than %d MiB; split it", batch->name, (int)(BATCH_MAX_FILE / MIB));
    CHECK(result, error, "cannot read %s", batch->name);
    const char *file = !is_stdin && is_regular(fd, &(struct stat){0}) ? path : NULL;
    choose_output(batch, batch->arguments->report, file);
    const char *slash = file ? strrchr(file, '/') : NULL;
    AUTO_FREE char *above = slash ? xstrndup(file, slash + 1 - file) : xstrdup(".");
    CHECK(path_resolve(above, &directory), error, "cannot find the workspace");
    CHECK(policy->sources.workspace ? path_resolve(policy->sources.workspace, &workspace) : -ENOENT, error,
          "cannot find the workspace");
    struct batch_source source = {directory.path,
                                  home,
                                  workspace.path,
                                  policy,
                                  reject_line,
                                  batch,
                                  .keeps_definitions = batch->arguments->dry_run,
                                  .cannot_collect = !batch->beside && !batch->arguments->dry_run};
    result = batch_jobs_parse(&batch->jobs, &source, &bytes, error);
    if (result < 0)
        error_prefix(error, "%s", batch->name);
    return result;
}

/* A job starts in its own workspace. And in an empty one, a relative mask is not the host's path that it has
 * been handed on as. */
static int adapt_options(struct arguments *arguments, struct error *error) {
    AUTO_FREE char *here = getcwd(NULL, 0);
    FOR_EACH(word, &arguments->sandbox_words) {
        const char *image = after_prefix(*word, "--image=");
        CHECK(image && !here ? -ENOENT : 0, error, "cannot find the current directory");
        AUTO_FREE char *anchored = image ? batch_image_anchor(image, here) : NULL;
        if (anchored) {
            free(*word);
            *word = xasprintf("--image=%s", anchored);
        }
    }
    FOR_EACH(statement, &arguments->policy.sources.statements)
        if (arguments->policy.is_empty && !statement->file &&
            streq(statement->setting->key, "filesystem.mask"))
            strings_addf(&arguments->sandbox_words, "--mask=%s", statement->text);
    if (arguments->quiet)
        strings_add(&arguments->sandbox_words, "--quiet");
    return 0;
}

/* No job sees a file that the reports go to, or what another has collected. */
static int open_outputs(struct batch *batch, struct error *error) {
    struct strings *options = &batch->arguments->sandbox_words;
    AUTO_FREE char *printed = NULL;
    struct stat ours, out;
    if (batch->output) {
        TRY(batch_reports_open(&batch->reports, batch->output, error));
        TRY(batch_reports_read(&batch->reports, &batch->jobs, error));
        strings_addf(options, "--mask=%s", batch->reports.path);
    }
    bool collects = false;
    FOR_EACH(job, &batch->jobs)
        collects |= job->setup.globs.count > 0;
    TRY(batch->beside ? batch_collected_open(&batch->collected, batch->beside, collects, error) : 0);
    if (batch->collected.path)
        strings_addf(options, "--mask=%s", batch->collected.path);
    if (!is_regular(STDOUT_FILENO, &out) || !out.st_nlink)
        return 0;
    batch->prints &= !is_regular(batch->reports.fd, &ours) || !same_inode(&ours, &out);
    CHECK(read_link(AT_FDCWD, fd_path(STDOUT_FILENO).text, &printed), error,
          "cannot find the file of standard output");
    strings_addf(options, "--mask=%s", printed);
    return 0;
}

static void take_signal(void *owner) {
    struct batch *batch = owner;
    int signal = requests_to_end_take(batch->signals.fd);
    batch->signal = batch->signal ?: signal;
}

/* In pieces that cannot block, so that a reader which has stalled does not make us deaf to signals. */
static int print_report(void *owner, const struct buffer *line) {
    struct batch *batch = owner;
    struct stat status;
    size_t most = is_regular(STDOUT_FILENO, &status) ? line->size : PIPE_BUF;
    if (isatty(STDOUT_FILENO))
        meter_clear(&batch->meter);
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
    return batch->prints && batch->earlier && !continues
               ? batch_reports_replay(&batch->reports, &batch->jobs, print_report, batch, batch->error)
               : 0;
}

/* Jobs that share a workspace have the same to say of its policy. */
static void say_notes(struct batch *batch, const struct batch_job *job, const struct strings *notes) {
    FOR_EACH(note, notes) {
        if (batch->notes.count == MAX_NOTES || strings_contain(&batch->notes, *note))
            continue;
        strings_add(&batch->notes, *note);
        meter_clear(&batch->meter);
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
    batch->counts[BATCH_DUE]--;
    batch->counts[verdict]++;
    say_notes(batch, job, &notes);
    if (verdict == BATCH_ERROR) {
        meter_clear(&batch->meter);
        say("%s:%zu: cannot run '%s': %s", batch->name, job->line, job->id, json_get_text(report, "error"));
    }
    return batch->prints ? print_report(batch, &line) : 0;
}

static int start_next(struct batch *batch, struct batch_worker *worker) {
    while (batch->next < batch->jobs.count && !worker->job) {
        struct batch_job *job = &batch->jobs.items[batch->next++];
        if (job->verdict != BATCH_DUE)
            continue;
        AUTO_CLOSE int directory = -EBADF;
        if (job->setup.globs.count)
            TRY(directory = batch_collected_renew(&batch->collected, job, batch->error));
        int result =
            batch_worker_start(worker, &batch->loop, batch->program, &batch->arguments->sandbox_words, job);
        if (result < 0)
            batch_worker_clear(worker);
        CHECK(result, batch->error, "cannot start the job '%s'", job->id);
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
        if (!batch->signal && !batch->failure)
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

static void add_figures(const struct batch *batch, struct buffer *out) {
    size_t left = batch->counts[BATCH_DUE], done = batch->jobs.count - left;
    size_t failed = batch->counts[BATCH_FAILED] + batch->counts[BATCH_DENIED] + batch->counts[BATCH_ERROR];
    buffer_addf(out, "%zu/%zu", done, batch->jobs.count);
    if (failed)
        buffer_addf(out, ", %zu failed", failed);
    if (!left || done == batch->earlier)
        return;
    size_t seconds =
        (size_t)((clock_now() - batch->begun) / MILLISECOND) * left / (done - batch->earlier) / 1000;
    if (seconds >= 3600)
        buffer_addf(out, ", %zu:%02zu:%02zu left", seconds / 3600, seconds / 60 % 60, seconds % 60);
    else
        buffer_addf(out, ", %zu:%02zu left", seconds / 60, seconds % 60);
}

/* A line that wrapped could not be drawn over, so the bar gives way first and then the figures are cut. */
static void draw_bar(struct batch *batch, const struct buffer *figures) {
    AUTO(buffer_free) struct buffer line = {0};
    int room = (terminal_window(STDERR_FILENO).columns ?: 80) - 1;
    int width = MIN(BAR_WIDTH, room - (int)figures->size - (int)strlen("[] "));
    int filled = (int)(batch->jobs.count - batch->counts[BATCH_DUE]) * width / (int)MAX(batch->jobs.count, 1);
    buffer_add_text(&line, width > 0 ? "\r[" : "\r");
    for (int i = 0; i < width; i++)
        buffer_add_text(&line, i < filled ? "#" : "-");
    buffer_addf(&line, "%s%.*s\033[K", width > 0 ? "] " : "", room, buffer_text(figures));
    write_text(STDERR_FILENO, line.data, line.size);
    batch->meter.shown = true;
}

/* On stderr: a bar at a terminal, and otherwise a line now and then. */
static void show_progress(struct batch *batch, bool is_bar) {
    AUTO(buffer_free) struct buffer figures = {0};
    if (batch->arguments->quiet || clock_now() < batch->meter.due)
        return;
    batch->meter.due = clock_now() + (is_bar ? BAR_PERIOD : LINE_PERIOD);
    add_figures(batch, &figures);
    if (is_bar)
        draw_bar(batch, &figures);
    else
        say("%s", buffer_text(&figures));
}

static int run_jobs(struct batch *batch, struct error *error) {
    bool is_bar = isatty(STDERR_FILENO) && !streq(getenv("TERM") ?: "", "dumb");
    batch->begun = clock_now();
    batch->meter.due = is_bar ? 0 : batch->begun + LINE_PERIOD;
    batch->count = count_workers(batch->arguments);
    batch->items = xcalloc(batch->count, sizeof *batch->items);
    batch->signals = (struct watch){requests_to_end_open(), POLLIN, .ready = take_signal, .owner = batch};
    batch->tick = (struct watch){.deadline = 1, .ready = tick, .owner = batch};
    CHECK(batch->signals.fd, error, "cannot watch for signals");
    loop_add(&batch->loop, &batch->signals);
    loop_add(&batch->loop, &batch->tick);
    TRY(print_earlier(batch));
    while (tend_workers(batch)) {
        show_progress(batch, is_bar);
        CHECK(loop_step(&batch->loop), error, "cannot wait for the jobs");
    }
    int synced = batch_reports_sync(&batch->reports, batch->failure ? &(struct error){0} : error);
    return batch->failure ?: synced;
}

static void say_summary(const struct batch *batch, bool has_stopped) {
    AUTO(buffer_free) struct buffer text = {0};
    const size_t *counts = batch->counts;
    if (counts[BATCH_FAILED])
        buffer_addf(&text, ", %zu failed", counts[BATCH_FAILED]);
    if (counts[BATCH_DENIED])
        buffer_addf(&text, ", %zu made changes that the gate denies", counts[BATCH_DENIED]);
    if (counts[BATCH_ERROR])
        buffer_addf(&text, ", %zu could not be run", counts[BATCH_ERROR]);
    if (counts[BATCH_DUE])
        buffer_addf(&text, ", %zu left", counts[BATCH_DUE]);
    if (batch->jobs.bad_lines)
        buffer_addf(&text, "; %zu bad line%s", batch->jobs.bad_lines, plural(batch->jobs.bad_lines));
    if (batch->reports.path)
        buffer_addf(&text, "; the reports are in %s%s", batch->output,
                    has_stopped ? ", and the same command goes on" : "");
    say("%s%zu job%s: %zu succeeded%s",
        batch->signal ? "interrupted: "
        : has_stopped ? "stopped: "
                      : "",
        batch->jobs.count, plural(batch->jobs.count), counts[BATCH_SUCCEEDED], buffer_text(&text));
}

static int run_batch(struct invocation *invocation, struct error *error) {
    struct arguments *arguments = &invocation->arguments;
    AUTO(batch_free)
    struct batch batch = {arguments, .reports.fd = -EBADF, .collected.fd = -EBADF, .signals.fd = -EBADF,
                          .error = error};
    TRY(check_arguments(arguments, error) ?: load_jobs(&batch, invocation->places.home, error));
    if (arguments->dry_run)
        return print_jobs(&batch, error);
    TRY(check_ports(&batch, error) ?: adapt_options(arguments, error));
    CHECK(own_program(&batch.program), error, "cannot find this program");
    TRY(batch.jobs.count ? open_outputs(&batch, error) : 0);
    batch_images_check(&batch.jobs, &invocation->places);
    FOR_EACH(job, &batch.jobs)
        batch.counts[job->verdict]++;
    batch.earlier = batch.jobs.count - batch.counts[BATCH_DUE];
    if (batch.earlier && !arguments->quiet)
        say("resuming: %zu of %zu jobs finished earlier", batch.earlier, batch.jobs.count);
    int result = run_jobs(&batch, error);
    job_remove_cache_copies(&invocation->places);
    meter_clear(&batch.meter);
    if (!arguments->quiet)
        say_summary(&batch, result < 0 || batch.signal);
    TRY(result);
    if (batch.signal)
        return STATUS_SIGNAL_BASE + batch.signal;
    if (batch.jobs.bad_lines || batch.counts[BATCH_ERROR])
        return STATUS_JOB_NOT_RUN;
    return batch.counts[BATCH_FAILED] || batch.counts[BATCH_DENIED] ? STATUS_JOB_FAILED : 0;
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
