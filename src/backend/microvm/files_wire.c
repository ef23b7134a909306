/* libfuse believes whatever a kernel sends, and the guest's is hostile. This stands before it. */
#include <limits.h>

#include "backend/microvm/files_service.h"

/* From Linux 5.2. libfuse reads older versions' messages by other layouts. */
#define OLDEST_MINOR 31
#define OFFERS                                                                                               \
    (FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO | \
     FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS | FUSE_HANDLE_KILLPRIV_V2)

/* What follows the header: a structure, and then strings: 'n' is a file's name, and 't' any other text. */
static const struct shape {
    const char *strings; /* NULL if the request is not served */
    size_t fixed;
    enum wire_verdict verdict;
} shapes[] = {
    [FUSE_INIT] = {"", offsetof(struct fuse_init_in, flags) + sizeof(uint32_t)},
    [FUSE_LOOKUP] = {"n", 0, WIRE_OPEN_OR_HOLLOW},
    [FUSE_FORGET] = {"", sizeof(struct fuse_forget_in)},
    [FUSE_BATCH_FORGET] = {"", sizeof(struct fuse_batch_forget_in)},
    [FUSE_GETATTR] = {"", sizeof(struct fuse_getattr_in), WIRE_OPEN_OR_HOLLOW},
    [FUSE_SETATTR] = {"", sizeof(struct fuse_setattr_in), WIRE_OPEN},
    [FUSE_ACCESS] = {"", sizeof(struct fuse_access_in), WIRE_OPEN_OR_HOLLOW},
    [FUSE_READLINK] = {"", 0, WIRE_OPEN},
    [FUSE_STATFS] = {"", 0, WIRE_OPEN},
    [FUSE_SYMLINK] = {"nt", 0, WIRE_OPEN},
    [FUSE_MKNOD] = {"n", sizeof(struct fuse_mknod_in), WIRE_OPEN},
    [FUSE_MKDIR] = {"n", sizeof(struct fuse_mkdir_in), WIRE_OPEN},
    [FUSE_UNLINK] = {"n", 0, WIRE_OPEN},
    [FUSE_RMDIR] = {"n", 0, WIRE_OPEN},
    [FUSE_RENAME] = {"nn", sizeof(struct fuse_rename_in), WIRE_OPEN},
    [FUSE_RENAME2] = {"nn", sizeof(struct fuse_rename2_in), WIRE_OPEN},
    [FUSE_LINK] = {"n", sizeof(struct fuse_link_in), WIRE_OPEN},
    [FUSE_CREATE] = {"n", sizeof(struct fuse_create_in), WIRE_OPEN},
    [FUSE_OPEN] = {"", sizeof(struct fuse_open_in), WIRE_OPEN},
    [FUSE_READ] = {"", sizeof(struct fuse_read_in)},
    [FUSE_WRITE] = {"", sizeof(struct fuse_write_in)},
    [FUSE_FSYNC] = {"", sizeof(struct fuse_fsync_in)},
    [FUSE_FALLOCATE] = {"", sizeof(struct fuse_fallocate_in)},
    [FUSE_LSEEK] = {"", sizeof(struct fuse_lseek_in)},
    [FUSE_COPY_FILE_RANGE] = {"", sizeof(struct fuse_copy_file_range_in)},
    [FUSE_RELEASE] = {"", sizeof(struct fuse_release_in)},
    [FUSE_OPENDIR] = {"", sizeof(struct fuse_open_in), WIRE_OPEN_OR_HOLLOW},
    [FUSE_READDIR] = {"", sizeof(struct fuse_read_in)},
    [FUSE_READDIRPLUS] = {"", sizeof(struct fuse_read_in)},
    [FUSE_FSYNCDIR] = {"", sizeof(struct fuse_fsync_in)},
    [FUSE_RELEASEDIR] = {"", sizeof(struct fuse_release_in)},
    [FUSE_SETXATTR] = {"t", FUSE_COMPAT_SETXATTR_IN_SIZE, WIRE_OPEN},
    [FUSE_GETXATTR] = {"t", sizeof(struct fuse_getxattr_in), WIRE_OPEN_OR_HOLLOW},
    [FUSE_LISTXATTR] = {"", sizeof(struct fuse_getxattr_in), WIRE_OPEN},
    [FUSE_REMOVEXATTR] = {"t", 0, WIRE_OPEN},
};

static int check_name(const char *name) {
    if (!*name || strchr(name, '/') || streq(name, ".") || streq(name, ".."))
        return -EINVAL;
    return strlen(name) > NAME_MAX ? -ENAMETOOLONG : 0;
}

static int check_init(struct fuse_init_in *init) {
    init->flags &= OFFERS;
    return init->major == FUSE_KERNEL_VERSION && init->minor >= OLDEST_MINOR ? 0 : -EPROTO;
}

/* `left` bytes follow the strings. */
static int check_sizes(uint32_t opcode, void *fixed, size_t left) {
    switch (opcode) {
    case FUSE_INIT:
        return check_init(fixed);
    case FUSE_BATCH_FORGET:
        return ((struct fuse_batch_forget_in *)fixed)->count * sizeof(struct fuse_forget_one) == left
                   ? 0
                   : -EINVAL;
    case FUSE_WRITE:
        return ((struct fuse_write_in *)fixed)->size == left ? 0 : -EINVAL;
    case FUSE_SETXATTR:
        return *(uint32_t *)fixed == left ? 0 : -EINVAL;
    case FUSE_READ:
    case FUSE_READDIR:
    case FUSE_READDIRPLUS:
        return ((struct fuse_read_in *)fixed)->size <= FILES_MAX_DATA && !left ? 0 : -EINVAL;
    case FUSE_GETXATTR:
    case FUSE_LISTXATTR:
        return ((struct fuse_getxattr_in *)fixed)->size <= FILES_MAX_DATA && !left ? 0 : -EINVAL;
    default:
        return left ? -EINVAL : 0;
    }
}

static int check_shape(struct fuse_in_header *header) {
    if (header->opcode >= COUNT(shapes) || !shapes[header->opcode].strings)
        return -ENOSYS;
    const struct shape *shape = &shapes[header->opcode];
    if (header->len - sizeof *header < shape->fixed)
        return -EINVAL;
    const char *next = (char *)(header + 1) + shape->fixed, *end = (char *)header + header->len;
    for (const char *kind = shape->strings; *kind; kind++) {
        const char *terminator = memchr(next, '\0', end - next);
        if (!terminator)
            return -EINVAL;
        if (*kind == 'n')
            TRY(check_name(next));
        next = terminator + 1;
    }
    return check_sizes(header->opcode, header + 1, end - next) ?: (int)shape->verdict;
}

int wire_check(struct fuse_in_header *header) {
    /* Requests are served one at a time, so there is never one to interrupt. */
    if (header->opcode == FUSE_INTERRUPT)
        return WIRE_IGNORE;
    int result = check_shape(header);
    bool wants_reply = header->opcode != FUSE_FORGET && header->opcode != FUSE_BATCH_FORGET;
    return result < 0 && !wants_reply ? WIRE_IGNORE : result;
}
