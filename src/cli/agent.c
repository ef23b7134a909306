/* `agent CLIENT`: a whole coding agent as the command of one run. */
#include <inttypes.h>
#include <sys/auxv.h>
#include <sys/random.h>

#include "agents/conversation.h"
#include "agents/prefix.h"
#include "agents/whole/database.h"
#include "agents/whole/profile.h"
#include "agents/whole/state.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/output.h"
#include "cli/prompt.h"
#include "cli/request.h"
#include "cli/summary.h"
#include "daemon/agent.h"
#include "gate/untrusted.h"
#include "policy/document.h"
#include "policy/logins.h"
#include "policy/merge.h"
#include "sandbox/credentials.h"
#include "sandbox/finish_part.h"

struct wrapper {
    struct policy *policy;
    struct strings argv;
    struct short_text conversation;
    bool waits;        /* --on-refusal ask */
    const char *shell; /* for agent.wraps_shell: the user's; else NULL */
    struct run run;
    struct agent_run agent;
    struct agent_state state;
};

static void wrapper_free(struct wrapper *wrapper) {
    agent_state_free(&wrapper->state);
    agent_close(&wrapper->agent);
    run_close(&wrapper->run);
    strings_free(&wrapper->argv);
}

static bool is_said(const struct policy *policy, const char *key) {
    FOR_EACH(statement, &policy->sources.statements)
        if (statement->fate == STATEMENT_IN_FORCE && streq(statement->setting->key, key))
            return true;
    return setting_is_locked(setting_find(key), &policy->sources);
}

static int adapt_policy(struct wrapper *wrapper, const char *name, struct error *error) {
    struct policy *policy = wrapper->policy;
    if (policy->sandbox != SANDBOX_PROCESS)
        return refuse(error, "an agent cannot run under --sandbox %s; its hook can: specjail hook install",
                      sandbox_kind_names[policy->sandbox]);
    if (policy->group)
        return refuse(error, "an agent cannot join a --group, whose runs would share its home");
    if (policy->workspace_mode == WORKSPACE_DIRECT && (policy->keep || policy->discard))
        return refuse(error,
                      "--workspace-mode direct writes through, so there is nothing to keep or discard");
    if (!is_said(policy, "changes.commit") && !policy->keep && !policy->discard)
        policy->commit = COMMIT_ALWAYS;
    policy->agent.program = policy->agent.program ?: xstrdup(name);
    policy->agent.is_running = true;
    /* A name is looked for in the grants only where it could be asked about. */
    wrapper->waits = policy->network.on_refusal == REFUSAL_ASK;
    if (policy->network.on_refusal == REFUSAL_REPORT)
        policy->network.on_refusal = REFUSAL_ASK;
    return network_prepare_asking(&policy->network, error);
}

/* Whether the user has said where that variable's secret comes from, or where it goes. */
static bool is_taken(const struct credential_rules *rules, const char *variable) {
    FOR_EACH(rule, rules)
        if (rule->kind == CREDENTIAL_SECRET && rule->source && streq(rule->name, variable))
            return true;
    FOR_TABLE(preset, login_presets)
        if (logins_include(rules, preset - login_presets) && word_among(variable, preset->variables))
            return true;
    return false;
}

static int add_logins(struct policy *policy, const char *name, struct error *error) {
    const struct agent_profile *agent = &policy->agent;
    FOR_EACH(login, &agent->logins) {
        AUTO_FREE char *variable = xstrndup(*login, strcspn(*login, "@"));
        if (!is_taken(&policy->network.credentials, variable) && *(getenv(variable) ?: ""))
            TRY(policy_check_lock(policy, "credentials.secrets", *login, error)
                    ?: credentials_add_secret(&policy->network, *login, error));
    }
    /* A secret of the user's own may be for another provider, and a port of the host's for a local model. */
    bool has_login = !agent->login_hint || policy->network.host_ports.count;
    FOR_EACH(rule, &policy->network.credentials)
        has_login |= rule->kind == CREDENTIAL_SECRET || rule->kind == CREDENTIAL_LOGIN_FILE ||
                     login_rule_is(rule, LOGIN_ANTHROPIC) || login_rule_is(rule, LOGIN_OPENAI) ||
                     login_rule_is(rule, LOGIN_GEMINI);
    return has_login ? 0 : refuse(error, "%s has no login; %s", name, agent->login_hint);
}

/* The hook in the client's settings names this executable, and scripts in the state directory. */
static void show_hook(struct agent_profile *agent, const struct state *state) {
    AUTO_FREE char *program = NULL;
    const char *invoked = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    if (own_program(&program) == 0)
        profile_show(agent, program);
    if (invoked && *invoked == '/')
        profile_show(agent, invoked);
    agent->scripts = path_join(state->path, PREFIX_DIRECTORY);
    if (!is_directory(state->fd, PREFIX_DIRECTORY))
        free(TAKE(agent->scripts));
}

/* The script has the shell's name, from which the client tells how to call it. */
static void name_shell_wrapper(struct wrapper *wrapper) {
    const char *shell = absolute_variable("SHELL") ?: "/bin/bash";
    if (!wrapper->policy->agent.wraps_shell || access(shell, X_OK) < 0)
        return;
    wrapper->shell = shell;
    strings_addf(&wrapper->policy->environment, "SHELL=" AGENT_DIRECTORY "/%s", path_last_name(shell));
}

static int write_shell_wrapper(const struct wrapper *wrapper) {
    AUTO(buffer_free) struct buffer script = {0};
    AUTO_FREE char *name = path_join(AGENT_DIRECTORY_NAME, path_last_name(wrapper->shell));
    int scratch = wrapper->run.group.scratch.fd;
    buffer_add_text(&script, "#!/bin/sh\nexport SHELL=");
    text_add_shell_word(&script, wrapper->shell);
    buffer_add_text(&script, "\n\"$SHELL\" \"$@\"\nexit $?\n");
    return buffer_status(&script) ?: write_new_file(scratch, name, script.data, script.size) ?: sys(fchmodat(scratch, name, 0555, 0));
}

static int prepare_client(struct wrapper *wrapper, const struct invocation *invocation, struct error *error) {
    const struct strings *operands = &invocation->arguments.operands;
    const struct layout *layout = &wrapper->run.layout;
    struct policy *policy = wrapper->policy;
    const struct agent *hooked;
    TRY(profile_find_client(&policy->agent, layout, &wrapper->argv, error));
    for (size_t i = 1; i < operands->count; i++)
        strings_add(&wrapper->argv, operands->items[i]);
    if (agent_find(operands->items[0], &hooked, error) == 0)
        conversation_protect(hooked, layout->directory, layout, policy);
    TRY(profile_find_places(policy, operands->items[0], &invocation->places, &invocation->state, layout,
                            error));
    name_shell_wrapper(wrapper);
    show_hook(&policy->agent, &invocation->state);
    TRY(agent_state_read(&wrapper->state, policy, error) ?: add_logins(policy, operands->items[0], error));
    return credentials_check_command(policy, &wrapper->argv, error);
}

static int before_start(void *owner, struct error *error) {
    struct wrapper *wrapper = owner;
    struct questions *questions = &wrapper->run.sandbox.questions;
    questions->never_waits = !wrapper->waits;
    wrapper->run.sandbox.network.monitor.resolves_first = true;
    if (isatty(STDERR_FILENO))
        questions->tell = NULL;
    CHECK(wrapper->shell ? write_shell_wrapper(wrapper) : 0, error, "cannot write in %s",
          wrapper->run.group.scratch.path);
    FOR_EACH(place, &wrapper->policy->agent.places)
        if (place->kind == PLACE_PRIVATE && place->clauses.holds.count &&
            database_import(place, wrapper->run.layout.roots.items[0], &wrapper->run.group.identity, error) <
                0)
            strings_addf(&wrapper->agent.notes, "the bare client's latest conversations were not shown: %s",
                         error->text);
    return agent_state_place(&wrapper->state, error) ?: agent_begin(&wrapper->agent, wrapper->policy, error);
}

static void after_step(void *owner) {
    struct wrapper *wrapper = owner;
    if (wrapper->agent.turns != wrapper->policy->agent.turns)
        transcripts_nudge(&wrapper->state);
    agent_turn(&wrapper->agent, wrapper->policy);
}

static void finish(struct wrapper *wrapper) {
    struct run *run = &wrapper->run;
    struct meter meter = {0};
    struct progress progress = meter_start(&meter);
    agent_end(&wrapper->agent);
    /* While the run is still marked as one to keep if we are killed. */
    agent_state_finish(&wrapper->state, !wrapper->policy->discard, &wrapper->agent.notes);
    /* Ctrl-C and a closed terminal are how people leave an agent, and all before them has landed. */
    bool lands = background_may_stay(wrapper->policy) && run->result.outcome <= OUTCOME_SIGNALED;
    if (lands)
        run->result.disposition = DISPOSITION_DISCARDED;
    finish_run(run, lands && run->changes.manifest.count ? DECIDE_COMMIT : finish_decide(run), &progress);
    finish_in_part(run);
    meter_clear(&meter);
    wrapper->agent.steps += run->commit.landing == LANDING_DONE && run->commit.landed;
}

/* The steps' events and the run's own, without those that need not have mattered. */
static void say_refusals(struct wrapper *wrapper) {
    struct events *events = &wrapper->agent.events;
    events_add_all(events, &wrapper->run.result.events);
    events_free(&wrapper->run.result.events);
    FOR_EACH(event, events)
        if (!event->is_aside && (event->fatal || !event->topic))
            events_add_all(&wrapper->run.result.events, &(struct events){event, 1});
    say_events(&wrapper->run);
}

static void say_summary(struct wrapper *wrapper, const struct invocation *invocation, bool reviews) {
    struct run *run = &wrapper->run;
    const struct result *result = &run->result;
    const struct strings *held = &wrapper->state.held;
    size_t count = manifest_count_changes(&run->changes.manifest), steps = wrapper->agent.steps;
    say_refusals(wrapper);
    say_all(&run->recovered);
    say_all(&run->commit.notes);
    say_all(&wrapper->agent.notes);
    if (result->outcome == OUTCOME_ERROR || result->commit_failed)
        say("%s", result->error.text);
    if (steps && !invocation->arguments.quiet)
        say("%zu step%s landed; 'specjail diff --conversation %.12s' shows the work, and 'specjail undo "
            "--conversation %.12s' reverts it",
            steps, plural(steps), wrapper->conversation.text, wrapper->conversation.text);
    if (result->disposition >= DISPOSITION_CONFLICT) {
        summary_objections(&run->commit.objections);
        say("that has not landed; to decide on it: specjail review %s", result->kept);
    } else if (*result->kept && result->disposition != DISPOSITION_COMMITTED && !reviews) {
        summary_write(STDERR_FILENO, &run->changes, &invocation->places, SUMMARY_SHORT);
        say("kept %zu change%s as %s; 'specjail diff %s' shows them, and 'specjail commit --merge %s' "
            "applies them",
            count, plural(count), result->kept, result->kept, result->kept);
    } else if (count && !*result->kept && result->disposition != DISPOSITION_COMMITTED &&
               !invocation->arguments.quiet) {
        say("discarded %zu change%s", count, plural(count));
    }
    if (*wrapper->state.held_id)
        say("the agent's change to %s%s is held, since it would apply outside the sandbox; to decide on it: "
            "specjail review %s",
            held->items[0], held->count > 1 ? short_format(" and %zu more", held->count - 1).text : "",
            wrapper->state.held_id);
}

/* `kept` gets the runs that are to be reviewed. */
static int run_agent(struct invocation *invocation, struct strings *kept, enum interrupt *owed,
                     struct error *error) {
    const struct strings *operands = &invocation->arguments.operands;
    struct policy *policy = &invocation->arguments.policy;
    AUTO(wrapper_free) struct wrapper wrapper = {policy};
    struct run *run = &wrapper.run;
    uint64_t random;
    TRY(adapt_policy(&wrapper, operands->items[0], error) ?: request_check_settlement(invocation, error));
    CHECK(sys(getrandom(&random, sizeof random, 0)), error, "cannot make an ID");
    wrapper.conversation = short_format("%016" PRIx64, random);
    wrapper.agent.background = (struct background){run, wrapper.conversation.text};
    wrapper.state.run = run;
    struct run_request request = {
        policy,
        &invocation->places,
        &invocation->state,
        &wrapper.argv,
        .reads_input = true,
        .passes_output = true,
        .may_commit = policy->commit || policy->keep,
        .gate = &invocation->gate,
        .approve = prompt_is_possible() ? prompt_approve : NULL,
        .tell = say_line,
        .judged = operands,
        .tool = "agent",
        .client = operands->items[0],
        .conversation = wrapper.conversation.text,
        .keeps_stopped = true,
        .is_background = true,
    };
    TRY(request_prepare(invocation, &request, run, error) ?: prepare_client(&wrapper, invocation, error));
    run->command.before_start = before_start;
    run->command.after_step = after_step;
    run->command.owner = &wrapper;
    run_execute(run);
    output_set_mid_line(run->command.ends_mid_line);
    finish(&wrapper);
    write_audit(run, invocation);
    bool reviews =
        run->result.disposition == DISPOSITION_KEPT && !run->result.commit_failed && prompt_is_possible();
    if (reviews)
        prompt_prepare();
    say_summary(&wrapper, invocation, reviews);
    if (reviews)
        strings_add(kept, run->result.kept);
    if (reviews && *wrapper.state.held_id)
        strings_add(kept, wrapper.state.held_id);
    *owed = run->command.owed;
    return result_status(&run->result);
}

int agent_main(struct invocation *invocation, struct error *error) {
    AUTO(strings_free) struct strings kept = {0};
    struct arguments *arguments = &invocation->arguments;
    enum interrupt owed = INTERRUPT_NOBODY;
    if (!invocation->state.path)
        return refuse(error, "%s", invocation->state_error.text);
    credential_proxy_preload();
    TRY(profile_load(arguments->operands.count ? arguments->operands.items[0] : "", &invocation->places,
                     &arguments->policy, error));
    TRY(invocation_resolve(invocation, error)
            ?: untrusted_check(&arguments->policy, &invocation->places, true, error));
    int status = run_agent(invocation, &kept, &owed, error);
    review_runs(invocation, &kept);
    if (status == STATUS_SIGNAL_BASE + SIGINT)
        foreground_pass_interrupt(owed);
    return status;
}
