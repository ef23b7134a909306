/* A sandbox's record of what the credential proxy has done for it, made from the proxy's notes. */
#pragma once

#include "net/monitor.h"

/* Further requests are only counted, and further pushes refused. */
#define REQUEST_LOG_MAX 2000

/* Writes down pushes that are about to pass, so that no kill can keep them out of the log. */
typedef int push_recorder(void *owner, json_t *pushes);

/* A zeroed one has no proxy. */
struct request_log {
    struct watch watch;
    int theirs; /* the end that goes to the proxy with each connection */
    struct loop *loop;
    struct net_listener listener;
    struct {
        struct logged_request {
            uint64_t id;
            char *method, *host, *path;
            uint32_t status; /* 0 until there is a response */
        } * items;
        size_t count;
    } requests;
    uint64_t omitted;
    json_t *pushes;    /* as in a report, by their ids; or NULL */
    json_t *announced; /* those of them that wait for NOTE_PUSH_READY; or NULL */
    bool has_lost_push;
    push_recorder *record;
    void *owner;
    /* Optional. It is told the HOST[:PORT] of each POST, and of each message that begins a turn on a
     * WebSocket. */
    void (*on_post)(void *owner, const char *host);
    void *post_owner;
};

/* `log` must stay where it is. */
int request_log_open(struct request_log *log, struct loop *loop, struct net_listener listener,
                     push_recorder *record, void *owner);
/* Takes in the last notes. The proxy can send no more of them, and so no more requests. */
void request_log_finish(struct request_log *log);
/* Takes in the notes that are waiting. */
void request_log_catch_up(struct request_log *log);

/* request_report.c */

/* Moves the requests and pushes so far to `*fields`, which it makes if need be. Those are members of a
 * report, and of a record in the audit log. */
void request_log_take(struct request_log *log, json_t **fields);
/* The same, but leaves the pushes that the server has yet to answer. The second tells if it would give any.
 */
void request_log_take_answered(struct request_log *log, json_t **fields);
bool request_log_has_pushes(const struct request_log *log);
void request_log_free(struct request_log *log);
