#include "lib/handle.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>

#include "base/fd.h"

struct connection {
    struct connection *next;
    struct loop loop;
    struct client *client;
};

struct specjail_sandbox {
    char id[64];
    pid_t owner;
    pthread_mutex_t lock, first_lock;
    struct connection first; /* the owner's connection */
    struct connection *idle;
};

static char own_path[PATH_MAX];

/* The loader's name for us may be relative to a directory that the program is about to leave. */
__attribute__((constructor)) static void find_self(void) {
    Dl_info self;
    int saved = errno;
    if (!dladdr(own_path, &self) || !realpath(self.dli_fname, own_path))
        *own_path = '\0';
    errno = saved;
}

/* Whether `name` in the first `length` bytes of `directory` is a program. `path` gets the two joined. */
static bool is_program(char *path, const char *directory, size_t length, const char *name) {
    struct stat status;
    return *directory == '/' &&
           snprintf(path, PATH_MAX, "%.*s/%s", (int)length, directory, name) < PATH_MAX &&
           stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* A copy of the library may lie where others can write, and what they put next to it is not ours. */
static bool is_companion(char *path, size_t length, const char *name) {
    struct stat library, program;
    return is_program(path, own_path, length, name) && stat(own_path, &library) == 0 &&
           lstat(path, &program) == 0 && S_ISREG(program.st_mode) && program.st_uid == library.st_uid;
}

/* Beside the library in a build directory, under the same prefix wherever that has been moved, or on PATH. */
static const char *find_executable(char path[PATH_MAX]) {
    const char *named = secure_getenv("SPECJAIL_BIN"), *slash = strrchr(own_path, '/') ?: own_path;
    size_t length = slash - own_path, tail = strlen("/" SPECJAIL_LIBDIR);
    bool in_libdir = length >= tail && after_prefix(slash - tail, "/" SPECJAIL_LIBDIR);
    if (named && *named)
        return named;
    if (is_companion(path, length, "specjail") ||
        (in_libdir && is_companion(path, length - tail, SPECJAIL_BINDIR "/specjail")))
        return path;
    for (const char *at = getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin"; *at; at += length + !!at[length])
        if (is_program(path, at, length = strcspn(at, ":"), "specjail"))
            return path;
    return NULL;
}

static void disconnect(struct connection *connection) {
    client_free(connection->client);
    loop_free(&connection->loop);
}

static void handle_free(specjail_sandbox **pointer) {
    specjail_sandbox *sandbox = *pointer;
    if (!sandbox)
        return;
    for (struct connection *connection; (connection = sandbox->idle); free(connection)) {
        sandbox->idle = connection->next;
        disconnect(connection);
    }
    disconnect(&sandbox->first);
    pthread_mutex_destroy(&sandbox->lock);
    pthread_mutex_destroy(&sandbox->first_lock);
    free(sandbox);
}

static specjail_sandbox *handle_new(void) {
    specjail_sandbox *sandbox = malloc(sizeof *sandbox);
    if (sandbox)
        *sandbox = (specjail_sandbox){"", getpid(), PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
    return sandbox;
}

static int await(struct client_call *call, struct error *error) {
    int result = client_wait(call);
    if (result == 0)
        return 0;
    *error = call->error;
    return result == -EPIPE || call->failure == RPC_INVALID ? result : -EIO;
}

static int take_id(specjail_sandbox *sandbox, const json_t *result, struct error *error) {
    snprintf(sandbox->id, sizeof sandbox->id, "%s", json_get_text(result, "id"));
    return *sandbox->id ? 0 : fail(error, -EBADMSG, "specjail did not name the sandbox");
}

int handle_open(const char *program, const struct strings *options, specjail_sandbox **result,
                struct error *error) {
    AUTO(handle_free) specjail_sandbox *sandbox = handle_new();
    AUTO(client_call_free) struct client_call opening = {0};
    char path[PATH_MAX];
    if (!sandbox)
        return out_of_memory(error);
    if (!(program = program ?: find_executable(path))) {
        error_set(error, 0,
                  "the specjail executable is neither with the library nor on PATH; set SPECJAIL_BIN");
        return -ENOEXEC;
    }
    int status = client_open(&sandbox->first.loop, program, options, &opening, &sandbox->first.client, error);
    if (status < 0)
        return status == -ENOENT || status == -EACCES || status == -ENOEXEC || status == -ENOTDIR ? -ENOEXEC
                                                                                                  : -EIO;
    if ((status = await(&opening, error)) == -EPIPE) {
        error_set(error, 0,
                  "%s ended without opening a sandbox; is it specjail " SPECJAIL_VERSION " or later?",
                  program);
        return -ENOEXEC;
    }
    TRY(status);
    if (json_integer_value(json_object_get(opening.result, "version")) != CONTROL_VERSION)
        return fail(error, -EPROTONOSUPPORT, "%s does not go with this library", program);
    TRY(take_id(sandbox, opening.result, error));
    *result = TAKE(sandbox);
    return 0;
}

int handle_fork(specjail_sandbox *origin, specjail_sandbox **result, struct error *error) {
    AUTO(handle_free) specjail_sandbox *fork = handle_new();
    AUTO_JSON json_t *params = json_pack("{sb}", "owned", true);
    AUTO(client_call_free) struct client_call call = {0};
    if (!fork || !params)
        return out_of_memory(error);
    TRY(handle_call(origin, "fork", params, &call, error) ?: take_id(fork, call.result, error));
    CHECK(client_adopt(&fork->first.loop, fd_take(&call.connection), &fork->first.client), error,
          "cannot talk to the fork");
    *result = TAKE(fork);
    return 0;
}

const char *specjail_id(const specjail_sandbox *sandbox) {
    return sandbox ? sandbox->id : NULL;
}

/* An idle connection, or a new one. That is asked for, since the socket's name depends on an environment that
 * the program may have changed. */
static int borrow(specjail_sandbox *sandbox, struct connection **result, struct error *error) {
    AUTO(client_call_free) struct client_call call = {0};
    pthread_mutex_lock(&sandbox->lock);
    if ((*result = sandbox->idle))
        sandbox->idle = (*result)->next;
    pthread_mutex_unlock(&sandbox->lock);
    if (*result)
        return 0;
    pthread_mutex_lock(&sandbox->first_lock);
    client_begin(sandbox->first.client, &call, "connect", NULL);
    int status = await(&call, error);
    pthread_mutex_unlock(&sandbox->first_lock);
    TRY(status);
    AUTO_FREE struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return out_of_memory(error);
    if ((status = client_adopt(&connection->loop, fd_take(&call.connection), &connection->client)) < 0) {
        disconnect(connection);
        return fail(error, status, "cannot talk to the sandbox");
    }
    *result = TAKE(connection);
    return 0;
}

int handle_call(specjail_sandbox *sandbox, const char *method, json_t *params, struct client_call *call,
                struct error *error) {
    struct connection *connection;
    if (!sandbox)
        return refuse(error, "the sandbox is NULL");
    /* Two processes on one connection would take each other's answers. */
    if (sandbox->owner != getpid())
        return refuse(error, "sandbox %s belongs to the process that opened it", sandbox->id);
    TRY(borrow(sandbox, &connection, error));
    client_begin(connection->client, call, method, params);
    int status = await(call, error);
    pthread_mutex_lock(&sandbox->lock);
    connection->next = sandbox->idle;
    sandbox->idle = connection;
    pthread_mutex_unlock(&sandbox->lock);
    return status;
}

/* Hanging up would end it too, but we would not know when, and a forked child may hold the connection. */
void handle_close(specjail_sandbox *sandbox) {
    struct error ignored;
    if (sandbox && sandbox->owner == getpid())
        client_ask(sandbox->first.client, "discard", NULL, NULL, &ignored);
    handle_free(&sandbox);
}
