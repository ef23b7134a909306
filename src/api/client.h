/* A client of one long-lived sandbox (docs/api.md). It works in the caller's loop, and has no globals and
 * no signal handlers, and causes no SIGPIPE. One thread at a time may use a loop and its clients. It is part
 * of libspecjail, so it checks every allocation. */
#pragma once

#include "api/control.h"
#include "api/failure.h"

struct client;

/* One call. The caller zeroes it, fills in what it wants of the first part, and keeps it in place until
 * client_call_free(). No callback may free the client or step the loop; `finished` may free its call. */
struct client_call {
    void (*finished)(void *owner);
    /* For `exec`: each piece of stream 1 or 2. After a negative result that stream is closed. */
    int (*output)(void *owner, int stream, const char *data, size_t size);
    const char
        *input; /* for `exec`: all of its standard input, or NULL for /dev/null; must outlive the call */
    size_t input_size;
    /* More may follow: see client_resume_input(). `input_taken` says that all has been written, or that the
     * command takes no more. It must not free the call. */
    bool input_goes_on;
    void (*input_taken)(void *owner);
    void (*started)(void *owner); /* the streams have come */
    /* In place of those two: takes the frames that come before the RETURN, and with them the streams. */
    int (*frame)(void *owner, struct frame *frame);
    void *owner;

    bool is_done;             /* it has returned or failed, and its output has been delivered */
    json_t *result;           /* NULL after a failure */
    enum rpc_failure failure; /* RPC_CLOSED also if the connection broke */
    struct error error;       /* its message */
    bool is_from_older_build; /* the answer was not JSON-RPC */
    int connection;           /* a socket that came with the result, for client_adopt(); else negative */

    /* The client's own. */
    struct client *client;
    struct client_call *next;
    uint32_t id;
    bool has_started, has_returned, waits_for_end;
    size_t input_sent;
    struct client_stream {
        struct watch watch;
        struct client_call *call;
    } streams[3];
};

/* Starts `program open OPTIONS…` and owns the sandbox, which ends with the connection. It does not wait:
 * `opening` finishes with the result of `info`, or with the reason why there is no sandbox. The program is
 * searched on PATH, and has been reaped by the time that `opening` finishes. */
int client_open(struct loop *loop, const char *program, const struct strings *options,
                struct client_call *opening, struct client **client, struct error *error);
/* -ENOENT if no sandbox of that id is open. */
int client_connect(struct loop *loop, const char *id, struct client **client, struct error *error);
/* Takes a connected socket over, also on failure. */
int client_adopt(struct loop *loop, int socket, struct client **client);
/* For a socket that a daemon has been given as its owner's: `opening` is as for client_open(). */
void client_expect_greeting(struct client *client, struct client_call *opening);
/* Calls that are under way fail with RPC_CLOSED, without `finished`. The daemon kills their commands. */
void client_free(struct client *client);

/* `params` stays the caller's, and may be NULL. After a failure the call is done, without `finished`. */
int client_begin(struct client *client, struct client_call *call, const char *method, json_t *params);
/* Steps the loop until the call is done. Negative if it has failed. */
int client_wait(struct client_call *call);
/* Both at once. `result` may be NULL. */
int client_ask(struct client *client, const char *method, json_t *params, json_t **result,
               struct error *error);
/* If the report of an `exec` with these params is of a failure, adds what the daemon can explain of it to
 * its events. `output` is the command's error output, or else its other. It waits, as client_ask() does. */
void client_explain(struct client *client, json_t *params, json_t *report, const char *output, size_t size);
/* For one who cannot wait: the params of that `explain` call, or NULL if there is nothing to ask. */
json_t *client_question(json_t *params, const json_t *report, const char *output, size_t size);
/* Accepts one that never began. A command that still runs is killed. */
void client_call_free(struct client_call *call);

/* For the process group of an `exec`, or with `everyone` for all that runs in its sandbox. */
void client_signal(const struct client_call *call, int signal, bool everyone);
void client_resize(const struct client_call *call, struct window window);
/* After a change to `input` or `input_goes_on`. */
void client_resume_input(struct client_call *call);
/* From `started` on: hands over the call's end of a stream, which does not block. Negative if it has none. */
int client_take_stream(struct client_call *call, int stream);
/* For one who takes the streams itself: hands over output that a background process may still write to. */
void client_drain(struct client *client, int fd);
