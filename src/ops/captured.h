/* One `exec` in an open sandbox, with its output captured into the report. It runs in the client's loop. */
#pragma once

#include "api/client.h"
#include "api/transcript.h"

/* The caller zeroes it, fills in the first part, and keeps it in place until captured_free(). */
struct captured {
    struct buffer input;
    bool has_input; /* an empty `input` is then an empty pipe, and not /dev/null */
    bool explains;  /* a failure gets the hints that it would get from `run` */
    size_t limit;   /* for stdout; 0 for the report's usual cap */
    /* May be NULL. Sees all of stream 1 and 2, in pieces that cut no UTF-8 character in two. */
    void (*output)(void *owner, int stream, const char *data, size_t size);
    void (*finished)(void *owner); /* may free it */
    /* As in struct client_call. More input is added by captured_feed(). */
    bool input_goes_on;
    void (*input_taken)(void *owner);
    void (*started)(void *owner);
    void *owner;

    struct client_call call; /* has the failure, if its `result` is NULL */
    struct client *client;
    json_t *params;
    struct client_call explanation;
    struct transcript transcript;
    struct buffer unfinished[2]; /* the start of a character */
};

/* `params` are those of the control protocol's `exec`. After a failure `finished` is not called. */
int captured_begin(struct captured *captured, struct client *client, json_t *params);
/* While stream 1 or 2 is paused it is not read, so the command soon waits. What is left at its end is read
 * all the same. */
void captured_pause(struct captured *captured, int stream, bool paused);
bool captured_takes_input(const struct captured *captured);
int captured_feed(struct captured *captured, const struct buffer *data, bool is_last);
/* Kills its process group. `finished` still follows. */
void captured_kill(struct captured *captured);
/* The whole report, once it has finished with a result. A new reference, or NULL without memory. */
json_t *captured_report(const struct captured *captured);
/* A command that still runs is killed. */
void captured_free(struct captured *captured);
