#include "sandbox/run.h"

#include <signal.h>

#include "cli/output.h"
#include "cli/prompt.h"
#include "cli/request.h"
#include "cli/summary.h"
#include "sandbox/job.h"
#include "sandbox/report.h"

static void say_disposition(const struct run *run, const struct arguments *arguments, size_t count,
                            bool asked) {
    const char *id = run->group.scratch.id;
    bool was_rolled_back = run->result.disposition == DISPOSITION_ROLLED_BACK;
    if (run->result.disposition >= DISPOSITION_CONFLICT) {
        summary_objections(&run->commit.objections);
        summary_next_step(&run->commit, arguments, "");
    } else if (run->result.commit_failed) {
        say("nothing was committed, and the run is kept; 'specjail commit %s' tries again", id);
    } else if (run->result.disposition == DISPOSITION_KEPT && !count) {
        say("kept as %s, although nothing was changed", id);
    } else if (run->result.disposition == DISPOSITION_KEPT && run->layout.is_empty) {
        say("kept %zu change%s as %s; 'specjail diff %s' shows them", count, plural(count), id, id);
    } else if (run->result.disposition == DISPOSITION_KEPT || was_rolled_back) {
        if (was_rolled_back)
            say("rolled back: no file was changed");
        if (!was_rolled_back || *run->result.kept)
            say("kept %zu change%s as %s; 'specjail diff %s' shows them, and 'specjail commit %s%s' applies "
                "them",
                count, plural(count), id, id, id, *run->sandbox.violation ? " --allow-violation" : "");
    } else if (run->sandbox.is_confined && sandbox_is_direct(&run->sandbox)) {
        if (!arguments->quiet || run->result.outcome >= OUTCOME_TIMEOUT)
            say("direct mode: the changes were written through, with no rollback");
    } else if (count && !arguments->quiet && run->result.disposition == DISPOSITION_COMMITTED) {
        if (run->commit.can_be_undone)
            say("committed %zu change%s; 'specjail undo %s' reverts", count, plural(count), id);
        else
            say("committed %zu change%s", count, plural(count));
    } else if (count && !arguments->quiet) {
        say("discarded %zu change%s%s", count, plural(count),
            asked || arguments->policy.discard ? ""
            : arguments->policy.is_empty       ? "; --keep saves them, and --json has their patch"
            : arguments->policy.commit         ? ", since the command failed"
                                               : "; --commit applies them, and --keep saves them");
    }
}

static void settle(struct run *run, const struct invocation *invocation, bool may_ask) {
    const struct arguments *arguments = &invocation->arguments;
    size_t count = manifest_count_changes(&run->changes.manifest);
    bool asks = may_ask && count && run_can_commit(run) && !run->command.interrupted && prompt_is_possible();
    output_set_mid_line(run->command.ends_mid_line);
    if (asks)
        prompt_prepare();
    if (!arguments->json)
        say_events(run);
    if (count && !arguments->json && (asks || !arguments->quiet))
        summary_write(STDERR_FILENO, &run->changes, &invocation->places, SUMMARY_SHORT);
    enum decision decision = asks ? prompt_ask(&run->changes) : finish_decide(run);
    struct meter meter = {0};
    struct progress progress = meter_start(&meter);
    finish_run(run, decision, &progress);
    meter_clear(&meter);
    say_all(&run->recovered);
    say_all(&run->commit.notes);
    if (run->result.outcome == OUTCOME_ERROR || run->result.commit_failed)
        say("%s", run->result.error.text);
    if (!arguments->json)
        say_disposition(run, arguments, count, asks);
}

static int run_and_settle(struct invocation *invocation, enum interrupt *owed, struct error *error) {
    struct arguments *arguments = &invocation->arguments;
    const struct policy *policy = &arguments->policy;
    struct run_request request;
    TRY(request_make(invocation, "run", &request, error) ?: request_check_settlement(invocation, error));
    if (policy->workspace_mode == WORKSPACE_DIRECT && (policy->keep || policy->discard))
        return refuse(error, "--workspace-mode direct writes through, so there is nothing to %s",
                      policy->keep ? "keep" : "discard");
    bool decided = policy->commit || policy->keep || policy->discard || policy->is_empty;
    bool may_ask = !decided && !arguments->json && invocation->state.path && request.approve;
    request.reads_input = true;
    request.asks = request.approve;
    request.passes_output = !arguments->json;
    request.reports_output = arguments->json || arguments->report;
    request.may_commit = policy->commit || policy->keep || may_ask;
    request.says_yes = arguments->yes;
    AUTO(job_setup_free) struct job_setup job = {0};
    if (arguments->job_fd && !policy->discard)
        return refuse(error, "a batch's job needs --discard");
    if (arguments->job_fd)
        TRY(job_load(request.job = &job, (int)arguments->job_fd, &arguments->policy, error));
    AUTO(run_close) struct run run;
    AUTO_CLOSE int report = -1;
    if (request_prepare(invocation, &request, &run, error) < 0 ||
        (arguments->report && (report = request_open_report(arguments->report, &run.layout, error)) < 0))
        result_fail(&run.result, error);
    else
        run_execute(&run);
    if (request.reports_output)
        run_make_patch(&run, policy->patch);
    settle(&run, invocation, may_ask);
    write_audit(&run, invocation);
    *owed = run.command.owed;
    if (request.reports_output) {
        AUTO_JSON json_t *made = report_make(&run, &run.result);
        if (made && job.collected && json_object_set(made, "collected", job.collected) < 0)
            return out_of_memory(error);
        TRY(request_deliver_report(made, arguments->json, report, error));
    }
    return result_status(&run.result);
}

int run_main(struct invocation *invocation, struct error *error) {
    enum interrupt owed = INTERRUPT_NOBODY;
    int status = run_and_settle(invocation, &owed, error);
    /* That changes were kept back matters more than how the command ended. */
    if (status == STATUS_SIGNAL_BASE + SIGINT)
        foreground_pass_interrupt(owed);
    return status;
}
