/* How the host's programs are using a file, going by leases, locks and /proc. */
#pragma once

#include "changes/root_fds.h"

enum use {
    USE_NONE, /* it may be open for reading, or running: replacing it harms neither */
    USE_WRITING,
    USE_MAPPED, /* with MAP_SHARED */
    USE_LOCKED,
};

struct open_file {
    uint32_t tag; /* the caller's own */
    dev_t device;
    ino_t inode;
    enum use use;
    pid_t pid; /* 0 if no process that we may look at has it */
    char program[16];
};

struct open_files {
    struct open_file *items;
    size_t count;
};

/* Adds the regular file at a place, unless it is certain that nobody has it open. */
void open_files_add(struct open_files *files, struct spot spot, uint32_t tag);
/* Looks for them all among the processes' descriptors and mappings. It reorders the list. */
void open_files_attribute(struct open_files *files);

/* The quick part alone: whether a lease shows that some process has the file open for writing. */
bool is_open_for_writing(struct spot spot);

/* Adds the working directories of the processes that we may look at. */
void working_directories(struct strings *paths);

/* Whether a file server keeps this file, and so its locks and its times. */
bool is_on_file_server(int fd);
