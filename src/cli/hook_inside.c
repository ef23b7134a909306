#include "cli/hook_inside.h"

#include <signal.h>

#include "agents/dialect.h"
#include "agents/prefix.h"
#include "daemon/agent.h"

#define SOCKET_PATH AGENT_DIRECTORY "/" AGENT_SOCKET

/* Only root could make this directory outside a sandbox. */
bool hook_is_inside(void) {
    return is_directory(AT_FDCWD, AGENT_DIRECTORY);
}

/* Returns an enum agent_answer, and a denial as a failure. A question's reason is in `error` too. */
static int ask(enum agent_request kind, const char *tool, const char *text, struct error *error) {
    AUTO(buffer_free) struct buffer request = {0}, answer = {0};
    AUTO_CLOSE int fd = sys(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const struct sockaddr_un address = {AF_UNIX, SOCKET_PATH};
    AUTO_FREE char *name = xstrndup(tool, AGENT_MAX_TOOL);
    buffer_put_u8(&request, kind);
    buffer_put_string(&request, name);
    buffer_put_string(&request, text);
    CHECK(fd < 0 ? fd
                 : buffer_status(&request) ?: sys(connect(fd, (const struct sockaddr *)&address, sizeof address))
                   ?: write_all(fd, request.data, request.size) ?: sys(shutdown(fd, SHUT_WR)) ?: read_all(fd, &answer, MIB),
          error, "cannot reach the agent's supervisor");
    struct reader in = reader_of(answer.data, answer.size);
    enum agent_answer verdict = read_u8(&in);
    AUTO_FREE char *reason = read_string(&in);
    CHECK(reader_finish(&in), error, "the agent's supervisor has not judged the call");
    error_set(error, 0, "%s%s", verdict == AGENT_ASK ? "specjail: " : "", reason);
    return verdict == AGENT_DENY ? -EPERM : (int)verdict;
}

static const char *path_of(const json_t *arguments) {
    for (const char *const *key = WORDS("file_path", "filePath", "notebook_path", "path"); *key; key++)
        if (*json_get_text(arguments, *key))
            return json_get_text(arguments, *key);
    return "";
}

int hook_inside_answer(const struct arguments *arguments, const struct agent *client, struct buffer *out,
                       struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(tool_call_free) struct tool_call call = {0};
    CHECK(read_all(STDIN_FILENO, &input, HOOK_MAX_INPUT), error, "cannot read the hook's input");
    TRY(tool_call_parse(client, buffer_text(&input), input.size, &call, error));
    int verdict = ask(!call.text    ? AGENT_OTHER_CALL
                      : client->ask ? AGENT_SHELL_CALL
                                    : AGENT_SHELL_TEXT,
                      call.tool, call.text ?: path_of(call.arguments), error);
    TRY(verdict);
    /* Only Claude Code takes an approval without a rewrite. */
    bool approves = call.text && arguments->auto_approve && client == &claude_client;
    struct answer answer = {verdict == AGENT_ASK ? ANSWER_ASK
                            : approves           ? ANSWER_REWRITE
                                                 : ANSWER_PASS,
                            verdict == AGENT_ASK ? error->text : NULL, .approves = approves};
    CHECK(answer_write(client, &call, &answer, out), error, "cannot write the answer");
    return 0;
}

void hook_inside_end_call(void) {
    BEST_EFFORT(ask(AGENT_CALL_ENDED, "", "", &(struct error){0}));
}

int hook_inside_run(const struct agent *client, const char *whole, struct error *error) {
    AUTO(client_script_free) struct client_script script = client_script_split(whole);
    const char *shell = getenv("SHELL") ?: "";
    TRY(ask(AGENT_SHELL_TEXT, client->shell_tools[0], client == &claude_client ? script.text : whole, error));
    /* Claude Code's text begins with its snapshot of the user's own shell. */
    if (client != &claude_client || !streq(path_last_name(shell), "zsh"))
        shell = "bash";
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    execlp(shell, shell, "-c", whole, NULL);
    return fail(error, last_error(), "cannot execute %s", shell);
}
