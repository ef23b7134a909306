/* A run is the life of one sandbox: prepare, open, execute commands, find the changes, finish
 * (sandbox/finish.h) and close. run_execute() takes the middle steps for one command in this process. The
 * daemon of an open sandbox takes them itself, for any number of commands. */
#pragma once

#include <signal.h>

#include "gate/effects.h"
#include "image/image.h"
#include "sandbox/foreground.h"
#include "sandbox/result.h"

#define RUN_MAX_OUTPUT MIB
#define RUN_MAX_PATCH (4 * MIB)
/* Enough of the error output for a hint. */
#define RUN_HINT_OUTPUT (32 * KIB)

/* All of it must outlive the run. */
struct run_request {
    const struct policy *policy;
    const struct places *places;
    const struct state *state; /* need not be open, unless the run is to be kept or committed */
    const struct strings *argv;
    bool reads_input, passes_output, reports_output;
    bool may_commit;  /* now or later */
    const char *text; /* the shell text that `argv` runs, or NULL */
    const struct gate *gate;
    bool (*approve)(const struct strings *questions); /* NULL if there is nobody to ask */
    void (*tell)(const char *news);                   /* about work that takes long; may be NULL */
    const struct strings *judged; /* what the gate is to see, if `argv` is a helper of ours that starts it */
    const char *tool, *client;    /* of an agent's call, for the gate and the log; else NULL */
    const char *conversation;     /* likewise */
    /* For a hooked call: a signal rolls it back, as a fault does, and what is rolled back is kept. */
    bool keeps_stopped;
    bool is_open;          /* it takes commands until it is closed */
    bool is_background;    /* its command is to see the host's edits as they come */
    bool asks;             /* as in struct foreground */
    bool is_quiet;         /* about fetching and unpacking its image */
    bool says_yes;         /* to each question of the gate, for --yes */
    struct job_setup *job; /* of a batch's job, as in sandbox/job.h; else NULL */
};

struct run {
    struct run_request request;
    struct layout layout;
    struct image image;        /* zeroed if there is none */
    struct strings shell_argv; /* the request's `argv`, with the image's shell */
    struct sandbox_group group;
    struct backend backend;
    struct loop loop;
    struct sandbox sandbox;

    struct changes changes;
    struct capture patch;
    bool patch_is_partial;
    bool is_syncing, has_synced; /* see daemon/sync.h */
    bool is_marked;              /* its scratch directory has the note of sandbox/abandoned.h */
    json_t *verdict;             /* of the gate on the changes, as in the report; or NULL */
    struct strings recovered;    /* lines for the user, about earlier calls that were killed */
    struct commit_result commit; /* its notes are for the user whether or not there was a commit */

    /* Of the request's own command. For an open sandbox that is `specjail open`. */
    struct foreground command;
    struct result result;
    sigset_t deferred; /* the signals that must wait until a stopped run has been kept */
};

/* Finds the transaction's roots, and recovers any commit that broke off. run_close() is due whatever the
 * result. */
int run_prepare(struct run *run, const struct run_request *request, struct error *error);
/* Appends the words that run shell text: on the host's system, and on the run's. */
void run_wrap_in_shell(struct strings *argv, const char *text);
void run_wrap_in_own_shell(const struct run *run, struct strings *argv, const char *text);
/* NULL if there is none. */
static inline const struct image *run_image(const struct run *run) {
    return run->image.root ? &run->image : NULL;
}
/* What the gate is given, at its two points. */
struct call run_call(const struct run *run);
struct effects_inputs run_effects(const struct run *run);
struct sandbox_inputs run_sandbox_inputs(struct run *run);
/* Builds the sandbox, on the back end that the result's judgement names. */
int run_open(struct run *run, struct error *error);
/* With `is_live` the sandbox's layers stay in use, and the changes are not fit for a commit. In direct mode
 * there are none, and the result gets an event for each held path that was written. */
int run_find_changes(struct run *run, bool is_live, struct result *result, struct error *error);
/* Puts the command to the gate, runs it and finds its changes. A failure is an outcome like any other. */
void run_execute(struct run *run);
/* That stops short if the command has left processes behind. The first of these then gives the command its
 * outcome while they run, and the second ends them and does the rest. */
void run_conclude_command(struct run *run);
void run_conclude(struct run *run);
/* Before a commit, which changes what the patch is against. */
void run_make_patch(struct run *run, enum patch_choice choice);

/* Takes the descriptor that keeps the workspace's overlay mounted. Negative if there is none, or if it could
 * keep a layer mounted that another sandbox is to use. */
int run_take_overlay(struct run *run);
/* Whether there are changes that have neither been rolled back nor finished. */
bool run_can_commit(const struct run *run);
/* The first part of run_close(): afterwards nothing of the sandbox is left on the host. */
void run_dismantle(struct run *run);
void run_close(struct run *run);
