#include "resident/resident.h"

#include "base/socket.h"
#include "sandbox/layers.h"

int method_info(struct resident *resident, struct request *request, struct error *error) {
    const struct run *run = &resident->run;
    const struct policy *policy = run->request.policy;
    AUTO_JSON json_t *checkpoints = json_texts(&resident->checkpoints.names);
    AUTO_JSON json_t *rescued = json_texts(&resident->checkpoints.rescued);
    json_array_extend(checkpoints, rescued);
    request->result = json_pack(
        "{si ss ss sO? so so ss so so so so sO si sI}", "version", CONTROL_VERSION, "id",
        run->group.scratch.id, "sandbox", sandbox_kind_names[policy->sandbox], "backend", run->backend.facts,
        "workspace", json_text(run->layout.roots.items[0]), "cwd", json_text(run->layout.directory),
        "workspace_mode", workspace_mode_names[run->sandbox.roots.items[0].mode], "roots",
        control_words(&run->layout.roots), "layers", layers_json(&run->sandbox), "checkpoints",
        json_incref(checkpoints), "allow_change", control_words(&policy->allow_change), "time",
        json_object_get(resident->description, "time"), "pid", (int)getpid(), "idle_timeout_ms",
        (json_int_t)(resident->idle_timeout / MILLISECOND));
    return request->result ? 0 : out_of_memory(error);
}

static int method_detach(struct resident *resident, struct request *request, struct error *error) {
    if (request->caller)
        request->caller->is_owner = false;
    resident->idle_timeout = resident->idle_timeout ?: RESIDENT_IDLE_TIMEOUT;
    return 0;
}

static int method_connect(struct resident *resident, struct request *request, struct error *error) {
    AUTO_CLOSE int ours = -EBADF, theirs = -EBADF;
    if (resident->caller_count >= RESIDENT_MAX_CALLERS)
        return callers_refuse_more(error);
    CHECK(socket_pair(SOCK_STREAM, &ours, &theirs), error, "cannot make a connection");
    if (!callers_add(resident, fd_take(&ours)))
        return out_of_memory(error);
    request->streams = (struct streams){{fd_take(&theirs)}, .count = 1};
    return 0;
}

static const struct method {
    const char *name;
    resident_method *serve;
    bool is_passive;    /* it does not put the idle time-out off */
    bool keeps_mounts;  /* it never ends the jail, or sees to resident_release_mounts() itself */
    bool needs_no_jail; /* it works in a stalled sandbox */
} methods[] = {
    {"info", method_info, true, true, true},
    {"detach", method_detach, .keeps_mounts = true, .needs_no_jail = true},
    {"connect", method_connect, .keeps_mounts = true, .needs_no_jail = true},
    {"exec", method_exec, .keeps_mounts = true},
    {"explain", method_explain, .keeps_mounts = true, .needs_no_jail = true},
    {"changes", method_changes, .keeps_mounts = true},
    {"diff", method_diff, .keeps_mounts = true},
    {"manifest", method_manifest, .keeps_mounts = true},
    {"commit", method_commit},
    {"keep", method_keep},
    {"discard", method_discard, .keeps_mounts = true, .needs_no_jail = true},
    {"checkpoint", method_checkpoint},
    {"rollback", method_rollback, .needs_no_jail = true},
    {"fork", method_fork},
    {"adopt", method_adopt},
    {"hand_over", method_hand_over},
};

static int serve(struct resident *resident, struct request *request, struct error *error) {
    const char *name = json_get_text(request->message, "method");
    if (request->params && !json_is_object(request->params) && !json_is_null(request->params))
        return refuse(error, "'params' must be an object");
    FOR_TABLE(method, methods) {
        if (!streq(method->name, name))
            continue;
        if (!method->is_passive)
            resident->idle.deadline = 0;
        if (!method->keeps_mounts)
            resident_release_mounts(resident);
        if (resident->is_stalled && !method->needs_no_jail)
            TRY(fault_retry(resident, error));
        return method->serve(resident, request, error);
    }
    request->kind = "unknown_method";
    return refuse(error, "there is no method '%.100s'", name);
}

void methods_dispatch(struct resident *resident, struct request *request) {
    struct error error = {"cannot continue"};
    resident->current = request;
    int result = serve(resident, request, &error);
    resident->current = NULL;
    if (result != METHOD_DEFERRED)
        request_answer(request, result, &error);
}
