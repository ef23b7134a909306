/* Within the file server: its one FUSE session, and the state that the operations share. */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <linux/fuse.h>

#include "backend/microvm/files_nodes.h"
#include "init/file_tracker.h"
#include "proto/guest.h"

// clang-format off
#define LIBFUSE_FUNCTIONS(X) \
    X(session_mount) X(session_process_buf) X(session_destroy) X(opt_free_args) X(reply_err) X(reply_none) \
    X(reply_entry) X(reply_create) X(reply_attr) X(reply_readlink) X(reply_open) X(reply_write) X(reply_buf) \
    X(reply_statfs) X(reply_xattr) X(reply_lseek) X(add_direntry) X(add_direntry_plus)
// clang-format on

struct libfuse {
#define MEMBER(name) __typeof__(fuse_##name) *name;
    LIBFUSE_FUNCTIONS(MEMBER)
#undef MEMBER
    /* From 3.17 the headers wrap this one. Like the rest, it is loaded in the version FUSE_3.0. */
    struct fuse_session *(*session_new)(struct fuse_args *, const struct fuse_lowlevel_ops *, size_t, void *);
};

struct handle {
    int fd; /* a regular file or a directory; negative for a hollow one */
    struct node *node;
};

struct server {
    struct fuse_session *session;
    int replies; /* where those of libfuse arrive */
    struct link *link;
    struct file_tracker tracker;
    struct nodes nodes;
    struct roster handles;
    size_t max_handles, shared_handles;
    bool is_exclusive; /* only the guest makes and removes names in the writable places */
    /* Of the request that is being served. */
    struct node *node;
    int fd; /* that node, if wire_check() has it opened */
};

/* A process is one server. files_load() fills the first, and files_serve() the second. */
extern struct libfuse libfuse;
extern struct server server;
extern const struct fuse_lowlevel_ops file_operations;

/* Serves the directory `root` over a link on `socket`, from the loop's next step on. */
int files_serve(struct loop *loop, int socket, int root);
/* Serves a message of `header->len` bytes, which are at least a header. */
void files_handle(struct fuse_in_header *header);

enum wire_verdict {
    WIRE_PASS,
    WIRE_OPEN,           /* its node must be opened first */
    WIRE_OPEN_OR_HOLLOW, /* the same, but a hollow node has an answer too */
    WIRE_IGNORE
};

/* Judges a message of `header->len` bytes, which are at least a header. Returns a verdict, or the negative
 * errno to answer with. In a message that passes, every argument lies within its length, every string ends, a
 * name is one component other than "." and "..", and no reply that it asks for is over FILES_MAX_DATA.
 * FUSE_INIT loses the offers that would change the layout of later messages. */
int wire_check(struct fuse_in_header *header);
