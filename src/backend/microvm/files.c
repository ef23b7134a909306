#include "backend/microvm/files.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#include "backend/microvm/files_service.h"
#include "base/library.h"
#include "base/process.h"
#include "base/socket.h"
#include "jail/confine.h"
#include "jail/seccomp.h"

/* The one whose structures these headers describe. */
#if FUSE_MINOR_VERSION >= 17
#define SONAME "libfuse3.so.4"
#define PACKAGE "libfuse3-4"
#else
#define SONAME "libfuse3.so.3"
#define PACKAGE "libfuse3-3"
#endif

#define MAX_HANDLES 65536
#define SPARE_DESCRIPTORS (TRACKER_PINS + 64)

struct libfuse libfuse;
struct server server;

#ifdef BUNDLED
/* From 3.17 this is a macro, which has no address. */
static struct fuse_session *new_session(struct fuse_args *arguments,
                                        const struct fuse_lowlevel_ops *operations, size_t size,
                                        void *owner) {
    return fuse_session_new(arguments, operations, size, owner);
}
#define NEW_SESSION LIBRARY_SYMBOL(struct libfuse, session_new, new_session)
#else
#define NEW_SESSION SYMBOL(session_new)
#endif
#define SYMBOL(name) LIBRARY_SYMBOL(struct libfuse, name, fuse_##name, "FUSE_3.0")

int files_load(struct error *error) {
    static const struct symbol symbols[] = {LIBFUSE_FUNCTIONS(SYMBOL) SYMBOL(session_custom_io) NEW_SESSION};
    return library_load(SONAME,
                        "serves the micro-VM's files (install " PACKAGE " or fuse3-libs, 3.14 or later)",
                        symbols, COUNT(symbols), &libfuse, error);
}

static ssize_t send_reply(int fd, struct iovec *parts, int count, void *unused) {
    static struct buffer reply;
    if (server.also_want && count == 2 && parts[1].iov_len == sizeof(struct fuse_init_out))
        ((struct fuse_init_out *)parts[1].iov_base)->flags |= server.also_want;
    buffer_truncate(&reply, 0);
    for (int i = 0; i < count; i++)
        buffer_add(&reply, parts[i].iov_base, parts[i].iov_len);
    /* The guest would wait for ever. */
    if (link_send(server.link, (enum frame_type)GUEST_FILES, 0, &reply, NULL) < 0)
        _exit(EXIT_FAILURE);
    return (ssize_t)reply.size;
}

/* libfuse insists on having this, but gets every message from files_handle(). */
static ssize_t never_read(int fd, void *data, size_t size, void *owner) {
    return 0;
}

void files_handle(struct fuse_in_header *header) {
    int verdict = wire_check(header);
    bool opens = verdict == WIRE_OPEN || verdict == WIRE_OPEN_OR_HOLLOW;
    server.node = roster_get(&server.nodes.by_id, header->nodeid);
    AUTO_CLOSE int fd = server.fd = opens ? node_open(&server.nodes, server.node) : -EBADF;
    if (opens && fd < 0 && !(verdict == WIRE_OPEN_OR_HOLLOW && server.node && server.node->mount.is_hollow))
        verdict = fd;
    /* The host clears setuid bits itself. Unless the guest is told so, which libfuse 3.14 cannot do, it asks
     * for a file's capabilities before every write. */
    bool is_init = verdict == WIRE_PASS && header->opcode == FUSE_INIT;
    server.also_want = is_init ? ((struct fuse_init_in *)(header + 1))->flags & FUSE_HANDLE_KILLPRIV_V2 : 0;
    struct fuse_out_header refusal = {sizeof refusal, verdict, header->unique};
    if (verdict < 0)
        send_reply(-1, &(struct iovec){&refusal, sizeof refusal}, 1, NULL);
    else if (verdict != WIRE_IGNORE)
        libfuse.session_process_buf(server.session, &(struct fuse_buf){.size = header->len, .mem = header});
}

static int take_request(void *unused, struct frame *frame) {
    static union {
        struct fuse_in_header header;
        char bytes[FILES_MAX_MESSAGE];
    } request;
    size_t size = frame->payload.left;
    if (size < sizeof request.header || size > sizeof request)
        return -EBADMSG;
    memcpy(&request, frame->payload.data, size);
    if (request.header.len != size)
        return -EBADMSG;
    files_handle(&request.header);
    return 0;
}

int files_serve(struct loop *loop, int socket, int root) {
    static const struct fuse_custom_io io = {.writev = send_reply, .read = never_read};
    struct fuse_args arguments = FUSE_ARGS_INIT(1, (char *[]){"specjail"});
    /* A handle takes up to two descriptors. Lookups must never lack one: the guest's kernel detaches the
     * mounts below a name that it fails to find again. */
    server.max_handles = MIN(MAX_HANDLES, (fd_limit() - MIN(SPARE_DESCRIPTORS, fd_limit() / 2)) / 2);
    TRY(link_new(loop, &(struct link_options){socket, socket, .is_init = true, take_request}, &server.link));
    tracker_start(&server.tracker, loop, server.link);
    TRY(nodes_open(&server.nodes, root));
    server.session = xcheck(libfuse.session_new(&arguments, &file_operations, sizeof file_operations, NULL));
    libfuse.opt_free_args(&arguments);
    return libfuse.session_custom_io(server.session, &io, fd_dup(socket));
}

static bool is_served(const char *path) {
    return !streq(path, "/proc") && !streq(path, "/sys") && !streq(path, "/dev") && !streq(path, "/dev/shm");
}

/* As a command, less the places that it does not serve. */
static int confine(const struct confinement *commands, struct error *error) {
    AUTO(confinement_free)
    struct confinement own = {.writes_through = commands->writes_through,
                              .max_file_size = commands->max_file_size};
    FOR_EACH(rule, &commands->rules)
        if (is_served(rule->path))
            *LIST_ADD(&own.rules) = (struct access_rule){xstrdup(rule->path), rule->access};
    /* Unlike init it stays dumpable, or the watchdog could not count the deleted files that it holds open. No
     * command runs beside it, and the others in the jail may not trace. */
    struct filter filter;
    TRY(confine_limits(&own, error));
    TRY(confine_no_new_privs(error));
    TRY(confine_files(&own, &(int){0}, error));
    TRY(confine_capabilities(KEEP_NO_CAPABILITY, commands->acts_as_root, error));
    TRY(confine_setuid_files(&own, error));
    CHECK(filter_compile(&filter, FILTER_FILE_SERVER, false, getuid()), error,
          "cannot compile the seccomp filter");
    CHECK(filter_load(&filter), error, "cannot load the seccomp filter");
    return 0;
}

static int prepare(struct loop *loop, int socket, const struct confinement *confinement,
                   struct error *error) {
    prctl(PR_SET_NAME, "specjail-fuse");
    /* The guest has applied its own mask, and sends its own signal for EFBIG. */
    umask(0);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    AUTO_CLOSE int root = open_at(AT_FDCWD, "/", O_PATH | O_DIRECTORY);
    CHECK(root < 0 ? root : files_serve(loop, socket, root), error, "cannot start a FUSE session");
    return confine(confinement, error);
}

/* Before its first frame it writes a struct error, whose text is empty if all is well. */
static _Noreturn void run_server(int socket, const struct confinement *confinement) {
    struct loop loop = {0};
    struct error error = {0};
    int result = prepare(&loop, socket, confinement, &error);
    if (write_all(socket, result < 0 ? &error : &(struct error){""}, sizeof error) < 0)
        _exit(EXIT_FAILURE);
    while (!result)
        result = loop_step(&loop) ?: link_status(server.link);
    _exit(EXIT_FAILURE);
}

int files_start(const struct confinement *confinement, bool is_in_group, struct error *error) {
    AUTO_CLOSE int ours = -1, theirs = -1;
    CHECK(socket_pair(SOCK_STREAM, &ours, &theirs), error, "cannot make a link to the file server");
    /* A fork, since neither our executable nor libfuse need be in the jail. Pid 1 has nothing of the
     * supervisor's. */
    pid_t pid = helper_fork(&theirs, 1);
    CHECK(pid, error, "cannot start the file server");
    if (pid == 0) {
        server.is_exclusive = !(is_in_group || confinement->writes_through || confinement->is_open ||
                                confinement->follows_host);
        run_server(theirs, confinement);
    }
    fd_close(&theirs);
    if (read_full(ours, error, sizeof *error) != sizeof *error)
        error_set(error, 0, "it died");
    if (!*error->text)
        return fd_take(&ours);
    error_prefix(error, "cannot start the file server");
    return -EIO;
}
