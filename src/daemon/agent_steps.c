#include "changes/kept.h"
#include "daemon/agent.h"
#include "daemon/fingerprint.h"
#include "daemon/sync.h"
#include "sandbox/audit.h"
#include "sandbox/credentials.h"
#include "sandbox/hints.h"
#include "sandbox/pushes.h"

#define POLL (200 * MILLISECOND)
#define MAX_POLL (10 * SECOND)
/* The pause after a look is at least this many times what that has cost. */
#define POLL_FACTOR 20
/* Files that never come to rest, such as a log, land this often. */
#define BUSY_PERIOD (2 * SECOND)
/* A tool may pause, so where the ends of steps are announced, only a long rest stands for one. */
#define LONG_REST (10 * SECOND)
#define MAX_LISTED 50
#define UNNAMED_TOOL "step"

static void become_due(void *owner) {
    ((struct agent_run *)owner)->poll_is_due = true;
}

static bool is_alive(const struct sandbox *sandbox) {
    return sandbox->link && !link_status(sandbox->link) && !sandbox->fault;
}

/* The history and the audit log take a step's name from the run's request. */
static struct run_request name_step(struct agent_run *agent) {
    struct run_request *request = &agent->background.run->request, before = *request;
    request->tool = agent->step.tool ?: UNNAMED_TOOL;
    request->judged = agent->step.tool ? &agent->step.words : request->judged;
    return before;
}

static void drop_copy(struct agent_run *agent) {
    if (*agent->copy_id)
        kept_discard(agent->background.run->request.state, agent->copy_id, &(struct error){0});
    *agent->copy_id = '\0';
    agent->copy_print = 0;
}

static void take_objections(struct agent_run *agent, const json_t *events) {
    struct agent_step *step = &agent->step;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        bool is_held = streq(json_get_text(event, "kind"), "gate");
        step->result.disposition = is_held ? DISPOSITION_HELD : DISPOSITION_CONFLICT;
        event_set_aside(events_add(&step->result.events, is_held ? EVENT_GATE : EVENT_FILESYSTEM, false, NULL,
                                   "%s", json_get_text(event, "detail")));
    }
}

static void take_outcome(struct agent_run *agent, const json_t *outcome, const char *copy_id) {
    struct agent_step *step = &agent->step;
    const json_t *events = json_object_get(outcome, "events"), *notes = json_object_get(outcome, "notes");
    const json_t *print = json_object_get(outcome, "copy_print");
    size_t landed = json_integer_value(json_object_get(outcome, "landed"));
    bool waits = json_integer_value(json_object_get(outcome, "remaining"));
    step->landed += landed;
    if (landed &&
        json_array_size(step->changes) + json_array_size(json_object_get(outcome, "changes")) <= MAX_LISTED)
        json_array_extend(step->changes, json_object_get(outcome, "changes"));
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const char *note = json_string_value(json_array_get(notes, i)) ?: "";
        if (agent->notes.count < MAX_LISTED && !strings_contain(&agent->notes, note))
            strings_add(&agent->notes, note);
    }
    if (print || !waits)
        drop_copy(agent);
    if (print) {
        memcpy(agent->copy_id, copy_id, sizeof agent->copy_id);
        agent->copy_print = json_integer_value(print);
        take_objections(agent, events);
    }
    error_set(&agent->background.trouble, 0, "%.400s",
              waits ? json_get_text(json_array_get(events, 0), "detail") : "");
}

static void land(struct agent_run *agent) {
    struct run *run = agent->background.run;
    AUTO_JSON json_t *outcome = NULL;
    char copy_id[ID_LENGTH + 1];
    agent->synced = agent->seen;
    agent->synced_at = clock_now();
    if (!background_may_stay(run->request.policy) || !is_alive(&run->sandbox) || id_make(copy_id) < 0)
        return;
    struct sync_request request = {.id = agent->step.id, .copy_id = copy_id, .copy_print = agent->copy_print};
    struct run_request own = name_step(agent);
    if (sync_run(run, &request, &outcome, &agent->background.trouble) == 0)
        take_outcome(agent, outcome, copy_id);
    else
        agent->synced = 0;
    run->request = own;
}

/* Returns whether the layers may differ from those of the last look. */
static bool look(struct agent_run *agent) {
    struct sandbox *sandbox = &agent->background.run->sandbox;
    uint64_t before = agent->seen;
    if (sandbox_is_direct(sandbox))
        return false;
    agent->seen = fingerprint_take(sandbox);
    bool differs = !agent->seen || agent->seen != before;
    refresh_count_as_seen(sandbox, differs);
    agent->changed_at = differs ? clock_now() : agent->changed_at;
    return differs;
}

static bool may_have_news(const struct agent_run *agent) {
    return !agent->seen || agent->seen != agent->synced;
}

static void step_free(struct agent_step *step) {
    free(step->tool);
    strings_free(&step->words);
    result_free(&step->result);
    json_decref(step->changes);
    *step = (struct agent_step){0};
}

static int start_step(struct agent_run *agent) {
    const struct result *own = &agent->background.run->result;
    step_free(&agent->step);
    agent->step.result = (struct result){own->argv, own->settings, .disposition = DISPOSITION_COMMITTED};
    agent->step.changes = xcheck(json_array());
    return id_make(agent->step.id);
}

static bool has_content(const struct agent_run *agent) {
    const struct sandbox *sandbox = &agent->background.run->sandbox;
    return agent->step.landed || agent->step.result.events.count || sandbox->events.count ||
           request_log_has_pushes(&sandbox->requests);
}

static void record_step(struct agent_run *agent) {
    struct run *run = agent->background.run;
    struct agent_step *step = &agent->step;
    struct sandbox *sandbox = &run->sandbox;
    hints_review_refusals(sandbox, run->result.argv);
    request_log_take_answered(&sandbox->requests, &step->result.proxied);
    pushes_add_events(step->result.proxied, &sandbox->events);
    events_add_all(&agent->events, &sandbox->events);
    events_add_all(&step->result.events, &sandbox->events);
    events_free(&sandbox->events);
    if (!background_may_stay(run->request.policy) && !sandbox_is_direct(sandbox))
        step->result.disposition = run->request.policy->keep ? DISPOSITION_KEPT : DISPOSITION_DISCARDED;
    AUTO_JSON json_t *changes =
        json_pack("{sI sO}", "change_count", (json_int_t)step->landed, "changes", step->changes);
    struct run_request own = name_step(agent);
    BEST_EFFORT(audit_step(run, &step->result, step->id, changes));
    run->request = own;
    agent->steps += step->landed > 0;
    BEST_EFFORT(start_step(agent));
}

static bool has_copies(const struct sandbox *sandbox) {
    FOR_EACH(root, &sandbox->roots)
        if (root->mode == WORKSPACE_COPY)
            return true;
    return false;
}

static void catch_up(struct sandbox *sandbox) {
    struct error error;
    if (is_alive(sandbox) && sandbox_refresh(sandbox, &error) < 0 && is_alive(sandbox))
        events_add(&sandbox->events, EVENT_FILESYSTEM, false, NULL, "%s", error.text);
}

void agent_end_step(struct agent_run *agent, const char *tool, const struct strings *words) {
    struct sandbox *sandbox = &agent->background.run->sandbox;
    agent->has_marks = true;
    refresh_begin_step(sandbox);
    look(agent);
    /* A file on the host may cease to be in use without any change. */
    if (may_have_news(agent) || (tool && *agent->background.trouble.text))
        land(agent);
    /* A client may consult a model between announcing a call and making it. */
    if (is_alive(sandbox) && (has_content(agent) || (tool && agent->step.tool)))
        record_step(agent);
    if (tool || has_copies(sandbox))
        catch_up(sandbox);
    if (!tool)
        return;
    free(agent->step.tool);
    strings_free(&agent->step.words);
    agent->step.tool = xstrdup(tool);
    FOR_EACH(word, words)
        strings_add(&agent->step.words, *word);
}

static void poll_files(struct agent_run *agent, struct policy *policy) {
    struct sandbox *sandbox = &agent->background.run->sandbox;
    int64_t begun = clock_read(CLOCK_THREAD_CPUTIME_ID), now = clock_now();
    if (agent_follow_grants(agent, policy))
        agent->synced = 0;
    bool was_synced = !may_have_news(agent), is_moving = look(agent);
    int64_t pause = POLL_FACTOR * (clock_read(CLOCK_THREAD_CPUTIME_ID) - begun);
    agent->synced_at = was_synced ? now : agent->synced_at;
    if (may_have_news(agent) && (!is_moving || now - agent->synced_at >= BUSY_PERIOD)) {
        land(agent);
        pause = MAX(pause, is_moving ? POLL_FACTOR * (clock_now() - now) : 0);
    }
    if (!is_moving && is_alive(sandbox) && has_content(agent) &&
        (!agent->has_marks || now - agent->changed_at >= LONG_REST))
        record_step(agent);
    if (!agent->has_marks && !is_moving && has_copies(sandbox))
        catch_up(sandbox);
    agent->poll_is_due = false;
    agent->poll.deadline = clock_now() + MIN(MAX(pause, POLL), MAX_POLL);
}

static void count_turn(void *owner, const char *host) {
    struct policy *policy = owner;
    policy->agent.turns += agent_is_provider(&policy->agent, &policy->network.credentials, host);
}

int agent_begin(struct agent_run *agent, struct policy *policy, struct error *error) {
    struct run *run = agent->background.run;
    run->sandbox.requests.on_post = count_turn;
    run->sandbox.requests.post_owner = policy;
    CHECK(start_step(agent), error, "cannot make an ID");
    CHECK(agent_calls_listen(agent), error, "cannot listen in %s", run->group.scratch.path);
    background_begin(&agent->background);
    json_set(agent->background.description, "takes_rules",
             json_boolean(credentials_can_renew(&run->sandbox)));
    agent->first_host = policy->network.hosts.count;
    agent->first_rule = policy->network.credentials.count;
    agent->poll = (struct watch){.deadline = clock_now() + POLL, .ready = become_due, .owner = agent};
    loop_add(&run->loop, &agent->poll);
    agent->seen = agent->synced = sandbox_is_direct(&run->sandbox) ? 1 : fingerprint_take(&run->sandbox);
    return 0;
}

void agent_turn(struct agent_run *agent, struct policy *policy) {
    struct run *run = agent->background.run;
    struct sandbox *sandbox = &run->sandbox;
    if (!is_alive(sandbox) || !sandbox->execs || !sandbox->execs->started)
        return;
    /* From now on init tells of each file that is opened for writing. */
    if (!agent->has_begun)
        catch_up(sandbox);
    agent->has_begun = true;
    sync_follow_edits(run);
    if (agent->turns != policy->agent.turns) {
        agent->turns = policy->agent.turns;
        agent_end_step(agent, NULL, NULL);
    }
    agent_calls_answer(agent);
    if (agent->background.waiting.count) {
        look(agent);
        if (may_have_news(agent))
            land(agent);
        background_answer_waiting(&agent->background);
    }
    if (agent->poll_is_due)
        poll_files(agent, policy);
}

void agent_end(struct agent_run *agent) {
    if (!agent->poll.ready)
        return;
    if (has_content(agent) || agent->step.tool) {
        /* The run's own result has the last events. */
        events_free(&agent->background.run->sandbox.events);
        record_step(agent);
    }
    drop_copy(agent);
}

void agent_close(struct agent_run *agent) {
    if (agent->poll.ready)
        loop_remove(&agent->background.run->loop, &agent->poll);
    agent_calls_close(agent);
    background_close(&agent->background);
    step_free(&agent->step);
    events_free(&agent->events);
    strings_free(&agent->notes);
    strings_free(&agent->later_rules);
    FOR_TABLE(proxy, agent->retired)
        credential_proxy_free(proxy);
}
