/* A background call is a hooked call that others run beside: one that its client marks so, or one whose shell
 * has left processes behind. Its supervisor syncs it, and answers on a socket in the state directory. */
#pragma once

#include "base/drain.h"
#include "sandbox/run.h"

/* A request is one packet: its kind, and for a sync the caller's conversation. The answer is one of JSON. */
enum background_request {
    BACKGROUND_DESCRIBE = 'd',
    BACKGROUND_SYNC = 's',
    BACKGROUND_STOP = 'x' /* there is no answer: the connection ends with the call */
};

struct background {
    /* The caller fills these in. */
    struct run *run;
    const char *conversation;
    int64_t idle;     /* how long what it leaves behind outlasts the conversation's last call */
    pid_t client_pid; /* it is stopped when that process ends; or 0 */

    char *name; /* of its socket; NULL until it is one */
    int directory;
    json_t *description;
    struct watch listener, timer, client, signals, idle_timer, kill_timer;
    struct fds waiting, stoppers; /* connections that wait for a sync, and for the end */
    struct drains drains;
    struct exec ended;
    uint64_t fingerprint; /* before the last sync */
    struct error trouble; /* why that did not land all; or empty */
    bool is_due, is_told, is_stopping;
};

/* For `after_step` of a marked call's command. */
void background_step(void *self);
/* Its first and last part, for a caller that syncs by itself. */
void background_begin(struct background *background);
void background_answer_waiting(struct background *background);
/* Whether the policy lets a call land before it has ended. */
bool background_may_stay(const struct policy *policy);
/* After a command that has left processes behind: lands what it has written. False if that cannot be done,
 * and they must end now. */
bool background_take_over(struct background *background);
/* Returns when those have ended, or have been stopped. */
void background_serve(struct background *background);
/* Once the call is finished. */
void background_close(struct background *background);

/* background_calls.c: the side of everybody else. */

#define BACKGROUND_SECTION "background-v1"

char *background_name(const char *workspace, const char *id);
/* Asks each background call of a workspace, or with NULL every one. Returns an array of the descriptions. */
json_t *background_ask_all(const struct state *state, const char *workspace, enum background_request request,
                           const char *conversation);
/* Returns once it has ended. */
int background_stop(const struct state *state, const char *id, struct error *error);

/* listening.c */

/* The TCP ports on which the processes in a /proc listen, sorted. */
json_t *listening_ports(int proc);
