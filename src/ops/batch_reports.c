#include <stdio.h>
#include <sys/file.h>

#include "base/fd.h"
#include "ops/batch.h"
#include "ops/batch_text.h"

#define BATCH_VERSION 1
#define LINE_START "{\"batch_version\": "

/* Reads the file line by line, and holds only one. */
struct scanner {
    FILE *file;
    struct buffer line;
    size_t number;
};

static void scanner_free(struct scanner *scanner) {
    if (scanner->file)
        BEST_EFFORT(fclose(scanner->file));
    buffer_free(&scanner->line);
}

/* Gives 0 at the end. The line has its newline, unless the file ends without one. getline() has no bound. */
static int next_line(const struct batch_reports *reports, struct scanner *scanner) {
    struct buffer *line = &scanner->line;
    if (!scanner->file && !(scanner->file = fopen(fd_path(reports->fd).text, "re")))
        return last_error();
    buffer_truncate(line, 0);
    scanner->number++;
    for (int byte = 0; byte != '\n' && (byte = getc_unlocked(scanner->file)) != EOF;) {
        buffer_put_u8(line, byte);
        TRY(line->size > BATCH_MAX_REPORT ? -EFBIG : buffer_status(line));
    }
    return ferror(scanner->file) ? last_error() : line->size != 0;
}

static bool has_end(const struct buffer *line) {
    return line->data[line->size - 1] == '\n';
}

/* A power cut can leave zeros for what was not written. A file of nothing but zeros is not taken for ours,
 * and so is not truncated. */
static bool is_torn(const struct buffer *line, bool follows_report) {
    size_t size = strlen(line->data);
    return !has_end(line) && (size || follows_report) &&
           memcmp(line->data, LINE_START, MIN(size, strlen(LINE_START))) == 0;
}

/* Gives 1 for a torn line, and -EBADMSG for one that is not ours. */
static int take_line(struct scanner *scanner, struct batch_jobs *jobs, bool *has_reports) {
    const struct buffer *line = &scanner->line;
    json_error_t failure;
    if (strspn(line->data, " \t\r\n") == line->size)
        return 0;
    AUTO(buffer_free) struct buffer metadata = {0};
    int cut = batch_text_cut_metadata(line->data, line->size, &metadata, &(struct error){0});
    if (cut < 0)
        return cut == -ENOMEM ? cut : is_torn(line, *has_reports) ? 1 : -EBADMSG;
    AUTO_JSON json_t *report = json_loadb(line->data, line->size, JSON_ALLOW_NUL, &failure);
    if (!report && json_error_code(&failure) == json_error_out_of_memory)
        return -ENOMEM;
    if (!report && is_torn(line, *has_reports))
        return 1;
    json_int_t version = json_integer_value(json_object_get(report, "batch_version"));
    if (version > BATCH_VERSION)
        return -EPROTO;
    if (version < 1 || !*json_get_text(report, "job") || !*json_get_text(report, "outcome"))
        return -EBADMSG;
    struct batch_job *job = batch_jobs_find(jobs, json_get_text(report, "job"));
    if (job) {
        bool is_current = streq(json_get_text(report, "job_sha256"), job->digest.hex);
        enum batch_verdict verdict = batch_report_verdict(report);
        job->verdict = is_current && verdict != BATCH_ERROR ? verdict : BATCH_DUE;
        job->report_line = scanner->number;
        json_decref(job->last_image);
        job->last_image = json_incref(json_object_get(report, "image"));
    }
    *has_reports = true;
    return 0;
}

int batch_reports_read(struct batch_reports *reports, struct batch_jobs *jobs, struct error *error) {
    AUTO(scanner_free) struct scanner scanner = {0};
    bool has_reports = false, lacks_end = false;
    int result;
    while ((result = next_line(reports, &scanner)) > 0 &&
           (result = take_line(&scanner, jobs, &has_reports)) == 0) {
        reports->size += (off_t)scanner.line.size;
        lacks_end = !has_end(&scanner.line);
    }
    if (result == -EPROTO)
        return refuse(error, "%s:%zu: a later version of specjail wrote this report", reports->path,
                      scanner.number);
    if (result == -EBADMSG || result == -EFBIG)
        return refuse(error, "%s:%zu: this is no report of a batch, so the file is left as it is; %s",
                      reports->path, scanner.number,
                      has_reports ? "delete that line to go on" : "name another with --output");
    CHECK(result, error, "cannot read %s", reports->path);
    CHECK(lacks_end ? write_all(reports->fd, "\n", 1)
          : result  ? sys(ftruncate(reports->fd, reports->size))
                    : 0,
          error, "cannot mend the last line of %s", reports->path);
    return 0;
}

int batch_reports_open(struct batch_reports *reports, const char *path, struct error *error) {
    struct stat status;
    /* The directory may be a workspace, in which an earlier command has planted a link. */
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return refuse(error,
                      "%s is %s, so it cannot hold the reports; --output names a file, or - for stdout", path,
                      S_ISLNK(status.st_mode) ? "a link" : "not a regular file");
    reports->fd = sys(open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC, 0666));
    CHECK(reports->fd, error, "cannot keep the reports in %s (--output names another file)", path);
    CHECK(read_link(AT_FDCWD, fd_path(reports->fd).text, &reports->path), error, "cannot find %s", path);
    int locked = sys(flock(reports->fd, LOCK_EX | LOCK_NB));
    if (locked == -EWOULDBLOCK)
        return refuse(error, "another batch is writing %s; wait for it, or name another file with --output",
                      reports->path);
    CHECK(locked, error, "cannot lock %s", reports->path);
    return 0;
}

int batch_reports_replay(const struct batch_reports *reports, const struct batch_jobs *jobs,
                         int (*take)(void *owner, const struct buffer *line), void *owner,
                         struct error *error) {
    AUTO(scanner_free) struct scanner scanner = {0};
    size_t last = 0;
    FOR_EACH(job, jobs)
        last = MAX(last, job->report_line);
    AUTO_FREE bool *counts = xcalloc(last + 1, sizeof *counts);
    FOR_EACH(job, jobs)
        counts[job->report_line] = job->verdict != BATCH_DUE;
    while (scanner.number < last) {
        int found = next_line(reports, &scanner);
        CHECK(found ? found : -ENODATA, error, "cannot read %s", reports->path);
        TRY(counts[scanner.number] ? take(owner, &scanner.line) : 0);
    }
    return 0;
}

/* Under another name the file would no longer be masked, and under none the reports would be lost. */
static bool is_in_place(const struct batch_reports *reports) {
    struct stat ours, named;
    return fstat(reports->fd, &ours) == 0 && lstat(reports->path, &named) == 0 && same_inode(&ours, &named) &&
           ours.st_size >= reports->size;
}

int batch_reports_add(struct batch_reports *reports, const struct buffer *line, struct error *error) {
    if (!is_in_place(reports))
        return refuse(error, "%s was moved, replaced or cut short while the batch ran", reports->path);
    off_t start = lseek(reports->fd, 0, SEEK_END);
    int result = start < 0 ? last_error() : write_all(reports->fd, line->data, line->size);
    /* If this fails too, the next attempt finds a torn line. */
    if (result < 0 && start >= 0)
        BEST_EFFORT(ftruncate(reports->fd, start));
    CHECK(result, error, "cannot write to %s", reports->path);
    reports->size = start + (off_t)line->size;
    reports->is_dirty = true;
    return 0;
}

int batch_reports_sync(struct batch_reports *reports, struct error *error) {
    CHECK(reports->is_dirty ? sys(fdatasync(reports->fd)) : 0, error, "cannot write to %s", reports->path);
    reports->is_dirty = false;
    return 0;
}

void batch_reports_close(struct batch_reports *reports) {
    fd_close(&reports->fd);
    free(TAKE(reports->path));
}

int batch_report_line(const struct batch_job *job, json_t *report, struct buffer *line) {
    AUTO_JSON json_t *all = json_pack("{si ss sI ss}", "batch_version", BATCH_VERSION, "job", job->id, "line",
                                      (json_int_t)job->line, "job_sha256", job->digest.hex);
    TRY(!all || json_object_update_missing(all, report) < 0 ? -ENOMEM : json_add_line(line, all));
    if (job->metadata.size) {
        buffer_truncate(line, line->size - strlen("}\n"));
        buffer_addf(line, ", \"metadata\": %s}\n", job->metadata.data);
    }
    return buffer_status(line);
}

enum batch_verdict batch_report_verdict(const json_t *report) {
    const char *outcome = json_get_text(report, "outcome");
    if (streq(outcome, "error"))
        return BATCH_ERROR;
    bool is_zero = json_integer_value(json_object_get(report, "exit_code")) == 0;
    bool is_denied = streq(json_get_text(json_object_get(report, "verdict"), "decision"), "deny");
    return !streq(outcome, "exited") || !is_zero ? BATCH_FAILED : is_denied ? BATCH_DENIED : BATCH_SUCCEEDED;
}
