/* A batch's two files and its runs. specjail-batch(1) has a job's keys, and docs/formats.md the rules of the
 * reports file, which is also the only record of what is finished. */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "base/loop.h"
#include "sandbox/job.h"

#define BATCH_MAX_FILE (256 * MIB)
/* Linux allows an argument or a variable 128 KiB, and a flag takes a little of that. */
#define BATCH_MAX_WORD (127 * KIB)
/* Above what the caps on a report add up to, even if every byte needs an escape. */
#define BATCH_MAX_REPORT (512 * MIB)

/* What a job's last report says of it. */
enum batch_verdict {
    BATCH_DUE, /* there is none, or it is of the job as it was before an edit */
    BATCH_SUCCEEDED,
    BATCH_FAILED,
    BATCH_DENIED, /* it exited with 0, and the gate denies its changes */
    BATCH_ERROR,  /* it could not be run, so the next attempt tries again */
    BATCH_VERDICTS
};

struct batch_job {
    size_t line;
    char *id;
    char *workspace;      /* absolute */
    struct strings words; /* for `specjail run`: its limits, --patch, --image, and then its command */
    bool has_image;
    struct job_setup setup;
    struct buffer input;
    struct buffer metadata; /* JSON text, or empty */
    json_t *definition; /* if the source asks for it: its object, without the workspace and the metadata */
    struct digest digest;
    enum batch_verdict verdict;
    size_t report_line; /* where an earlier attempt left that report */
    json_t *last_image; /* its member `image`, or NULL */
};

/* The paths are absolute. */
struct batch_source {
    const char *directory; /* where a relative workspace starts */
    const char *home;
    const char *workspace;       /* of a job that names none */
    const struct policy *policy; /* for its locks */
    void (*reject)(void *owner, size_t line, const char *why);
    void *owner;
    bool keeps_definitions;
    bool cannot_collect; /* there is no file to put the directory beside */
};

struct batch_jobs {
    json_t *indexes; /* by id */
    struct batch_job *items;
    size_t count, bad_lines;
};

/* Takes the good lines, and tells `reject` of the others. It fails only for the file as a whole. */
int batch_jobs_parse(struct batch_jobs *jobs, const struct batch_source *source, const struct buffer *bytes,
                     struct error *error);
/* NULL if no job has that id. */
struct batch_job *batch_jobs_find(const struct batch_jobs *jobs, const char *id);
void batch_jobs_free(struct batch_jobs *jobs);
/* A part of parsing. `setup` is the caller's to release, also after a failure. */
int batch_setup_read(const json_t *object, const struct policy *policy, struct job_setup *setup,
                     struct error *error);

/* A new string, in which a reference's relative path starts at `directory`. */
char *batch_image_anchor(const char *image, const char *directory);
/* Makes each finished job due again whose image's name now stands for another image. */
void batch_images_check(struct batch_jobs *jobs, const struct places *places);

struct batch_collected {
    int fd;
    char *path; /* canonical; NULL if there is no such directory */
};

/* Opens the directory beside that file of reports. With `creates` it makes and locks it. `fd` must be
 * negative before, and batch_collected_close() is due whatever the result. */
int batch_collected_open(struct batch_collected *collected, const char *reports, bool creates,
                         struct error *error);
/* Gives a job's setup an empty directory, in place of an earlier attempt's. Returns the descriptor, which the
 * caller closes once the job has started. */
int batch_collected_renew(const struct batch_collected *collected, struct batch_job *job,
                          struct error *error);
void batch_collected_close(struct batch_collected *collected);

struct batch_reports {
    int fd;
    char *path;    /* canonical */
    off_t size;    /* of its whole lines */
    bool is_dirty; /* a line is not yet on disk */
};

/* Creates or opens the file, and locks it. `fd` must be negative before, and batch_reports_close() is due
 * whatever the result. */
int batch_reports_open(struct batch_reports *reports, const char *path, struct error *error);
/* Sets each job's verdict from the file, and cuts a torn last line off. A file that holds anything else is
 * refused and left as it is. */
int batch_reports_read(struct batch_reports *reports, struct batch_jobs *jobs, struct error *error);
/* Hands `take` the line of each job that was finished when the file was read, and stops at its failure. */
int batch_reports_replay(const struct batch_reports *reports, const struct batch_jobs *jobs,
                         int (*take)(void *owner, const struct buffer *line), void *owner,
                         struct error *error);
/* Appends the whole line, or nothing. */
int batch_reports_add(struct batch_reports *reports, const struct buffer *line, struct error *error);
int batch_reports_sync(struct batch_reports *reports, struct error *error);
void batch_reports_close(struct batch_reports *reports);

/* Appends a job's line, made from the report of its run. */
int batch_report_line(const struct batch_job *job, json_t *report, struct buffer *line);
enum batch_verdict batch_report_verdict(const json_t *report);

/* One job, as a `specjail run` of its own. The job thus gets the policy, the gate and the audit record that
 * it would get by itself, and holds no descriptor or memory of the batch's. */
struct batch_worker {
    struct batch_job *job; /* NULL while it is idle */
    bool is_done;          /* set by a step of the loop; batch_worker_finish() is then due */
    bool is_cancelled;

    struct loop *loop;
    pid_t pid;
    struct watch output;
    int errors, failure;
    struct buffer text;
};

/* The run dies with this process. The worker must stay in place until batch_worker_clear(), which is due
 * at once after a failure. */
int batch_worker_start(struct batch_worker *worker, struct loop *loop, const char *program,
                       const struct strings *options, struct batch_job *job);
/* Asks the run to end, unless its report is on the way. */
void batch_worker_cancel(struct batch_worker *worker);
/* The run's report, or one with the outcome `error` if it gave none. NULL without memory. `notes` gets what
 * else the run said. */
json_t *batch_worker_finish(struct batch_worker *worker, struct strings *notes);
/* Kills a run that is left, and makes the worker idle. */
void batch_worker_clear(struct batch_worker *worker);
