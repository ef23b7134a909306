/* `hook CLIENT`. The clients run the original command when a hook fails, so every way out of here is an
 * answer. */
#include "agents/hook.h"

#include <signal.h>

#include "agents/client_setup.h"
#include "agents/hook_history.h"
#include "agents/opencode.h"
#include "agents/prefix.h"
#include "api/params.h"
#include "cli/hook_inside.h"
#include "cli/output.h"
#include "cli/request.h"
#include "policy/resolve.h"

/* With a reason on stderr, it blocks the call in every client. */
#define STATUS_BLOCK 2

/* For the history, after the answer. It ends well before the client's time-out. */
#define RECORDING_TIME (5 * SECOND)

/* Made beforehand, since a signal's handler can only write. */
static struct {
    pid_t pid;
    struct buffer late, crashed;
    volatile sig_atomic_t is_answered;
} last_words;

static const char crash_reason[] = "specjail: the hook crashed, so the call is denied\n";

static void give_up(int signal) {
    bool is_late = signal == SIGRTMIN;
    const struct buffer *answer = is_late ? &last_words.late : &last_words.crashed;
    if (getpid() != last_words.pid)
        _exit(STATUS_FAILED);
    if (last_words.is_answered)
        _exit(EXIT_SUCCESS);
    if (write(STDOUT_FILENO, answer->data, answer->size) == (ssize_t)answer->size && is_late)
        _exit(EXIT_SUCCESS);
    BEST_EFFORT(write(STDERR_FILENO, crash_reason, sizeof crash_reason - 1));
    _exit(STATUS_BLOCK);
}

/* The deadline has a signal of its own, since compiling Rego runs a sandbox, which takes SIGALRM. */
static int guard(const struct agent *client, int64_t deadline, timer_t *timer) {
    const int signals[] = {SIGRTMIN, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM};
    sigset_t set;
    last_words.pid = getpid();
    TRY(answer_write(
        client, NULL,
        &(struct answer){.reason = "specjail: the hook did not finish in time, so the call is denied"},
        &last_words.late));
    TRY(answer_write(client, NULL, &(struct answer){.reason = crash_reason}, &last_words.crashed));
    sigemptyset(&set);
    FOR_TABLE(number, signals) {
        TRY(sys(sigaction(*number, &(struct sigaction){.sa_handler = give_up}, NULL)));
        sigaddset(&set, *number);
    }
    TRY(sys(sigprocmask(SIG_UNBLOCK, &set, NULL)));
    TRY(sys(timer_create(CLOCK_MONOTONIC,
                         &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN}, timer)));
    return sys(timer_settime(*timer, 0, &(struct itimerspec){.it_value = to_timespec(deadline)}, NULL));
}

static int decide(struct invocation *invocation, const struct agent *client, const struct tool_call *call,
                  struct hook_record *record, struct buffer *out, struct error *error) {
    struct arguments *arguments = &invocation->arguments;
    AUTO(layout_free) struct layout layout = {0};
    /* Whichever entry has set the prefix, a rewrite would go through it too. */
    bool has_prefix = client == &claude_client && (arguments->shell_text || prefix_is_in_force());
    struct hook hook = {client,
                        call,
                        .policy = &arguments->policy,
                        &invocation->places,
                        &invocation->state,
                        &layout,
                        &invocation->gate,
                        &arguments->sandbox_words,
                        (arguments->no_rewrite && !has_prefix) ||
                            (client->may_ignore_rewrite && !arguments->rewrite && !arguments->sdk),
                        arguments->auto_approve,
                        (client->ask && !arguments->shell_text) ||
                            (client == &antigravity_client && arguments->sdk),
                        has_prefix,
                        arguments->prefix,
                        arguments->shell_text,
                        &record->edit};
    AUTO_FREE char *project = client == &codex_client ? NULL : conversation_project(client, call);
    TRY(conversation_begin(client, call, hook.places, hook.state, hook.policy, &hook.conversation, error));
    TRY(policy_resolve(hook.policy, hook.places, hook.state->fd, error));
    client_setup_roots(client, hook.places, project ?: hook.policy->workspace, hook.policy);
    TRY(layout_find(hook.policy, hook.places, &layout, error));
    TRY(request_load_gate(invocation, &layout.roots, error));
    int result = hook_decide(&hook, out, error);
    hook_record_fill(record, &hook);
    return result;
}

/* For a shell text that no hook has seen. */
static int decide_text(struct invocation *invocation, const struct agent *client,
                       const struct tool_call *call, struct buffer *command, struct error *error) {
    AUTO(hook_record_free) struct hook_record record = {0};
    int result = decide(invocation, client, call, &record, command, error);
    hook_record_save(&invocation->state, &record, result < 0 ? error->text : NULL);
    return result;
}

static int answer_input(struct invocation *invocation, const struct agent *client, struct hook_record *record,
                        struct buffer *out, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(tool_call_free) struct tool_call call = {0};
    if (hook_is_inside())
        return hook_inside_answer(&invocation->arguments, client, out, error);
    int result = read_all(STDIN_FILENO, &input, HOOK_MAX_INPUT);
    if (result == -EFBIG)
        return refuse(error, "the hook's input is larger than %d MiB", (int)(HOOK_MAX_INPUT / MIB));
    CHECK(result, error, "cannot read the hook's input");
    TRY(tool_call_parse(client, buffer_text(&input), input.size, &call, error));
    TRY(places_find(&invocation->places, error));
    TRY(state_open(&invocation->state, &invocation->places, error));
    return decide(invocation, client, &call, record, out, error);
}

/* `--after`. Of the input it needs only what names the call, and whether the tool has failed. */
static void finish_edit(struct invocation *invocation, const struct agent *client, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    BEST_EFFORT(read_all(STDIN_FILENO, &input, HOOK_MAX_INPUT));
    if (client != &claude_client && client != &codex_client)
        BEST_EFFORT(write_all(STDOUT_FILENO, "{}\n", 3));
    AUTO_JSON json_t *document = json_loadb(buffer_text(&input), input.size, JSON_ALLOW_NUL, NULL);
    bool has_failed =
        *json_get_text(document, "error") || param_get(json_object_get(document, "tool_response"), "error");
    if (hook_is_inside())
        hook_inside_end_call();
    else if (places_find(&invocation->places, error) == 0 &&
             state_open(&invocation->state, &invocation->places, error) == 0)
        tool_edits_finish(&invocation->state, tool_call_key(client, document), has_failed);
}

/* Such as one that the user has typed after a "!", or that another hook has rewritten. */
static int decide_unseen(struct invocation *invocation, const char *text, struct buffer *command,
                         struct error *error) {
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!here)
        return fail(error, last_error(), "cannot use the call's directory");
    AUTO_FREE char *project = prefix_project(&invocation->state, here);
    if (!project)
        return refuse(error, "cannot write to %s", invocation->state.path);
    const struct tool_call call = {.tool = "Bash", getenv(PREFIX_SESSION), .directory = here, text};
    CHECK(sys(setenv("CLAUDE_PROJECT_DIR", project, true)), error, "cannot name the project");
    TRY(decide_text(invocation, &claude_client, &call, command, error));
    CHECK(sys(chdir(here)), error, "cannot go back to %s", here);
    return 0;
}

static int become(const struct buffer *command, struct error *error) {
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    execl("/bin/sh", "sh", "-c", command->data, NULL);
    return fail(error, last_error(), "cannot execute /bin/sh");
}

/* `--shell`, which opencode's shell runs. No hook has seen the call. */
static int run_for_opencode(struct invocation *invocation, struct error *error) {
    AUTO(buffer_free) struct buffer command = {0};
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!here)
        return fail(error, last_error(), "cannot use the call's directory");
    const struct tool_call call = {
        .tool = "bash", getenv(OPENCODE_SESSION), .directory = here, invocation->arguments.shell_text};
    TRY(places_find(&invocation->places, error));
    TRY(state_open(&invocation->state, &invocation->places, error));
    buffer_add_text(&command, "exec ");
    TRY(decide_text(invocation, &opencode_client, &call, &command, error));
    CHECK(sys(chdir(here)), error, "cannot go back to %s", here);
    return become(&command, error);
}

/* `--shell`, which the shell prefix runs: it becomes the wrapped command, or fails. */
static int run_for_prefix(struct invocation *invocation, struct error *error) {
    const char *whole = invocation->arguments.shell_text;
    AUTO(client_script_free) struct client_script script = client_script_split(whole);
    AUTO(buffer_free) struct buffer command = {0};
    if (!getenv(PREFIX_SESSION))
        return refuse(error, "this Claude Code does not name its session; ask the user to run: specjail hook "
                             "install claude --rewrite");
    TRY(places_find(&invocation->places, error));
    TRY(state_open(&invocation->state, &invocation->places, error));
    buffer_add_text(&command, "exec ");
    if (prefix_take(&invocation->state, script.text, &command) < 0)
        TRY(decide_unseen(invocation, script.text, &command, error));
    AUTO_CLOSE int nothing =
        script.has_no_input ? open_at(AT_FDCWD, "/dev/null", O_RDONLY) : fd_dup(STDIN_FILENO);
    CHECK(sys(dup2(nothing, STDIN_FILENO)), error, "cannot set the call's input");
    CHECK(sys(setenv(PREFIX_SCRIPT, whole, true)), error, "cannot hand the call on");
    return become(&command, error);
}

static int block(const struct error *reason) {
    say("%s", reason->text);
    return STATUS_BLOCK;
}

static int deny(const struct agent *client, const struct error *reason) {
    AUTO(buffer_free) struct buffer out = {0};
    AUTO_FREE char *text =
        xasprintf("%s%s", after_prefix(reason->text, "specjail: ") ? "" : "specjail: ", reason->text);
    if (answer_write(client, NULL, &(struct answer){.reason = text}, &out) < 0 ||
        print(&out, &(struct error){0}) < 0)
        return block(reason);
    return 0;
}

int hook_reject(char **words, const struct error *reason) {
    const struct agent *client;
    for (; *words; words++)
        if (agent_find(*words, &client, &(struct error){0}) == 0)
            return deny(client, reason) ?: block(reason);
    return block(reason);
}

int hook_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(buffer_free) struct buffer out = {0};
    const struct agent *client;
    AUTO(hook_record_free) struct hook_record record = {0};
    timer_t timer;
    if (agent_find(arguments->operands.count ? arguments->operands.items[0] : "", &client, error) < 0)
        return block(error);
    if (arguments->shell_text && hook_is_inside())
        return hook_inside_run(client, arguments->shell_text, error);
    if (arguments->shell_text)
        return (client == &opencode_client ? run_for_opencode : run_for_prefix)(invocation, error);
    last_words.is_answered = arguments->after_tool;
    int result = guard(
        client, arguments->deadline ? (int64_t)arguments->deadline : HOOK_DEADLINE_SECONDS * SECOND, &timer);
    if (arguments->after_tool) {
        finish_edit(invocation, client, error);
        return 0;
    }
    if (result < 0) {
        error_set(error, result, "cannot set the hook's deadline");
        return deny(client, error);
    }
    result = answer_input(invocation, client, &record, &out, error);
    /* Two answers would be none. */
    timer_settime(timer, 0, &(struct itimerspec){0}, NULL);
    int status = result < 0 ? deny(client, error) : print(&out, error) < 0 ? block(error) : 0;
    if (status)
        return status;
    last_words.is_answered = true;
    timer_settime(timer, 0, &(struct itimerspec){.it_value = to_timespec(RECORDING_TIME)}, NULL);
    hook_record_save(&invocation->state, &record, result < 0 ? error->text : NULL);
    return 0;
}
