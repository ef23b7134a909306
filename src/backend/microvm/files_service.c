#include "backend/microvm/files_service.h"

#include <sys/resource.h>
#include <sys/uio.h>

/* The host may change either kind of place below a running guest, but seldom a toolchain. */
#define READ_ONLY_SECONDS 60.0
#define WRITABLE_SECONDS 1.0

#define SPARE_DESCRIPTORS (TRACKER_PINS + 64)

struct target target_open(fuse_req_t request, fuse_ino_t id) {
    struct service *service = libfuse.req_userdata(request);
    struct node *node = roster_get(&service->nodes.by_id, id);
    return (struct target){service, node, node_open(&service->nodes, node)};
}

void target_close(struct target *target) {
    fd_close(&target->fd);
}

double node_patience(const struct node *node) {
    return node->mount.is_read_only ? READ_ONLY_SECONDS : WRITABLE_SECONDS;
}

int target_entry(const struct target *parent, const char *name, struct fuse_entry_param *entry) {
    struct node *node;
    struct stat status;
    TRY(parent->fd);
    TRY(node_look_up(&parent->service->nodes, parent->node, parent->fd, name, &node, &status));
    *entry = (struct fuse_entry_param){.ino = node->id,
                                       .attr = status,
                                       .attr_timeout = node_patience(node),
                                       .entry_timeout = node_patience(parent->node)};
    return 0;
}

static ssize_t send_reply(int fd, struct iovec *parts, int count, void *owner) {
    struct service *service = owner;
    if (service->also_want && count == 2 && parts[1].iov_len == sizeof(struct fuse_init_out))
        ((struct fuse_init_out *)parts[1].iov_base)->flags |= service->also_want;
    /* One write wakes the reader once. What a full pipe leaves over follows. */
    ssize_t total = 0, sent = TEMP_FAILURE_RETRY(writev(service->replies, parts, count));
    if (sent < 0)
        service->status = last_error();
    for (struct iovec *part = parts; part < parts + count; part++) {
        size_t done = MIN((size_t)MAX(sent - total, 0), part->iov_len);
        if (done < part->iov_len && !service->status)
            service->status =
                write_all(service->replies, (char *)part->iov_base + done, part->iov_len - done);
        total += (ssize_t)part->iov_len;
    }
    return total;
}

/* libfuse insists on having this, but gets every message from service_handle(). */
static ssize_t never_read(int fd, void *data, size_t size, void *owner) {
    return 0;
}

/* No locks are asked for, so the guest's kernel keeps them. Nor is its write-back cache: what a write() has
 * written is on the host. */
static void negotiate(void *owner, struct fuse_conn_info *connection) {
    connection->max_write = FILES_MAX_DATA;
    connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
    connection->time_gran = 1;
}

/* A handle takes up to two descriptors. Lookups must never lack one: the guest's kernel detaches the mounts
 * below a name that it fails to find again. */
static size_t count_handles(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return SERVICE_MAX_HANDLES;
    return MIN(SERVICE_MAX_HANDLES, (limit.rlim_cur - MIN(SPARE_DESCRIPTORS, limit.rlim_cur / 2)) / 2);
}

int service_open(struct service *service, int root, int replies) {
    static const struct fuse_custom_io io = {.writev = send_reply, .read = never_read};
    struct fuse_lowlevel_ops operations = {.init = negotiate};
    struct fuse_args arguments = FUSE_ARGS_INIT(1, (char *[]){"specjail"});
    add_name_operations(&operations);
    add_attribute_operations(&operations);
    add_handle_operations(&operations);
    service->replies = replies;
    service->max_handles = count_handles();
    TRY(nodes_open(&service->nodes, root));
    service->session = libfuse.session_new(&arguments, &operations, sizeof operations, service);
    libfuse.opt_free_args(&arguments);
    if (!service->session)
        return -ENOMEM;
    AUTO_CLOSE int own = fd_dup(replies);
    TRY(own);
    TRY(libfuse.session_custom_io(service->session, &io, own));
    fd_take(&own);
    return 0;
}

void service_close(struct service *service) {
    if (service->session)
        libfuse.session_destroy(TAKE(service->session));
    FOR_EACH(slot, &service->handles) {
        if (slot->thing)
            fd_close(&((struct handle *)slot->thing)->fd);
        free(slot->thing);
    }
    free(TAKE(service->handles.items));
    nodes_free(&service->nodes);
}

int service_handle(struct service *service, struct fuse_in_header *header) {
    int verdict = wire_check(header);
    if (verdict < 0) {
        struct fuse_out_header reply = {sizeof reply, verdict, header->unique};
        return write_all(service->replies, &reply, sizeof reply);
    }
    if (verdict == WIRE_IGNORE)
        return 0;
    /* The host clears setuid bits itself. Unless the guest is told so, which libfuse 3.14 cannot do, it asks
     * for a file's capabilities before every write. */
    service->also_want = header->opcode == FUSE_INIT
                             ? ((struct fuse_init_in *)(header + 1))->flags & FUSE_HANDLE_KILLPRIV_V2
                             : 0;
    libfuse.session_process_buf(service->session, &(struct fuse_buf){.size = header->len, .mem = header});
    return service->status;
}
