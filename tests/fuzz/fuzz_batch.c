/* A batch's two files. Each job can be run and found by its id; a file of reports loses no whole line. */
#include <sys/mman.h>

#include "base/fd.h"
#include "fuzz.h"
#include "ops/batch.h"
#include "ops/batch_text.h"

static void count_line(void *owner, size_t line, const char *why) {
    require(line && line >= *(size_t *)owner && *why);
    *(size_t *)owner = line;
}

static void check_jobs(const struct batch_jobs *jobs) {
    FOR_EACH(job, jobs) {
        require(batch_jobs_find(jobs, job->id) == job);
        require(*job->workspace == '/' && job->words.count);
        FOR_EACH(file, &job->setup.files)
            require(*file->path != '/' && !after_prefix(file->path, "../") && !strstr(file->path, "/../"));
        /* Its metadata must come out of a report as it went in, and leave a report that can be read. */
        AUTO(buffer_free) struct buffer line = {0}, metadata = {0};
        AUTO_JSON json_t *report = json_object();
        require(batch_report_line(job, report, &line) == 0);
        require(batch_text_cut_metadata(line.data, line.size, &metadata, &(struct error){0}) == 0);
        AUTO_JSON json_t *read = json_loadb(line.data, line.size, 0, NULL);
        require(read && buffer_equals(&metadata, &job->metadata));
    }
}

static void check_reports(const struct buffer *bytes, struct batch_jobs *jobs) {
    AUTO(batch_reports_close)
    struct batch_reports reports = {sys(memfd_create("reports", MFD_CLOEXEC)), strdup("reports")};
    AUTO(buffer_free) struct buffer after = {0};
    struct error error;
    require(write_all(reports.fd, buffer_text(bytes), bytes->size) == 0);
    int result = batch_reports_read(&reports, jobs, &error);
    require(lseek(reports.fd, 0, SEEK_SET) == 0 && read_all(reports.fd, &after, SIZE_MAX - 1) == 0);
    require(memcmp(buffer_text(&after), buffer_text(bytes), MIN(after.size, bytes->size)) == 0);
    if (after.size < bytes->size)
        require(result == 0 && !memchr(bytes->data + after.size, '\n', bytes->size - after.size));
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(buffer_free) struct buffer bytes = {0};
    struct policy policy = {0};
    struct error error;
    size_t last_bad = 0;
    AUTO(batch_jobs_free) struct batch_jobs jobs = {0};
    struct batch_source source = {"/jobs", "/home", "/workspace", &policy, count_line, &last_bad};
    buffer_add(&bytes, data, size);
    if (batch_jobs_parse(&jobs, &source, &bytes, &error) == 0)
        check_jobs(&jobs);
    check_reports(&bytes, &jobs);
    return 0;
}
