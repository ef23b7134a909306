/* The micro-VM's file server, given a guest's requests. It serves a temporary directory. */
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "backend/microvm/files.h"
#include "backend/microvm/files_service.h"
#include "confined.h"

#define MAX_REQUESTS 64
#define MAX_WORDS (sizeof(struct fuse_setattr_in) / 4)

int LLVMFuzzerInitialize(int *count, char ***arguments);

static int top, null;
static union {
    struct fuse_in_header header;
    char bytes[FILES_MAX_MESSAGE];
} message;

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    require(files_load(&(struct error){0}) == 0);
    top = confine_fuzzer();
    null = open_at(AT_FDCWD, "/dev/null", O_WRONLY);
    signal(SIGXFSZ, SIG_IGN);
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 * MIB, 4 * MIB}) == 0);
    return 0;
}

static void compose(uint32_t opcode, uint64_t node, const void *body, size_t size) {
    message.header = (struct fuse_in_header){sizeof message.header + size, opcode, .unique = 1, node};
    memcpy(message.bytes + sizeof message.header, body, size);
}

static void request(uint32_t opcode, uint64_t node, const void *body, size_t size) {
    compose(opcode, node, body, size);
    /* An exact copy, so that the sanitizer sees a read beyond its end. */
    AUTO_FREE struct fuse_in_header *copy = malloc(message.header.len);
    require(copy);
    memcpy(copy, &message, message.header.len);
    /* fallocate() can reserve space beyond the limit on a file's size. */
    if (opcode == FUSE_FALLOCATE && size >= sizeof(struct fuse_fallocate_in))
        ((struct fuse_fallocate_in *)(copy + 1))->length %= MIB;
    files_handle(copy);
}

/* Gives the input nodes 2 to 6, and handles 1 and 2, to start from. */
static void populate(int root) {
    require(mkdirat(root, "d", 0700) == 0 && write_new_file(root, "f", "text", 4) == 0 &&
            linkat(root, "f", root, "d/g", 0) == 0 && symlinkat("../canary", root, "l") == 0 &&
            symlinkat("..", root, "u") == 0 && mkfifoat(root, "p", 0600) == 0);
    request(FUSE_INIT, 0, &(struct fuse_init_in){7, 31, .flags = UINT32_MAX}, sizeof(struct fuse_init_in));
    for (const char *name = "dflup"; *name; name++)
        request(FUSE_LOOKUP, 1, (char[]){*name, '\0'}, 2);
    request(FUSE_OPENDIR, 2, &(struct fuse_open_in){O_RDONLY}, sizeof(struct fuse_open_in));
    request(FUSE_OPEN, 3, &(struct fuse_open_in){O_RDWR}, sizeof(struct fuse_open_in));
    require(server.handles.count == 2);
}

/* Random bytes seldom pass the checks. This spreads them out as small numbers and one-letter names, in the
 * first layout that does. */
static void request_tidily(uint32_t opcode, uint64_t node, const uint8_t *data, size_t size) {
    uint32_t words[MAX_WORDS + 1];
    for (size_t length = 0; length <= 4 * MAX_WORDS; length += 2) {
        size_t fixed = length & ~(size_t)7;
        for (size_t i = 0; i < COUNT(words); i++)
            words[i] = i + 2 < size ? data[i + 2] : 0;
        for (size_t i = 0; i < 2 && fixed + 2 * i < length; i++)
            memcpy((char *)words + fixed + 2 * i, (char[]){"dflupgxy"[i < size ? data[i] % 8 : 0], '\0'}, 2);
        compose(opcode, node, words, length);
        int verdict = wire_check(&message.header);
        if (verdict >= 0 && verdict != WIRE_IGNORE) {
            request(opcode, node, words, length);
            return;
        }
    }
}

static void leave_alone(void *node) {
}

/* A real server ends with its process. */
static void reset_server(void) {
    for (size_t i = 0; i < MIN(server.tracker.pinned, TRACKER_PINS); i++)
        fd_close(&server.tracker.pins[i].fd);
    libfuse.session_destroy(server.session);
    fd_close(&server.replies);
    link_free(server.link);
    tdestroy(server.nodes.names, free);
    tdestroy(server.nodes.by_file, leave_alone);
    FOR_EACH(slot, &server.handles) {
        if (slot->thing)
            fd_close(&((struct handle *)slot->thing)->fd);
        free(slot->thing);
    }
    FOR_EACH(slot, &server.nodes.by_id) {
        if (slot->thing)
            fd_close(&((struct node *)slot->thing)->fd);
        free(slot->thing);
    }
    free(server.handles.items);
    free(server.nodes.by_id.items);
    free(server.nodes.ranges.items);
    server = (struct server){0};
}

/* Each request is an opcode, a node and a length, of a byte each, and then its arguments. */
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(loop_free) struct loop loop = {0};
    AUTO_CLOSE int root = open_or_make_directory(top, "root", 0700);
    struct stat before, after;
    write_new_file(top, "canary", "text", 4);
    require(fstatat(top, "canary", &before, 0) == 0);
    require(files_serve(&loop, fd_dup(null), root) == 0);
    populate(root);
    for (size_t done = 0; size >= 3 && done < MAX_REQUESTS; done++) {
        const uint8_t *head = (const uint8_t *)data;
        size_t length = MIN(head[2], size - 3);
        if (head[0] & 64)
            request_tidily(head[0] % 64, head[1] % 8, head + 3, length = MIN(head[2] % 16, length));
        else
            request(head[0] % 64, head[1], data + 3, length);
        data += 3 + length;
        size -= 3 + length;
    }
    reset_server();
    require(fstatat(top, "canary", &after, 0) == 0 &&
            status_time(before.st_ctim) == status_time(after.st_ctim));
    require(tree_remove(top, "root") == 0);
    return 0;
}
