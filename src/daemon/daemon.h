/* The daemon of an open sandbox: a run without a command of its own, which serves the calls of
 * docs/api.md.
 *
 * The loop's callbacks only queue calls. Their methods run one at a time outside it, and so may turn it. The
 * daemon never leaves its user namespace; what may need override_own_modes() is done by a worker. */
#pragma once

#include "api/client.h"
#include "api/rpc.h"
#include "base/drain.h"
#include "daemon/interpreter.h"
#include "sandbox/checkpoints.h"
#include "sandbox/finish.h"

#define DAEMON_IDLE_TIMEOUT (3600 * SECOND)
#define DAEMON_MAX_CONNECTIONS 512
#define DAEMON_MAX_CALLS 4096

struct connection {
    struct rpc_peer peer; /* first, so that it leads to the connection */
    struct daemon *daemon;
    struct connection *next;
    struct link *link;
    struct watch broken;
    struct buffer parts;
    bool is_terse;   /* its last request left `jsonrpc` out, and so do the answers */
    bool is_owner;   /* the sandbox ends when it goes */
    bool is_surplus; /* it came past the limit, and its calls are refused until there is room */
};

/* NULL once it has gone. */
static inline struct connection *connection_of(const struct rpc_call *request) {
    return (struct connection *)request->peer;
}

/* Where the files that a fault has rolled back are. One of the two at most is not empty. */
struct rescue {
    char checkpoint[CHECKPOINT_MAX_NAME + 1];
    char kept[ID_LENGTH + 1];
};

struct daemon {
    struct run run;
    struct checkpoints checkpoints;
    char parent[ID_LENGTH + 1]; /* of a fork; else empty */
    struct strings forks;       /* the ids of all that it has had */
    uint64_t idle_timeout;      /* 0 for none */
    json_t *description; /* as audit_describe() gave it at the start; NULL until the sandbox is ready */
    struct call call;    /* what the gate is told of every command */

    struct watch listener, signals, idle;
    struct connection *connections;
    size_t connection_count;
    struct rpc rpc;    /* the jobs of its calls are the execs */
    bool is_in_method; /* the loop is being turned from one */
    struct drains drains;
    struct interpreter interpreter;

    struct rescue rescue; /* of the last fault */
    /* A fault that struck while no command ran, and that nobody has been told of. */
    enum outcome unseen_fault;
    struct events unseen;
    bool is_stalled; /* after a fault its files could not be saved, so it has not gone back */

    struct strings held_told;      /* in direct mode: the events of held paths that a command has reported */
    json_t *last_changes;          /* what changes_for_report() found last, or NULL */
    uint64_t fingerprint;          /* of the layers before that, and of the choice of patch */
    char kept_copy[ID_LENGTH + 1]; /* of changes that a commit could not land, and that are still here */

    bool is_finished; /* the audit log says what became of the changes */
    bool is_ending;
    bool is_idle, got_signal; /* why it is ending, if no client has asked for that */
    struct error end_reason;  /* for the calls that are cut short; may be empty */
};

static inline bool daemon_has_jobs(const struct daemon *daemon) {
    return rpc_job_from(daemon->rpc.calls);
}

/* daemon.c */

/* The rest of a daemon's life. `opened` is the result of opening its run's sandbox, and `error` says why that
 * failed, if it did. It waits until the sandbox is ready, and answers `info` or the failure as call 0 on the
 * socket, which it takes over. The sandbox ends with that connection, unless it calls `detach`. */
void daemon_run(struct daemon *daemon, int socket, int opened, struct error *error);

/* Waits for a call to another daemon, while this sandbox's limits stay watched. */
int daemon_await(struct daemon *daemon, const struct client_call *call, struct error *error);
/* Turns the loop until the condition holds, or for `patience` at most. */
void daemon_step_until(struct sandbox *sandbox, bool (*holds)(const struct sandbox *), int64_t patience);
/* Ends every process. A fault that init or the network has yet to tell of still counts. */
int daemon_end_processes(struct daemon *daemon, struct error *error);
/* The same, and answers their execs. If that brings a fault to light, the sandbox is rolled back and it
 * fails. Otherwise the caller must end the daemon, or build the jail anew and call daemon_resume(). */
int daemon_stop(struct daemon *daemon, struct rpc_call *request, struct error *error);
/* `rebuilt` is the result of a call of sandbox/checkpoints.h. If the sandbox cannot go on, the daemon ends.
 */
int daemon_resume(struct daemon *daemon, int rebuilt, struct error *error);
/* Removes the sandbox from the host. The calls under way still get their answers. */
void daemon_end(struct daemon *daemon);

/* faults.c */

/* Answers the commands that the fault has ended, saves the files, and goes back to the last checkpoint.
 * `concerns_call` says that the call in hand must hear of the fault too. */
void fault_recover(struct daemon *daemon, bool concerns_call);
/* For a stalled sandbox: tries again. */
int fault_retry(struct daemon *daemon, struct error *error);
/* Fails, once, if the sandbox was rolled back without anybody's knowing. */
int fault_tell(struct daemon *daemon, struct rpc_call *request, struct error *error);
/* The same news, as events of the next command. */
void fault_add_unseen(struct daemon *daemon, struct events *events);

/* connections.c */

int connections_listen(struct daemon *daemon);
/* Takes `socket` over, also on failure. NULL after one. */
struct connection *connections_add(struct daemon *daemon, int socket);
/* Gives the last answers a moment to get out, and hangs up. */
void connections_close(struct daemon *daemon);
rpc_function method_connect;

/* worker.c */

typedef int worker_function(struct daemon *daemon, void *context, json_t *result, struct error *error);
/* Runs `work` in a copy of this process, and turns the loop meanwhile. Only what it puts in its JSON object
 * comes back. */
int worker_run(struct daemon *daemon, worker_function *work, void *context, json_t **result,
               struct error *error);
/* The same for any run that is frozen. The loop is not turned, since that could wake its processes. */
typedef int run_worker_function(struct run *run, void *context, json_t *result, struct error *error);
int worker_run_still(struct run *run, run_worker_function *work, void *context, json_t **result,
                     struct error *error);

/* exec.c and run_code.c: see daemon/job.h. */

rpc_function method_exec, method_explain, method_run_code;
/* Takes a SIGNAL, SIGNAL_ALL or RESIZE frame. */
int jobs_control(struct connection *connection, struct frame *frame);
/* For one whose client has gone. */
void job_kill(void *self);
bool jobs_have_caller(const struct daemon *daemon);
/* Makes the reports of the execs that have ended. They are sent by jobs_answer(). */
void jobs_conclude(struct daemon *daemon);
/* Adds these fields to the reports that have not been sent. */
void jobs_amend(struct daemon *daemon, json_t *fields);
/* True if more have ended meanwhile. */
bool jobs_answer(struct daemon *daemon);

/* refresh.c */

/* Lets the sandbox see the host as it is now. If the mounts no longer fit, that builds the jail anew: when no
 * process runs, or at once if a secret lacks its mask. */
int daemon_refresh(struct daemon *daemon, struct rpc_call *request, struct error *error);

/* changes.c */

rpc_function method_changes, method_diff, method_manifest;
/* Reads the parameter "patch". Without one, `*choice` stays. */
int changes_read_choice(const struct daemon *daemon, const json_t *params, enum patch_choice *choice,
                        struct error *error);
struct patch_wish {
    enum patch_choice choice;
    bool is_deferred;
};
/* The fields "changes", "verdict", "patch" and "truncated_fields" of a report. They must not be changed. */
int changes_for_report(struct daemon *daemon, struct patch_wish wish, json_t **fields, struct error *error);
int changes_set_patch(const struct run *run, json_t *fields);
/* In direct mode: adds an event for each held path that has been written and not yet told of. */
int changes_find_held(struct daemon *daemon, struct error *error);
int changes_list(const struct run *run, json_t *fields);
/* The canonical paths of the entries that `given` names: from the workspace, or as a command or the host
 * would. */
int changes_find_paths(const struct run *run, const struct strings *given, struct strings *paths,
                       struct error *error);

/* deferred_patch.c */

rpc_function method_patch;
/* As fingerprint_take(), but it waits for the clock's next tick if a file is too new. */
uint64_t fingerprint_take_settled(const struct sandbox *sandbox);
bool deferred_patch_pays(const struct manifest *manifest);
/* Once the changes have been found: sets "patch_state". `fingerprint` is from before that. */
int deferred_patch_set(struct run *run, enum patch_choice choice, uint64_t fingerprint, json_t *fields);
/* If so, those fields may be outdated although the fingerprint is the same. */
bool deferred_patch_has_open_files(const json_t *fields);

/* changes_since.c */

/* In a worker that has found the changes: replaces them by those since the checkpoint. */
int changes_since(struct run *run, const struct loaded_checkpoint *checkpoint, struct error *error);

/* checkpoints.c and fork.c */

rpc_function method_checkpoint, method_rollback, method_fork, method_adopt, method_hand_over;
/* For `discard` with `stay`. */
int daemon_start_over(struct daemon *daemon, struct rpc_call *request, struct error *error);

/* save_image.c */

rpc_function method_save_image;

/* finish.c */

rpc_function method_commit, method_sync, method_keep, method_discard;
/* After daemon_stop(): builds the jail anew on the same files. If they cannot be saved for that, it is a
 * fault. */
int daemon_remount(struct daemon *daemon, struct error *error);
/* For a sandbox that is idle, or whose daemon got a signal: makes it a kept run. If that fails, an idle one
 * goes on, and `is_ending` is false again. */
void daemon_keep_before_end(struct daemon *daemon);
/* Once the processes have ended: keeps the changes, if there are any, as a run that expires. `id` is NULL for
 * the sandbox's own. `kept` gets the id, or stays empty. */
int daemon_keep_unasked(struct daemon *daemon, const char *id, char kept[ID_LENGTH + 1], struct error *error);
