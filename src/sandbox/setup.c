/* The steps from a policy to a running jail, and back. */
#include <stdio.h>

#include "base/tree.h"
#include "changes/scan.h"
#include "changes/survey.h"
#include "gate/effects.h"
#include "group/namespaces.h"
#include "net/ports.h"
#include "plan/placement.h"
#include "sandbox/config_copies.h"
#include "sandbox/credentials.h"
#include "sandbox/image_files.h"
#include "sandbox/lasting.h"
#include "sandbox/output_file.h"
#include "sandbox/project_secrets.h"
#include "sandbox/secret_search.h"
#include "sandbox/variables.h"
#include "scratch/foreign.h"

/* Nearly all the pids that Linux can have. */
#define MAX_HOST_TASKS 4000000

static int find_frozen(struct sandbox *sandbox, struct error *error) {
    AUTO(changes_free) struct changes survey = {0};
    TRY(changes_survey(&survey, &sandbox->roots, error));
    struct effects_inputs inputs = {NULL, sandbox->in.policy, sandbox->in.places->home};
    return effects_inventory(&inputs, &survey, &sandbox->frozen, error);
}

static struct planner_inputs planner_inputs(struct sandbox *sandbox, const struct host_facts *host,
                                            const struct strings *own) {
    const struct sandbox_inputs *in = &sandbox->in;
    bool holds_layers = scratch_holds_layers(&in->group->scratch);
    return (struct planner_inputs){
        .view = {.policy = in->policy,
                 .places = in->places,
                 .layout = in->layout,
                 .roots = &sandbox->roots,
                 .identity = &in->group->identity,
                 .host = host,
                 .own = own,
                 .read_only = &sandbox->frozen,
                 .secrets = &sandbox->placeholder_files,
                 .supplied = &sandbox->supplied,
                 .image = in->image,
                 .home_lasts = member_fds(&sandbox->member) || in->group->cache_path,
                 .scratch_holds_layers = holds_layers},
        .storage = in->group,
        .scratch_holds_layers = holds_layers,
        .group = member_fds(&sandbox->member),
        .cgroup = &sandbox->cgroup,
        .host_limits = &sandbox->host_limits,
        .memory = sandbox->limits.memory,
    };
}

/* It must come before anything of the workspace is read for the command. Waiting until the clock of change
 * times has passed our own start keeps an edit from just before it from counting as a conflict. */
static int stamp_start(struct sandbox *sandbox, struct error *error) {
    const struct scratch *scratch = &sandbox->in.group->scratch;
    bool matters = sandbox->in.may_commit || sandbox_is_direct(sandbox);
    if (sandbox->started || sandbox->in.resumed)
        return 0;
    CHECK(scratch_stamp(scratch, matters ? sandbox->launched : 0, &sandbox->started), error,
          "cannot write in %s", scratch->path);
    return 0;
}

static int start_jail(struct sandbox *sandbox, const struct copy_reasons *reasons, struct host_facts *host,
                      struct error *error) {
    const struct sandbox_inputs *in = &sandbox->in;
    const struct group_fds *group = member_fds(&sandbox->member);
    AUTO(jail_plan_free) struct jail_plan plan = {0};
    AUTO(fds_close) struct fds borrowed = {0};
    char *own[3] = {in->group->scratch.base_path, (char *)in->state_path};
    struct strings own_paths = {own, in->state_path ? 2 : 1};
    struct planner_inputs inputs = planner_inputs(sandbox, host, &own_paths);
    planner_plan_namespaces(&inputs, &plan);
    if (!group)
        plan.listening = sandbox->network.handover[1];
    TRY(jail_start(&sandbox->jail, &plan, in->backend, error));

    TRY(host_facts_gather(host, error));
    TRY(roots_open(&sandbox->roots, in->layout, in->policy->workspace_mode, reasons, in->group, &host->mounts,
                   error));
    if (sandbox_is_direct(sandbox))
        TRY(find_frozen(sandbox, error));
    TRY(secret_search(in->layout, in->state_path, in->follows_host, &sandbox->placeholder_files, error));
    if (in->image && !inputs.scratch_holds_layers)
        return refuse(error,
                      "--image needs an overlay, whose changes %s cannot hold; set SPECJAIL_SCRATCH_DIR to a "
                      "directory on another file system",
                      in->group->scratch.base_path);
    TRY(credentials_open(sandbox, error));
    TRY(image_files_write(sandbox, error));
    sandbox->output_path = in->passes_output ? output_file_path() : NULL;
    if (output_file_needs_mask(sandbox, sandbox->output_path, in->argv))
        own[own_paths.count++] = sandbox->output_path;
    TRY(planner_plan_contents(&inputs, &sandbox->view, &plan, error));
    TRY(project_secrets_place(sandbox, &plan, error));
    CHECK(output_file_freeze(sandbox, sandbox->output_path, in->argv), error,
          "cannot copy %s for the command", sandbox->output_path);
    FOR_EACH(root, &sandbox->roots)
        if (root->mode == WORKSPACE_COPY)
            TRY(stamp_start(sandbox, error));
    if (!in->resumed)
        TRY(roots_copy(&sandbox->roots, in->group, &sandbox->view.masked, &sandbox->placeholder_files,
                       error));
    TRY(lasting_clear(sandbox, error));
    TRY(config_copies_renew(sandbox, error));
    if (group)
        TRY(group_borrow_mounts(group, &plan, &sandbox->view.unmasked, &borrowed, error));
    /* Only now, since the group's helper mounts by this plan too, and has no supervisor to hand overlays to.
     */
    plan.confinement.is_open = in->is_open || in->policy->agent.is_running;
    plan.confinement.follows_host = in->follows_host;
    FOR_EACH(root, &sandbox->roots)
        plan.confinement.relays_inotify |= in->follows_host && root->mode == WORKSPACE_OVERLAY;
    TRY(jail_send_contents(&sandbox->jail, &plan, error));
    int socket = sandbox->link_fd = fd_take(&sandbox->jail.link);
    struct link_options options = {socket, socket, .passes_fds = true, .handle = sandbox_on_frame,
                                   .owner = sandbox};
    CHECK(link_new(in->loop, &options, &sandbox->link), error, "cannot talk to the sandbox");
    return 0;
}

/* Looks for files that an overlay could not change. Returns whether it gave a root a new reason. */
static bool needs_copy(const struct sandbox *sandbox, struct copy_reasons *reasons) {
    bool found = false;
    FOR_EACH(root, &sandbox->roots) {
        if (root->mode != WORKSPACE_OVERLAY || sandbox->in.policy->workspace_mode != WORKSPACE_AUTO)
            continue;
        AUTO_FREE char *path =
            foreign_find(root, &sandbox->in.group->identity, root->path, FOREIGN_NAMES_AT_START);
        if (path)
            reasons->of[root - sandbox->roots.items] = "it holds files of another owner or group";
        found |= path != NULL;
    }
    return found;
}

static int prepare_commands(struct sandbox *sandbox, const struct host_facts *host, struct error *error) {
    make_environment(sandbox, host);
    /* The audit record needs both, and each reads a file on its first use. */
    tzset();
    json_object_seed(0);
    sandbox->found_abandoned = scratch_sweep(&sandbox->in.group->scratch, cgroup_remove_stale);
    /* git replaces its index by rename, so this stays the one from before the run. */
    if (sandbox->in.may_commit)
        sandbox->git_index = scan_open_git_index(&sandbox->roots);
    return stamp_start(sandbox, error);
}

static void start_watchdog(struct sandbox *sandbox, struct probes probes) {
    const struct sandbox_group *group = sandbox->in.group;
    const struct group_fds *shared = member_fds(&sandbox->member);
    int cache = group->cache_path ? group->cache : -1;
    bool prefilled = cache >= 0;
    FOR_EACH(root, &sandbox->roots)
        prefilled |= root->mode == WORKSPACE_COPY && !sandbox->in.resumed;
    /* A copy or a cache does not count. All of a group's store does, whoever has filled it. */
    if (prefilled)
        sandbox->free_bytes =
            scratch_usage(group->scratch.fd) + (shared || cache < 0 ? 0 : tree_usage(cache));
    sandbox->watchdog = watchdog_new(&(struct watchdog_options){
        .loop = sandbox->in.loop,
        .limits = &sandbox->host_limits,
        .asked = &sandbox->in.policy->limits,
        .cgroup = &sandbox->cgroup,
        .probes = probes,
        .stores = {group->scratch.fd, shared ? shared->store : cache},
        .max_memfds = sandbox->in.backend->overhead.uses_memfd ? sandbox->in.policy->limits.memory : 0,
        .free_bytes = &sandbox->free_bytes,
        .exceeded = sandbox_on_limit,
        .throttle = sandbox_on_throttle,
        .owner = sandbox,
    });
}

static int begin_group_network(struct sandbox *sandbox, int proc, struct error *error) {
    struct network *network = &sandbox->network;
    CHECK(member_begin(&sandbox->member, sandbox->in.loop, &network->monitor, proc, sandbox->link_fd), error,
          "cannot reach the group's daemon");
    network->inside = sandbox->member.listener;
    return 0;
}

/* After NO_OVERLAY, `reasons` names more roots than before. */
static int build(struct sandbox *sandbox, struct copy_reasons *reasons, struct error *error) {
    AUTO(host_facts_free) struct host_facts host = {0};
    struct probes probes;
    TRY(network_open(&sandbox->network, sandbox->in.loop, &sandbox->in.policy->network,
                     (struct net_listener){sandbox_on_network, sandbox, sandbox_find_notes}, error));
    if (!member_fds(&sandbox->member))
        TRY(ports_publish_all(&sandbox->network, &sandbox->in.policy->network.forwards, error));
    TRY(start_jail(sandbox, reasons, &host, error));
    /* What only the first command needs is done while the jail is being built. */
    TRY(prepare_commands(sandbox, &host, error));
    if (!sandbox->in.resumed && needs_copy(sandbox, reasons))
        return NO_OVERLAY;
    TRY(jail_await_namespaces(&sandbox->jail, error));
    /* If the jail has failed, its own error says more. */
    struct error network_error;
    bool is_alone = !member_fds(&sandbox->member);
    int begun = is_alone ? network_begin(&sandbox->network, &network_error) : 0;
    int result = jail_await(&sandbox->jail, &probes, error);
    if (result == NO_OVERLAY)
        FOR_TABLE(reason, reasons->of)
            *reason = *reason ?: "the kernel would not put an overlay on it";
    TRY(result);
    FOR_EACH(root, &sandbox->roots) {
        AUTO_FREE char *inside = view_inside(&sandbox->view, root->path);
        if (root->mode == WORKSPACE_OVERLAY)
            root->overlay = open_beneath(probes.root, inside + 1, O_PATH | O_DIRECTORY);
    }
    if (sandbox->in.follows_host) {
        struct planner_inputs inputs = planner_inputs(sandbox, &host, NULL);
        sandbox->jail.root = fd_take(&probes.root);
        refresh_note_sources(sandbox, &inputs.view);
    }
    fd_close(&probes.root);
    start_watchdog(sandbox, probes);
    if (begun < 0)
        *error = network_error;
    TRY(is_alone ? begun : begin_group_network(sandbox, probes.proc, error));
    return ebpf_begin(&sandbox->ebpf, sandbox->in.loop, &sandbox->network.monitor, sandbox->network.inside,
                      error);
}

static void dismantle(struct sandbox *sandbox) {
    jail_kill(&sandbox->jail);
    link_free(TAKE(sandbox->link));
    watchdog_free(TAKE(sandbox->watchdog));
    network_close(&sandbox->network);
    credentials_close(sandbox);
    view_free(&sandbox->view);
    placeholder_files_free(&sandbox->placeholder_files);
    roots_free(&sandbox->roots);
    strings_free(&sandbox->environment);
    strings_free(&sandbox->frozen);
    buffer_free(&sandbox->file_events);
    baselines_free(&sandbox->baselines);
    refresher_free(&sandbox->refresher);
    fd_close(&sandbox->git_index);
    free(TAKE(sandbox->output_path));
    jail_end(&sandbox->jail);
    fds_close(&sandbox->jail.memory_store);
}

static struct limits add_overhead(struct limits limits, const struct overhead *overhead) {
    limits.memory += overhead->memory;
    if (overhead->tasks)
        limits.pids = MIN(limits.pids * MAX(overhead->tasks_each, 1) + overhead->tasks, MAX_HOST_TASKS);
    return limits;
}

int setup_build(struct sandbox *sandbox, struct error *error) {
    const struct sandbox_inputs *inputs = &sandbox->in;
    const struct limits *asked = &inputs->policy->limits;
    sandbox->limits = limits_with_defaults(asked, inputs->group->scratch.base);
    if (!asked->memory && inputs->backend->default_memory)
        sandbox->limits.memory = inputs->backend->default_memory;
    sandbox->host_limits = add_overhead(sandbox->limits, &inputs->backend->overhead);
    /* First, since a group daemon that this starts must stay out of the sandbox's cgroups. */
    TRY(member_join(
        &sandbox->member,
        &(struct group_config_inputs){inputs->policy, inputs->places, inputs->layout, inputs->backend->kind},
        &inputs->group->scratch, error));
    TRY(ebpf_open(&sandbox->ebpf, &inputs->policy->network, &inputs->group->scratch, error));
    sandbox->cgroup.within = sandbox->ebpf.slot.cgroup;
    cgroup_create(&sandbox->cgroup, &sandbox->host_limits, asked->memory || asked->millicpus || asked->pids,
                  &inputs->group->scratch);
    TRY(ebpf_hold(&sandbox->ebpf, &sandbox->cgroup, error));
    struct copy_reasons reasons = inputs->resumed ? *inputs->resumed : (struct copy_reasons){0};
    int result;
    while ((result = build(sandbox, &reasons, error)) == NO_OVERLAY && !inputs->resumed &&
           inputs->policy->workspace_mode == WORKSPACE_AUTO)
        dismantle(sandbox);
    if (result == NO_OVERLAY)
        error_prefix(error, "use --workspace-mode copy");
    /* An earlier run may have left something in the way of a mount, where it would stop every later one. */
    if (result < 0 && sandbox->jail.pid)
        member_reset(&sandbox->member);
    return result;
}

int setup_check_host(struct sandbox *sandbox, struct error *error) {
    AUTO(host_facts_free) struct host_facts host = {0};
    AUTO(view_free) struct view view = {0};
    char *own[] = {sandbox->in.group->scratch.base_path, (char *)sandbox->in.state_path};
    struct strings own_paths = {own, sandbox->in.state_path ? 2 : 1};
    struct planner_inputs inputs = planner_inputs(sandbox, &host, &own_paths);
    struct stat now;
    FOR_EACH(root, &sandbox->roots)
        if (lstat(root->path, &now) < 0 || !same_inode(&now, &root->status))
            return refuse(error, "%s has been moved or removed", root->path);
    return host_facts_gather(&host, error) ?: view_plan(&view, &inputs.view, error);
}

void setup_destroy(struct sandbox *sandbox) {
    dismantle(sandbox);
    cgroup_destroy(&sandbox->cgroup);
    ebpf_close(&sandbox->ebpf);
    member_leave(&sandbox->member);
}
