#include "sandbox/run.h"

#include <signal.h>

#include "changes/inspector.h"
#include "changes/kept.h"
#include "changes/patch.h"
#include "changes/recovery.h"
#include "changes/scan.h"
#include "changes/survey.h"
#include "host/container.h"
#include "jail/landlock.h"
#include "sandbox/audit.h"
#include "sandbox/hints.h"

#define PATCH_TIMEOUT (20 * SECOND)

const char *const disposition_names[] = {"discarded", "committed", "kept", "rolled_back", "conflict", "held"};
const char *const outcome_names[] = {"exited",    "signaled", "timeout", "limit",
                                     "violation", "denied",   "error"};

int run_prepare(struct run *run, const struct run_request *request, struct error *error) {
    *run = (struct run){
        .request = *request,
        .command = {request->argv, request->reads_input, request->passes_output, request->reports_output,
                    &run->out, &run->err},
        .out.limit = RUN_MAX_OUTPUT,
        .err.limit = request->reports_output ? RUN_MAX_OUTPUT : RUN_HINT_OUTPUT,
        .patch.limit = RUN_MAX_PATCH,
        .judgement.sandbox = request->policy->sandbox,
    };
    TRY(layout_find(request->policy, request->places, &run->layout, error));
    return request->state->path ? recover(request->state, &run->layout.roots, &run->commit.notes, error) : 0;
}

void run_fail(struct run *run, const struct error *error) {
    run->outcome = OUTCOME_ERROR;
    run->error = *error;
}

/* Models write bash, so that is the shell wherever it exists. */
int run_wrap_in_shell(struct strings *argv, const char *text) {
    return strings_add(argv, access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh")
               ?: strings_add(argv, "-c") ?: strings_add(argv, text);
}

struct call run_call(const struct run *run) {
    const struct run_request *request = &run->request;
    return (struct call){
        request->policy, &run->layout,    request->judged ?: request->argv, request->text,
        request->tool,   request->client, .landlock_abi = landlock_abi(),   .has_ebpf = ebpf_is_available()};
}

struct effects_inputs run_effects(const struct run *run) {
    return (struct effects_inputs){run->request.gate, run->request.policy, run->request.places->home,
                                   run->request.policy->workspace_mode == WORKSPACE_DIRECT};
}

static int check_gate_can_hold(const struct run_request *request, struct error *error) {
    for (size_t i = 0; request->gate && i < request->gate->count; i++)
        if (request->gate->items[i].judges_changes && request->policy->workspace_mode == WORKSPACE_DIRECT)
            return refuse(error,
                          "--workspace-mode direct: %s could not hold changes that are written through",
                          request->gate->items[i].name);
    return 0;
}

/* A question that nobody answers with a yes is a denial. */
void run_obey(struct run *run, bool can_ask, bool is_approved) {
    const struct judgement *judgement = &run->judgement;
    bool asks = !judgement->denials.count && judgement->questions.count;
    if (!judgement->denials.count && (!asks || is_approved))
        return;
    run->outcome = OUTCOME_DENIED;
    FOR_EACH(reason, asks ? &judgement->questions : &judgement->denials)
        events_add(&run->sandbox.events, EVENT_GATE, true,
                   asks && !can_ask ? "it needs a person's yes, at a terminal" : NULL, "%s", *reason);
}

static int pass_gate(struct run *run, struct error *error) {
    const struct run_request *request = &run->request;
    const struct judgement *judgement = &run->judgement;
    struct call call = run_call(run);
    CHECK(call_judge(request->gate, &call, &run->judgement), error, "cannot judge the command");
    bool asks = !judgement->denials.count && judgement->questions.count && request->approve;
    run_obey(run, request->approve, asks && request->approve(&judgement->questions));
    return 0;
}

static void note_judgement(struct run *run) {
    FOR_EACH(question, &run->judgement.questions)
        events_add(&run->sandbox.events, EVENT_GATE, false, NULL, "approved: %s", *question);
}

int run_open(struct run *run, struct error *error) {
    const struct run_request *request = &run->request;
    const struct policy *policy = request->policy;
    struct sandbox_inputs inputs = {policy,      request->places,      &run->layout, &run->backend,
                                    &run->group, request->state->path, &run->loop,   request->may_commit};
    TRY(check_gate_can_hold(request, error));
    /* Also for a denied command, whose record in the log takes its id. */
    TRY(group_create(&run->group, error));
    if (run->outcome == OUTCOME_DENIED)
        return 0;
    int found = backend_open(
        &run->backend, run->judgement.sandbox,
        &(struct backend_inputs){policy, request->places, &run->group, request->tell, &run->layout}, error);
    if (found < 0 && run->judgement.sandbox != policy->sandbox)
        error_prefix(error, "the policy demands a stronger back end");
    TRY(found);
    if (policy->cache)
        TRY(group_use_cache(&run->group, request->places, run->layout.roots.items[0], policy->cache, error));
    TRY(sandbox_open(&run->sandbox, &inputs, error));
    note_judgement(run);
    /* Before the command, so that no kill can keep it out of the log. */
    if (run->sandbox.view.unmasked.count)
        CHECK(audit_unmask(run), error, "--unmask: cannot write to the audit log");
    return 0;
}

static void explain_failure(struct run *run) {
    AUTO(buffer_free) struct buffer text = {0};
    const struct ending *ending = &run->command.ending;
    if (run->sandbox.fault || run->command.interrupted ||
        (!ending->code && !ending->signal && !ending->exec_error))
        return;
    if (ending->exec_error)
        buffer_add_text(&text, run->request.argv->items[0]);
    else
        capture_write(run->err.total ? &run->err : &run->out, &text);
    hints_explain(&run->sandbox, run->request.argv, buffer_text(&text), text.size);
}

static void add_objections(struct run *run, enum event_kind kind, const struct objections *objections,
                           const char *hint) {
    FOR_EACH(objection, objections)
        events_add(&run->sandbox.events, kind, false, *objection->path ? hint : NULL, "%s%s%s",
                   objection->path, *objection->path ? " " : "", objection->why);
}

/* They are on the host already. All that can be done is to say so. */
static int report_new_held_paths(struct run *run, struct error *error) {
    AUTO(changes_free) struct changes survey = {0};
    AUTO(objections_free) struct objections held = {0};
    TRY(changes_survey_since(&survey, &run->sandbox.roots, run->sandbox.started, &run->sandbox.frozen,
                             error));
    struct effects_inputs inputs = run_effects(run);
    TRY(effects_judge(&inputs, &survey, &survey.manifest, &held, error));
    add_objections(run, EVENT_GATE, &held, "it was written directly; look at it before it runs");
    return 0;
}

int run_find_changes(struct run *run, bool is_live, struct error *error) {
    const struct sandbox *sandbox = &run->sandbox;
    if (sandbox_is_direct(sandbox))
        return report_new_held_paths(run, error);
    struct scan_inputs inputs = {
        &sandbox->roots,       run->group.scratch.fd,
        &sandbox->view.masked, sandbox->started,
        sandbox->git_index,    run->request.may_commit && !sandbox->fault && !is_live,
        &sandbox->sightings,   is_live};
    int result = changes_scan(&run->changes, &inputs, error);
    if (result < 0)
        changes_free(&run->changes);
    return result;
}

void run_conclude(struct run *run) {
    run->outcome = run->sandbox.fault ?: run->command.ending.signal ? OUTCOME_SIGNALED : OUTCOME_EXITED;
    run->error = run->sandbox.error;
    int exec_error = (int)run->command.ending.exec_error;
    if (run->outcome == OUTCOME_EXITED && exec_error)
        error_set(&run->error, 0, "%.900s: %s", run->request.argv->items[0],
                  exec_error == ENOENT ? "command not found" : strerror(exec_error));
    explain_failure(run);
}

void run_execute(struct run *run) {
    struct error error;
    int result = check_gate_can_hold(&run->request, &error) ?: pass_gate(run, &error) ?: run_open(run, &error);
    int64_t begun = clock_now();
    if (result == 0 && run->outcome == OUTCOME_DENIED)
        return;
    if (result < 0)
        container_advise(&run->group.identity, &error);
    if (result < 0 || foreground_run(&run->sandbox, &run->command, &error) < 0) {
        run_fail(run, &error);
        return;
    }
    run->wall = clock_now() - begun;
    sandbox_settle(&run->sandbox);
    run_conclude(run);
    /* Such a SIGPIPE is our doing, and would hide the cause. */
    bool cut_off = run->outcome == OUTCOME_SIGNALED && run->command.ending.signal == SIGPIPE;
    if ((run->outcome == OUTCOME_EXITED || cut_off) && run->command.output_error) {
        error_set(&error, run->command.output_error, "cannot write the command's output");
        run_fail(run, &error);
    }
    if (run_find_changes(run, false, &error) < 0 && run->outcome < OUTCOME_TIMEOUT)
        run_fail(run, &error);
    if (run->outcome >= OUTCOME_TIMEOUT && run->sandbox.is_confined) {
        run->disposition = DISPOSITION_ROLLED_BACK;
        group_drop_cache(&run->group);
    }
    if (sandbox_is_direct(&run->sandbox))
        run->disposition = DISPOSITION_COMMITTED;
}

void run_make_patch(struct run *run) {
    struct error error;
    int result = patch_write(&run->changes, &(struct patch_scope){0}, PATCH_TIMEOUT, receive_into_capture,
                             &run->patch, &error);
    run->patch_is_partial = result != 0;
    if (result < 0)
        strings_addf(&run->commit.notes, "the patch is incomplete: %s", error.text);
}

bool run_is_open(const struct run *run) {
    return run->changes.manifest.count && run->disposition == DISPOSITION_DISCARDED &&
           run->outcome < OUTCOME_TIMEOUT;
}

/* A later commit is judged by the Rego of the run's --policy files too. */
json_t *run_describe_for_keeping(const struct run *run) {
    const struct policy *policy = run->request.policy;
    AUTO_JSON json_t *description = audit_describe(run);
    AUTO(strings_free) struct strings paths = {0};
    AUTO_FREE char *here = getcwd(NULL, 0);
    bool judges = false;
    for (size_t i = 0; run->request.gate && i < run->request.gate->count; i++)
        judges |= run->request.gate->items[i].judges_changes;
    FOR_EACH(given, &policy->sources.given)
        if (judges &&
            strings_take(&paths, **given == '/' || !here ? strdup(*given) : path_join(here, *given)) < 0)
            return NULL;
    return paths.count && json_set(description, "policy", json_texts(&paths)) < 0 ? NULL : TAKE(description);
}

void run_keep(struct run *run) {
    struct error error;
    AUTO_JSON json_t *description = run_describe_for_keeping(run);
    int result =
        description ? kept_save(run->request.state, run->group.scratch.id, description, &run->changes, &error)
                    : out_of_memory(&error);
    if (result == 0) {
        run->disposition = run->disposition ?: DISPOSITION_KEPT;
        return;
    }
    if (run->commit_failed)
        strings_add(&run->commit.notes, run->error.text);
    run->commit_failed = false;
    run->disposition = DISPOSITION_ROLLED_BACK;
    run_fail(run, &error);
}

void run_commit(struct run *run, const struct progress *progress) {
    struct effects_inputs inputs = run_effects(run);
    struct commit_request request = {
        .state = run->request.state,
        .id = run->group.scratch.id,
        .judge = effects_judge,
        .context = &inputs,
        .progress = *progress,
    };
    run->commit_failed = commit(&run->changes, &request, &run->commit, &run->error) < 0;
    if (!run->commit_failed)
        run_note_landing(run);
    if (run->disposition != DISPOSITION_COMMITTED)
        run_keep(run);
}

void run_note_landing(struct run *run) {
    if (run->commit.landing == LANDING_DONE) {
        run->disposition = DISPOSITION_COMMITTED;
    } else if (run->commit.landing == LANDING_HELD) {
        run->disposition = DISPOSITION_HELD;
        add_objections(run, EVENT_GATE, &run->commit.objections, "allow it with --allow-change");
    } else {
        run->disposition = DISPOSITION_CONFLICT;
        add_objections(run, EVENT_FILESYSTEM, &run->commit.objections, "commit --force overwrites it");
    }
}

void run_dismantle(struct run *run) {
    changes_free(&run->changes);
    sandbox_close(&run->sandbox);
    backend_close(&run->backend);
    group_destroy(&run->group);
}

void run_close(struct run *run) {
    run_dismantle(run);
    commit_result_free(&run->commit);
    events_free(&run->sandbox.events);
    judgement_free(&run->judgement);
    loop_free(&run->loop);
    layout_free(&run->layout);
    capture_free(&run->out);
    capture_free(&run->err);
    capture_free(&run->patch);
}

int run_exit_code(const struct run *run) {
    const struct ending *ending = &run->command.ending;
    switch (run->outcome) {
    case OUTCOME_EXITED:
        return !ending->exec_error            ? ending->code
               : ending->exec_error == ENOENT ? STATUS_NOT_FOUND
                                              : STATUS_CANNOT_EXECUTE;
    case OUTCOME_SIGNALED:
        return STATUS_SIGNAL_BASE + ending->signal;
    case OUTCOME_TIMEOUT:
        return STATUS_TIMEOUT;
    case OUTCOME_DENIED:
        return STATUS_DENIED;
    case OUTCOME_ERROR:
        return STATUS_FAILED;
    default:
        return STATUS_VIOLATION;
    }
}

int run_status(const struct run *run) {
    return run->commit_failed || run->disposition >= DISPOSITION_CONFLICT ? STATUS_NOT_COMMITTED
                                                                          : run_exit_code(run);
}
