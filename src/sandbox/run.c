#include "sandbox/run.h"

#include <sys/file.h>

#include "base/dispose.h"
#include "changes/inspector.h"
#include "changes/patch.h"
#include "changes/recovery.h"
#include "changes/scan.h"
#include "changes/survey.h"
#include "host/container.h"
#include "jail/landlock.h"
#include "net/ports.h"
#include "policy/once.h"
#include "sandbox/abandoned.h"
#include "sandbox/audit.h"
#include "sandbox/credentials.h"
#include "sandbox/hints.h"
#include "sandbox/job.h"
#include "sandbox/outside.h"
#include "sandbox/project_secrets.h"
#include "sandbox/run_layout.h"
#include "sandbox/view_warnings.h"

#define PATCH_TIMEOUT (20 * SECOND)
/* A command that has run for less than this cannot have left much to unmount. */
#define BRIEF_RUN (100 * MILLISECOND)

/* Models write bash, so that is the shell wherever it exists. */
static void wrap_in_shell(const struct image *image, struct strings *argv, const char *text) {
    bool has_bash = image ? image_look_at(image, "/bin/bash", NULL) : access("/bin/bash", X_OK) == 0;
    strings_add(argv, has_bash ? "/bin/bash" : "/bin/sh");
    strings_add(argv, "-c");
    strings_add(argv, text);
}

void run_wrap_in_shell(struct strings *argv, const char *text) {
    wrap_in_shell(NULL, argv, text);
}

void run_wrap_in_own_shell(const struct run *run, struct strings *argv, const char *text) {
    wrap_in_shell(run_image(run), argv, text);
}

static int open_image(struct run *run, struct error *error) {
    struct run_request *request = &run->request;
    const struct policy *policy = request->policy;
    const char *option = run_layout_option(policy);
    /* These share directories with other runs and with the client's own tools, by the host's names. */
    if (option && (policy->group || policy->agent.is_running || request->keeps_stopped))
        return refuse(
            error,
            "%s cannot serve a group, a hooked call or a whole agent; use 'specjail open' or 'specjail mcp'",
            option);
    if (!policy->image)
        return 0;
    struct image_options options = {request->tell && !request->is_quiet ? STDERR_FILENO : 0,
                                    layout_untrusted(&run->layout)};
    TRY(image_open(&run->image, request->places, policy->image, &options, error));
    if (request->text) {
        run_wrap_in_own_shell(run, &run->shell_argv, request->text);
        request->argv = run->command.argv = run->result.argv = &run->shell_argv;
    }
    return 0;
}

int run_prepare(struct run *run, const struct run_request *request, struct error *error) {
    *run = (struct run){
        .request = *request,
        .patch.limit = RUN_MAX_PATCH,
        .command = {request->argv, request->reads_input, request->passes_output, request->reports_output,
                    &run->result.out, &run->result.err, .asks = request->asks},
        .result = {request->argv, &request->policy->environment,
                   .judgement.sandbox = request->policy->sandbox, .out.limit = RUN_MAX_OUTPUT,
                   .err.limit = request->reports_output ? RUN_MAX_OUTPUT : RUN_HINT_OUTPUT},
    };
    TRY(credentials_check_command(request->policy, request->argv, error));
    TRY(run_layout_find(request->policy, request->places, &run->layout, error));
    TRY(open_image(run, error));
    TRY(run_layout_place(request->policy, request->places, run_image(run), &run->layout, error));
    TRY(request->job ? job_choose_directory(run, error) : 0);
    return request->state->path ? recover(request->state, &run->layout.roots, &run->commit.notes, error) : 0;
}

struct call run_call(const struct run *run) {
    const struct run_request *request = &run->request;
    return (struct call){
        request->policy, &run->layout,    request->judged ?: request->argv, request->text,
        request->tool,   request->client, .landlock_abi = landlock_abi(),   .has_ebpf = ebpf_is_available()};
}

struct effects_inputs run_effects(const struct run *run) {
    return (struct effects_inputs){
        run->request.gate,         run->request.policy,
        run->request.places->home, run->request.policy->workspace_mode == WORKSPACE_DIRECT,
        run->request.state->path,  .start = run->layout.directory};
}

static int check_gate_can_hold(const struct run_request *request, struct error *error) {
    for (size_t i = 0; request->gate && i < request->gate->count; i++)
        if (request->gate->items[i].judges & JUDGES_CHANGES &&
            request->policy->workspace_mode == WORKSPACE_DIRECT)
            return refuse(error,
                          "--workspace-mode direct: %s could not hold changes that are written through",
                          request->gate->items[i].name);
    return 0;
}

static int pass_gate(struct run *run, struct error *error) {
    const struct run_request *request = &run->request;
    struct judgement *judgement = &run->result.judgement;
    struct call call = run_call(run);
    CHECK(call_judge(request->gate, &call, judgement), error, "cannot judge the command");
    if (request->says_yes && !judgement->denials.count) {
        FOR_EACH(question, &judgement->questions)
            events_add(&run->result.events, EVENT_GATE, false, NULL, "approved: %s (by --yes)", *question);
        return 0;
    }
    bool asks = !judgement->denials.count && judgement->questions.count && request->approve;
    result_pass_gate(&run->result, request->approve, asks && request->approve(&judgement->questions));
    return 0;
}

struct sandbox_inputs run_sandbox_inputs(struct run *run) {
    const struct run_request *request = &run->request;
    /* Whether a command will leave processes behind shows only when it is too late to prepare for them. */
    bool may_linger = run->command.may_linger && run->result.judgement.sandbox == SANDBOX_PROCESS;
    return (struct sandbox_inputs){request->policy,
                                   request->places,
                                   &run->layout,
                                   &run->backend,
                                   &run->group,
                                   request->state->path,
                                   &run->loop,
                                   request->may_commit,
                                   request->is_open,
                                   .follows_host = request->is_open || request->is_background || may_linger,
                                   .passes_output = request->passes_output && !request->is_open,
                                   .argv = request->argv,
                                   .gate = request->gate,
                                   .state = request->state,
                                   .conversation = request->conversation,
                                   .image = run_image(run)};
}

int run_open(struct run *run, struct error *error) {
    const struct run_request *request = &run->request;
    const struct policy *policy = request->policy;
    struct sandbox_inputs inputs = run_sandbox_inputs(run);
    TRY(check_gate_can_hold(request, error));
    /* Also for a denied command, whose record in the log takes its id. */
    TRY(group_create(&run->group, error));
    if (run_image(run))
        identity_rename(&run->group.identity, run->image.uid, run->image.gid);
    if (run->result.outcome == OUTCOME_DENIED)
        return 0;
    for (size_t i = 0; request->gate && i < request->gate->count; i++)
        if (request->gate->items[i].judges & JUDGES_REQUESTS)
            credentials_show_all_to_rego((struct network_policy *)&policy->network);
    int found = backend_open(&run->backend, run->result.judgement.sandbox,
                             &(struct backend_inputs){policy, request->places, &run->group, request->tell,
                                                      &run->layout, inputs.follows_host},
                             error);
    if (found < 0 && run->result.judgement.sandbox != policy->sandbox)
        error_prefix(error, "the policy demands a stronger back end");
    TRY(found);
    if (policy->cache)
        TRY(request->job ? job_copy_cache(run, error)
                         : group_use_cache(&run->group, request->places, run->layout.roots.items[0],
                                           policy->cache, LOCK_EX, error));
    int result = sandbox_open(&run->sandbox, &inputs, error);
    if (result == 0) {
        run->sandbox.questions.tell = request->is_open || run->command.asks ? NULL : request->tell;
        warn_hidden_alternates(&run->sandbox);
        warn_hidden_hooks(&run->sandbox);
        warn_unshared_directories(&run->sandbox);
        FOR_EACH(port, &policy->network.forwards)
            if (!port->host && request->tell)
                request->tell(short_format(PUBLISHED_AT, port->inside, port->bound).text);
    }
    if (run->sandbox.found_abandoned)
        abandoned_settle(request->state, NULL, ABANDONED_KEEP_NEW, &run->recovered);
    return result ?: audit_unmask(run, error) ?: request->job ? job_write_files(run, error) : 0;
}

static void explain_failure(struct run *run) {
    AUTO(buffer_free) struct buffer text = {0};
    const struct result *result = &run->result;
    const struct ending *ending = &result->ending;
    if (run->sandbox.fault || run->command.interrupted ||
        (!ending->code && !ending->signal && !ending->exec_error))
        return;
    if (ending->exec_error)
        buffer_add_text(&text, result->argv->items[0]);
    else
        capture_write(result->err.total ? &result->err : &result->out, &text);
    hints_explain(&run->sandbox, run->request.judged ?: result->argv, buffer_text(&text), text.size);
}

/* They are on the host already. All that can be done is to say so. */
static int report_new_held_paths(struct run *run, struct result *result, struct error *error) {
    AUTO(changes_free) struct changes survey = {0};
    AUTO(objections_free) struct objections held = {0};
    TRY(changes_survey_since(&survey, &run->sandbox.roots, run->sandbox.started, &run->sandbox.frozen,
                             error));
    struct effects_inputs inputs = run_effects(run);
    TRY(effects_judge(&inputs, &survey, &survey.manifest, &held, error));
    result_add_objections(result, EVENT_GATE, &held, "it was written directly; look at it before it runs");
    return 0;
}

static bool keeps_faulted(const struct run *run) {
    return run->request.keeps_stopped || run->request.is_open || run->request.policy->keep;
}

int run_find_changes(struct run *run, bool is_live, struct result *result, struct error *error) {
    const struct sandbox *sandbox = &run->sandbox;
    if (sandbox_is_direct(sandbox))
        return report_new_held_paths(run, result, error);
    struct scan_inputs inputs = {&sandbox->roots,
                                 run->group.scratch.fd,
                                 &sandbox->view.masked,
                                 sandbox->started,
                                 sandbox->git_index,
                                 run->request.may_commit && (!is_live || run->is_syncing) &&
                                     (!sandbox->fault || keeps_faulted(run)),
                                 &sandbox->file_events,
                                 is_live,
                                 run->backend.kind == SANDBOX_GVISOR,
                                 sandbox->booted,
                                 &sandbox->baselines};
    int status = changes_scan(&run->changes, &inputs, error)
                     ?: run->request.job ? job_rebase_changes(run, error)
                                         : 0;
    if (!is_live)
        roots_release_overlays(&run->sandbox.roots);
    if (status < 0)
        changes_free(&run->changes);
    project_secrets_tell_copies(&run->changes.manifest, &result->events);
    return status;
}

/* A client may signal twice, or just as the command ends. That must not kill us before the run is kept. */
static void defer_signals(struct run *run) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    struct sigaction action;
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    FOR_TABLE(number, endings)
        if (!sigismember(&blocked, *number) && sigaction(*number, NULL, &action) == 0 &&
            action.sa_handler != SIG_IGN)
            sigaddset(&run->deferred, *number);
    sigprocmask(SIG_BLOCK, &run->deferred, NULL);
}

static bool has_deferred_signal(const struct run *run) {
    sigset_t pending;
    sigpending(&pending);
    sigandset(&pending, &pending, &run->deferred);
    return !sigisemptyset(&pending);
}

int run_take_overlay(struct run *run) {
    struct roots *roots = &run->sandbox.roots;
    bool layers_last = run->group.cache_path || run->request.policy->group;
    return roots->count && !layers_last ? fd_take(&roots->items[0].overlay) : -EBADF;
}

void run_conclude_command(struct run *run) {
    run->result.ending = run->command.ending;
    request_log_take(&run->sandbox.requests, &run->result.proxied);
    explain_failure(run);
    if (!run->command.interrupted)
        outside_tell(&run->sandbox);
    result_conclude(&run->result, &run->sandbox);
}

void run_conclude(struct run *run) {
    struct result *result = &run->result;
    struct error error;
    if (run->command.lingering)
        sandbox_end(&run->sandbox);
    sandbox_settle(&run->sandbox);
    if (*run->sandbox.violation && run->is_marked)
        abandoned_mark(run);
    run_conclude_command(run);
    /* Such a SIGPIPE is our doing, and would hide the cause. */
    bool cut_off = result->outcome == OUTCOME_SIGNALED && result->ending.signal == SIGPIPE;
    if ((result->outcome == OUTCOME_EXITED || cut_off) && run->command.output_error) {
        error_set(&error, run->command.output_error, "cannot write the command's output");
        result_fail(result, &error);
    }
    if (run->request.job && job_collect(run, &error) < 0)
        result_fail(result, &error);
    if (!run->request.may_commit && result->wall >= BRIEF_RUN)
        dispose_mount(run_take_overlay(run), run->group.scratch.fd);
    int found = run_find_changes(run, false, result, &error);
    if (found < 0 && run->request.may_commit && (!run->sandbox.fault || keeps_faulted(run)))
        abandoned_leave(run);
    if (found < 0 && result->outcome < OUTCOME_TIMEOUT)
        result_fail(result, &error);
    run->command.interrupted |= has_deferred_signal(run);
    if (run->request.job && job_save_cache(run, &error) < 0)
        events_add(&result->events, EVENT_FILESYSTEM, false, NULL,
                   "later jobs lack some of this one's home: %s", error.text);
    bool has_failed = result->outcome >= OUTCOME_TIMEOUT && run->sandbox.is_confined;
    if (has_failed)
        group_drop_cache(&run->group);
    if (sandbox_is_direct(&run->sandbox))
        result->disposition = DISPOSITION_COMMITTED;
    else if (has_failed || (run->command.interrupted && run->request.keeps_stopped))
        result->disposition = DISPOSITION_ROLLED_BACK;
    else if (result->outcome >= OUTCOME_TIMEOUT)
        changes_free(&run->changes); /* no command has run */
}

void run_execute(struct run *run) {
    struct error error;
    int status = check_gate_can_hold(&run->request, &error) ?: pass_gate(run, &error) ?: run_open(run, &error);
    int64_t begun = clock_now();
    if (status == 0 && run->result.outcome == OUTCOME_DENIED)
        return;
    if (status < 0)
        container_advise(&run->group.identity, &error);
    else if (keeps_faulted(run))
        defer_signals(run);
    if (status == 0 && keeps_faulted(run) && run->request.may_commit)
        abandoned_mark(run);
    if (status < 0 || foreground_run(&run->sandbox, &run->command, &error) < 0) {
        result_fail(&run->result, &error);
        return;
    }
    run->result.wall = clock_now() - begun;
    if (!run->command.lingering)
        run_conclude(run);
}

void run_make_patch(struct run *run, enum patch_choice choice) {
    struct patch_scope scope = {
        .choice = choice, .home = run->request.places->home, .room = run->patch.limit};
    struct error error;
    int result = patch_write(&run->changes, &scope, PATCH_TIMEOUT, receive_into_capture, &run->patch, &error);
    run->patch_is_partial = result != 0;
    if (result < 0)
        strings_addf(&run->commit.notes, "the patch is incomplete: %s", error.text);
}

bool run_can_commit(const struct run *run) {
    return run->changes.manifest.count && run->result.disposition == DISPOSITION_DISCARDED;
}

void run_dismantle(struct run *run) {
    abandoned_unmark(run);
    FOR_EACH(row, &run->sandbox.network.monitor.traffic)
        if (run->request.state->path)
            once_spend(run->request.state->fd, run->layout.roots.items[0], row->destination);
    changes_free(&run->changes);
    sandbox_close(&run->sandbox);
    /* Pid 1 may still be on its way out, if its starter was killed before it had told us the pid. Only the
     * scratch directory names the cgroups, for the next run's sweep. */
    run->group.scratch.stays |= run->sandbox.cgroup.was_busy;
    backend_close(&run->backend);
    group_destroy(&run->group);
}

void run_close(struct run *run) {
    run_dismantle(run);
    commit_result_free(&run->commit);
    result_free(&run->result);
    strings_free(&run->recovered);
    loop_free(&run->loop);
    layout_free(&run->layout);
    if (run_image(run))
        image_close(&run->image);
    strings_free(&run->shell_argv);
    capture_free(&run->patch);
    fds_close(&run->command.left_outputs);
    json_decref(TAKE(run->verdict));
    sigprocmask(SIG_UNBLOCK, &run->deferred, NULL);
}
