/* The supervisor of a long-lived sandbox: a run without a command, which serves the calls of docs/control.md.
 *
 * The loop's callbacks only queue calls. Their methods run one at a time outside it, and so may turn it.
 * The resident never leaves its user namespace; what may need override_own_modes() is an errand. */
#pragma once

#include "base/drain.h"
#include "proto/control.h"
#include "sandbox/checkpoints.h"
#include "sandbox/finish.h"

#define RESIDENT_IDLE_TIMEOUT (3600 * SECOND)
#define RESIDENT_MAX_CALLERS 512
#define RESIDENT_MAX_WAITING 4096

/* One connection. */
struct peer {
    struct resident *resident;
    struct peer *next;
    struct link *link;
    struct watch broken;
    struct buffer parts;
    bool is_owner;   /* the sandbox ends when it goes */
    bool is_surplus; /* it came past the limit, and its calls are refused until there is room */
};

/* One call, until it has its answer. */
struct request {
    struct request *next;
    struct peer *caller; /* NULL once it has gone */
    uint32_t id;
    json_t *message;
    const json_t *params; /* may be NULL */
    int signal;           /* one that came before its command had started */

    /* A method fills these in. */
    json_t *result; /* NULL stands for an empty object */
    struct streams streams;
    const char *kind; /* of a failure; NULL for "invalid" with -EINVAL, and else "failed" */
    bool output_follows;
};

struct job;

/* Where the files that a fault has rolled back are. One of the two at most is not empty. */
struct rescue {
    char checkpoint[CHECKPOINT_MAX_NAME + 1];
    char kept[ID_LENGTH + 1];
};

struct resident {
    struct run run;
    struct checkpoints checkpoints;
    char parent[ID_LENGTH + 1]; /* of a fork; else empty */
    struct strings forks;       /* the ids of all that it has had */
    uint64_t idle_timeout;      /* 0 for none */
    json_t *description;        /* as audit_describe() gave it at the start */

    struct watch listener, signals, idle;
    struct watch
        mounts; /* dispose_hold_mounts(), left open so that our own exit unmounts what was discarded */
    struct peer *callers;
    struct request *waiting; /* the oldest first */
    struct request *current; /* the one whose method is running */
    size_t caller_count, waiting_count;
    struct job *jobs; /* the execs that have no answer yet */
    struct drains drains;

    struct rescue rescue; /* of the last fault */
    /* A fault that struck while no command ran, and that nobody has been told of. */
    enum outcome unseen_fault;
    struct events unseen;
    bool is_stalled;          /* after a fault its files could not be saved, so it has not gone back */
    struct strings held_told; /* in direct mode: the events of held paths that a command has reported */

    json_t *reviewed;              /* what review_changes() found last, or NULL */
    uint64_t fingerprint;          /* of the layers before that */
    struct call call;              /* what the gate is told of every command */
    char kept_copy[ID_LENGTH + 1]; /* of changes that a commit could not land, and that are still here */

    bool is_settled; /* the audit log says what became of the changes */
    bool is_ending;
    bool is_idle, got_signal; /* why it is ending, if no client has asked for that */
    struct error farewell;    /* why it ends, for the calls that are cut short; may be empty */
};

/* A negative result is answered as a failure, and 0 with `request->result`. With METHOD_DEFERRED the method
 * has taken the request over, and owes it a request_answer(). */
typedef int resident_method(struct resident *resident, struct request *request, struct error *error);
#define METHOD_DEFERRED 1

/* resident.c */

/* For a resident whose `run` has its sandbox open: waits until that is ready, and listens. */
int resident_begin(struct resident *resident, struct error *error);
/* Answers `info`, or `failure` unless that is NULL, as call 0 on a socket, which it takes over. The sandbox
 * ends with that connection, unless it calls `detach`. */
void resident_greet(struct resident *resident, int socket, const struct error *failure);
/* Returns when the sandbox has ended. */
void resident_serve(struct resident *resident);
/* Due whatever has happened since run_prepare(). */
void resident_close(struct resident *resident);

/* Ends every process, and answers their execs. If that brings a fault to light, the sandbox is rolled back
 * and it fails. Otherwise the caller must end the resident, or build the jail anew and call
 * resident_resume(). */
int resident_stop(struct resident *resident, struct request *request, struct error *error);
/* `rebuilt` is the result of a call of sandbox/checkpoints.h. If the sandbox cannot go on, the resident ends.
 */
int resident_resume(struct resident *resident, int rebuilt, struct error *error);
/* Removes the sandbox from the host. The calls under way still get their answers. */
void resident_end(struct resident *resident);
/* Due before anything that ends the jail and goes on to use its layers. */
void resident_release_mounts(struct resident *resident);

/* Turns the loop until the condition holds, or for `patience` at most. */
void resident_step_until(struct sandbox *sandbox, bool (*holds)(const struct sandbox *), int64_t patience);
/* Ends every process. A fault that init or the network has yet to tell of still counts. */
int resident_end_processes(struct resident *resident, struct error *error);

/* faults.c */

/* Answers the commands that the fault has ended, saves the files, and goes back to the last checkpoint.
 * `concerns_call` says that the call in hand must hear of the fault too. */
void fault_recover(struct resident *resident, bool concerns_call);
/* For a stalled sandbox: tries again. */
int fault_retry(struct resident *resident, struct error *error);
/* Fails, once, if the sandbox was rolled back without anybody's knowing. */
int fault_tell(struct resident *resident, struct request *request, struct error *error);
/* The same news, as events of the next command. */
void fault_add_unseen(struct resident *resident, struct events *events);

/* callers.c */

int callers_refuse_more(struct error *error);
int callers_listen(struct resident *resident);
/* Takes `socket` over, also on failure. NULL without memory. */
struct peer *callers_add(struct resident *resident, int socket);
/* Gives the last answers a moment to get out, and hangs up. */
void callers_dismiss(struct resident *resident);
struct request *callers_next_request(struct resident *resident);
/* Frees the request. */
void request_answer(struct request *request, int result, const struct error *error);

/* A parameter that is missing or null leaves its variable alone. */
int request_flag(const struct request *request, const char *name, bool *flag, struct error *error);
int request_number(const struct request *request, const char *name, uint64_t most, uint64_t *number,
                   struct error *error);
int request_word(const struct request *request, const char *name, char **word, struct error *error);
int request_words(const struct request *request, const char *name, struct strings *words,
                  struct error *error);

/* methods.c */

void methods_dispatch(struct resident *resident, struct request *request);
resident_method method_info;

/* errand.c */

typedef int errand(struct resident *resident, void *context, json_t *result, struct error *error);
/* Runs `work` in a copy of this process, and turns the loop meanwhile. Only what it puts in its JSON object
 * comes back. */
int errand_run(struct resident *resident, errand *work, void *context, json_t **result, struct error *error);

/* Turns the loop until `fd` ends, or with `yields` the resident. NULL unless what came is JSON. */
json_t *errand_hear(struct resident *resident, int fd, bool yields);

/* jobs.c */

resident_method method_exec, method_explain;
/* Takes a SIGNAL, SIGNAL_ALL or RESIZE frame. */
int jobs_control(struct peer *caller, struct frame *frame);
void jobs_lose_caller(struct resident *resident, const struct peer *caller);
bool jobs_have_caller(const struct resident *resident);
/* Makes the reports of the execs that have ended. They are sent by jobs_answer(). */
void jobs_conclude(struct resident *resident);
/* Adds these fields to the reports that have not been sent. */
void jobs_amend(struct resident *resident, json_t *fields);
/* True if more have ended meanwhile. */
bool jobs_answer(struct resident *resident);

/* review.c */

resident_method method_changes, method_diff, method_manifest;
/* The fields "changes", "patch" and "truncated_fields" of a report. They must not be changed. */
int review_changes(struct resident *resident, json_t **fields, struct error *error);
/* In direct mode: adds an event for each held path that has been written and not yet told of. */
int review_held_paths(struct resident *resident, struct error *error);
int review_list(const struct run *run, json_t *fields);
/* The canonical paths of the entries that `given` names, from the workspace. */
int review_find_paths(const struct manifest *manifest, const struct strings *given, struct strings *paths,
                      struct error *error);

/* rewind.c and fork.c */

resident_method method_checkpoint, method_rollback, method_fork, method_adopt, method_hand_over;

/* For `discard` with `stay`. */
resident_method resident_start_over;

/* settle.c */

resident_method method_commit, method_keep, method_discard;
/* For a sandbox that is idle, or whose daemon got a signal: makes it a kept run. If that fails, an idle one
 * goes on, and `is_ending` is false again. */
void settle_before_end(struct resident *resident);
/* Once the processes have ended: keeps the changes, if there are any, as a run that expires. `id` is NULL for
 * the sandbox's own. `kept` gets the id, or stays empty. */
int settle_keep_unasked(struct resident *resident, const char *id, char kept[ID_LENGTH + 1],
                        struct error *error);
