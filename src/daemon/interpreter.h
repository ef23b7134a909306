/* The lasting Python interpreter of an open sandbox: an exec of interpreter.py, with a link on its standard
 * input and output. It runs one cell at a time. All that it sends is hostile, and is only kept, within
 * bounds.
 *
 * It belongs to the daemon, so that every client shares it and each cell passes the gate. */
#pragma once

#include "sandbox/sandbox.h"

#define INTERPRETER_PROGRAM "python3"

/* The frames that it sends, by their types. interpreter.py has the same numbers. */
enum cell_part {
    CELL_STDOUT,
    CELL_STDERR,
    CELL_VALUE,
    CELL_ERROR_NAME,
    CELL_ERROR_MESSAGE,
    CELL_TRACEBACK,
    CELL_IMAGE,
    CELL_DONE, /* u8 the exit status that a script would have had */
};
#define CELL_TEXTS CELL_IMAGE

/* One piece of code, and what comes of it. */
struct cell {
    const char *source; /* the caller's */
    struct capture texts[CELL_TEXTS];
    json_t *images; /* of Base64 */
    size_t image_bytes;
    bool lacks_images;
    unsigned interrupts;
    uint8_t status;
    bool is_done;
    bool follows_loss;     /* the variables of earlier cells had gone before it began */
    bool lost_interpreter; /* that has ended before the cell was done */
};

struct cell *cell_new(const char *source);
void cell_free(struct cell *cell);

/* A zeroed one is not running. */
struct interpreter {
    struct sandbox *sandbox; /* NULL unless it is running */
    struct exec exec;
    struct link *link; /* NULL until init has started it */
    struct watch broken, last_words;
    bool has_waited;           /* for those */
    struct capture complaints; /* of a Python that cannot run interpreter.py */
    struct cell *cell;         /* the one that runs, or NULL */
    uint32_t number;           /* of that cell */
    bool has_variables; /* a cell has run, and no later one has been told that its variables are gone */
};

/* Starts the interpreter if need be. It must have no cell, and the new one must stay until it is done or
 * interpreter_close() has been called. */
int interpreter_run(struct interpreter *interpreter, struct sandbox *sandbox, struct cell *cell,
                    struct error *error);
/* The handler of its link, and all that looks into what it sends. */
int interpreter_take_frame(void *owner, struct frame *frame);
/* As Ctrl-C would. */
void interpreter_interrupt(const struct interpreter *interpreter);
/* Whether it has ended, and all that it wrote has come. */
bool interpreter_has_ended(struct interpreter *interpreter);
/* After that. Whatever it has started is killed. */
void interpreter_close(struct interpreter *interpreter);
