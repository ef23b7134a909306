/* A fork's daemon is a copy of this process, so that no policy is read again. It keeps what was parsed, and
 * starts over with all else. */
#include "daemon/daemon.h"

#include "base/process.h"
#include "base/socket.h"
#include "sandbox/audit.h"

/* What the parent prepares. */
struct fork_args {
    struct sandbox_group group;
    uint64_t free_bytes;
    bool has_files; /* else it begins at the start */
    int git_index;
    int socket; /* its first connection, as for daemon_run() */
};

/* The scratch directory goes too, unless it has been given away. */
static void fork_args_free(struct fork_args *args) {
    group_destroy(&args->group);
    fd_close(&args->git_index);
    fd_close(&args->socket);
}

static int build(struct daemon *daemon, struct fork_args *args, struct error *error) {
    struct run *run = &daemon->run;
    const struct run_request *request = &run->request;
    struct sandbox *sandbox = &run->sandbox;
    struct backend_inputs backend = {request->policy, request->places, &run->group, NULL, &run->layout, true};
    struct sandbox_inputs inputs = run_sandbox_inputs(run);
    TRY(backend_open(&run->backend, request->policy->sandbox, &backend, error));
    if (!args->has_files)
        return sandbox_open(sandbox, &inputs, error);
    TRY(checkpoints_open_fork(&daemon->checkpoints, sandbox, &inputs, error));
    sandbox->free_bytes = args->free_bytes;
    fd_close(&sandbox->git_index);
    sandbox->git_index = fd_take(&args->git_index);
    return 0;
}

static int leave_parent(const struct fork_args *args, const struct run *run) {
    const struct state *state = run->request.state;
    const struct scratch *scratch = &args->group.scratch;
    int keep[] = {scratch->base,
                  scratch->fd,
                  scratch->marker,
                  args->git_index,
                  args->socket,
                  state->path ? state->fd : -1,
                  run_image(run) ? run->image.lock : -1};
    return sys(setsid()) < 0 ? last_error() : fd_close_others(keep, COUNT(keep));
}

static _Noreturn void run_daemon(const struct daemon *parent, struct fork_args *args) {
    const struct run *old = &parent->run;
    struct error error = {"cannot leave the parent's session and descriptors"};
    struct daemon daemon = {
        .run = {old->request, old->layout, old->image, .group = args->group, .patch.limit = old->patch.limit,
                .result = {old->result.argv, old->result.settings,
                           .judgement.sandbox = old->request.policy->sandbox}},
        .idle_timeout = parent->idle_timeout,
        .interpreter.has_variables = parent->interpreter.has_variables,
    };
    /* The host's ports are taken. */
    struct policy policy = *old->request.policy;
    policy.network.published = (struct ports){0};
    policy.network.forwards = (struct forwards){0};
    daemon.run.request.policy = &policy;
    keep_user_namespace();
    memcpy(daemon.parent, old->group.scratch.id, sizeof daemon.parent);
    int result = leave_parent(args, old) ?: build(&daemon, args, &error);
    fd_close(&args->git_index);
    daemon_run(&daemon, args->socket, result ?: audit_unmask(&daemon.run, &error), &error);
    _exit(EXIT_SUCCESS);
}

/* The lock on it stays with the fork's descriptor. */
static void let_go(struct scratch *scratch) {
    fd_close(&scratch->marker);
    fd_close(&scratch->fd);
    fd_close(&scratch->base);
    *scratch->id = '\0';
}

/* By way of a process that ends at once, so that the fork is nobody's to wait for. */
static int spawn_daemon(const struct daemon *parent, struct fork_args *args) {
    pid_t pid = sys(fork());
    if (pid == 0) {
        pid = fork();
        if (pid == 0)
            run_daemon(parent, args);
        _exit(pid < 0);
    }
    TRY(pid);
    if (process_wait(pid) != 0)
        return -EAGAIN;
    let_go(&args->group.scratch);
    return 0;
}

/* A fork that nobody is to own is detached. Otherwise the caller gets this same connection. */
static int await_greeting(struct daemon *daemon, int socket, bool is_owned, json_t **info,
                          struct error *error) {
    struct client_call greeting = {0}, detaching = {0};
    struct client *client;
    int copy = fd_dup(socket);
    CHECK(copy < 0 ? copy : client_adopt(&daemon->run.loop, copy, &client), error, "cannot talk to the fork");
    client_expect_greeting(client, &greeting);
    int result = daemon_await(daemon, &greeting, error);
    if (result == 0 && !is_owned) {
        client_begin(client, &detaching, "detach", NULL);
        result = daemon_await(daemon, &detaching, error);
    }
    *info = TAKE(greeting.result);
    client_free(client);
    client_call_free(&detaching);
    if (result < 0)
        error_prefix(error, "cannot fork");
    return result;
}

static int prepare(struct daemon *daemon, const char *name, struct fork_args *args, struct error *error) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    TRY(checkpoints_check_mode(sandbox, error));
    TRY(checkpoints_check_name(&daemon->checkpoints, name, error));
    TRY(group_create(&args->group, error));
    args->group.identity = daemon->run.group.identity;
    args->has_files = !name || !streq(name, CHECKPOINT_START);
    if (!args->has_files)
        return 0;
    /* Opened anew, so that the two share no offset. */
    if (sandbox->git_index >= 0)
        args->git_index = open_at(AT_FDCWD, fd_path(sandbox->git_index).text, O_RDONLY);
    return checkpoints_copy_to_fork(&daemon->checkpoints, sandbox, name, &args->group.scratch,
                                    &args->free_bytes, error);
}

int method_fork(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    AUTO(fork_args_free) struct fork_args args = {.git_index = -1, .socket = -1};
    AUTO_FREE char *name = NULL;
    AUTO_CLOSE int connection = -1;
    bool is_owned = false;
    TRY(param_word(request->params, "name", &name, error)
            ?: param_flag(request->params, "owned", &is_owned, error));
    TRY(fault_tell(daemon, request, error));
    TRY(prepare(daemon, name, &args, error));
    strings_add(&daemon->forks, args.group.scratch.id);
    CHECK(socket_pair(SOCK_STREAM, &connection, &args.socket), error, "cannot fork");
    CHECK(spawn_daemon(daemon, &args), error, "cannot fork");
    fork_args_free(&args);
    TRY(await_greeting(daemon, connection, is_owned, &request->result, error));
    if (is_owned)
        request->fd = fd_take(&connection);
    return 0;
}
