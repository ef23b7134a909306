#include "daemon/daemon.h"

#include "sandbox/layers.h"

json_t *daemon_describe(const struct daemon *daemon) {
    const struct run *run = &daemon->run;
    const struct policy *policy = run->request.policy;
    AUTO_JSON json_t *checkpoints = json_texts(&daemon->checkpoints.names);
    AUTO_JSON json_t *rescued = json_texts(&daemon->checkpoints.rescued);
    json_array_extend(checkpoints, rescued);
    return json_pack("{si ss ss sO? so so ss so so so so sO si sI}", "version", CONTROL_VERSION, "id",
                     run->group.scratch.id, "sandbox", sandbox_kind_names[policy->sandbox], "backend",
                     run->backend.facts, "workspace", json_text(run->layout.roots.items[0]), "cwd",
                     json_text(run->layout.directory), "workspace_mode",
                     workspace_mode_names[run->sandbox.roots.items[0].mode], "roots",
                     words_to_json(&run->layout.roots), "layers", layers_json(&run->sandbox), "checkpoints",
                     json_incref(checkpoints), "allow_change", words_to_json(&policy->allow_change), "time",
                     json_object_get(daemon->description, "time"), "pid", (int)getpid(), "idle_timeout_ms",
                     (json_int_t)(daemon->idle_timeout / MILLISECOND));
}

static int method_info(void *owner, struct rpc_call *request, struct error *error) {
    return rpc_set_result(request, daemon_describe(owner), error);
}

static int method_detach(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    if (request->peer)
        connection_of(request)->is_owner = false;
    daemon->idle_timeout = daemon->idle_timeout ?: DAEMON_IDLE_TIMEOUT;
    return 0;
}

enum {
    IS_PASSIVE = 1,   /* it does not put the idle time-out off */
    KEEPS_MOUNTS = 2, /* it never ends the jail, or sees to daemon_release_mounts() itself */
    NEEDS_NO_JAIL = 4 /* it works in a stalled sandbox */
};

static const struct rpc_method methods[] = {
    {"info", method_info, .flags = IS_PASSIVE | KEEPS_MOUNTS | NEEDS_NO_JAIL},
    {"detach", method_detach, .flags = KEEPS_MOUNTS | NEEDS_NO_JAIL},
    {"connect", method_connect, .flags = KEEPS_MOUNTS | NEEDS_NO_JAIL},
    {"exec", method_exec, .flags = KEEPS_MOUNTS},
    {"explain", method_explain, .flags = KEEPS_MOUNTS | NEEDS_NO_JAIL},
    {"changes", method_changes, .flags = KEEPS_MOUNTS},
    {"diff", method_diff, .flags = KEEPS_MOUNTS},
    {"manifest", method_manifest, .flags = KEEPS_MOUNTS},
    {"commit", method_commit},
    {"keep", method_keep},
    {"discard", method_discard, .flags = KEEPS_MOUNTS | NEEDS_NO_JAIL},
    {"checkpoint", method_checkpoint},
    {"rollback", method_rollback, .flags = NEEDS_NO_JAIL},
    {"fork", method_fork},
    {"adopt", method_adopt},
    {"hand_over", method_hand_over},
};

void methods_install(struct daemon *daemon) {
    daemon->rpc = (struct rpc){methods, COUNT(methods), daemon, DAEMON_MAX_CALLS, .queues = true};
}

void methods_dispatch(struct daemon *daemon, struct rpc_call *request) {
    unsigned flags = request->method->flags;
    struct error error;
    if (!(flags & IS_PASSIVE))
        daemon->idle.deadline = 0;
    if (!(flags & KEEPS_MOUNTS))
        daemon_release_mounts(daemon);
    daemon->is_in_method = true;
    if (daemon->is_stalled && !(flags & NEEDS_NO_JAIL) && fault_retry(daemon, &error) < 0)
        rpc_fail(request, RPC_FAILED, error.text, NULL);
    else
        rpc_dispatch(request);
    daemon->is_in_method = false;
}
