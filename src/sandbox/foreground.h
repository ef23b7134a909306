/* Runs a sandbox's command as if it were this process's own: with its standard streams, its terminal and
 * the signals that it gets. */
#pragma once

#include "sandbox/sandbox.h"

/* Whom a Ctrl-C that ended the command has yet to reach. */
enum interrupt {
    INTERRUPT_NOBODY,
    INTERRUPT_US,
    INTERRUPT_OUR_JOB /* the terminal was raw, and signalled nobody */
};

struct foreground {
    const struct strings *argv;
    bool reads_input;
    bool passes_output;
    bool reports_output; /* else only the error output is captured, for a hint */
    struct capture *out, *err;
    bool needs_hints; /* error output is captured even on its way to /dev/null */
    bool may_linger;  /* what it leaves behind is not ended */
    int (*before_start)(void *owner, struct error *error); /* once the jail stands; may be NULL */
    void (*after_step)(void *owner); /* after each turn of the loop while it runs; may be NULL */
    void *owner;
    bool asks;             /* a person at the terminal answers for --on-refusal ask */
    const char *stop_mark; /* a file to make in `scratch` as soon as it is asked to end; may be NULL */
    int scratch;

    struct ending ending;
    bool interrupted; /* the user asked it to end */
    enum interrupt owed;
    bool ends_mid_line; /* what it passed to our standard error lacks a last newline */
    bool was_silent;
    int output_error;   /* why some output could not be delivered, or 0 */
    uint32_t lingering; /* the processes that it has left behind. If there are any, the sandbox goes on */
    struct fds left_outputs; /* to which those may still write */
};

/* Where the command runs: in a sandbox of this process, or in one that another process keeps. */
struct exec_ops {
    struct loop *loop;
    void *self;
    int (*start)(void *self, struct exec *exec, struct error *error);
    void (*step)(void *self);
    /* With a NULL exec, for all that must not run on while we are suspended. */
    void (*signal)(void *self, const struct exec *exec, int signal);
    void (*resize)(void *self, const struct exec *exec, struct window window);
    /* The exec has ended, or we have given up on it. True if what is left of its output may never come. */
    bool (*wind_down)(void *self, bool gave_up);
    void (*leave)(void *self);
    struct sandbox *asking; /* whose questions are put at the terminal, or NULL */
};

int foreground_exec(const struct exec_ops *ops, struct foreground *foreground, struct error *error);
/* Returns when the sandbox has ended and the output has been delivered. */
int foreground_run(struct sandbox *sandbox, struct foreground *foreground, struct error *error);
/* The last thing to do, as it may not return: a shell leaves a loop or script only if SIGINT kills its child.
 */
void foreground_pass_interrupt(enum interrupt owed);
