/* The server's side of JSON-RPC 2.0, for `serve`, `mcp` and the daemon of an open sandbox. It knows no method
 * and no transport: those come as a table, and as peers. Any number of calls may be under way, and are
 * answered in any order. */
#pragma once

#include "api/failure.h"
#include "base/error.h"
#include "base/json.h"

struct rpc_call;

/* One client. */
struct rpc_peer {
    /* `message` stays the caller's, and is NULL if there was no memory for it. `call` is the one that it
     * answers, or NULL. */
    void (*send)(struct rpc_peer *peer, json_t *message, struct rpc_call *call);
};

/* One call, until it has its answer. */
struct rpc_call {
    struct rpc *rpc;
    struct rpc_peer *peer; /* NULL once it has gone */
    json_t *id;            /* NULL for a notification, whose answer is dropped */
    const struct rpc_method *method;
    json_t *params; /* an object, which the method may change */
    bool is_waiting;

    /* The method fills these in. */
    json_t *result;           /* NULL stands for an empty object */
    enum rpc_failure failure; /* RPC_NONE stands for RPC_INVALID with -EINVAL, and else for RPC_FAILED */
    json_t *data;             /* as for rpc_fail(), if it returns a failure */
    void *job;                /* what it has under way; see FOR_JOBS */
    int fd;                   /* goes with the answer over a control socket, unless it is negative */
    bool output_follows;      /* as in specjail-open(1) */

    struct rpc_batch *batch;
    struct rpc_call *next;
};

/* A negative errno is answered as a failure, and 0 with the call's `result`. With RPC_TAKEN the method has
 * answered the call, or will. */
typedef int rpc_function(void *owner, struct rpc_call *call, struct error *error);
#define RPC_TAKEN 1

struct rpc_method {
    const char *name;
    rpc_function *function;
    const char *members; /* those that `params` may have, each followed by a space; NULL for any */
    bool is_urgent;      /* it adds no work, or ends some, so `max_calls` does not apply */
    unsigned flags;      /* the owner's, as is `data` */
    void *data;
};

struct rpc {
    /* The owner fills these in. */
    const struct rpc_method *methods;
    size_t method_count;
    void *owner;
    size_t max_calls;      /* 0 for any number */
    bool queues;           /* calls wait for rpc_dispatch() */
    bool omits_unknown_id; /* as MCP wants it, where JSON-RPC has null */

    struct rpc_call *calls; /* those not yet answered, the oldest first */
    size_t call_count;
};

/* Takes a request, or a batch that is not empty. */
void rpc_receive(struct rpc *rpc, struct rpc_peer *peer, const json_t *message);
/* Sends a failure for a call that is not in the list, and of which only `rpc`, `peer`, `id` and `batch`
 * count. `data` is as for rpc_fail(). */
void rpc_reject(const struct rpc_call *call, enum rpc_failure failure, const char *message, json_t *data);
/* A call without a method, for an answer that nobody has asked for, or with a NULL peer and id for work of
 * the server's own. It takes `id` over. */
struct rpc_call *rpc_add_call(struct rpc *rpc, struct rpc_peer *peer, json_t *id);

/* With `queues`: the oldest call that waits, or NULL. */
struct rpc_call *rpc_next_waiting(const struct rpc *rpc);
void rpc_dispatch(struct rpc_call *call);

/* For a method's last line. Takes `result` over; NULL counts as a failed allocation. */
int rpc_set_result(struct rpc_call *call, json_t *result, struct error *error);

/* These free the call, and take the JSON over. A NULL `result` counts as a failed allocation, and `data` may
 * be NULL, or an object with more to tell. */
void rpc_answer(struct rpc_call *call, json_t *result);
void rpc_fail(struct rpc_call *call, enum rpc_failure failure, const char *message, json_t *data);
/* Makes it a notification: it must still be answered, but nothing is sent, and its id is free again. */
void rpc_silence(struct rpc_call *call);
/* Takes `params` over. */
void rpc_notify(struct rpc_peer *peer, const char *method, json_t *params);

/* That peer's call of that id, or NULL. */
struct rpc_call *rpc_find(const struct rpc *rpc, const struct rpc_peer *peer, const json_t *id);
/* The job of this call, or of the first after it that has one; or NULL. */
void *rpc_job_from(const struct rpc_call *call);

/* Visits the calls' jobs, the oldest first. `type` has its call as the member `request`. */
#define FOR_JOBS(type, job, rpc)                                                                             \
    for (type *job = rpc_job_from((rpc)->calls); job; job = rpc_job_from(job->request->next))

/* For rpc_request.c. */
struct rpc_batch {
    json_t *responses;
    size_t holders;
};
void rpc_batch_release(struct rpc_peer *peer, struct rpc_batch *batch);
void rpc_return(struct rpc_call *call, int status, const struct error *error);
