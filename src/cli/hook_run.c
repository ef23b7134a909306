/* What a hook's rewrite runs: one shell call of an agent, as a transaction. */
#include "agents/client_setup.h"
#include "agents/conversation.h"
#include "agents/exemption.h"
#include "agents/notice.h"
#include "agents/shared_tmp.h"
#include "agents/ticket.h"
#include "base/path.h"
#include "cli/hook_background.h"
#include "cli/output.h"
#include "cli/request.h"
#include "gate/untrusted.h"
#include "policy/resolve.h"
#include "sandbox/finish.h"
#include "sandbox/finish_part.h"

struct hooked {
    const struct agent *client;
    pid_t client_pid;
    struct wrapped call;
    struct buffer text;
    char *given; /* where the client started us, which the model may have chosen */
    char *start; /* where the text starts */
    struct strings argv, judged;
    struct strings stop_hints; /* for a call that fails */
};

static void hooked_free(struct hooked *hooked) {
    buffer_free(&hooked->text);
    free(hooked->given);
    free(hooked->start);
    strings_free(&hooked->argv);
    strings_free(&hooked->judged);
    strings_free(&hooked->stop_hints);
}

/* What the policy leaves out is not said: the model would read it after every call. */
static int prepare(struct invocation *invocation, struct hooked *hooked, struct error *error) {
    struct policy *policy = &invocation->arguments.policy;
    struct wrapped *call = &hooked->call;
    TRY(wrapped_read(&invocation->arguments.operands, call, &hooked->text, error));
    TRY(agent_find(call->client, &hooked->client, error));
    if (!(hooked->given = getcwd(NULL, 0)))
        return fail(error, last_error(), "cannot use the call's directory");
    TRY(places_find(&invocation->places, error));
    TRY(state_open(&invocation->state, &invocation->places, error));
    if (invocation->arguments.recorded)
        TRY(exemption_check(&invocation->state, &call->conversation, &invocation->arguments.operands, error));
    if (*call->stored.hex && memory_take(&invocation->state, MEMORY_TEXT, &call->stored, &hooked->text) < 0)
        return refuse(error, "this call has been run already, or has expired; send it again");
    call->text = buffer_text(&hooked->text);
    TRY(conversation_enter(policy, &invocation->places, error));
    TRY(policy_resolve(policy, &invocation->places, invocation->state.fd, error));
    TRY(untrusted_check(policy, &invocation->places, true, error));
    TRY(client_setup_run(hooked->client, &invocation->places, invocation->arguments.cwd ?: policy->workspace,
                         policy, error));
    bool has_own_group = policy->group;
    TRY(conversation_adapt(call, policy, error));
    hooked->client_pid = hook_find_client(hooked->client->name);
    policy->group_owner = has_own_group ? 0 : hooked->client_pid;
    return background_may_stay(policy) ? hook_fork_supervisor(&invocation->state, error) : 0;
}

/* A start outside the roots moves no boundary. The shell goes there if the sandbox shows it, and else fails.
 */
static int choose_start(struct run *run, struct hooked *hooked) {
    hooked->start =
        xcheck(conversation_directory(run->request.state, &hooked->call, &run->layout, hooked->given));
    bool is_inside = path_below_any(hooked->start, &run->layout.roots);
    if (is_inside) {
        free(run->layout.directory);
        run->layout.directory = xstrdup(hooked->start);
    }
    run_wrap_in_shell(&hooked->judged, hooked->call.text);
    return conversation_shell(&hooked->call, is_inside ? NULL : hooked->start, &hooked->argv);
}

static bool was_approved(const struct strings *questions) {
    return true;
}

static int present_ticket(struct run *run, const struct wrapped *wrapped, struct error *error) {
    AUTO(judgement_free) struct judgement judgement = {0};
    struct digest binding;
    if (!*wrapped->ticket.hex)
        return 0;
    struct call call = run_call(run);
    CHECK(call_judge(run->request.gate, &call, &judgement), error, "cannot judge the command");
    TRY(ticket_bind(&call, &wrapped->conversation, &judgement.questions, &binding, error));
    if (ticket_redeem(run->request.state, &wrapped->ticket, &binding))
        run->request.approve = was_approved;
    return 0;
}

/* The call has been answered, and is in the audit log. That gets another record only for what cannot land. */
static void serve_leftovers(struct background *background, const struct invocation *invocation) {
    struct run *run = background->run;
    hook_detach(result_status(&run->result));
    changes_free(&run->changes);
    events_free(&run->result.events);
    json_object_del(run->result.proxied, "pushes");
    run->result.disposition = DISPOSITION_DISCARDED;
    background_serve(background);
    run_conclude(run);
    finish_run(run, finish_decide(run), &(struct progress){0});
    finish_in_part(run);
    if (run->result.disposition != DISPOSITION_COMMITTED || json_object_get(run->result.proxied, "pushes"))
        write_audit(run, invocation);
}

int hook_run_main(struct invocation *invocation, struct error *error) {
    AUTO(hooked_free) struct hooked hooked = {0};
    AUTO(strings_free) struct strings lines = {0};
    struct policy *policy = &invocation->arguments.policy;
    TRY(prepare(invocation, &hooked, error));
    struct run_request request = {
        policy,
        &invocation->places,
        &invocation->state,
        &hooked.argv,
        .reads_input = true,
        .passes_output = true,
        .may_commit = policy->commit || policy->keep,
        .text = hooked.call.text,
        .gate = &invocation->gate,
        .tell = policy->network.on_refusal == REFUSAL_ASK ? say_line : NULL,
        .judged = &hooked.judged,
        .tool = hooked.call.tool,
        .client = hooked.client->name,
        .conversation = hooked.call.conversation.hex,
        .keeps_stopped = true,
        .is_background = hooked.call.kind == CALL_BACKGROUND,
    };
    AUTO(run_close) struct run run;
    AUTO(background_close)
    struct background background = {&run, hooked.call.conversation.hex,
                                    (int64_t)policy->group_idle ?: CONVERSATION_IDLE, hooked.client_pid};
    int result = request_prepare(invocation, &request, &run, error);
    if (result == 0 && (result = hook_meet_background(&run, &hooked.call, &hooked.stop_hints, error)) > 0)
        return 0;
    run.command.may_linger = background_may_stay(policy);
    run.command.after_step = hooked.call.kind == CALL_BACKGROUND ? background_step : NULL;
    run.command.owner = &background;
    if (result == 0)
        conversation_protect(hooked.client, invocation->arguments.cwd, &run.layout, policy);
    if (result == 0 && choose_start(&run, &hooked) < 0)
        result = out_of_memory(error);
    if (result < 0 || present_ticket(&run, &hooked.call, error) < 0 ||
        shared_tmp_deliver(&run, &hooked.call.conversation, error) < 0)
        result_fail(&run.result, error);
    else
        run_execute(&run);
    bool stays = run.command.lingering && background_take_over(&background);
    if (stays) {
        run_conclude_command(&run);
        run.result.disposition = DISPOSITION_COMMITTED;
    } else {
        if (run.command.lingering)
            run_conclude(&run);
        finish_run(&run, finish_decide(&run), &(struct progress){0});
        finish_in_part(&run);
    }
    hook_recall_changes(&run);
    bool followed = conversation_follow(&run, &hooked.call, hooked.given, hooked.start);
    write_audit(&run, invocation);
    shared_tmp_remember(&run, &hooked.call.conversation);
    output_set_mid_line(run.command.ends_mid_line);
    CHECK(notice_write(&run, hooked.client, followed ? NULL : hooked.given, &lines), error,
          "cannot describe the call's ending");
    conversation_tell_ports(&run, &hooked.call, &lines);
    say_all(&run.recovered);
    say_all(&lines);
    if (run.result.ending.code)
        say_all(&hooked.stop_hints);
    if (stays)
        serve_leftovers(&background, invocation);
    return result_status(&run.result);
}
