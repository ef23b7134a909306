#include "cli/output.h"
#include "cli/request.h"
#include "ops/learn.h"

int policy_learn_main(struct invocation *invocation, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(run_close) struct run run = {0};
    struct run_request request;
    TRY(request_make(invocation, "policy learn", &request, error));
    if (request.policy->workspace_mode == WORKSPACE_DIRECT)
        return refuse(error, "policy learn discards the changes, which --workspace-mode direct cannot");
    request.reads_input = request.passes_output = true;
    request.may_commit = invocation->state.path;
    /* The policy is all that goes to stdout. */
    AUTO_CLOSE int out = fd_dup(STDOUT_FILENO);
    CHECK(out < 0 ? out : sys(dup2(STDERR_FILENO, STDOUT_FILENO)), error, "cannot redirect standard output");
    TRY(request_prepare(invocation, &request, &run, error));
    run_execute(&run);
    if (run.command.ends_mid_line)
        output_needs_line_break();
    say_events(&run);
    write_audit(&run, invocation);
    if (run.result.outcome == OUTCOME_ERROR)
        return refuse(error, "%s", run.result.error.text);
    if (run.result.outcome == OUTCOME_DENIED)
        return STATUS_DENIED;
    TRY(learn_policy(&run, &text, error));
    CHECK(sys(dup2(out, STDOUT_FILENO)), error, "cannot restore standard output");
    return print(&text, error);
}
