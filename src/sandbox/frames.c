/* What the supervisor makes of each frame from a sandbox's init, which is hostile. */
#include <stdio.h>

#include "changes/scan.h"
#include "plan/placement.h"
#include "sandbox/hints.h"
#include "sandbox/sandbox.h"

static int take_refusal(struct sandbox *sandbox, struct reader *payload) {
    AUTO(refusal_free) struct refusal refusal = {0};
    TRY(refusal_decode(payload, &refusal));
    char detail[2 * PATH_MAX];
    bool ends_tool = refusal.fatal && sandbox->in.policy->agent.is_running;
    snprintf(detail, sizeof detail, "%s by %s%s", refusal.call, refusal.program,
             ends_tool ? ", a violation that ended that tool" : "");
    event_set_topic(events_add(&sandbox->events, EVENT_SYSCALL, refusal.fatal && !ends_tool,
                               hint_for_refusal(&refusal), "%s", detail),
                    refusal.fatal ? NULL : "");
    if (refusal.fatal && !ends_tool)
        sandbox_violate(sandbox, detail);
    return 0;
}

/* Returns false for a path that is none of the host's. */
static bool name_as_host(const struct sandbox *sandbox, char **path) {
    if (!sandbox->view.moves.count || !*path || **path != '/')
        return true;
    AUTO_FREE char *inside = TAKE(*path);
    *path = view_on_host(&sandbox->view, inside);
    return *path;
}

static int take_file_event(struct sandbox *sandbox, struct reader *payload) {
    AUTO(file_event_free) struct file_event event = {0};
    TRY(file_event_decode(payload, &event) ?: reader_finish(payload));
    if (!name_as_host(sandbox, &event.path) || !name_as_host(sandbox, &event.other) ||
        !found_record(&sandbox->file_events, &sandbox->roots, &event, &sandbox->found_budget) ||
        !refresh_judge_event(sandbox, &event))
        return 0;
    return scan_record_event(&sandbox->file_events, &sandbox->roots, sandbox->started, &event);
}

static int take_failure(struct sandbox *sandbox, struct reader *payload) {
    AUTO_FREE char *text = read_string(payload);
    TRY(reader_finish(payload));
    error_set(&sandbox->error, 0, "%s", text);
    sandbox_fault(sandbox, OUTCOME_ERROR);
    return 0;
}

static int take_excess(struct sandbox *sandbox, struct reader *payload) {
    enum resource resource = read_u8(payload);
    if (resource == RESOURCE_CPU || resource > RESOURCE_DISK)
        return -EBADMSG;
    sandbox_on_limit(sandbox, resource);
    return reader_finish(payload);
}

static int take_ready(struct sandbox *sandbox, struct reader *payload) {
    struct watch *deadline = &sandbox->deadline;
    if (sandbox_is_booting(sandbox) && deadline->deadline && !sandbox->fault)
        deadline->deadline = MIN(deadline->deadline, clock_now() + (int64_t)sandbox->limits.timeout);
    sandbox->landlock_abi = (int)read_u32(payload);
    sandbox->is_confined = true;
    return reader_finish(payload);
}

static int take_answer(struct sandbox *sandbox, struct frame *frame) {
    bool flag = read_u8(&frame->payload);
    /* The answer to an earlier freeze may come late. */
    if (frame->type == sandbox->answer.awaited &&
        (frame->type != FRAME_FROZEN || frame->id == sandbox->last_id))
        sandbox->answer = (__typeof__(sandbox->answer)){.id = frame->id, .flag = flag};
    return reader_finish(&frame->payload);
}

static int take_watch(struct sandbox *sandbox, struct frame *frame) {
    AUTO_FREE char *path = read_string(&frame->payload);
    TRY(reader_finish(&frame->payload));
    if (!sandbox->in.follows_host || strlen(path) >= PATH_MAX)
        return -EBADMSG;
    return follower_take_request(sandbox, frame->id, name_as_host(sandbox, &path) ? path : "");
}

int sandbox_on_frame(void *owner, struct frame *frame) {
    struct sandbox *sandbox = owner;
    if (frame->type == FRAME_FROZEN || frame->type == FRAME_OOM_KILLED || frame->type == FRAME_REFRESHED)
        return take_answer(sandbox, frame);
    if (frame->type == FRAME_READY)
        return take_ready(sandbox, &frame->payload);
    if (frame->type == FRAME_FAILED && !frame->id)
        return take_failure(sandbox, &frame->payload);
    if (frame->type == FRAME_REFUSED)
        return take_refusal(sandbox, &frame->payload);
    if (frame->type == FRAME_EXCEEDED)
        return take_excess(sandbox, &frame->payload);
    if (frame->type == FRAME_FILE_EVENT)
        return take_file_event(sandbox, &frame->payload);
    if (frame->type == FRAME_WATCH)
        return take_watch(sandbox, frame);
    for (struct exec *exec = sandbox->execs; exec; exec = exec->next)
        if (exec->id == frame->id)
            return exec_handle(exec, sandbox->in.loop, frame);
    return -EBADMSG;
}
