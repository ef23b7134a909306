#include "sandbox/sandbox.h"
#include "sandbox/lasting.h"

#include <signal.h>
#include <stdio.h>

#include "policy/units.h"
#include "sandbox/freeze.h"

/* How long init gets to report the end of what it was told to kill, before it is killed itself. */
#define LAST_WORD (250 * MILLISECOND)
/* The time that another kernel takes to start is not the command's, up to this much. */
#define BOOT_ALLOWANCE (60 * SECOND)

void sandbox_fault(struct sandbox *sandbox, enum outcome outcome) {
    if (outcome != OUTCOME_TIMEOUT)
        member_reset(&sandbox->member);
    if (sandbox->fault)
        return;
    sandbox->fault = outcome;
    sandbox_signal(sandbox, NULL, SIGKILL);
    sandbox->deadline.deadline = sandbox->jail.pid ? clock_now() + LAST_WORD : 0;
}

void sandbox_violate(struct sandbox *sandbox, const char *detail) {
    if (!*sandbox->violation)
        snprintf(sandbox->violation, sizeof sandbox->violation, "%s", detail);
    sandbox_fault(sandbox, OUTCOME_VIOLATION);
}

static bool kills_single_commands(const struct sandbox *sandbox) {
    return sandbox->in.is_open && sandbox->in.policy->on_limit == ON_LIMIT_KILL && sandbox->link;
}

void sandbox_time_out(struct sandbox *sandbox, struct exec *exec, uint64_t limit) {
    if (sandbox->fault)
        return;
    if (exec && !exec->killed && kills_single_commands(sandbox)) {
        exec->killed = KILLED_FOR_TIME;
        link_send(sandbox->link, FRAME_KILL, exec->id, NULL, NULL);
        return;
    }
    events_add_time_out(&sandbox->events, limit);
    sandbox_fault(sandbox, OUTCOME_TIMEOUT);
}

static void deadline_passed(void *owner) {
    struct sandbox *sandbox = owner;
    if (sandbox->fault)
        sandbox_end(sandbox);
    else
        sandbox_time_out(sandbox, NULL, sandbox->limits.timeout);
}

static void send_heartbeat(void *owner) {
    struct sandbox *sandbox = owner;
    if (sandbox->link && link_send(sandbox->link, FRAME_HEARTBEAT, 0, NULL, NULL) == 0)
        sandbox->heartbeat.deadline = clock_now() + HEARTBEAT_PERIOD;
}

void sandbox_exceed(struct sandbox *sandbox, enum resource resource) {
    const struct limits *limits = &sandbox->limits;
    struct events *events = &sandbox->events;
    if (sandbox->fault)
        return;
    if (resource == RESOURCE_MEMORY)
        events_add_oom(events, limits->memory);
    else if (resource == RESOURCE_FREE_SPACE)
        events_add(events, EVENT_LIMIT, true,
                   "free some space there, or set SPECJAIL_SCRATCH_DIR to another disk",
                   "the disk that holds %s is full, so files may have been cut short",
                   sandbox->in.group->scratch.base_path);
    else if (resource == RESOURCE_DISK)
        events_add(events, EVENT_LIMIT, true, "raise --disk", "the disk limit of %s was exceeded",
                   format_size(limits->disk).text);
    else if (resource == RESOURCE_PIDS)
        events_add(events, EVENT_LIMIT, true, "raise --pids",
                   "the pids limit of %ju processes and threads was exceeded", (uintmax_t)limits->pids);
    else
        events_add(events, EVENT_LIMIT, true, "raise --cpus",
                   "the cpu limit was exceeded by processes that ran on when stopped");
    sandbox_fault(sandbox, OUTCOME_LIMIT);
}

void sandbox_on_limit(void *owner, enum resource resource) {
    struct sandbox *sandbox = owner;
    /* A frozen sandbox is about to be saved, and must not be saved over its limit. */
    if (resource == RESOURCE_MEMORY && kills_single_commands(sandbox) &&
        !(sandbox->is_frozen && watchdog_is_over_memory(sandbox->watchdog)))
        sandbox->oom_is_due = true;
    else
        sandbox_exceed(sandbox, resource);
}

void sandbox_on_throttle(void *owner, bool stopped) {
    struct sandbox *sandbox = owner;
    sandbox->is_throttled = stopped;
    sandbox_signal(sandbox, NULL, stopped ? SIGSTOP : SIGCONT);
}

void sandbox_on_network(void *owner, bool is_refusal, const char *detail, const char *hint) {
    struct sandbox *sandbox = owner;
    if (!is_refusal && hint) {
        questions_ask(sandbox, detail, hint);
        return;
    }
    if (is_refusal && sandbox_is_telemetry(sandbox, detail))
        return;
    bool violates = is_refusal && sandbox->in.policy->network.on_refusal == REFUSAL_ABORT;
    event_set_topic(
        events_add(&sandbox->events, EVENT_NETWORK, violates && !sandbox->fault, hint, "%s", detail),
        is_refusal ? NULL : "");
    if (violates)
        sandbox_violate(sandbox, detail);
}

int sandbox_find_notes(void *owner) {
    return ((struct sandbox *)owner)->requests.theirs;
}

static void check_network(struct sandbox *sandbox) {
    int status = network_status(&sandbox->network) ?: sandbox->member.failure;
    if (status == 0 || sandbox->fault)
        return;
    error_set(&sandbox->error, status == -EPIPE ? 0 : status,
              sandbox->member.failure ? "the group's daemon has gone" : "the network gateway has failed");
    sandbox_fault(sandbox, OUTCOME_ERROR);
}

bool sandbox_is_booting(const struct sandbox *sandbox) {
    return sandbox->in.backend->is_bridged && !sandbox->is_confined;
}

int sandbox_open(struct sandbox *sandbox, const struct sandbox_inputs *inputs, struct error *error) {
    *sandbox = (struct sandbox){
        .in = *inputs,
        .deadline = {.ready = deadline_passed, .owner = sandbox},
        .heartbeat = {.ready = send_heartbeat, .owner = sandbox},
        .launched = clock_read(CLOCK_REALTIME),
        .booted = clock_boot_time(),
        .git_index = -1,
    };
    loop_add(inputs->loop, &sandbox->deadline);
    loop_add(inputs->loop, &sandbox->heartbeat);
    return setup_build(sandbox, error);
}

int sandbox_start(struct sandbox *sandbox, struct exec *exec, struct error *error) {
    AUTO(buffer_free) struct buffer payload = {0};
    start_encode(&payload,
                 &(struct start){*exec->argv, *(exec->environment ?: &sandbox->environment),
                                 (char *)exec->directory ?: (char *)layout_start(sandbox->in.layout),
                                 exec->flags | START_WATCHED, exec->terminal, exec->window, exec->kinds});
    exec->id = ++sandbox->last_id;
    CHECK(sandbox->link && !sandbox->fault ? link_send(sandbox->link, FRAME_START, exec->id, &payload, NULL)
                                           : -ESRCH,
          error, "cannot start the command");
    if (exec->id == 1)
        roots_tidy(&sandbox->roots, sandbox->in.group);
    exec->next = sandbox->execs;
    sandbox->execs = exec;
    sandbox->heartbeat.deadline = sandbox->heartbeat.deadline ?: clock_now() + HEARTBEAT_PERIOD;
    if (sandbox->watchdog)
        watchdog_set_idle(sandbox->watchdog, false);
    if (sandbox->limits.timeout && !sandbox->deadline.deadline && !sandbox->in.is_open)
        sandbox->deadline.deadline = clock_now() + (int64_t)sandbox->limits.timeout +
                                     (sandbox_is_booting(sandbox) ? BOOT_ALLOWANCE : 0);
    return 0;
}

void sandbox_forget(struct sandbox *sandbox, struct exec *exec) {
    sandbox->free_bytes -= sandbox->disk_grace;
    sandbox->disk_grace = 0;
    if (sandbox->watchdog && !sandbox->fault)
        watchdog_check(sandbox->watchdog, exec->ending.signal == SIGXFSZ);
    sandbox_handle_oom(sandbox);
    struct exec **link = &sandbox->execs;
    while (*link && *link != exec)
        link = &(*link)->next;
    if (*link)
        *link = exec->next;
    if (sandbox->watchdog && !sandbox->execs)
        watchdog_set_idle(sandbox->watchdog, true);
}

void sandbox_step(struct sandbox *sandbox) {
    int result = loop_step(sandbox->in.loop) ?: sandbox->link ? link_status(sandbox->link) : 0;
    check_network(sandbox);
    if (result == 0) {
        sandbox_handle_oom(sandbox);
        return;
    }
    bool expected = result == -EPIPE && sandbox->execs && !sandbox->in.is_open;
    for (const struct exec *exec = sandbox->execs; exec; exec = exec->next)
        expected &= exec->ended;
    /* If the kernel killed init for the sandbox's memory, this finds that out. */
    sandbox_end(sandbox);
    if (expected || sandbox->fault)
        return;
    sandbox->fault = OUTCOME_ERROR;
    member_reset(&sandbox->member);
    error_set(&sandbox->error, result == -EPIPE ? 0 : result,
              result == -EPIPE ? "the sandbox's init was killed" : "lost touch with the sandbox");
}

void sandbox_signal(struct sandbox *sandbox, const struct exec *exec, int signal) {
    if (sandbox->link)
        link_send_u32(sandbox->link, exec ? FRAME_SIGNAL : FRAME_SIGNAL_ALL, exec ? exec->id : 0, signal);
}

void sandbox_resize(struct sandbox *sandbox, const struct exec *exec, struct window window) {
    AUTO(buffer_free) struct buffer payload = {0};
    window_encode(&payload, window);
    if (sandbox->link)
        link_send(sandbox->link, FRAME_RESIZE, exec->id, &payload, NULL);
}

void sandbox_end(struct sandbox *sandbox) {
    uint32_t leftovers = 0;
    bool file_too_large = false;
    jail_end(&sandbox->jail);
    link_free(TAKE(sandbox->link));
    for (struct exec *exec = TAKE(sandbox->execs); exec; exec = exec->next) {
        exec_abandon(exec);
        leftovers += exec->ending.leftovers;
        file_too_large |= exec->ending.signal == SIGXFSZ;
    }
    if (sandbox->oom_is_due)
        sandbox_exceed(sandbox, RESOURCE_MEMORY);
    if (sandbox->watchdog && !sandbox->fault)
        watchdog_settle(sandbox->watchdog, leftovers, file_too_large);
    watchdog_free(TAKE(sandbox->watchdog));
    lasting_merge(sandbox);
    sandbox->deadline.deadline = 0;
}

void sandbox_settle(struct sandbox *sandbox) {
    /* Or the gateway would wait to deliver what their connections have sent. */
    for (struct question *question; (question = questions_find_open(&sandbox->questions, NULL));)
        questions_answer(sandbox, question, false);
    network_finish(&sandbox->network, !sandbox->fault);
    ebpf_finish(&sandbox->ebpf);
    member_settle(&sandbox->member);
    request_log_finish(&sandbox->requests);
    check_network(sandbox);
}

void sandbox_close(struct sandbox *sandbox) {
    if (!sandbox->in.loop)
        return;
    questions_free(sandbox);
    setup_destroy(sandbox);
    loop_remove(sandbox->in.loop, &sandbox->deadline);
    loop_remove(sandbox->in.loop, &sandbox->heartbeat);
    events_free(&sandbox->events);
    sandbox->in.loop = NULL;
}
