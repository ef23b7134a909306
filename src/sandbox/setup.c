#include "sandbox/setup.h"

#include <stdio.h>

#include "changes/survey.h"
#include "gate/effects.h"
#include "jail/mounts.h"
#include "plan/writable.h"
#include "policy/environment.h"
#include "scratch/foreign.h"

/* Nearly all the pids that Linux can have. */
#define MAX_HOST_TASKS 4000000

static int find_frozen(struct sandbox *sandbox, struct error *error) {
    AUTO(changes_free) struct changes survey = {0};
    TRY(changes_survey(&survey, &sandbox->roots, error));
    struct effects_inputs inputs = {NULL, sandbox->in.policy, sandbox->in.places->home};
    return effects_inventory(&inputs, &survey, &sandbox->frozen, error);
}

static int plan_view(struct sandbox *sandbox, const struct host_facts *host, struct error *error) {
    const struct sandbox_inputs *in = &sandbox->in;
    char *own[] = {in->group->scratch.base_path, (char *)in->state_path};
    if (sandbox_is_direct(sandbox))
        TRY(find_frozen(sandbox, error));
    struct view_inputs inputs = {
        .policy = in->policy,
        .places = in->places,
        .layout = in->layout,
        .roots = &sandbox->roots,
        .identity = &in->group->identity,
        .host = host,
        .own = &(struct strings){own, in->state_path ? 2 : 1},
        .read_only = &sandbox->frozen,
    };
    return view_plan(&sandbox->view, &inputs, error);
}

/* It must come before anything of the workspace is read for the command. Waiting until the clock of change
 * times has passed our own start keeps an edit from just before it from counting as a conflict. */
static int setup_stamp_start(struct sandbox *sandbox, struct error *error) {
    const struct scratch *scratch = &sandbox->in.group->scratch;
    bool matters = sandbox->in.may_commit || sandbox_is_direct(sandbox);
    if (sandbox->started || sandbox->in.resumed)
        return 0;
    CHECK(scratch_stamp(scratch, matters ? sandbox->launched : 0, &sandbox->started), error,
          "cannot write in %s", scratch->path);
    return 0;
}

static int prepare_files(struct sandbox *sandbox, const struct host_facts *host, struct error *error) {
    TRY(plan_view(sandbox, host, error));
    FOR_EACH(root, &sandbox->roots)
        if (root->mode == WORKSPACE_COPY)
            TRY(setup_stamp_start(sandbox, error));
    return sandbox->in.resumed ? 0
                               : roots_copy(&sandbox->roots, sandbox->in.group, &sandbox->view.masked, error);
}

static int open_roots(struct sandbox *sandbox, const struct copy_reasons *reasons,
                      const struct host_facts *host, struct error *error) {
    const struct sandbox_inputs *in = &sandbox->in;
    return roots_open(&sandbox->roots, in->layout, in->policy->workspace_mode, reasons, in->group,
                      &host->mounts, error);
}

static struct jail_plan plan_jail(struct sandbox *sandbox) {
    const struct sandbox_inputs *in = &sandbox->in;
    return (struct jail_plan){in->group,
                              &sandbox->view,
                              &sandbox->cgroup,
                              sandbox->limits.memory,
                              in->places->descriptors,
                              {network_furnish, &sandbox->network},
                              in->backend->tenant,
                              member_commons(&sandbox->member)};
}

static int setup_encode_confinement(const struct sandbox *sandbox, struct buffer *payload) {
    AUTO(confinement_free) struct confinement confinement = {.profile = sandbox->in.policy->syscalls};
    TRY(view_grant(&sandbox->view, &confinement));
    if (member_commons(&sandbox->member))
        TRY(view_grant_shared(&sandbox->view, &confinement));
    limits_backstop(&sandbox->host_limits, &sandbox->in.policy->limits, &sandbox->cgroup, &confinement);
    setup_encode(payload, &confinement);
    return buffer_status(payload);
}

static int setup_launch(struct sandbox *sandbox, const struct copy_reasons *reasons,
                        const struct host_facts *host, struct error *error) {
    const struct sandbox_inputs *in = &sandbox->in;
    struct jail_plan plan = plan_jail(sandbox);
    TRY(open_roots(sandbox, reasons, host, error));
    if (plan.commons || identity_is_shifted(&in->group->identity) || in->backend->is_bridged)
        return prepare_files(sandbox, host, error) ?: jail_start(&plan, &sandbox->jail, error);
    /* The namespaces, /proc and /dev are the same for every view, and take as long as planning one. */
    plan.unplanned = &sandbox->roots;
    TRY(jail_start(&plan, &sandbox->jail, error));
    TRY(prepare_files(sandbox, host, error));
    return jail_send_view(&sandbox->jail, &plan, error);
}

static bool setup_needs_copy(const struct sandbox *sandbox, struct copy_reasons *reasons) {
    bool found = false;
    FOR_EACH(root, &sandbox->roots) {
        if (root->mode != WORKSPACE_OVERLAY || sandbox->in.policy->workspace_mode != WORKSPACE_AUTO)
            continue;
        AUTO_FREE char *path = foreign_find(root, &sandbox->in.group->identity, root->path, FOREIGN_GLANCE);
        if (path)
            reasons->of[root - sandbox->roots.items] = "it holds files of another owner or group";
        found |= path != NULL;
    }
    return found;
}

static int make_environment(struct strings *environment, const struct sandbox_inputs *in,
                            const struct view *view, const struct host_facts *host) {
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
        /* Otherwise `git status` rewrites the index, and every look would be a change. */
        {"GIT_OPTIONAL_LOCKS", "0"},
        /* LeakSanitizer uses ptrace, at the exit of every program that was built with AddressSanitizer. */
        {"LSAN_OPTIONS", in->policy->syscalls == SYSCALLS_DEBUG ? NULL : "detect_leaks=0"},
        /* tar takes uid 0 for the right to give files away. */
        {"TAR_OPTIONS", in->group->identity.uid ? NULL : "--no-same-owner"},
    };
    TRY(environment_inherit(environment));
    FOR_TABLE(variable, ours)
        if (variable->value)
            TRY(environment_set(environment, variable->name, variable->value));
    FOR_EACH(setting, &in->policy->environment)
        TRY(environment_apply(environment, *setting));
    return 0;
}

static int setup_alongside(struct sandbox *sandbox, const struct host_facts *host, struct error *error) {
    CHECK(make_environment(&sandbox->environment, &sandbox->in, &sandbox->view, host), error,
          "cannot make the command's environment");
    scratch_sweep(&sandbox->in.group->scratch, cgroup_remove_stale);
    /* git replaces its index by rename, so this stays the one from before the run. */
    if (sandbox->in.may_commit)
        sandbox->git_index = open_regular(sandbox->roots.items[0].fd, ".git/index");
    return setup_stamp_start(sandbox, error);
}

static int connect_to_init(struct sandbox *sandbox, const struct setup_callbacks *callbacks,
                           struct error *error) {
    AUTO(buffer_free) struct buffer payload = {0};
    int socket = sandbox->link_fd = fd_take(&sandbox->jail.link);
    struct link_options options = {socket, socket, .passes_fds = true, .handle = callbacks->frame,
                                   .owner = sandbox};
    CHECK(link_new(sandbox->in.loop, &options, &sandbox->link), error, "cannot talk to the sandbox");
    CHECK(setup_encode_confinement(sandbox, &payload)
              ?: link_send(sandbox->link, FRAME_SETUP, 0, &payload, NULL),
          error, "cannot talk to the sandbox");
    return 0;
}

static int start_watchdog(struct sandbox *sandbox, const struct setup_callbacks *callbacks,
                          struct probes probes, struct error *error) {
    const struct sandbox_group *group = sandbox->in.group;
    struct watchdog_options options = {
        .loop = sandbox->in.loop,
        .limits = &sandbox->host_limits,
        .asked = &sandbox->in.policy->limits,
        .cgroup = &sandbox->cgroup,
        .probes = probes,
        .stores = {group->scratch.fd, group->cache_path ? group->cache : -1},
        .max_memfds = sandbox->in.backend->overhead.uses_memfd ? sandbox->in.policy->limits.memory : 0,
        .prefilled = group->cache_path,
        .free_bytes = &sandbox->free_bytes,
        .exceeded = callbacks->exceeded,
        .throttle = callbacks->throttle,
        .owner = sandbox,
    };
    FOR_EACH(root, &sandbox->roots)
        options.prefilled |= root->mode == WORKSPACE_COPY && !sandbox->in.resumed;
    if (member_commons(&sandbox->member)) {
        options.stores[1] = sandbox->member.commons.store;
        options.shares_second = true;
    }
    CHECK(watchdog_new(&options, &sandbox->watchdog), error, "cannot watch the sandbox's limits");
    return 0;
}

static int begin_network(struct sandbox *sandbox, int proc, struct error *error) {
    struct network *network = &sandbox->network;
    if (!member_commons(&sandbox->member))
        return network_begin(network, error);
    CHECK(member_begin(&sandbox->member, sandbox->in.loop, &network->warden, proc, sandbox->link_fd), error,
          "cannot reach the group's keeper");
    return network_begin_within(network, sandbox->member.inlet, error);
}

/* After NO_OVERLAY, `reasons` names more roots than before. */
static int build(struct sandbox *sandbox, const struct setup_callbacks *callbacks,
                 struct copy_reasons *reasons, struct error *error) {
    AUTO(host_facts_free) struct host_facts host = {0};
    struct probes probes;
    TRY(host_facts_gather(&host, error));
    TRY(network_open(&sandbox->network, sandbox->in.loop, &sandbox->in.policy->network,
                     (struct net_listener){callbacks->network_event, sandbox}, error));
    /* Whatever need not come before the builder starts is done while it works. */
    TRY(setup_launch(sandbox, reasons, &host, error));
    TRY(connect_to_init(sandbox, callbacks, error));
    TRY(setup_alongside(sandbox, &host, error));
    if (!sandbox->in.resumed && setup_needs_copy(sandbox, reasons))
        return NO_OVERLAY;
    int result = jail_await(&sandbox->jail, &probes, error);
    if (result == NO_OVERLAY)
        FOR_TABLE(reason, reasons->of)
            *reason = *reason ?: "the kernel would not put an overlay on it";
    TRY(result);
    TRY(start_watchdog(sandbox, callbacks, probes, error));
    TRY(begin_network(sandbox, probes.proc, error));
    return ebpf_begin(&sandbox->ebpf, sandbox->in.loop, &sandbox->network.warden, sandbox->network.inside,
                      error);
}

static void dismantle(struct sandbox *sandbox) {
    jail_kill(&sandbox->jail);
    link_free(TAKE(sandbox->link));
    watchdog_free(TAKE(sandbox->watchdog));
    network_close(&sandbox->network);
    view_free(&sandbox->view);
    roots_free(&sandbox->roots);
    strings_free(&sandbox->environment);
    strings_free(&sandbox->frozen);
    buffer_free(&sandbox->sightings);
    fd_close(&sandbox->git_index);
    jail_end(&sandbox->jail);
}

static struct limits add_overhead(struct limits limits, const struct overhead *overhead) {
    limits.memory += overhead->memory;
    if (overhead->tasks)
        limits.pids = MIN(limits.pids * MAX(overhead->tasks_each, 1) + overhead->tasks, MAX_HOST_TASKS);
    return limits;
}

int setup_build(struct sandbox *sandbox, const struct setup_callbacks *callbacks, struct error *error) {
    const struct sandbox_inputs *inputs = &sandbox->in;
    const struct limits *asked = &inputs->policy->limits;
    sandbox->limits = limits_with_defaults(asked, inputs->group->scratch.base);
    if (!asked->memory && inputs->backend->default_memory)
        sandbox->limits.memory = inputs->backend->default_memory;
    sandbox->host_limits = add_overhead(sandbox->limits, &inputs->backend->overhead);
    /* First, since a keeper that this starts must stay out of the sandbox's cgroups. */
    TRY(member_join(
        &sandbox->member,
        &(struct terms_inputs){inputs->policy, inputs->places, inputs->layout, inputs->backend->kind},
        &inputs->group->scratch, error));
    TRY(ebpf_open(&sandbox->ebpf, &inputs->policy->network, &inputs->group->scratch, error));
    sandbox->cgroup.within = sandbox->ebpf.slot.cgroup;
    cgroup_create(&sandbox->cgroup, &sandbox->host_limits, asked->memory || asked->millicpus || asked->pids,
                  &inputs->group->scratch);
    TRY(ebpf_hold(&sandbox->ebpf, &sandbox->cgroup, error));
    struct copy_reasons reasons = inputs->resumed ? *inputs->resumed : (struct copy_reasons){0};
    int result;
    while ((result = build(sandbox, callbacks, &reasons, error)) == NO_OVERLAY && !inputs->resumed &&
           inputs->policy->workspace_mode == WORKSPACE_AUTO)
        dismantle(sandbox);
    if (result == NO_OVERLAY)
        error_prefix(error, "use --workspace-mode copy");
    /* An earlier run may have left something in the way of a mount, where it would stop every later one. */
    if (result < 0 && sandbox->jail.pid)
        member_reset(&sandbox->member);
    return result;
}

void setup_destroy(struct sandbox *sandbox) {
    dismantle(sandbox);
    cgroup_destroy(&sandbox->cgroup);
    ebpf_close(&sandbox->ebpf);
    member_leave(&sandbox->member);
}
