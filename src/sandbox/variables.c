#include "sandbox/variables.h"

#include <stdio.h>

#include "image/image.h"
#include "limits/processors.h"
#include "plan/git_signing.h"
#include "plan/writable.h"
#include "policy/environment.h"
#include "sandbox/credentials.h"
#include "sandbox/registries.h"

struct variable {
    const char *name, *value; /* one without a value is left as it is */
};

static void set_all(struct strings *environment, const struct variable *variables, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (variables[i].value)
            environment_set(environment, variables[i].name, variables[i].value);
}

static void add_images(struct sandbox *sandbox) {
    static const char *const of_terminal[] = {"TERM",  "COLORTERM", "COLUMNS",
                                              "LINES", "NO_COLOR",  "FORCE_COLOR"};
    struct strings *environment = &sandbox->environment;
    environment_set(environment, "PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    environment_set(environment, "HOME", sandbox->in.image->home);
    FOR_TABLE(name, of_terminal)
        environment_apply(environment, *name);
    FOR_EACH(setting, &sandbox->in.image->environment)
        environment_apply(environment, *setting);
}

static void add_hosts(struct sandbox *sandbox, const struct host_facts *host) {
    const struct sandbox_inputs *in = &sandbox->in;
    const struct view *view = &sandbox->view;
    char runtime[64];
    snprintf(runtime, sizeof runtime, "/run/user/%u", in->group->identity.uid);
    const struct variable ours[] = {
        {"HOME", in->places->home},
        {"PATH", getenv("PATH") ? NULL : "/usr/local/bin:/usr/bin:/bin"},
        {"TMPDIR", getenv("TMPDIR") ? "/tmp" : NULL},
        {"XDG_RUNTIME_DIR", getenv("XDG_RUNTIME_DIR") ? runtime : NULL},
        {"XDG_CACHE_HOME", writable_variable(view, host, "XDG_CACHE_HOME")},
        {"XDG_CONFIG_HOME", writable_variable(view, host, "XDG_CONFIG_HOME")},
        {"XDG_DATA_HOME", writable_variable(view, host, "XDG_DATA_HOME")},
        {"XDG_STATE_HOME", writable_variable(view, host, "XDG_STATE_HOME")},
        {"pnpm_config_store_dir", view->pnpm_store},
        /* tar takes uid 0 for the right to give files away. */
        {"TAR_OPTIONS", in->group->identity.uid ? NULL : "--no-same-owner"},
    };
    environment_inherit(&sandbox->environment);
    set_all(&sandbox->environment, ours, COUNT(ours));
}

void make_environment(struct sandbox *sandbox, const struct host_facts *host) {
    const struct sandbox_inputs *in = &sandbox->in;
    const char *spelled = absolute_variable("PWD"), *start = layout_start(in->layout);
    AUTO_FREE char *real =
        spelled && !in->layout->start && !streq(spelled, start) ? realpath(spelled, NULL) : NULL;
    const struct variable ours[] = {
        {"PWD", real && streq(real, start) ? spelled : start},
        {"SPECJAIL_ID", in->group->scratch.id},
        /* Otherwise `git status` rewrites the index, and every look would be a change. */
        {"GIT_OPTIONAL_LOCKS", "0"},
        /* LeakSanitizer uses ptrace, at the exit of every program that was built with AddressSanitizer. */
        {"LSAN_OPTIONS", in->policy->syscalls == SYSCALLS_DEBUG ? NULL : "detect_leaks=0"},
    };
    if (in->image)
        add_images(sandbox);
    else
        add_hosts(sandbox, host);
    set_all(&sandbox->environment, ours, COUNT(ours));
    processors_set_variables(&in->policy->limits, &sandbox->environment);
    FOR_EACH(setting, &in->policy->environment)
        environment_apply(&sandbox->environment, *setting);
    registries_inherit(&in->policy->network, &sandbox->environment, &sandbox->events);
    registries_shorten_retries(&in->policy->network, &sandbox->environment);
    credentials_set_variables(sandbox, &sandbox->environment);
    /* Last, since it runs the program that was set before it. */
    if (view_find(&sandbox->view, GIT_SIGNER))
        environment_add_git_setting(&sandbox->environment, "gpg.ssh.program=" GIT_SIGNER);
}
