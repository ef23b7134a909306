/* The server's sandboxes, and the work under way on them. */
#pragma once

#include "api/stdio_server.h"
#include "ops/captured.h"
#include "ops/race.h"
#include "policy/places.h"

struct session {
    struct client *client;
    char *id;        /* NULL until it is open */
    bool is_closing; /* requests no longer find it, and it is freed after its last job */
    bool is_empty;   /* its workspace is the server's own empty directory */
    size_t jobs;
    struct session *next;
};

/* One request's work. It uses one of `call`, `command` and `race`. */
struct job {
    struct server *server;
    struct session *session;
    struct rpc_call *request;
    struct client_call call;
    struct captured command;
    struct race *race;
    char *path;
    uint64_t window, unacknowledged;
    bool streams, writes, is_cancelled;
};

struct server {
    struct stdio_server io;
    const struct places *places;
    char *program;
    char *empty; /* made when first needed */
    struct session *sessions;
};

/* It has no client yet. NULL without memory. */
struct session *session_new(struct server *server);
/* Cancels its jobs and discards it. `request`, which may be NULL, is answered when nothing is left. */
void session_close(struct server *server, struct session *session, struct rpc_call *request);
/* Frees those that are closed and idle. Not from a client's callback. */
void sessions_sweep(struct server *server);

/* NULL without memory. */
struct job *job_new(struct server *server, struct session *session, struct rpc_call *request);
/* The same, for the open sandbox that the request names, whose params then no longer have that member. */
int job_for(struct server *server, struct rpc_call *request, struct job **job, struct error *error);
/* Leaves its request unanswered. */
void job_free(struct job *job);
static inline void job_freep(struct job **job) {
    job_free(*job);
}
#define AUTO_JOB AUTO(job_freep)

/* Makes a call of the control protocol. `finished` gets the job, also if the call cannot be sent. */
void job_call(struct job *job, const char *method, json_t *params, void (*finished)(void *job));
/* These answer the request and free the job. The last does so, and says so, only if the job was cancelled or
 * its call has failed. */
void job_answer(struct job *job, json_t *result);
void job_fail(struct job *job, enum rpc_failure failure, const char *message, json_t *data);
bool job_ends_badly(struct job *job, const struct client_call *call);
/* Its answer follows once its processes have ended. */
void job_cancel(struct job *job);
/* Pauses or resumes its output, as the client's reading allows. */
void job_pace(struct job *job);

rpc_function serve_open, serve_fork, serve_exec, serve_read_file, serve_write_file, serve_race;
