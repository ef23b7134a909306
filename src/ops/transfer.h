/* Reading, writing and listing the files of an open sandbox. A command does the work, so masks, links, limits
 * and the gate hold exactly as they do for any other, on every back end. It needs /bin/sh, and the tools of
 * either GNU or BusyBox. */
#pragma once

#include "base/helper.h"
#include "ops/captured.h"

#define TRANSFER_MAX_SIZE (64 * MIB)

enum transfer_kind {
    TRANSFER_READ,
    TRANSFER_WRITE,     /* the `input` has the contents, and missing directories are made */
    TRANSFER_LIST,      /* its output is for listing_parse() */
    TRANSFER_LIST_TREE, /* the same, with all that is below */
    /* These take the file from their input. If the path is a directory, it goes there under its `name`. */
    TRANSFER_PUT_FILE,
    TRANSFER_PUT_PROGRAM,
    TRANSFER_PUT_TREE, /* from a tar archive */
    TRANSFER_GET,      /* its output is an enum transfer_mark, and then the contents */
};

enum transfer_mark {
    MARK_FILE = 'f',
    MARK_PROGRAM = 'x',
    MARK_TREE = 'd', /* as a tar archive */
};

struct transfer {
    enum transfer_kind kind;
    const char *path; /* as a command would name it; "~" is the home */
    const char *name;
};

/* As captured_begin(). */
int transfer_begin(struct captured *captured, struct client *client, const struct transfer *transfer);

/* Once that has finished with a result: appends its output, or gives the command's errno and a message. */
int transfer_outcome(const struct captured *captured, const struct transfer *transfer,
                     struct buffer *contents, struct error *error);

/* The role "errno": from a command's standard error to one byte. */
helper_function transfer_errno_main;
