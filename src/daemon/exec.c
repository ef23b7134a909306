#include "daemon/job.h"

#include <signal.h>
#include <stdio.h>

#include "policy/environment.h"
#include "policy/merge.h"
#include "policy/settings.h"
#include "sandbox/audit.h"
#include "sandbox/hints.h"
#include "sandbox/output_file.h"
#include "sandbox/outside.h"
#include "sandbox/report.h"

#define MAX_TIMEOUT_MS (UINT64_C(1000) * 3600 * 24 * 365 * 100)
/* In a call's params: a signal that came before its command had started. */
#define EARLY_SIGNAL "early_signal"
#define CLIENT_FLAGS (START_MERGE_OUTPUT | START_RAW_OUTPUT | START_BACKSPACE | START_NO_FLOW_CONTROL)

struct job *job_new(struct daemon *daemon, struct rpc_call *request) {
    struct job *job = xcalloc(1, sizeof *job);
    *job = (struct job){daemon, request, .result = {&job->argv, &job->settings}};
    return job;
}

void job_free(struct job **slot) {
    struct job *job = *slot;
    if (!job)
        return;
    loop_remove(&job->daemon->run.loop, &job->deadline);
    exec_close(&job->exec);
    cell_free(job->cell);
    result_free(&job->result);
    strings_free(&job->argv);
    strings_free(&job->settings);
    strings_free(&job->environment);
    strings_free(&job->approved);
    output_file_thaw(&job->daemon->run.sandbox, job->output_file);
    free(job->output_file);
    free(job->text);
    free(job->directory);
    free(job);
}

static int read_command(const struct run *run, const struct rpc_call *request, struct strings *argv,
                        char **text, struct error *error) {
    TRY(param_words(request->params, "argv", argv, error)
            ?: param_word(request->params, "text", text, error));
    if (!*text == !argv->count)
        return refuse(error, "exec needs either 'argv' or 'text'");
    if (*text)
        run_wrap_in_own_shell(run, argv, *text);
    return 0;
}

/* A list of NAME=VALUE, or an object. */
static int read_settings(struct job *job, struct error *error) {
    json_t *given = json_object_get(job->request->params, "env"), *value;
    const char *name;
    if (!json_is_object(given))
        TRY(param_words(job->request->params, "env", &job->settings, error));
    json_object_foreach(given, name, value) {
        AUTO_FREE char *word = NULL;
        if (strchr(name, '=') || word_from_json(value, &word) < 0)
            return refuse(error, "'env': %.100s must be a name, with text for its value", name);
        strings_addf(&job->settings, "%s=%s", name, word);
    }
    FOR_EACH(setting, &job->settings) {
        TRY(environment_check(*setting, error));
        if (!strchr(*setting, '='))
            return refuse(error, "'env': %.100s needs a value", *setting);
    }
    return 0;
}

static void make_environment(struct job *job) {
    FOR_EACH(setting, &job->daemon->run.sandbox.environment)
        strings_add(&job->environment, *setting);
    if (job->directory)
        environment_set(&job->environment, "PWD", job->directory);
    FOR_EACH(setting, &job->settings)
        environment_apply(&job->environment, *setting);
}

static int check_locks(const struct job *job, uint64_t milliseconds, struct error *error) {
    const struct policy *policy = job->daemon->run.request.policy;
    FOR_EACH(setting, &job->settings)
        TRY(policy_check_lock(policy, "env", *setting, error));
    return milliseconds ? policy_check_lock(policy, "limits.timeout",
                                            short_format("%jums", (uintmax_t)milliseconds).text, error)
                        : 0;
}

static int forward(void *owner, struct frame *frame) {
    struct job *job = owner;
    struct frame passed = *frame;
    /* Without a terminal, nobody could have it go on. */
    if (frame->type == FRAME_STOPPED && !job->exec.terminal) {
        sandbox_signal(&job->daemon->run.sandbox, &job->exec, SIGCONT);
        return 0;
    }
    if (!job->request->peer)
        return 0;
    passed.id = json_integer_value(job->request->id);
    frame->streams.count = 0;
    return link_forward(connection_of(job->request)->link, &passed);
}

int job_read_terms(struct job *job, struct error *error) {
    const struct run *run = &job->daemon->run;
    json_t *params = job->request->params;
    uint64_t milliseconds = 0;
    TRY(param_number(params, "timeout_ms", MAX_TIMEOUT_MS, &milliseconds, error));
    TRY(param_flag(params, "changes", &job->wants_changes, error));
    job->patch.choice = run->request.policy->patch;
    TRY(changes_read_choice(job->daemon, params, &job->patch.choice, error));
    TRY(param_flag(params, "defer_patch", &job->patch.is_deferred, error));
    TRY(param_flag(params, "unread", &job->is_unread, error));
    TRY(param_flag(params, "asks", &job->asks, error));
    TRY(param_flag(params, "refused", &job->was_refused, error));
    TRY(param_words(params, "approved", &job->approved, error));
    job->timeout = milliseconds * MILLISECOND ?: run->sandbox.limits.timeout;
    return check_locks(job, milliseconds, error);
}

/* A new string. Its links are the sandbox's to follow. */
static char *find_directory(const struct run *run, const char *given) {
    const char *home = environment_get(run->sandbox.environment.items, "HOME");
    if (home && (streq(given, "~") || after_prefix(given, "~/")))
        return xasprintf("%s%s", home, given + 1);
    return *given == '/' ? xstrdup(given) : path_join(layout_start(&run->layout), given);
}

static int read_job(struct job *job, struct error *error) {
    const struct run *run = &job->daemon->run;
    json_t *params = job->request->params;
    uint64_t terminal = 0, flags = 0, rows = 0, columns = 0;
    AUTO_FREE char *directory = NULL;
    TRY(read_command(run, job->request, &job->argv, &job->text, error));
    TRY(param_word(params, "cwd", &directory, error) ?: read_settings(job, error));
    TRY(param_word(params, "output_file", &job->output_file, error));
    TRY(param_number(params, "terminal", 7, &terminal, error));
    TRY(param_number(params, "flags", UINT8_MAX, &flags, error));
    TRY(param_number(params, "rows", UINT16_MAX, &rows, error));
    TRY(param_number(params, "columns", UINT16_MAX, &columns, error));
    job->directory = directory ? find_directory(run, directory) : NULL;
    job->exec = (struct exec){&job->argv,        .flags = flags & CLIENT_FLAGS,
                              terminal,          {rows, columns},
                              &job->environment, job->directory,
                              forward,           job};
    make_environment(job);
    return job_read_terms(job, error);
}

/* `contents` takes those of a file for input. */
static int read_kinds(const json_t *params, struct stream_kinds *kinds, struct buffer *contents,
                      struct error *error) {
    static const char *const keys[] = {"stdin", "stdout", "stderr"};
    uint64_t offset = 0;
    FOR_TABLE(key, keys) {
        const char *name = stream_kind_names[STREAM_PIPE];
        if (param_get(params, *key))
            TRY(param_text(params, *key, &name, error));
        int kind = parse_choice(stream_kind_names, name, error);
        if (kind < 0) {
            error_prefix(error, "'%s'", *key);
            return kind;
        }
        kinds->of[key - keys] = kind;
    }
    TRY(param_bytes(params, "file", contents, error));
    TRY(param_number(params, "offset", contents->size, &offset, error));
    kinds->contents = contents->data;
    kinds->size = MIN(contents->size, UINT32_MAX);
    kinds->offset = offset;
    if (!stream_kinds_are_valid(kinds))
        return refuse(error, "only 'stdin' can be a file, of at most %d MiB", (int)(STREAM_FILE_MAX / MIB));
    return 0;
}

/* The gate sees the policy as this command has it. */
static int judge(const struct job *job, struct judgement *judgement) {
    const struct run *run = &job->daemon->run;
    struct policy policy = *run->request.policy;
    struct layout layout = run->layout;
    struct call call = job->daemon->call;
    AUTO(strings_free) struct strings variables = {0};
    FOR_EACH(setting, &policy.environment)
        strings_add(&variables, *setting);
    FOR_EACH(setting, &job->settings)
        strings_add(&variables, *setting);
    policy.environment = variables;
    policy.limits.timeout = job->timeout;
    layout.start = job->directory ?: layout.start;
    call.policy = &policy;
    call.layout = &layout;
    call.argv = &job->argv;
    call.text = job->text;
    TRY(call_judge(run->request.gate, &call, judgement));
    if (judgement->sandbox != policy.sandbox)
        strings_addf(&judgement->denials,
                     "the policy demands a stronger back end; open a sandbox with --sandbox %s",
                     sandbox_kind_names[judgement->sandbox]);
    judgement->sandbox = policy.sandbox;
    return 0;
}

static void conclude(struct job *job) {
    struct sandbox *sandbox = &job->daemon->run.sandbox;
    struct result *result = &job->result;
    const struct ending *ending = &job->exec.ending;
    result->ending = *ending;
    result->wall = job->begun ? clock_now() - job->begun : 0;
    if (ending->exec_error && !sandbox->fault)
        hints_explain(sandbox, &job->argv, job->argv.items[0], strlen(job->argv.items[0]));
    if (job->request->peer && !job->is_unread)
        outside_tell(sandbox);
    request_log_take(&sandbox->requests, &result->proxied);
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
    struct run *run = &job->daemon->run;
    struct result *result = &job->result;
    result->disposition = sandbox_is_direct(&run->sandbox) ? DISPOSITION_COMMITTED
                          : run->sandbox.fault             ? DISPOSITION_ROLLED_BACK
                                                           : DISPOSITION_KEPT;
    audit_command(run, result, "exec");
    if (job->request->peer)
        fault_add_unseen(job->daemon, &result->events);
    json_t *made = job->request->result = report_make(run, result);
    /* The changes are shared with other reports, and a cell adds to its list. */
    if (json_object_update(made, changes) == 0)
        json_set(made, "truncated_fields", json_copy(json_object_get(made, "truncated_fields")));
    if (job->cell && cell_fill_report(job->cell, made) < 0)
        json_decref(TAKE(job->request->result));
    else
        json_set(made, "truncated", json_boolean(json_array_size(json_object_get(made, "truncated_fields"))));
    job->is_concluded = true;
}

int job_pass_gate(struct job *job, struct error *error) {
    struct judgement *judgement = &job->result.judgement;
    CHECK(judge(job, judgement), error, "cannot judge the command");
    bool is_approved = true;
    FOR_EACH(question, &judgement->questions)
        is_approved &= strings_contain(&job->approved, *question);
    if (!judgement->denials.count && !is_approved && job->asks)
        job->request->result = json_pack("{so}", "questions", words_to_json(&judgement->questions));
    else if (!result_pass_gate(&job->result, job->was_refused, is_approved))
        report(job, NULL);
    else
        return 0;
    return job->request->result ? 0 : out_of_memory(error);
}

static void timed_out(void *owner) {
    struct job *job = owner;
    if (job->exec.ended)
        return;
    job->deadline.deadline = clock_now() + KILL_PATIENCE;
    sandbox_time_out(&job->daemon->run.sandbox, &job->exec, job->timeout);
}

void job_begin(struct job *job, void (*on_time_out)(void *job)) {
    job->begun = clock_now();
    job->deadline = (struct watch){.deadline = job->timeout ? job->begun + (int64_t)job->timeout : 0,
                                   .ready = on_time_out,
                                   .owner = job};
    loop_add(&job->daemon->run.loop, &job->deadline);
}

int job_early_signal(const struct job *job) {
    return (int)json_integer_value(json_object_get(job->request->params, EARLY_SIGNAL));
}

int method_exec(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    struct sandbox *sandbox = &daemon->run.sandbox;
    AUTO(job_free) struct job *job = job_new(daemon, request);
    if (!request->peer)
        return 0;
    AUTO(buffer_free) struct buffer input_file = {0};
    TRY(read_job(job, error) ?: read_kinds(request->params, &job->exec.kinds, &input_file, error));
    TRY(job_pass_gate(job, error));
    if (request->result)
        return 0;
    TRY(daemon_refresh(daemon, request, error));
    CHECK(output_file_freeze(sandbox, job->output_file, &job->argv), error, "cannot copy %s for the command",
          job->output_file);
    job_begin(job, timed_out);
    TRY(sandbox_start(sandbox, &job->exec, error));
    if (job_early_signal(job))
        sandbox_signal(sandbox, &job->exec, job_early_signal(job));
    request->output_follows = sandbox->in.backend->is_bridged;
    request->job = TAKE(job);
    return RPC_TAKEN;
}

int method_explain(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    struct sandbox *sandbox = &daemon->run.sandbox;
    AUTO(strings_free) struct strings argv = {0};
    AUTO_FREE char *text = NULL;
    TRY(read_command(&daemon->run, request, &argv, &text, error));
    const json_t *output = json_object_get(request->params, "output");
    struct events untold = sandbox->events;
    sandbox->events = (struct events){0};
    hints_explain(sandbox, &argv, json_string_value(output) ?: "", json_string_length(output));
    request->result = json_pack("{so}", "events", events_json(&sandbox->events));
    events_free(&sandbox->events);
    sandbox->events = untold;
    return request->result ? 0 : out_of_memory(error);
}

int jobs_control(struct connection *connection, struct frame *frame) {
    struct daemon *daemon = connection->daemon;
    struct sandbox *sandbox = &daemon->run.sandbox;
    struct reader payload = frame->payload;
    uint32_t number = read_u32(&payload);
    bool is_signal = frame->type == FRAME_SIGNAL || frame->type == FRAME_SIGNAL_ALL;
    TRY(reader_finish(&payload));
    if (is_signal ? number >= NSIG : frame->type != FRAME_RESIZE)
        return -EBADMSG;
    AUTO_JSON json_t *id = json_integer(frame->id);
    struct rpc_call *request = rpc_find(&daemon->rpc, &connection->peer, id);
    struct job *job = request ? request->job : NULL;
    if (request && request->is_waiting && is_signal && number != SIGCONT && number != SIGSTOP)
        return json_set(request->params, EARLY_SIGNAL, json_integer(number));
    if (job && job->cell && is_signal)
        cell_cancel(job);
    else if (job && !job->exec.ended && is_signal)
        sandbox_signal(sandbox, frame->type == FRAME_SIGNAL ? &job->exec : NULL, (int)number);
    else if (job && !job->exec.ended)
        sandbox_resize(sandbox, &job->exec, window_decode(&frame->payload));
    return 0;
}

void job_kill(void *self) {
    struct job *job = self;
    if (job->cell)
        cell_cancel(job);
    else if (!job->exec.ended)
        sandbox_signal(&job->daemon->run.sandbox, &job->exec, SIGKILL);
}

bool jobs_have_caller(const struct daemon *daemon) {
    FOR_JOBS(const struct job, job, &daemon->rpc)
        if (job->request->peer)
            return true;
    return false;
}

static void find_held_paths(struct daemon *daemon) {
    struct error error;
    if (changes_find_held(daemon, &error) < 0)
        events_add(&daemon->run.sandbox.events, EVENT_FILESYSTEM, false, NULL, "%s", error.text);
}

static json_t *find_changes(struct daemon *daemon, struct patch_wish wish) {
    struct error error;
    json_t *fields;
    if (changes_for_report(daemon, wish, &fields, &error) == 0)
        return fields;
    events_add(&daemon->run.sandbox.events, EVENT_FILESYSTEM, false, NULL, "%s", error.text);
    return json_pack("{s[ss]}", "truncated_fields", "changes", "patch");
}

static struct short_text name_wish(const struct job *job) {
    return short_format("%d %d", job->patch.choice, job->patch.is_deferred);
}

void jobs_conclude(struct daemon *daemon) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    AUTO_JSON json_t *changes = json_object();
    bool is_heard = false;
    cells_advance(daemon);
    /* Others may end while the changes are looked for, and must wait for a look of their own. */
    FOR_JOBS(struct job, job, &daemon->rpc) {
        job->is_due = job->exec.ended && !job->is_concluded;
        is_heard |= job->is_due && job->request->peer;
        if (job->is_due)
            sandbox_forget(sandbox, &job->exec);
    }
    bool had_link = sandbox->link;
    FOR_JOBS(struct job, job, &daemon->rpc)
        if (job->is_due && job->wants_changes && job->request->peer && !(had_link && sandbox->fault) &&
            !json_object_get(changes, name_wish(job).text))
            json_set(changes, name_wish(job).text, find_changes(daemon, job->patch));
    if (is_heard && sandbox_is_direct(sandbox) && !(had_link && sandbox->fault))
        find_held_paths(daemon);
    /* A fault that has come to light only now is theirs too, once the processes have gone. */
    if (had_link && sandbox->fault)
        return;
    FOR_JOBS(struct job, job, &daemon->rpc)
        if (job->is_due) {
            conclude(job);
            report(job, job->wants_changes ? json_object_get(changes, name_wish(job).text) : NULL);
        }
}

void jobs_amend(struct daemon *daemon, json_t *fields) {
    FOR_JOBS(struct job, job, &daemon->rpc)
        json_object_update(job->request->result, fields);
}

bool jobs_answer(struct daemon *daemon) {
    bool has_more = interpreter_has_ended(&daemon->interpreter);
    for (struct job *job = rpc_job_from(daemon->rpc.calls), *next; job; job = next) {
        next = rpc_job_from(job->request->next);
        has_more |= (job->exec.ended || (job->cell && job->cell->is_done)) && !job->is_concluded;
        if (!job->is_concluded)
            continue;
        rpc_answer(job->request, TAKE(job->request->result));
        job_free(&job);
    }
    return has_more;
}
