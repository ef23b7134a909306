/* The methods that save a sandbox's files, and that put others in their place. */
#include "daemon/daemon.h"

int method_checkpoint(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    AUTO_FREE char *name = NULL;
    TRY(param_word(request->params, "name", &name, error));
    TRY(fault_tell(daemon, request, error));
    TRY(checkpoints_take(&daemon->checkpoints, &daemon->run.sandbox, name, error));
    return rpc_set_result(request, json_pack("{ss}", "name", checkpoints_last(&daemon->checkpoints)), error);
}

static int abandon_files(struct daemon *daemon, struct rpc_call *request, struct error *error) {
    /* First, since what they have yet to write out is not wanted. A violation still counts. */
    if (daemon->run.sandbox.link)
        link_receive_now(daemon->run.sandbox.link);
    sandbox_end(&daemon->run.sandbox);
    /* A kept copy of these changes is about to be the only one. */
    *daemon->kept_copy = '\0';
    if (!daemon->is_stalled)
        return daemon_stop(daemon, request, error);
    daemon->is_stalled = false;
    return 0;
}

int method_rollback(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    struct sandbox *sandbox = &daemon->run.sandbox;
    AUTO_FREE char *name = NULL;
    TRY(param_word(request->params, "name", &name, error));
    TRY(checkpoints_check_mode(sandbox, error));
    TRY(checkpoints_check_name(&daemon->checkpoints, name, error));
    TRY(abandon_files(daemon, request, error));
    return daemon_resume(daemon, checkpoints_restore(&daemon->checkpoints, sandbox, name, error), error);
}

int daemon_start_over(struct daemon *daemon, struct rpc_call *request, struct error *error) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    TRY(checkpoints_check_mode(sandbox, error));
    TRY(abandon_files(daemon, request, error));
    return daemon_resume(daemon, checkpoints_start_over(&daemon->checkpoints, sandbox, error), error);
}

int method_hand_over(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    struct run *run = &daemon->run;
    if (!*daemon->parent)
        return refuse(error, "sandbox %s is no fork", run->group.scratch.id);
    TRY(fault_tell(daemon, request, error));
    AUTO_CLOSE int scratch = open_beneath(run->group.scratch.base, daemon->parent, O_RDONLY | O_DIRECTORY);
    CHECK(scratch, error, "cannot reach sandbox %s", daemon->parent);
    return checkpoints_hand_over(&run->sandbox, scratch, error);
}

static int fetch_files(struct daemon *daemon, const char *id, struct error *error) {
    struct client_call call = {0};
    struct client *client;
    TRY(client_connect(&daemon->run.loop, id, &client, error));
    client_begin(client, &call, "hand_over", NULL);
    int result = daemon_await(daemon, &call, error);
    if (result < 0)
        error_prefix(error, "cannot get the files of %s", id);
    client_call_free(&call);
    client_free(client);
    return result;
}

int method_adopt(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    AUTO_FREE char *id = NULL;
    TRY(param_word(request->params, "id", &id, error));
    /* Only a fork has the same policy. Nor can two sandboxes then wait for each other. */
    if (!id || !strings_contain(&daemon->forks, id))
        return refuse(error, "'id' must name a fork of this sandbox");
    TRY(fetch_files(daemon, id, error));
    TRY(abandon_files(daemon, request, error));
    return daemon_resume(daemon, checkpoints_adopt(&daemon->run.sandbox, error), error);
}
