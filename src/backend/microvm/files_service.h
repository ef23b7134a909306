/* One FUSE session on one directory: the state that the operations share, and how they answer. */
#pragma once

#include "backend/microvm/files.h"
#include "backend/microvm/files_libfuse.h"
#include "backend/microvm/files_nodes.h"
#include "backend/microvm/files_wire.h"
#include "init/file_tracker.h"

#define SERVICE_MAX_HANDLES 65536

struct service {
    struct fuse_session *session;
    struct nodes nodes;
    struct roster handles;
    size_t max_handles;
    struct file_tracker tracker;
    int replies;
    int status;         /* of writing to `replies` */
    uint32_t also_want; /* while FUSE_INIT is answered */
    _Alignas(uint64_t) char data[FILES_MAX_DATA], listing[FILES_MAX_DATA];
};

/* `service` is zeroed, but for its tracker, and must stay where it is. service_close() is due in any case. */
int service_open(struct service *service, int root, int replies);
void service_close(struct service *service);
/* Serves a message of `header->len` bytes, which are at least a header. Fails only if it cannot reply. */
int service_handle(struct service *service, struct fuse_in_header *header);

/* The rest is for the operations. */

void add_name_operations(struct fuse_lowlevel_ops *operations);
void add_attribute_operations(struct fuse_lowlevel_ops *operations);
void add_handle_operations(struct fuse_lowlevel_ops *operations);

struct handle {
    int fd; /* a regular file or a directory; negative for a hollow one */
    struct node *node;
};

/* The descriptor of an open regular file, or -EBADF. */
int handle_file(const struct service *service, const struct fuse_file_info *info);

/* A request's node, opened. `fd` holds the failure, if any. */
struct target {
    struct service *service;
    struct node *node;
    int fd;
};

struct target target_open(fuse_req_t request, fuse_ino_t id);
void target_close(struct target *target);
#define TARGET AUTO(target_close) struct target

/* Looks a name up in a directory, which counts as the guest's, and fills in what to answer. */
int target_entry(const struct target *parent, const char *name, struct fuse_entry_param *entry);
/* How many seconds the guest may believe what it is told of a node, or of the names that a directory lacks.
 */
double node_patience(const struct node *node);

/* Answers with success, or with a negative errno. */
static inline void reply_status(fuse_req_t request, int result) {
    libfuse.reply_err(request, result < 0 ? -result : 0);
}

/* Answers with a negative errno and leaves the operation, if `call` gives one. */
#define OR_REPLY(request, call)                                                                              \
    do {                                                                                                     \
        int answer = (call);                                                                                 \
        if (answer < 0) {                                                                                    \
            reply_status(request, answer);                                                                   \
            return;                                                                                          \
        }                                                                                                    \
    } while (0)
