#include "init/freezer.h"

#include <signal.h>

#include "base/fd.h"
#include "init/fifos.h"
#include "init/processes.h"

#define PATIENCE (10 * SECOND)
/* A parent in vfork() cannot stop while its child is stopped, and /proc does not tell that wait from others
 * on every kernel. So a parent that is asleep after this long is taken to be in it. */
#define VFORK_GRACE (250 * MILLISECOND)

/* gVisor's tracer halts a process for a moment at some calls, and /proc shows that as it does a lasting stop.
 * Taking the one for the other would leave the process stopped for good, so it takes this many looks. */
#define LOOKS_AT_TRACED 100

static bool has_child(const struct processes *processes, pid_t pid) {
    FOR_EACH(process, processes)
        if (process->parent == pid && process->state != GONE)
            return true;
    return false;
}

static bool all_stand_still(int64_t waited) {
    AUTO(processes_free) struct processes processes = {0};
    if (processes_list(&processes) < 0)
        return false;
    FOR_EACH(process, &processes)
        if (process->state == RUNNING ||
            (process->state == ASLEEP && (waited < VFORK_GRACE || !has_child(&processes, process->pid))))
            return false;
    return true;
}

static void press(void *owner) {
    struct freezer *freezer = owner;
    int64_t waited = clock_now() - freezer->begun;
    /* One that stopped last may have made or continued one that was not seen running. */
    bool stopped = true;
    for (int looks = 0; looks < 2 && stopped; looks++) {
        kill(-1, SIGSTOP);
        stopped = all_stand_still(waited);
    }
    if (!stopped && waited < PATIENCE) {
        freezer->timer.deadline = clock_now() + MAX(waited / 4, MILLISECOND / 10);
        return;
    }
    if (stopped && freezer->flushes) {
        sync();
        fifos_request();
    }
    link_send_u8(freezer->link, FRAME_FROZEN, freezer->id, stopped);
}

static void sift_traced(struct processes *processes) {
    bool any = true;
    for (int looks = 0; looks < LOOKS_AT_TRACED && any; looks++) {
        any = false;
        FOR_EACH(process, processes) {
            if (process->state == TRACED && process_state(process->pid) != TRACED)
                process->state = RUNNING;
            any |= process->state == TRACED;
        }
        /* We are traced too, so this returns only once the tracer has had a turn. */
        if (any && kill(getpid(), SIGURG) == 0)
            usleep(1000);
    }
    FOR_EACH(process, processes)
        if (process->state == TRACED)
            process->state = STOPPED;
}

static int freeze(struct freezer *freezer) {
    AUTO(processes_free) struct processes processes = {0};
    TRY(processes_list(&processes));
    if (freezer->flushes)
        sift_traced(&processes);
    FOR_EACH(process, &processes)
        if (process->state == STOPPED)
            *LIST_ADD(&freezer->stopped_before) = process->pid;
    freezer->begun = clock_now();
    press(freezer);
    return 0;
}

static bool was_stopped_before(const struct freezer *freezer, pid_t pid) {
    FOR_EACH(known, &freezer->stopped_before)
        if (*known == pid)
            return true;
    return false;
}

static int thaw(struct freezer *freezer) {
    AUTO(processes_free) struct processes processes = {0};
    freezer->timer.deadline = 0;
    TRY(processes_list(&processes));
    /* Children first, so that a shell does not wake to find its job stopped. */
    for (size_t i = processes.count; i-- > 0;)
        if (!was_stopped_before(freezer, processes.items[i].pid))
            kill(processes.items[i].pid, SIGCONT);
    free(TAKE(freezer->stopped_before.items));
    freezer->stopped_before.count = 0;
    return 0;
}

int freezer_serve(struct freezer *freezer, struct loop *loop, struct link *link, const struct frame *frame,
                  bool flushes) {
    bool freezes = frame->type == FRAME_FREEZE;
    TRY(reader_finish(&frame->payload));
    if (freezes == freezer->is_freezing)
        return -EPROTO;
    if (!freezer->link) {
        freezer->timer = (struct watch){.ready = press, .owner = freezer};
        loop_add(loop, &freezer->timer);
    }
    freezer->link = link;
    freezer->id = frame->id;
    freezer->flushes = flushes;
    freezer->is_freezing = freezes;
    return freezes ? freeze(freezer) : thaw(freezer);
}
