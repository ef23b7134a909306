#include "resident/resident.h"

#include "base/dispose.h"
#include "base/process.h"
#include "policy/units.h"
#include "sandbox/audit.h"
#include "sandbox/freeze.h"

#define READY_TIMEOUT (600 * SECOND)

static void do_nothing(void *owner) {
}

static bool is_ready(const struct sandbox *sandbox) {
    return sandbox->is_confined || sandbox->fault;
}

void resident_step_until(struct sandbox *sandbox, bool (*holds)(const struct sandbox *), int64_t patience) {
    struct watch timer = {.deadline = clock_now() + patience, .ready = do_nothing};
    if (loop_add(sandbox->in.loop, &timer) == 0)
        while (timer.deadline && !holds(sandbox))
            sandbox_step(sandbox);
    loop_remove(sandbox->in.loop, &timer);
}

static int await_ready(struct sandbox *sandbox, struct error *error) {
    resident_step_until(sandbox, is_ready, READY_TIMEOUT);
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
    struct resident *resident = owner;
    resident->signals.events = 0;
    resident->is_ending = resident->got_signal = true;
    error_set(&resident->farewell, 0, "the sandbox's supervisor was told to end");
}

static int watch_signals(struct resident *resident) {
    int fd = ending_signals_open();
    TRY(fd);
    resident->signals = (struct watch){fd, POLLIN, .ready = signalled, .owner = resident};
    return loop_add(&resident->run.loop, &resident->signals);
}

static void idled(void *owner) {
    struct resident *resident = owner;
    if (!resident->waiting && !resident->current)
        resident->is_ending = resident->is_idle = true;
}

static void hold_mounts(void *owner) {
    struct resident *resident = owner;
    if (resident->jobs && !resident->current)
        resident->mounts.fd =
            dispose_hold_mounts(resident->run.sandbox.jail.pid, resident->run.layout.roots.items[0]);
}

/* A layer that outlives the sandbox must be unmounted before its next use. */
static bool should_hold_mounts(const struct resident *resident) {
    const struct run *run = &resident->run;
    return resident->jobs && resident->mounts.fd < 0 && !sandbox_is_direct(&run->sandbox) &&
           !run->group.cache_path && !run->request.policy->group;
}

void resident_release_mounts(struct resident *resident) {
    fd_close(&resident->mounts.fd);
    resident->mounts.deadline = 0;
}

int resident_begin(struct resident *resident, struct error *error) {
    struct run *run = &resident->run;
    keep_user_namespace();
    fd_set_limit(FD_LIMIT_MOST);
    resident->call = run_call(run);
    resident->idle = (struct watch){.ready = idled, .owner = resident};
    resident->mounts = (struct watch){.fd = -EBADF, .ready = hold_mounts, .owner = resident};
    CHECK(watch_signals(resident) ?: loop_add(&run->loop, &resident->idle) ?: loop_add(&run->loop, &resident->mounts), error,
          "cannot watch for signals");
    TRY(await_ready(&run->sandbox, error));
    CHECK(callers_listen(resident), error, "cannot listen in %s", run->group.scratch.path);
    json_decref(resident->description);
    if (!(resident->description = audit_describe(run, &run->result)))
        return out_of_memory(error);
    audit_command(run, &run->result, "open");
    return 0;
}

void resident_greet(struct resident *resident, int socket, const struct error *failure) {
    struct error error;
    struct peer *caller = callers_add(resident, socket);
    struct request *request = caller ? calloc(1, sizeof *request) : NULL;
    resident->is_ending |= failure || !request;
    if (!request)
        return;
    caller->is_owner = true;
    /* Without a policy, it was the options that were refused. */
    *request =
        (struct request){.caller = caller, .kind = resident->run.request.policy ? "failed" : "invalid"};
    request_answer(request, failure ? -EIO : method_info(resident, request, &error), failure ?: &error);
}

int resident_resume(struct resident *resident, int rebuilt, struct error *error) {
    struct sandbox *sandbox = &resident->run.sandbox;
    /* A refusal has left the sandbox as it was. */
    if (rebuilt < 0 && sandbox->link && !sandbox->fault)
        return rebuilt;
    int result = rebuilt < 0 ? rebuilt : await_ready(sandbox, error);
    if (result < 0) {
        error_prefix(error, "the sandbox has ended, since it could not be built anew");
        resident->farewell = *error;
        resident->is_ending = true;
        resident->is_idle = resident->got_signal = false;
    }
    return result;
}

static void end_now(struct sandbox *sandbox) {
    if (sandbox->link)
        link_receive_now(sandbox->link);
    sandbox_end(sandbox);
    sandbox_settle(sandbox);
}

int resident_end_processes(struct resident *resident, struct error *error) {
    struct sandbox *sandbox = &resident->run.sandbox;
    /* Another kernel may still hold what a background process wrote. */
    if (sandbox->in.backend->is_bridged && !sandbox->fault && sandbox_freeze(sandbox, error) < 0 &&
        !sandbox->fault)
        return -EIO;
    end_now(sandbox);
    return 0;
}

int resident_stop(struct resident *resident, struct request *request, struct error *error) {
    TRY(resident_end_processes(resident, error));
    if (resident->run.sandbox.fault) {
        fault_recover(resident, true);
        return fault_tell(resident, request, error);
    }
    jobs_conclude(resident);
    jobs_answer(resident);
    return 0;
}

void resident_end(struct resident *resident) {
    struct run *run = &resident->run;
    resident->is_ending = true;
    if (resident->listener.ready)
        fd_close(&resident->listener.fd);
    resident->listener.events = 0;
    if (!run->sandbox.in.loop)
        return;
    /* What outlives the sandbox must not escape a fault by its end. */
    if (resident->description && run->sandbox.link && (run->group.cache_path || run->request.policy->group))
        end_now(&run->sandbox);
    sandbox_end(&run->sandbox);
    if (resident->description && run->sandbox.fault)
        group_drop_cache(&run->group);
    jobs_conclude(resident);
    if (resident->description && !resident->is_settled)
        audit_action(run->request.state, "discard", run->group.scratch.id, run->layout.roots.items[0],
                     sandbox_is_direct(&run->sandbox) ? "committed" : "discarded", 0);
    run_dismantle(run);
    jobs_answer(resident);
}

void resident_serve(struct resident *resident) {
    struct sandbox *sandbox = &resident->run.sandbox;
    while (!resident->is_ending) {
        if (!sandbox->fault)
            jobs_conclude(resident);
        bool has_more = jobs_answer(resident);
        if (resident->jobs)
            resident->idle.deadline = 0;
        else if (resident->idle_timeout && !resident->idle.deadline)
            resident->idle.deadline = clock_now() + (int64_t)resident->idle_timeout;
        if (!resident->mounts.deadline && should_hold_mounts(resident))
            resident->mounts.deadline = clock_now() + HOLD_MOUNTS_AFTER;

        if (sandbox->fault && !resident->is_stalled)
            fault_recover(resident, false);
        else if (resident->waiting)
            methods_dispatch(resident, callers_next_request(resident));
        else if (!resident->is_ending && !has_more)
            sandbox_step(sandbox);
        if ((resident->is_idle || resident->got_signal) && sandbox->in.loop)
            settle_before_end(resident);
    }
}

void resident_close(struct resident *resident) {
    resident_end(resident);
    run_dismantle(&resident->run);
    callers_dismiss(resident);
    drains_free(&resident->drains);
    if (resident->signals.ready)
        fd_close(&resident->signals.fd);
    events_free(&resident->unseen);
    checkpoints_free(&resident->checkpoints);
    strings_free(&resident->forks);
    strings_free(&resident->held_told);
    json_decref(resident->description);
    json_decref(resident->reviewed);
    run_close(&resident->run);
}
