/* libspecjail: runs untrusted commands in a sandbox whose changes are a transaction.
 * Build with `pkg-config --cflags --libs specjail`.
 *
 * Any thread may call any function, also on one handle at the same time, but nothing may overlap or follow
 * the call that releases a handle. The library starts no thread, installs no signal handler, and never prints
 * or exits.
 *
 * SPDX-License-Identifier: Apache-2.0 */
#ifndef SPECJAIL_H
#define SPECJAIL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct specjail_sandbox specjail_sandbox;
typedef struct specjail_result specjail_result;

/* What a function that takes a specjail_error returns. A later version may add negative values. */
enum {
    SPECJAIL_OK = 0,
    SPECJAIL_FAILED = -1,        /* anything that has no code of its own */
    SPECJAIL_INVALID = -2,       /* a bad argument or option */
    SPECJAIL_UNSUPPORTED = -3,   /* the caller set an option that this version does not know */
    SPECJAIL_NO_EXECUTABLE = -4, /* `specjail` was not found, or cannot be started */
    SPECJAIL_ENDED = -5,         /* the sandbox is gone; only specjail_close() is left to do */
    SPECJAIL_CONFLICT = -6,      /* not committed: the host has changed the same paths meanwhile */
    SPECJAIL_HELD = -7           /* not committed: the gate holds a change back */
};

/* Filled in by each call that is given one; NULL is accepted. The text can hold a file name that a command
 * chose, so escape it before it goes to a terminal. */
typedef struct specjail_error {
    int code;
    char text[1020]; /* empty with SPECJAIL_OK */
} specjail_error;

/* Each struct of options starts with its own size, and only ever grows at the end. Zero all of it, set `size`
 * to its sizeof, and fill in what you need: zero is always the default. Lists of strings end in NULL. */

typedef struct specjail_open_options {
    size_t size;
    const char *workspace;        /* default: the enclosing git work tree, else the current directory */
    const char *const *arguments; /* any options of `specjail open`, as {"--memory", "512M", NULL} */
    const char
        *executable; /* default: $SPECJAIL_BIN, else the one that came with the library, else on PATH */
} specjail_open_options;

/* Gets output as it comes, in the thread that called specjail_exec(). `stream` is 1 or 2. It may call the
 * library, and must return: with 0 to go on, or with anything else to kill the command. */
typedef int specjail_output_fn(void *context, int stream, const char *data, size_t size);

typedef struct specjail_exec_options {
    size_t size;
    const char *const *argv; /* either a program and its arguments, */
    const char *text;        /* or shell text */
    const char *cwd;         /* default: where the sandbox was opened */
    const char *const *env;  /* NAME=VALUE, on top of the sandbox's variables */
    const void *input;       /* all of its standard input; NULL for /dev/null */
    size_t input_size;
    specjail_output_fn *on_output;
    void *context;
    uint64_t timeout_ms; /* default: the sandbox's --timeout */
} specjail_exec_options;

typedef struct specjail_commit_options {
    size_t size;
    const char *const *paths; /* default: all changes */
    uint64_t flags;
} specjail_commit_options;

#define SPECJAIL_COMMIT_FORCE UINT64_C(1)           /* overwrite what has been edited meanwhile */
#define SPECJAIL_COMMIT_ALLOW_VIOLATION UINT64_C(2) /* although a violation's files are among them */

/* The version of the library that is loaded, as "0.1.0". */
const char *specjail_version(void);

/* Opens a sandbox, which ends with specjail_close() or with this process. `options` may be NULL. */
int specjail_open(const specjail_open_options *options, specjail_sandbox **sandbox, specjail_error *error);
/* Its name on the command line and in the audit log. The string lasts as long as the handle. */
const char *specjail_id(const specjail_sandbox *sandbox);
/* Ends its processes, drops what was not committed, and releases the handle. Accepts NULL. */
void specjail_close(specjail_sandbox *sandbox);

/* Below, `result` may be NULL. Otherwise it gets NULL, or something to pass to specjail_result_free(). */

/* Runs a command to its end. One that fails, times out or is denied is still SPECJAIL_OK: the result is its
 * report, with "outcome", "exit_code", "stdout", "stderr" and "events". A time-out ends only this command. If
 * the sandbox has been rolled back, "saved_checkpoint" names the files that it had. */
int specjail_exec(specjail_sandbox *sandbox, const specjail_exec_options *options, specjail_result **result,
                  specjail_error *error);
/* The result has "changes", each with a "path" and a "kind". */
int specjail_changes(specjail_sandbox *sandbox, specjail_result **result, specjail_error *error);
/* The result has the "patch" of these paths, or with NULL of all. */
int specjail_diff(specjail_sandbox *sandbox, const char *const *paths, specjail_result **result,
                  specjail_error *error);

/* Saves the files. The result has the checkpoint's "name", which is made up if `name` is NULL. */
int specjail_checkpoint(specjail_sandbox *sandbox, const char *name, specjail_result **result,
                        specjail_error *error);
/* Ends the processes, and restores a checkpoint; with NULL the last, or else the start. */
int specjail_rollback(specjail_sandbox *sandbox, const char *name, specjail_error *error);
/* Opens another sandbox that starts with this one's files. Either may be closed first. */
int specjail_fork(specjail_sandbox *sandbox, specjail_sandbox **fork, specjail_error *error);

/* Ends the processes, and applies the changes to the host, all or none. The sandbox stays open either way.
 * `options` may be NULL. The result has "changes", "disposition", "events" and the "id" for `specjail undo`,
 * and is also given with SPECJAIL_CONFLICT and SPECJAIL_HELD. */
int specjail_commit(specjail_sandbox *sandbox, const specjail_commit_options *options,
                    specjail_result **result, specjail_error *error);

/* A result is a tree, and `path` names a value in it, as "exit_code", "usage/wall_ms" or "changes/0/path".
 * What these return lasts as long as the result. */

/* A string's exact bytes, followed by a NUL; NULL if there is no such string. `size` may be NULL. */
const char *specjail_result_text(const specjail_result *result, const char *path, size_t *size);
/* A number without its fraction, 0 or 1 for a truth value, or the length of a list; else -1. */
int64_t specjail_result_number(const specjail_result *result, const char *path);
/* All of it as a line of JSON; NULL without memory. */
const char *specjail_result_json(const specjail_result *result);
/* Accepts NULL. */
void specjail_result_free(specjail_result *result);

#ifdef __cplusplus
}
#endif

#endif
