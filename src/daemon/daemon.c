#include "daemon/daemon.h"

#include "base/process.h"
#include "daemon/sync.h"
#include "net/ports.h"
#include "policy/units.h"
#include "sandbox/audit.h"
#include "sandbox/freeze.h"
#include "sandbox/layers.h"

#define READY_TIMEOUT (600 * SECOND)

static void do_nothing(void *owner) {
}

static bool is_ready(const struct sandbox *sandbox) {
    return sandbox->is_confined || sandbox->fault;
}

void daemon_step_until(struct sandbox *sandbox, bool (*holds)(const struct sandbox *), int64_t patience) {
    struct watch timer = {.deadline = clock_now() + patience, .ready = do_nothing};
    loop_add(sandbox->in.loop, &timer);
    while (timer.deadline && !holds(sandbox))
        sandbox_step(sandbox);
    loop_remove(sandbox->in.loop, &timer);
}

int daemon_await(struct daemon *daemon, const struct client_call *call, struct error *error) {
    while (!call->is_done && !daemon->is_ending)
        sandbox_step(&daemon->run.sandbox);
    if (call->result)
        return 0;
    error_set(error, 0, "%s", call->is_done ? call->error.text : "the sandbox is ending");
    return -EIO;
}

static int await_ready(struct sandbox *sandbox, struct error *error) {
    daemon_step_until(sandbox, is_ready, READY_TIMEOUT);
    if (sandbox->fault == OUTCOME_ERROR)
        return refuse(error, "%s", sandbox->error.text);
    if (sandbox->fault)
        return refuse(error, "the sandbox cannot start: %s",
                      sandbox->events.count ? sandbox->events.items[sandbox->events.count - 1].detail : "");
    if (!sandbox->is_confined)
        return refuse(error, "the sandbox was not ready after %s", format_duration(READY_TIMEOUT).text);
    watchdog_set_idle(sandbox->watchdog, true);
    return 0;
}

static void signalled(void *owner) {
    struct daemon *daemon = owner;
    daemon->signals.events = 0;
    daemon->is_ending = daemon->got_signal = true;
    error_set(&daemon->end_reason, 0, "the sandbox's daemon was told to end");
}

static void idled(void *owner) {
    struct daemon *daemon = owner;
    if (!rpc_next_waiting(&daemon->rpc) && !daemon->is_in_method)
        daemon->is_ending = daemon->is_idle = true;
}

/* The result of `info`. NULL without memory. */
static json_t *describe(const struct daemon *daemon) {
    const struct run *run = &daemon->run;
    const struct policy *policy = run->request.policy;
    AUTO_JSON json_t *checkpoints = json_texts(&daemon->checkpoints.names);
    AUTO_JSON json_t *rescued = json_texts(&daemon->checkpoints.rescued);
    json_array_extend(checkpoints, rescued);
    return json_pack("{si sb ss? ss ss sO? so so so ss so so so so sO si sI so}", "version", CONTROL_VERSION,
                     "empty", run->layout.is_empty, "image", run->image.id, "id", run->group.scratch.id,
                     "sandbox", sandbox_kind_names[policy->sandbox], "backend", run->backend.facts,
                     "workspace", json_text(layout_name(&run->layout)), "workspace_at",
                     json_text(run->layout.workspace_at ?: run->layout.roots.items[0]), "cwd",
                     json_text(layout_start(&run->layout)), "workspace_mode",
                     workspace_mode_names[run->sandbox.roots.items[0].mode], "roots",
                     words_to_json(&run->layout.roots), "layers", layers_json(&run->sandbox), "checkpoints",
                     json_incref(checkpoints), "allow_change", words_to_json(&policy->allow_change), "time",
                     json_object_get(daemon->description, "time"), "pid", (int)getpid(), "idle_timeout_ms",
                     (json_int_t)(daemon->idle_timeout / MILLISECOND), "published",
                     ports_json(&policy->network.forwards));
}

static int method_info(void *owner, struct rpc_call *request, struct error *error) {
    return rpc_set_result(request, describe(owner), error);
}

static int method_masks(void *owner, struct rpc_call *request, struct error *error) {
    const struct view *view = &((struct daemon *)owner)->run.sandbox.view;
    TRY(daemon_refresh(owner, request, error));
    return rpc_set_result(request,
                          json_pack("{so so}", "masked", words_to_json(&view->masked), "unmasked",
                                    words_to_json(&view->unmasked)),
                          error);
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
    NEEDS_NO_JAIL = 2 /* it works in a stalled sandbox */
};

static const struct rpc_method methods[] = {
    {"info", method_info, .flags = IS_PASSIVE | NEEDS_NO_JAIL},
    {"masks", method_masks},
    {"detach", method_detach, .flags = NEEDS_NO_JAIL},
    {"connect", method_connect, .flags = NEEDS_NO_JAIL},
    {"exec", method_exec},
    {"run_code", method_run_code},
    {"patch", method_patch},
    {"explain", method_explain, .flags = NEEDS_NO_JAIL},
    {"changes", method_changes},
    {"diff", method_diff},
    {"manifest", method_manifest},
    {"commit", method_commit},
    {"sync", method_sync},
    {"keep", method_keep},
    {"discard", method_discard, .flags = NEEDS_NO_JAIL},
    {"checkpoint", method_checkpoint},
    {"rollback", method_rollback, .flags = NEEDS_NO_JAIL},
    {"fork", method_fork},
    {"adopt", method_adopt},
    {"hand_over", method_hand_over},
    {"save_image", method_save_image},
};

static void dispatch(struct daemon *daemon, struct rpc_call *request) {
    unsigned flags = request->method->flags;
    struct error error;
    if (!(flags & IS_PASSIVE))
        daemon->idle.deadline = 0;
    daemon->is_in_method = true;
    if (daemon->is_stalled && !(flags & NEEDS_NO_JAIL) && fault_retry(daemon, &error) < 0)
        rpc_fail(request, RPC_FAILED, error.text, NULL);
    else
        rpc_dispatch(request);
    daemon->is_in_method = false;
}

static int begin(struct daemon *daemon, struct error *error) {
    struct run *run = &daemon->run;
    fd_set_limit(FD_LIMIT_MOST);
    daemon->call = run_call(run);
    daemon->idle = (struct watch){.ready = idled, .owner = daemon};
    daemon->signals = (struct watch){ending_signals_open(), POLLIN, .ready = signalled, .owner = daemon};
    CHECK(daemon->signals.fd, error, "cannot watch for signals");
    loop_add(&run->loop, &daemon->signals);
    loop_add(&run->loop, &daemon->idle);
    TRY(await_ready(&run->sandbox, error));
    CHECK(connections_listen(daemon), error, "cannot listen in %s", run->group.scratch.path);
    if (!(daemon->description = audit_describe(run, &run->result)))
        return out_of_memory(error);
    audit_command(run, &run->result, "open");
    return 0;
}

static void greet(struct daemon *daemon, int socket, const struct error *failure) {
    struct connection *owner = connections_add(daemon, socket);
    struct rpc_call *request = owner ? rpc_add_call(&daemon->rpc, &owner->peer, json_integer(0)) : NULL;
    daemon->is_ending |= failure || !request;
    if (!request)
        return;
    owner->is_owner = true;
    /* Without a policy, it was the options that were refused. */
    if (failure)
        rpc_fail(request, daemon->run.request.policy ? RPC_FAILED : RPC_INVALID, failure->text, NULL);
    else
        rpc_answer(request, describe(daemon));
}

int daemon_resume(struct daemon *daemon, int rebuilt, struct error *error) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    /* A refusal has left the sandbox as it was. */
    if (rebuilt < 0 && sandbox->link && !sandbox->fault)
        return rebuilt;
    int result = rebuilt < 0 ? rebuilt : await_ready(sandbox, error);
    if (result < 0) {
        error_prefix(error, "the sandbox has ended, since it could not be built anew");
        daemon->end_reason = *error;
        daemon->is_ending = true;
        daemon->is_idle = daemon->got_signal = false;
    }
    return result;
}

static void end_now(struct sandbox *sandbox) {
    if (sandbox->link)
        link_receive_now(sandbox->link);
    sandbox_end(sandbox);
    sandbox_settle(sandbox);
}

int daemon_end_processes(struct daemon *daemon, struct error *error) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    /* Another kernel may still hold what a background process wrote. */
    if (sandbox->in.backend->is_bridged && !sandbox->fault && sandbox_freeze(sandbox, error) < 0 &&
        !sandbox->fault)
        return -EIO;
    end_now(sandbox);
    return 0;
}

int daemon_stop(struct daemon *daemon, struct rpc_call *request, struct error *error) {
    TRY(daemon_end_processes(daemon, error));
    if (daemon->run.sandbox.fault) {
        fault_recover(daemon, true);
        return fault_tell(daemon, request, error);
    }
    jobs_conclude(daemon);
    jobs_answer(daemon);
    return 0;
}

void daemon_end(struct daemon *daemon) {
    struct run *run = &daemon->run;
    daemon->is_ending = true;
    if (daemon->listener.ready)
        fd_close(&daemon->listener.fd);
    daemon->listener.events = 0;
    if (!run->sandbox.in.loop) {
        run_dismantle(run);
        return;
    }
    /* What outlives the sandbox must not escape a fault by its end. */
    if (daemon->description && run->sandbox.link && (run->group.cache_path || run->request.policy->group))
        end_now(&run->sandbox);
    sandbox_end(&run->sandbox);
    if (daemon->description && run->sandbox.fault)
        group_drop_cache(&run->group);
    jobs_conclude(daemon);
    if (daemon->description && !daemon->is_finished)
        audit_action_in(run->request.conversation, run->request.state, "discard", run->group.scratch.id,
                        run->layout.roots.items[0],
                        sandbox_is_direct(&run->sandbox) ? "committed" : "discarded", 0);
    /* Our own exit unmounts it, after the answer. */
    run_take_overlay(run);
    run_dismantle(run);
    jobs_answer(daemon);
}

static void serve(struct daemon *daemon) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    while (!daemon->is_ending) {
        if (!sandbox->fault)
            jobs_conclude(daemon);
        bool has_more = jobs_answer(daemon);
        if (daemon_has_jobs(daemon))
            daemon->idle.deadline = 0;
        else if (daemon->idle_timeout && !daemon->idle.deadline)
            daemon->idle.deadline = clock_now() + (int64_t)daemon->idle_timeout;

        if (sandbox->fault && !daemon->is_stalled)
            fault_recover(daemon, false);
        else if (rpc_next_waiting(&daemon->rpc))
            dispatch(daemon, rpc_next_waiting(&daemon->rpc));
        else if (!daemon->is_ending && sandbox->refresher.hides_edit)
            sync_follow_edits(&daemon->run);
        else if (!daemon->is_ending && !has_more)
            sandbox_step_following(sandbox);
        if ((daemon->is_idle || daemon->got_signal) && sandbox->in.loop)
            daemon_keep_before_end(daemon);
    }
}

static void release(struct daemon *daemon) {
    daemon_end(daemon);
    connections_close(daemon);
    drains_free(&daemon->drains);
    if (daemon->signals.ready)
        fd_close(&daemon->signals.fd);
    events_free(&daemon->unseen);
    checkpoints_free(&daemon->checkpoints);
    strings_free(&daemon->forks);
    strings_free(&daemon->held_told);
    json_decref(daemon->description);
    json_decref(daemon->last_changes);
    run_close(&daemon->run);
}

void daemon_run(struct daemon *daemon, int socket, int opened, struct error *error) {
    daemon->rpc = (struct rpc){methods, COUNT(methods), daemon, DAEMON_MAX_CALLS, .queues = true};
    int result = opened ?: begin(daemon, error);
    /* Whoever hears of the failure must find nothing left. */
    if (result < 0)
        daemon_end(daemon);
    greet(daemon, socket, result < 0 ? error : NULL);
    serve(daemon);
    release(daemon);
}
