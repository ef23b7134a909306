/* `serve` and `mcp`: the two servers on the standard streams. */
#include "serve/serve.h"

#include <signal.h>
#include <sys/eventfd.h>

#include "agents/mcp/mcp.h"
#include "base/fd.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "sandbox/run.h"

static int stop = -EBADF;
static volatile sig_atomic_t caught;

/* A handler, since the sandboxes would inherit the mask that a signalfd needs. */
static void catch_signal(int number) {
    int saved = errno; // NOLINT(bugprone-signal-handler,cert-sig30-c): errno is safe to use here
    caught = number;
    BEST_EFFORT(write(stop, &(uint64_t){1}, sizeof(uint64_t)));
    errno = saved;
}

static int catch_endings(struct error *error) {
    static const int endings[] = {SIGHUP, SIGINT, SIGTERM};
    CHECK(stop = sys(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), error, "cannot watch for signals");
    FOR_TABLE(number, endings)
        if (signal(*number, catch_signal) == SIG_IGN)
            signal(*number, SIG_IGN);
    return 0;
}

static void config_free(struct mcp_config *config) {
    strings_free(&config->flags);
}

/* A later sandbox must not find another workspace because the last one's commit has moved a .git or a link.
 */
static int pin_workspace(const struct strings *words, struct mcp_config *config) {
    FOR_EACH(word, words)
        if (!after_prefix(*word, "--workspace="))
            TRY(strings_add(&config->flags, *word));
    return strings_addf(&config->flags, "--workspace=%s", config->workspace);
}

int mcp_main(struct invocation *invocation, struct error *error) {
    const struct policy *policy = &invocation->arguments.policy;
    AUTO(layout_free) struct layout layout = {0};
    TRY(layout_find(policy, &invocation->places, &layout, error));
    AUTO(config_free)
    struct mcp_config config = {.workspace = layout.roots.items[0],
                                .timeout = policy->limits.timeout,
                                .never_commits = policy->discard};
    if (policy->discard && policy->workspace_mode == WORKSPACE_DIRECT)
        return refuse(error, "--workspace-mode direct writes through, which contradicts --discard");
    if (policy->commit || policy->keep)
        say("%s does nothing for mcp; the tool 'commit' applies the changes",
            policy->commit ? "--commit" : "--keep");
    CHECK(pin_workspace(&invocation->arguments.sandbox_words, &config), error, "cannot fix the workspace");
    TRY(catch_endings(error) ?: mcp_run(STDIN_FILENO, STDOUT_FILENO, stop, &config, error));
    return caught ? STATUS_SIGNAL_BASE + caught : 0;
}

int serve_main(struct invocation *invocation, struct error *error) {
    TRY(places_find(&invocation->places, error) ?: catch_endings(error));
    TRY(serve_run(STDIN_FILENO, STDOUT_FILENO, stop, &invocation->places, error));
    return caught ? STATUS_SIGNAL_BASE + caught : 0;
}
