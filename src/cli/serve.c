/* `serve` and `mcp`: the two servers on the standard streams. */
#include "serve/serve.h"

#include <sys/signalfd.h>

#include "agents/mcp/mcp.h"
#include "base/process.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "sandbox/run.h"

static int exit_status(int signals) {
    struct signalfd_siginfo caught;
    return read(signals, &caught, sizeof caught) > 0 ? STATUS_SIGNAL_BASE + (int)caught.ssi_signo : 0;
}

int mcp_main(struct invocation *invocation, struct error *error) {
    const struct policy *policy = &invocation->arguments.policy;
    struct strings *flags = &invocation->arguments.sandbox_words;
    AUTO(layout_free) struct layout layout = {0};
    TRY(policy->is_empty ? 0 : layout_find(policy, &invocation->places, &layout, error));
    if (policy->discard && policy->workspace_mode == WORKSPACE_DIRECT)
        return refuse(error, "--workspace-mode direct writes through, which contradicts --discard");
    if (policy->commit || policy->keep)
        say("%s does nothing for mcp; the tool 'commit' applies the changes",
            policy->commit ? "--commit" : "--keep");
    /* A later sandbox must not find another workspace because a commit has moved a .git or a link. */
    if (!policy->is_empty)
        strings_addf(flags, "--workspace=%s", layout.roots.items[0]);
    struct mcp_config config = {.flags = *flags,
                                .workspace = layout_name(&layout),
                                .timeout = policy->limits.timeout,
                                .never_commits = policy->discard,
                                .state = &invocation->state,
                                .policy = policy,
                                .places = &invocation->places,
                                .layout = &layout};
    AUTO_CLOSE int signals = requests_to_end_open();
    CHECK(signals, error, "cannot watch for signals");
    return mcp_run(STDIN_FILENO, STDOUT_FILENO, signals, &config, error) ?: exit_status(signals);
}

int serve_main(struct invocation *invocation, struct error *error) {
    TRY(places_find(&invocation->places, error));
    AUTO_CLOSE int signals = requests_to_end_open();
    CHECK(signals, error, "cannot watch for signals");
    return serve_run(STDIN_FILENO, STDOUT_FILENO, signals, &invocation->places, error)
               ?: exit_status(signals);
}
