/* A job is a command together with the call that waits for it: an `exec`, or the code of a `run_code`. */
#pragma once

#include "daemon/daemon.h"

/* If init has not killed a command by then, the whole sandbox is ended. */
#define KILL_PATIENCE (30 * SECOND)

struct job {
    struct daemon *daemon;
    struct rpc_call *request;
    struct exec exec;  /* with a cell it is never started, and only says how the code has ended */
    struct cell *cell; /* NULL for an exec */
    struct result result;
    struct strings argv, settings, environment, approved;
    char *text, *directory, *output_file;
    uint64_t timeout;
    struct patch_wish patch;
    bool wants_changes, asks, was_refused, is_unread;
    struct watch deadline;
    int64_t begun;
    bool is_due, is_concluded;
};

/* exec.c */

struct job *job_new(struct daemon *daemon, struct rpc_call *request);
void job_free(struct job **slot);
/* Reads the parameters that both methods have. The job has its `argv` and `settings` by then. */
int job_read_terms(struct job *job, struct error *error);
/* Unless the command may run, it leaves a result in the request. */
int job_pass_gate(struct job *job, struct error *error);
/* Starts its clock. `on_time_out` gets the job. */
void job_begin(struct job *job, void (*on_time_out)(void *job));
/* A signal that came for its call before that had begun, or 0. */
int job_early_signal(const struct job *job);

/* run_code.c */

/* Ends the jobs whose code is done, or can no longer run, and gives the interpreter the next. */
void cells_advance(struct daemon *daemon);
/* Code that waits is dropped, and code that runs is interrupted. */
void cell_cancel(struct job *job);
/* Adds the output, the value, the exception and the images. */
int cell_fill_report(const struct cell *cell, json_t *report);
