/* What the files of the server share. Each request that takes time is a job. */
#pragma once

#include "api/params.h"
#include "api/stdio_server.h"
#include "ops/race.h"
#include "ops/transfer.h"
#include "serve/serve.h"

struct session {
    struct client *client;
    char *id;      /* NULL unless it is open; such a one is freed after its last job */
    bool is_owned; /* the sandbox ends with it */
    struct session *next;
};

/* One request's work. It uses one of `call`, `command` and `race`. */
struct job {
    struct server *server;
    struct session *session; /* NULL for an `input` */
    struct rpc_call *request;
    struct client_call call;
    struct captured command;
    struct race *race;
    enum rpc_failure cancelled; /* RPC_CANCELLED, or RPC_CLOSED if its sandbox is being closed */

    uint64_t window, unacknowledged[2];
    bool is_started_command, has_pty;
    const struct job *reader; /* for an `input`: the command that has yet to take it */

    struct transfer transfer;
    char *path;
    struct copy *copy; /* the host's end of an upload or a download */
};

struct server {
    struct stdio_server io;
    const struct places *places;
    char *program;
    struct session *sessions;
};

/* Begins a method that takes `sandbox`. After RPC_TAKEN the job may be gone already. */
typedef int job_function(struct job *job, struct error *error);

/* jobs.c */

struct job *serve_job_new(struct server *server, struct session *session, struct rpc_call *request);
/* Leaves its request unanswered. */
void serve_job_free(struct job *job);
/* Makes a call of the control protocol. `finished` gets the job, also if the call cannot be sent. */
int job_call(struct job *job, const char *method, json_t *params, void (*finished)(void *job));
/* These free the job. The last does so only if the job was cancelled, or its call has failed. */
void job_answer(struct job *job, json_t *result);
void job_fail(struct job *job, enum rpc_failure failure, struct error error, json_t *data);
void job_fail_on_file(struct job *job, int result, struct error error);
bool job_ends_badly(struct job *job, const struct client_call *call);
/* Its answer follows once its processes have ended. */
void job_cancel(struct job *job, enum rpc_failure reason);
/* The job of the request that the parameter `id` names, or NULL. */
struct job *job_find(const struct rpc_call *request);
/* For a method that the control protocol has under the same name. */
job_function start_forward;

/* sessions.c */

rpc_function serve_open, serve_connect;
job_function start_fork, start_detach, start_close, start_commit;
/* NULL unless it is open. */
struct session *session_find(const struct server *server, const char *id);
/* Not from a client's callback. */
void sessions_free_closed(struct server *server);
void sessions_close_all(struct server *server);

/* commands.c */

job_function start_exec, start_command, start_race;
rpc_function serve_ack, serve_input, serve_signal, serve_resize;
/* Pauses or resumes a command's output, as the client's reading allows. */
void job_pace(struct job *job);

/* files.c */

job_function start_read_file, start_write_file, start_list_files;
/* Reads the parameter `path`. */
int job_read_path(struct job *job, struct error *error);
/* Starts the command of the job's `transfer`. `finished` is as for job_call(). */
int job_transfer(struct job *job, void (*finished)(void *job));

/* copies.c */

job_function start_upload, start_download;
/* Stops the host's end, and removes what a download has left. Both accept NULL. */
void copy_stop(struct copy *copy);
void copy_free(struct copy *copy);
