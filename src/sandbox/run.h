/* A run: one group, one sandbox and one exec, and then what becomes of the changes. */
#pragma once

#include "gate/call.h"
#include "gate/effects.h"
#include "sandbox/foreground.h"

#define RUN_MAX_OUTPUT MIB
#define RUN_MAX_PATCH (4 * MIB)
/* Enough of the error output for a hint. */
#define RUN_HINT_OUTPUT (32 * KIB)

enum {
    STATUS_NOT_COMMITTED = 121,
    STATUS_DENIED,
    STATUS_VIOLATION,
    STATUS_TIMEOUT,
    STATUS_FAILED,
    STATUS_CANNOT_EXECUTE,
    STATUS_NOT_FOUND,
    STATUS_SIGNAL_BASE
};

enum disposition {
    DISPOSITION_DISCARDED,
    DISPOSITION_COMMITTED,
    DISPOSITION_KEPT,
    DISPOSITION_ROLLED_BACK,
    DISPOSITION_CONFLICT,
    DISPOSITION_HELD
};
extern const char *const disposition_names[];
extern const char *const outcome_names[];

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
};

struct run {
    struct run_request request;
    struct layout layout;
    struct judgement judgement;
    struct sandbox_group group;
    struct backend backend;
    struct loop loop;
    struct sandbox sandbox;
    struct foreground command;
    struct capture out, err, patch;
    bool patch_is_partial;
    struct changes changes;
    struct commit_result commit; /* its notes are for the user whether or not there was a commit */
    enum outcome outcome;
    enum disposition disposition;
    bool commit_failed;
    struct error error; /* with OUTCOME_ERROR or `commit_failed`, or if the program could not be executed */
    int64_t wall;
};

/* Finds the transaction's roots, and recovers any commit that broke off. run_close() is due whatever the
 * result. */
int run_prepare(struct run *run, const struct run_request *request, struct error *error);
/* Appends the words that run shell text. */
int run_wrap_in_shell(struct strings *argv, const char *text);
/* What the gate is given, at its two points. */
struct call run_call(const struct run *run);
struct effects_inputs run_effects(const struct run *run);
/* Builds the sandbox for commands that are yet to come, and so without the gate. */
int run_open(struct run *run, struct error *error);
/* Makes the outcome OUTCOME_DENIED unless the judgement allows the command, or only asks and has its yes. */
void run_obey(struct run *run, bool can_ask, bool is_approved);
/* Works the outcome out from the command's ending and the sandbox's fault. */
void run_conclude(struct run *run);
/* With `is_live` the sandbox's layers stay in use, and the changes are not fit for a commit. */
int run_find_changes(struct run *run, bool is_live, struct error *error);
/* Puts the command to the gate, runs it and finds its changes. A failure is an outcome like any other. */
void run_execute(struct run *run);
void run_fail(struct run *run, const struct error *error);
/* Before a commit, which changes what the patch is against. */
void run_make_patch(struct run *run);

/* Whether there are changes that may still be committed or kept. */
bool run_is_open(const struct run *run);
/* What cannot be committed is kept. */
void run_commit(struct run *run, const struct progress *progress);
/* Sets the disposition, and adds the events, for what `commit` says of the landing. */
void run_note_landing(struct run *run);
void run_keep(struct run *run);
/* What a kept run says of itself. NULL without memory. */
json_t *run_describe_for_keeping(const struct run *run);
/* The first part of run_close(): afterwards nothing of the sandbox is left on the host. */
void run_dismantle(struct run *run);
void run_close(struct run *run);

/* The command's own exit status, or the one that stands for its outcome. */
int run_exit_code(const struct run *run);
/* The same, unless the changes could not be committed. */
int run_status(const struct run *run);
