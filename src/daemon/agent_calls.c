/* Answers the hooks that fire in an agent's sandbox. A request is hostile, and may never be completed. */
#include "base/text.h"
#include "daemon/agent.h"

#define PATIENCE (20 * SECOND)
#define MAX_REASONS 3

static void hang_up(struct agent_call *call) {
    fd_close(&call->watch.fd);
    buffer_free(&call->request);
    call->watch.events = call->is_whole = 0;
    call->watch.deadline = 0;
}

static void take_more(void *owner) {
    struct agent_call *call = owner;
    char *room = call->watch.revents ? buffer_reserve(&call->request, 64 * KIB) : NULL;
    int size = room ? sys(read(call->watch.fd, room, 64 * KIB)) : -ETIMEDOUT;
    if (size > 0)
        buffer_commit(&call->request, size);
    if (size == 0) {
        call->watch.events = 0;
        call->watch.deadline = 0;
    }
    call->is_whole = size == 0;
    if ((size < 0 && size != -EAGAIN) || call->request.size > AGENT_MAX_REQUEST)
        hang_up(call);
}

static void take_call(void *owner) {
    struct agent_run *agent = owner;
    AUTO_CLOSE int socket = sys(accept4(agent->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
    FOR_TABLE(call, agent->calls)
        if (socket >= 0 && call->watch.fd < 0)
            call->watch = (struct watch){fd_take(&socket), POLLIN, clock_now() + PATIENCE, take_more, call};
}

int agent_calls_listen(struct agent_run *agent) {
    struct run *run = agent->background.run;
    AUTO_CLOSE int directory =
        open_beneath(run->group.scratch.fd, AGENT_DIRECTORY_NAME, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int fd = sys(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    struct sockaddr_un address = socket_address_in(directory, AGENT_SOCKET);
    TRY(MIN(directory, fd));
    /* Root's sandbox has other ids. No command has run yet, so the name is still the socket's. */
    TRY(sys(bind(fd, (struct sockaddr *)&address, sizeof address)) ?: sys(fchmodat(directory, AGENT_SOCKET, 0666, 0))
            ?: sys(listen(fd, SOMAXCONN)));
    agent->listener = (struct watch){fd_take(&fd), POLLIN, .ready = take_call, .owner = agent};
    loop_add(&run->loop, &agent->listener);
    FOR_TABLE(call, agent->calls) {
        call->watch.fd = -EBADF;
        loop_add(&run->loop, &call->watch);
    }
    return 0;
}

static enum agent_answer judge(struct run *run, const char *tool, const char *text,
                               const struct strings *argv, bool can_ask, struct buffer *reason) {
    AUTO(judgement_free) struct judgement judgement = {0};
    struct call call = run_call(run);
    call.argv = argv;
    call.text = text;
    call.tool = tool;
    if (call_judge(run->request.gate, &call, &judgement) < 0)
        strings_add(&judgement.denials, "it cannot be judged");
    if (judgement.sandbox != SANDBOX_PROCESS)
        strings_add(&judgement.denials, "it needs a stronger back end than the agent's");
    const struct strings *reasons = judgement.denials.count ? &judgement.denials : &judgement.questions;
    bool asks = !judgement.denials.count && can_ask;
    if (!reasons->count)
        return AGENT_PASS;
    if (!asks)
        buffer_add_text(reason,
                        judgement.denials.count
                            ? "the policy denies this command: "
                            : "this command needs the user's approval, which a hook cannot get here: ");
    for (size_t i = 0; i < MIN(reasons->count, MAX_REASONS); i++)
        buffer_addf(reason, "%s%.250s", i ? "; " : "", reasons->items[i]);
    return asks ? AGENT_ASK : AGENT_DENY;
}

/* Claude Code's shell prefix brings the text that its hook has brought before. */
static bool take_approval(struct agent_run *agent, const char *text) {
    FOR_TABLE(hash, agent->approved)
        if (*hash == hash_text(text)) {
            *hash = 0;
            return true;
        }
    return false;
}

static enum agent_answer decide(struct agent_run *agent, enum agent_request kind, const char *tool,
                                const char *text, struct buffer *reason) {
    AUTO(strings_free) struct strings words = {0};
    struct run *run = agent->background.run;
    enum agent_answer answer = AGENT_PASS;
    if (kind == AGENT_SHELL_TEXT && take_approval(agent, text)) {
        /* The user may have thought about the client's prompt for long. */
        agent_end_step(agent, NULL, NULL);
        return AGENT_PASS;
    }
    if (kind <= AGENT_SHELL_TEXT) {
        run_wrap_in_shell(&words, text);
        answer = judge(run, tool, text, &words, kind == AGENT_SHELL_CALL, reason);
    } else {
        strings_add(&words, *text ? text : tool);
    }
    if (kind == AGENT_SHELL_CALL && answer != AGENT_DENY)
        agent->approved[agent->call_count++ % AGENT_MAX_CALLS] = hash_text(text);
    agent_end_step(agent, kind == AGENT_CALL_ENDED ? NULL : tool, &words);
    if (answer == AGENT_DENY) {
        agent->step.result.outcome = OUTCOME_DENIED;
        events_add(&agent->step.result.events, EVENT_GATE, true, NULL, "%s", buffer_text(reason));
        agent_end_step(agent, NULL, NULL);
    }
    return answer;
}

static void answer_call(struct agent_run *agent, struct agent_call *call) {
    AUTO(buffer_free) struct buffer reason = {0}, answer = {0};
    struct reader in = reader_of(call->request.data, call->request.size);
    enum agent_request kind = read_u8(&in);
    AUTO_FREE char *tool = read_string(&in), *text = read_string(&in);
    if (reader_finish(&in) < 0 || kind > AGENT_CALL_ENDED || strlen(tool) > AGENT_MAX_TOOL ||
        !utf8_valid(tool, strlen(tool)))
        return;
    buffer_put_u8(&answer, decide(agent, kind, tool, text, &reason));
    buffer_put_string(&answer, buffer_text(&reason));
    send(call->watch.fd, answer.data, answer.size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void agent_calls_answer(struct agent_run *agent) {
    FOR_TABLE(call, agent->calls)
        if (call->is_whole) {
            answer_call(agent, call);
            hang_up(call);
        }
}

void agent_calls_close(struct agent_run *agent) {
    if (!agent->listener.ready)
        return;
    FOR_TABLE(call, agent->calls) {
        loop_remove(&agent->background.run->loop, &call->watch);
        hang_up(call);
    }
    loop_remove(&agent->background.run->loop, &agent->listener);
    fd_close(&agent->listener.fd);
}
