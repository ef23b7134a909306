#include "sandbox/variables.h"

#include <stdio.h>

#include "plan/git_signing.h"
#include "plan/writable.h"
#include "policy/environment.h"
#include "sandbox/credentials.h"
#include "sandbox/registries.h"

void make_environment(struct sandbox *sandbox, const struct host_facts *host) {
    const struct sandbox_inputs *in = &sandbox->in;
    const struct view *view = &sandbox->view;
    char runtime[64];
    snprintf(runtime, sizeof runtime, "/run/user/%u", in->group->identity.uid);
    const char *spelled = absolute_variable("PWD");
    AUTO_FREE char *real = spelled && !streq(spelled, in->layout->directory) ? realpath(spelled, NULL) : NULL;
    const struct {
        const char *name, *value;
    } ours[] = {
        {"HOME", in->places->home},
        {"PWD", real && streq(real, in->layout->directory) ? spelled : in->layout->directory},
        {"PATH", getenv("PATH") ? NULL : "/usr/local/bin:/usr/bin:/bin"},
        {"SPECJAIL_ID", in->group->scratch.id},
        {"TMPDIR", getenv("TMPDIR") ? "/tmp" : NULL},
        {"XDG_RUNTIME_DIR", getenv("XDG_RUNTIME_DIR") ? runtime : NULL},
        {"XDG_CACHE_HOME", writable_variable(view, host, "XDG_CACHE_HOME")},
        {"XDG_CONFIG_HOME", writable_variable(view, host, "XDG_CONFIG_HOME")},
        {"XDG_DATA_HOME", writable_variable(view, host, "XDG_DATA_HOME")},
        {"XDG_STATE_HOME", writable_variable(view, host, "XDG_STATE_HOME")},
        {"pnpm_config_store_dir", view->pnpm_store},
        /* Otherwise `git status` rewrites the index, and every look would be a change. */
        {"GIT_OPTIONAL_LOCKS", "0"},
        /* LeakSanitizer uses ptrace, at the exit of every program that was built with AddressSanitizer. */
        {"LSAN_OPTIONS", in->policy->syscalls == SYSCALLS_DEBUG ? NULL : "detect_leaks=0"},
        /* tar takes uid 0 for the right to give files away. */
        {"TAR_OPTIONS", in->group->identity.uid ? NULL : "--no-same-owner"},
    };
    environment_inherit(&sandbox->environment);
    FOR_TABLE(variable, ours)
        if (variable->value)
            environment_set(&sandbox->environment, variable->name, variable->value);
    FOR_EACH(setting, &in->policy->environment)
        environment_apply(&sandbox->environment, *setting);
    registries_inherit(&in->policy->network, &sandbox->environment, &sandbox->events);
    registries_shorten_retries(&in->policy->network, &sandbox->environment);
    credentials_set_variables(sandbox, &sandbox->environment);
    /* Last, since it runs the program that was set before it. */
    if (view_find(view, GIT_SIGNER))
        environment_add_git_setting(&sandbox->environment, "gpg.ssh.program=" GIT_SIGNER);
}
