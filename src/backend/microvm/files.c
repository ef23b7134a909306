#include "backend/microvm/files.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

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
    static const struct symbol symbols[] = {LIBFUSE_FUNCTIONS(SYMBOL) NEW_SESSION};
    return library_load(SONAME,
                        "serves the micro-VM's files (install " PACKAGE " or fuse3-libs, 3.14 or later)",
                        symbols, COUNT(symbols), &libfuse, error);
}

/* The guest would wait for ever for a reply that is lost. */
static void send_reply(const void *reply, size_t size) {
    if (link_send_bytes(server.link, (enum frame_type)GUEST_FILES, 0, reply, size) < 0)
        _exit(EXIT_FAILURE);
}

/* Passes on what libfuse has written, which is at most one reply. */
static void forward_reply(uint32_t also_want) {
    static union {
        struct {
            struct fuse_out_header header;
            struct fuse_init_out init;
        };
        char bytes[FILES_MAX_MESSAGE];
    } reply;
    int size = sys(read(server.replies, &reply, sizeof reply));
    if (size == -EAGAIN)
        return;
    if (size < (int)sizeof reply.header || reply.header.len != (uint32_t)size)
        _exit(EXIT_FAILURE);
    if (size == sizeof reply.header + sizeof reply.init)
        reply.init.flags |= also_want;
    send_reply(&reply, size);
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
    uint32_t also_want = is_init ? ((struct fuse_init_in *)(header + 1))->flags & FUSE_HANDLE_KILLPRIV_V2 : 0;
    struct fuse_out_header refusal = {sizeof refusal, verdict, header->unique};
    if (verdict < 0) {
        send_reply(&refusal, sizeof refusal);
    } else if (verdict != WIRE_IGNORE) {
        libfuse.session_process_buf(server.session, &(struct fuse_buf){.size = header->len, .mem = header});
        forward_reply(also_want);
    }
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
    struct fuse_args arguments = FUSE_ARGS_INIT(1, (char *[]){"specjail"});
    /* A handle takes up to two descriptors. Lookups must never lack one: the guest's kernel detaches the
     * mounts below a name that it fails to find again. */
    server.max_handles = MIN(MAX_HANDLES, (fd_limit() - MIN(SPARE_DESCRIPTORS, fd_limit() / 2)) / 2);
    TRY(link_new(loop, &(struct link_options){socket, socket, .is_init = true, take_request}, &server.link));
    tracker_start(&server.tracker, loop, server.link);
    TRY(nodes_open(&server.nodes, root));
    server.session = xcheck(libfuse.session_new(&arguments, &file_operations, sizeof file_operations, NULL));
    libfuse.opt_free_args(&arguments);
    /* libfuse takes this socket for /dev/fuse, and only writes to it: every request comes through
     * files_handle(). fuse_session_custom_io() would save a copy, but from 3.18.3 it is left out of the
     * library. */
    int device;
    char name[32];
    TRY(socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &server.replies, &device));
    TRY(sys(setsockopt(device, SOL_SOCKET, SO_SNDBUF, &(int){2 * FILES_MAX_MESSAGE}, sizeof(int))));
    snprintf(name, sizeof name, "/dev/fd/%d", device);
    return libfuse.session_mount(server.session, name) ? -EIO : 0;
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
