/* An open sandbox has passed its memory limit. Only init sees the processes on every back end, so it chooses
 * and kills the guilty command. The supervisor checks that this has helped. */
#include <signal.h>

#include "policy/units.h"
#include "sandbox/freeze.h"

/* While we wait for init, a sandbox that no cgroup holds can take more memory. */
#define PATIENCE_OVER (2 * SECOND)
#define PATIENCE_WITHIN (30 * SECOND)
/* gVisor gives a dead process's pages back to the host in the background. */
#define RELEASE_TIME SECOND
#define MAX_KILLS 4

static bool ask_init(struct sandbox *sandbox, bool is_over) {
    AUTO(buffer_free) struct buffer payload = {0};
    buffer_put_u64(&payload, sandbox->limits.memory);
    buffer_put_u8(&payload, !is_over);
    /* A micro-VM is throttled as a whole, and could not answer. */
    if (sandbox->is_throttled)
        sandbox_signal(sandbox, NULL, SIGCONT);
    sandbox->oom.is_answered = false;
    link_send(sandbox->link, FRAME_OOM_KILL, 0, &payload, NULL);
    int64_t deadline = clock_now() + (is_over ? PATIENCE_OVER : PATIENCE_WITHIN);
    while (!sandbox->oom.is_answered && !link_status(sandbox->link) && clock_now() < deadline)
        if (sandbox_await(sandbox, sandbox->link_fd))
            link_receive_now(sandbox->link);
    return sandbox->oom.is_answered && !sandbox->oom.blames_shm;
}

/* If init could name no command, the process has gone already. Its peak then shows in the usage of the
 * command that waited for it. */
static void blame(struct sandbox *sandbox) {
    bool is_told = false;
    for (struct exec *exec = sandbox->execs; exec; exec = exec->next) {
        bool is_guilty = exec->id == sandbox->oom.killed;
        exec->saw_oom |= !sandbox->oom.killed;
        if (is_guilty && !exec->killed)
            exec->killed = KILLED_FOR_MEMORY;
        is_told |= is_guilty || (exec->ended && exec_ran_out_of_memory(exec, sandbox->limits.memory));
    }
    if (!is_told)
        events_add(&sandbox->events, EVENT_LIMIT, false, "raise --memory",
                   "%s was killed, since the sandbox had used up its memory limit of %s",
                   sandbox->oom.killed ? "what an earlier command left running" : "a process",
                   format_size(sandbox->limits.memory).text);
}

static bool stays_over(struct sandbox *sandbox) {
    int64_t deadline =
        clock_now() + (sandbox->in.backend->is_bridged && sandbox->oom.killed ? RELEASE_TIME : 0);
    while (watchdog_is_over_memory(sandbox->watchdog)) {
        if (clock_now() >= deadline)
            return true;
        usleep(5000);
    }
    return false;
}

void sandbox_handle_oom(struct sandbox *sandbox) {
    if (!sandbox->oom.is_due || sandbox->fault || sandbox->freeze || !sandbox->link)
        return;
    bool is_over = watchdog_is_over_memory(sandbox->watchdog), has_helped = false;
    for (int kills = 0; kills < MAX_KILLS && !has_helped && ask_init(sandbox, is_over); kills++) {
        has_helped = !(is_over = stays_over(sandbox));
        if (is_over && !sandbox->oom.killed)
            break;
        blame(sandbox);
    }
    sandbox->oom.is_due = false;
    if (!has_helped)
        sandbox_exceed(sandbox, RESOURCE_MEMORY);
}
