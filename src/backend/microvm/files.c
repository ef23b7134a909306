#include "backend/microvm/files.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "backend/microvm/files_service.h"
#include "base/process.h"
#include "base/socket.h"
#include "jail/confine.h"
#include "jail/seccomp.h"

#define PIPE_SIZE (256 * 1024)

struct ends {
    int requests, replies, file_events;
};

/* Both ends are the same program, so this needs no encoding. */
struct greeting {
    int result;
    struct error error;
};

struct server {
    struct service service;
    struct loop loop;
    struct watch requests;
    int status; /* 1 once the requests have ended */
    union {
        struct fuse_in_header header;
        char bytes[FILES_MAX_MESSAGE];
    } message;
};

static void ends_close(struct ends *ends) {
    fd_close(&ends->requests);
    fd_close(&ends->replies);
    fd_close(&ends->file_events);
}

static int serve_one(struct server *server) {
    struct fuse_in_header *header = &server->message.header;
    ssize_t size = read_full(server->requests.fd, header, sizeof *header);
    if (size == 0)
        return 1;
    if (size != sizeof *header || header->len < sizeof *header || header->len > sizeof server->message)
        return -EBADMSG;
    size_t rest = header->len - sizeof *header;
    if (read_full(server->requests.fd, server->message.bytes + sizeof *header, rest) != (ssize_t)rest)
        return -EBADMSG;
    return service_handle(&server->service, header);
}

static void on_request(void *owner) {
    struct server *server = owner;
    server->status = serve_one(server);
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
            CHECK(confinement_allow(&own, rule->path, rule->access), error,
                  "cannot list the file server's Landlock rules");
    /* Unlike init it stays dumpable, or the watchdog could not count the deleted files that it holds open. No
     * command runs beside it, and the others in the jail may not trace. */
    struct filter filter;
    TRY(confine_limits(&own, error));
    TRY(confine_no_new_privs(error));
    TRY(confine_files(&own, &(int){0}, error));
    TRY(confine_capabilities(KEEP_NO_CAPABILITY, error));
    TRY(confine_setuid_files(&own, error));
    CHECK(filter_compile(&filter, FILTER_FILE_SERVER, false, getuid()), error,
          "cannot compile the seccomp filter");
    CHECK(filter_load(&filter), error, "cannot load the seccomp filter");
    return 0;
}

static int prepare(struct server *server, const struct confinement *confinement, const struct ends *ends,
                   struct error *error) {
    prctl(PR_SET_NAME, "specjail-fuse");
    /* The guest has applied its own mask, and sends its own signal for EFBIG. */
    umask(0);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    /* It holds the open files of all the guest's processes. */
    fd_set_limit(FD_LIMIT_MOST);
    AUTO_CLOSE int root = open_at(AT_FDCWD, "/", O_PATH | O_DIRECTORY);
    server->requests = (struct watch){ends->requests, POLLIN, .ready = on_request, .owner = server};
    CHECK(MIN(root, 0)
              ?: tracker_start_apart(&server->service.tracker, &server->loop, ends->file_events)
              ?: loop_add(&server->loop, &server->requests)
              ?: service_open(&server->service, root, ends->replies),
          error, "cannot start a FUSE session");
    return confine(confinement, error);
}

static _Noreturn void run_server(const struct confinement *confinement, const struct ends *ends) {
    struct server *server = calloc(1, sizeof *server);
    struct greeting greeting = {0};
    greeting.result =
        server ? prepare(server, confinement, ends, &greeting.error) : out_of_memory(&greeting.error);
    if (write_all(ends->replies, &greeting, sizeof greeting) < 0 || greeting.result < 0)
        _exit(EXIT_FAILURE);
    while (!server->status)
        if (loop_step(&server->loop) < 0)
            _exit(EXIT_FAILURE);
    _exit(server->status < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

static int make_pipe(int *out, int *in) {
    int ends[2];
    TRY(sys(pipe2(ends, O_CLOEXEC)));
    BEST_EFFORT(fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE));
    *out = ends[0];
    *in = ends[1];
    return 0;
}

static int connect_ends(struct ends *ours, struct ends *theirs) {
    TRY(make_pipe(&theirs->requests, &ours->requests));
    TRY(make_pipe(&ours->replies, &theirs->replies));
    return socket_pair(SOCK_SEQPACKET, &ours->file_events, &theirs->file_events);
}

int files_start(const struct confinement *confinement, struct file_server *server, struct error *error) {
    AUTO(ends_close) struct ends ours = {-1, -1, -1};
    AUTO(ends_close) struct ends theirs = {-1, -1, -1};
    struct greeting greeting;
    CHECK(connect_ends(&ours, &theirs), error, "cannot make pipes to the file server");
    /* A fork, since neither our executable nor libfuse need be in the jail. Pid 1 has nothing of the
     * supervisor's. */
    pid_t pid = helper_fork((int[]){theirs.requests, theirs.replies, theirs.file_events}, 3);
    CHECK(pid, error, "cannot start the file server");
    if (pid == 0)
        run_server(confinement, &theirs);
    ends_close(&theirs);
    if (read_full(ours.replies, &greeting, sizeof greeting) != sizeof greeting)
        greeting.result = refuse(&greeting.error, "it died");
    if (greeting.result < 0) {
        process_end(&pid);
        *error = greeting.error;
        error_prefix(error, "cannot start the file server");
        return greeting.result;
    }
    *server = (struct file_server){pid, fd_take(&ours.requests), fd_take(&ours.replies),
                                   fd_take(&ours.file_events)};
    return 0;
}
