/* A job is an exec, together with the call that waits for it. */
#include "resident/resident.h"

#include <signal.h>
#include <stdio.h>

#include "policy/environment.h"
#include "policy/merge.h"
#include "sandbox/audit.h"
#include "sandbox/hints.h"
#include "sandbox/report.h"

#define MAX_TIMEOUT_MS (UINT64_C(1000) * 3600 * 24 * 365 * 100)
/* If init has not killed a command by then, the whole sandbox is ended. */
#define KILL_PATIENCE (30 * SECOND)
#define CLIENT_FLAGS (START_MERGE_OUTPUT | START_RAW_OUTPUT | START_BACKSPACE | START_NO_FLOW_CONTROL)

struct job {
    struct resident *resident;
    struct job *next;
    struct request *request;
    struct exec exec;
    struct result result;
    struct strings argv, settings, environment, approved;
    char *text, *directory;
    uint64_t timeout;
    bool wants_changes, asks, was_refused;
    struct watch deadline;
    int64_t begun;
    bool is_due, is_concluded;
};

static void job_free(struct job **slot) {
    struct job *job = *slot;
    if (!job)
        return;
    loop_remove(&job->resident->run.loop, &job->deadline);
    exec_close(&job->exec);
    result_free(&job->result);
    strings_free(&job->argv);
    strings_free(&job->settings);
    strings_free(&job->environment);
    strings_free(&job->approved);
    free(job->text);
    free(job->directory);
    free(job);
}

static int read_command(struct job *job, struct error *error) {
    const struct request *request = job->request;
    TRY(request_words(request, "argv", &job->argv, error)
            ?: request_word(request, "text", &job->text, error));
    if (!job->text == !job->argv.count)
        return refuse(error, "exec needs either 'argv' or 'text'");
    return job->text && run_wrap_in_shell(&job->argv, job->text) < 0 ? out_of_memory(error) : 0;
}

static int read_directory(struct job *job, struct error *error) {
    AUTO_FREE char *given = NULL;
    TRY(request_word(job->request, "cwd", &given, error));
    if (!given)
        return 0;
    /* Its links are the sandbox's to follow. */
    job->directory = *given == '/' ? TAKE(given) : path_join(job->resident->run.layout.directory, given);
    return job->directory ? 0 : out_of_memory(error);
}

/* A list of NAME=VALUE, or an object. */
static int read_settings(struct job *job, struct error *error) {
    json_t *given = json_object_get(job->request->params, "env"), *value;
    const char *name;
    if (!json_is_object(given))
        TRY(request_words(job->request, "env", &job->settings, error));
    json_object_foreach(given, name, value) {
        AUTO_FREE char *word = NULL;
        if (strchr(name, '=') || control_read_word(value, &word) < 0)
            return refuse(error, "'env': %.100s must be a name, with text for its value", name);
        CHECK(strings_addf(&job->settings, "%s=%s", name, word), error, "cannot continue");
    }
    FOR_EACH(setting, &job->settings) {
        TRY(environment_check(*setting, error));
        if (!strchr(*setting, '='))
            return refuse(error, "'env': %.100s needs a value", *setting);
    }
    return 0;
}

static int make_environment(struct job *job) {
    if (!job->settings.count && !job->directory)
        return 0;
    FOR_EACH(setting, &job->resident->run.sandbox.environment)
        TRY(strings_add(&job->environment, *setting));
    if (job->directory)
        TRY(environment_set(&job->environment, "PWD", job->directory));
    FOR_EACH(setting, &job->settings)
        TRY(environment_apply(&job->environment, *setting));
    job->exec.environment = &job->environment;
    return 0;
}

static int read_terminal(struct job *job, struct error *error) {
    uint64_t terminal = 0, flags = 0, rows = 0, columns = 0;
    TRY(request_number(job->request, "terminal", 7, &terminal, error));
    TRY(request_number(job->request, "flags", UINT8_MAX, &flags, error));
    TRY(request_number(job->request, "rows", UINT16_MAX, &rows, error));
    TRY(request_number(job->request, "columns", UINT16_MAX, &columns, error));
    job->exec.terminal = terminal;
    job->exec.flags = flags & CLIENT_FLAGS;
    job->exec.window = (struct window){rows, columns};
    return 0;
}

static int check_locks(const struct job *job, uint64_t milliseconds, struct error *error) {
    const struct policy *policy = job->resident->run.request.policy;
    char timeout[32];
    snprintf(timeout, sizeof timeout, "%jums", (uintmax_t)milliseconds);
    FOR_EACH(setting, &job->settings)
        TRY(policy_check_lock(policy, "env", *setting, error));
    return milliseconds ? policy_check_lock(policy, "limits.timeout", timeout, error) : 0;
}

static int read_job(struct job *job, struct error *error) {
    const struct request *request = job->request;
    uint64_t milliseconds = 0;
    TRY(read_command(job, error) ?: read_directory(job, error) ?: read_settings(job, error));
    TRY(read_terminal(job, error)
            ?: request_number(request, "timeout_ms", MAX_TIMEOUT_MS, &milliseconds, error));
    TRY(request_flag(request, "changes", &job->wants_changes, error));
    TRY(request_flag(request, "asks", &job->asks, error)
            ?: request_flag(request, "refused", &job->was_refused, error));
    TRY(request_words(request, "approved", &job->approved, error));
    TRY(check_locks(job, milliseconds, error));
    job->timeout = milliseconds * MILLISECOND ?: job->resident->run.sandbox.limits.timeout;
    return make_environment(job) < 0 ? out_of_memory(error) : 0;
}

/* The gate sees the policy as this command has it. */
static int judge(const struct job *job, struct judgement *judgement) {
    const struct run *run = &job->resident->run;
    struct policy policy = *run->request.policy;
    struct layout layout = run->layout;
    struct call call = job->resident->call;
    AUTO(strings_free) struct strings variables = {0};
    FOR_EACH(setting, &policy.environment)
        TRY(strings_add(&variables, *setting));
    FOR_EACH(setting, &job->settings)
        TRY(strings_add(&variables, *setting));
    policy.environment = variables;
    policy.limits.timeout = job->timeout;
    layout.directory = job->directory ?: layout.directory;
    call.policy = &policy;
    call.layout = &layout;
    call.argv = &job->argv;
    call.text = job->text;
    TRY(call_judge(run->request.gate, &call, judgement));
    enum sandbox_kind demanded = judgement->sandbox;
    judgement->sandbox = policy.sandbox;
    return demanded == policy.sandbox
               ? 0
               : strings_addf(&judgement->denials,
                              "the policy demands a stronger back end; open a sandbox with --sandbox %s",
                              sandbox_kind_names[demanded]);
}

static void add_changes(json_t *report, json_t *fields) {
    json_object_update(report, fields);
    json_set(report, "truncated", json_boolean(json_array_size(json_object_get(report, "truncated_fields"))));
}

static void conclude(struct job *job) {
    struct sandbox *sandbox = &job->resident->run.sandbox;
    struct result *result = &job->result;
    const struct ending *ending = &job->exec.ending;
    result->ending = *ending;
    result->wall = clock_now() - job->begun;
    if (ending->exec_error && !sandbox->fault)
        hints_explain(sandbox, &job->argv, job->argv.items[0], strlen(job->argv.items[0]));
    else if ((ending->code || ending->signal) && !sandbox->fault && !job->exec.killed)
        hints_explain(sandbox, &job->argv, "", 0);
    result_conclude(result, sandbox);
    if (sandbox->fault)
        return;
    if (job->exec.failure) {
        result->outcome = OUTCOME_ERROR;
        error_set(&result->error, 0, "%s", job->exec.failure);
    } else if (job->exec.killed == KILLED_FOR_TIME) {
        result->outcome = OUTCOME_TIMEOUT;
        events_add_time_out(&result->events, job->timeout);
    } else if (exec_ran_out_of_memory(&job->exec, sandbox->limits.memory)) {
        result->outcome = OUTCOME_LIMIT;
        events_add_oom(&result->events, sandbox->limits.memory);
    }
}

/* Leaves the report in the request. */
static void report(struct job *job, json_t *changes) {
    struct run *run = &job->resident->run;
    struct result *result = &job->result;
    result->disposition = sandbox_is_direct(&run->sandbox) ? DISPOSITION_COMMITTED
                          : run->sandbox.fault             ? DISPOSITION_ROLLED_BACK
                                                           : DISPOSITION_KEPT;
    audit_command(run, result, "exec");
    if (job->request->caller)
        fault_add_unseen(job->resident, &result->events);
    job->request->result = report_make(run, result);
    if (changes && job->request->result)
        add_changes(job->request->result, changes);
    job->is_concluded = true;
}

/* Unless the command may run, it leaves a result in the request. */
static int pass_gate(struct job *job, struct error *error) {
    struct judgement *judgement = &job->result.judgement;
    CHECK(judge(job, judgement), error, "cannot judge the command");
    bool is_approved = true;
    FOR_EACH(question, &judgement->questions)
        is_approved &= strings_contain(&job->approved, *question);
    if (!judgement->denials.count && !is_approved && job->asks)
        job->request->result = json_pack("{so}", "questions", control_words(&judgement->questions));
    else if (!result_pass_gate(&job->result, job->was_refused, is_approved))
        report(job, NULL);
    else
        return 0;
    return job->request->result ? 0 : out_of_memory(error);
}

static int forward(void *owner, struct frame *frame) {
    struct job *job = owner;
    struct frame passed = *frame;
    /* Without a terminal, nobody could have it go on. */
    if (frame->type == FRAME_STOPPED && !job->exec.terminal) {
        sandbox_signal(&job->resident->run.sandbox, &job->exec, SIGCONT);
        return 0;
    }
    if (!job->request->caller)
        return 0;
    passed.id = job->request->id;
    frame->streams.count = 0;
    return link_forward(job->request->caller->link, &passed);
}

static void timed_out(void *owner) {
    struct job *job = owner;
    if (job->exec.ended)
        return;
    job->deadline.deadline = clock_now() + KILL_PATIENCE;
    sandbox_time_out(&job->resident->run.sandbox, &job->exec, job->timeout);
}

int method_exec(struct resident *resident, struct request *request, struct error *error) {
    struct sandbox *sandbox = &resident->run.sandbox;
    AUTO(job_free) struct job *job = malloc(sizeof *job);
    if (!job)
        return out_of_memory(error);
    *job = (struct job){resident,
                        resident->jobs,
                        request,
                        .exec = {.argv = &job->argv, .forward = forward, .owner = job},
                        .result = {&job->argv, &job->settings},
                        .deadline = {.ready = timed_out, .owner = job}};
    if (!request->caller)
        return 0;
    TRY(read_job(job, error) ?: pass_gate(job, error));
    if (request->result)
        return 0;
    job->exec.directory = job->directory;
    job->begun = clock_now();
    job->deadline.deadline = job->timeout ? job->begun + (int64_t)job->timeout : 0;
    CHECK(loop_add(sandbox->in.loop, &job->deadline), error, "cannot continue");
    TRY(sandbox_start(sandbox, &job->exec, error));
    if (request->signal)
        sandbox_signal(sandbox, &job->exec, request->signal);
    request->output_follows = sandbox->in.backend->is_bridged;
    resident->jobs = TAKE(job);
    return METHOD_DEFERRED;
}

int method_explain(struct resident *resident, struct request *request, struct error *error) {
    struct sandbox *sandbox = &resident->run.sandbox;
    AUTO(job_free) struct job *job = calloc(1, sizeof *job);
    if (!job)
        return out_of_memory(error);
    *job = (struct job){resident, .request = request};
    TRY(read_command(job, error));
    const json_t *output = json_object_get(request->params, "output");
    struct events untold = sandbox->events;
    sandbox->events = (struct events){0};
    hints_explain(sandbox, &job->argv, json_string_value(output) ?: "", json_string_length(output));
    request->result = json_pack("{so}", "events", events_json(&sandbox->events));
    events_free(&sandbox->events);
    sandbox->events = untold;
    return request->result ? 0 : out_of_memory(error);
}

int jobs_control(struct peer *caller, struct frame *frame) {
    struct resident *resident = caller->resident;
    struct sandbox *sandbox = &resident->run.sandbox;
    struct reader payload = frame->payload;
    uint32_t number = read_u32(&payload);
    bool is_signal = frame->type == FRAME_SIGNAL || frame->type == FRAME_SIGNAL_ALL;
    TRY(reader_finish(&payload));
    if (is_signal ? number >= NSIG : frame->type != FRAME_RESIZE)
        return -EBADMSG;
    for (struct request *request = resident->waiting; request && is_signal; request = request->next)
        if (request->caller == caller && request->id == frame->id && number != SIGCONT && number != SIGSTOP)
            request->signal = (int)number;
    for (struct job *job = resident->jobs; job; job = job->next) {
        if (job->request->caller != caller || job->request->id != frame->id || job->exec.ended)
            continue;
        if (is_signal)
            sandbox_signal(sandbox, frame->type == FRAME_SIGNAL ? &job->exec : NULL, (int)number);
        else
            sandbox_resize(sandbox, &job->exec, window_decode(&frame->payload));
        break;
    }
    return 0;
}

void jobs_lose_caller(struct resident *resident, const struct peer *caller) {
    for (struct job *job = resident->jobs; job; job = job->next) {
        if (job->request->caller != caller)
            continue;
        job->request->caller = NULL;
        if (!job->exec.ended)
            sandbox_signal(&resident->run.sandbox, &job->exec, SIGKILL);
    }
}

bool jobs_have_caller(const struct resident *resident) {
    for (const struct job *job = resident->jobs; job; job = job->next)
        if (job->request->caller)
            return true;
    return false;
}

static void find_held_paths(struct resident *resident) {
    struct error error;
    if (review_held_paths(resident, &error) < 0)
        events_add(&resident->run.sandbox.events, EVENT_FILESYSTEM, false, NULL, "%s", error.text);
}

static json_t *find_changes(struct resident *resident) {
    struct error error;
    json_t *fields;
    if (review_changes(resident, &fields, &error) == 0)
        return fields;
    events_add(&resident->run.sandbox.events, EVENT_FILESYSTEM, false, NULL, "%s", error.text);
    return json_pack("{s[ss]}", "truncated_fields", "changes", "patch");
}

void jobs_conclude(struct resident *resident) {
    struct sandbox *sandbox = &resident->run.sandbox;
    AUTO_JSON json_t *changes = NULL;
    bool wants_changes = false, is_heard = false;
    /* Others may end while the changes are looked for, and must wait for a look of their own. */
    for (struct job *job = resident->jobs; job; job = job->next) {
        job->is_due = job->exec.ended && !job->is_concluded;
        is_heard |= job->is_due && job->request->caller;
        wants_changes |= job->is_due && job->wants_changes && job->request->caller;
        if (job->is_due)
            sandbox_forget(sandbox, &job->exec);
    }
    bool had_link = sandbox->link;
    if (wants_changes && !(had_link && sandbox->fault))
        changes = find_changes(resident);
    if (is_heard && sandbox_is_direct(sandbox) && !(had_link && sandbox->fault))
        find_held_paths(resident);
    /* A fault that has come to light only now is theirs too, once the processes have gone. */
    if (had_link && sandbox->fault)
        return;
    for (struct job *job = resident->jobs; job; job = job->next)
        if (job->is_due) {
            conclude(job);
            report(job, job->wants_changes ? changes : NULL);
        }
}

void jobs_amend(struct resident *resident, json_t *fields) {
    for (struct job *job = resident->jobs; job; job = job->next)
        json_object_update(job->request->result, fields);
}

bool jobs_answer(struct resident *resident) {
    struct error error;
    bool has_more = false;
    for (struct job **place = &resident->jobs; *place;) {
        if (!(*place)->is_concluded) {
            has_more |= (*place)->exec.ended;
            place = &(*place)->next;
            continue;
        }
        AUTO(job_free) struct job *job = *place;
        *place = job->next;
        request_answer(job->request, job->request->result ? 0 : out_of_memory(&error), &error);
    }
    return has_more;
}
