#include "plan/planner.h"

#include <inttypes.h>

#include "base/text.h"
#include "limits/watchdog.h"
#include "plan/rules.h"

static int set_text(char **field, const char *text) {
    return (*field = strdup(text)) ? 0 : -ENOMEM;
}

/* Checkpoints store these names. */
static int name_layer(char **name, const char *path) {
    return (*name = xasprintf("layer-%016" PRIx64, hash_text(path))) ? 0 : -ENOMEM;
}

static enum store disposable_store(const struct planner_inputs *inputs) {
    return inputs->scratch_holds_layers ? STORE_SCRATCH : STORE_MEMORY;
}

/* Root gets each toolchain as an id-mapped mount of its own, and a cache or a group keeps a layer for each.
 */
static int plan_outer_overlay(const struct planner_inputs *inputs, const struct view *view,
                              struct jail_plan *plan) {
    const struct view_entry *home = view_private_home(view);
    if (!home || identity_is_shifted(&plan->identity) || plan->stores[STORE_LASTING].path)
        return 0;
    plan->outer.store = disposable_store(inputs);
    return set_text(&plan->outer.lower, home->path) ?: name_layer(&plan->outer.name, home->path);
}

/* The first write copies up every directory between it and the top of the overlay. That fails with EOVERFLOW
 * for one whose owner, group or ACL names an id that the user namespace does not map. */
static bool can_copy_up(const struct host_facts *host, const char *path, const char *top) {
    AUTO_FREE char *step = strdup(path);
    for (struct stat status; step && !streq(step, top); path_to_parent(step))
        if (host->ask->lstat(step, &status) < 0 || status.st_uid != host->uid || status.st_gid != host->gid ||
            host->ask->has_acl(step))
            return false;
    return step;
}

static bool fits_outer_overlay(const struct planner_inputs *inputs, const struct jail_plan *plan,
                               const struct plan_mount *mount) {
    const struct host_facts *host = inputs->view.host;
    const char *rest = plan->outer.lower ? path_below(mount->source.path, plan->outer.lower) : NULL;
    /* If the scratch has this layer already, it has come from a checkpoint and must be used. */
    AUTO_FREE char *own_layer = path_join(inputs->storage->scratch.path, mount->name);
    return rest && *rest && own_layer && host->ask->lstat(own_layer, &(struct stat){0}) < 0 &&
           can_copy_up(host, mount->source.path, plan->outer.lower);
}

static int plan_toolchain(const struct planner_inputs *inputs, const struct jail_plan *plan,
                          struct plan_mount *mount) {
    TRY(name_layer(&mount->name, mount->target));
    /* Two overlays on one upper layer would corrupt it, so a group's store is left to group/namespaces.h. */
    mount->second_store = disposable_store(inputs);
    mount->store = inputs->storage->cache_path ? STORE_LASTING : mount->second_store;
    mount->within_outer = fits_outer_overlay(inputs, plan, mount);
    return 0;
}

static int plan_root(const struct view_entry *entry, struct plan_mount *mount) {
    const struct root *root = entry->root;
    mount->kind = root->mode == WORKSPACE_COPY     ? PLAN_STORED
                  : root->mode == WORKSPACE_DIRECT ? PLAN_BIND
                                                   : PLAN_OVERLAY;
    if (root->mode == WORKSPACE_COPY)
        free(TAKE(mount->source.path));
    else
        mount->source = (struct plan_source){mount->source.path, root->fd, root->tree};
    return set_text(&mount->name, entry->text);
}

static int plan_private(const struct planner_inputs *inputs, const struct view_entry *entry,
                        struct plan_mount *mount) {
    mount->is_shared = inputs->group && view_is_shared(entry);
    if (mount->is_shared || (inputs->storage->cache_path && after_prefix(entry->text, "home")))
        mount->store = STORE_LASTING;
    mount->mode = strstr(entry->text, "tmp") ? 01777 : 0700;
    return set_text(&mount->name, entry->text);
}

static int plan_entry(const struct planner_inputs *inputs, const struct view_entry *entry,
                      struct jail_plan *plan) {
    static const enum plan_kind kinds[] = {[VIEW_RO_BIND] = PLAN_RO_BIND, [VIEW_RO_OVERLAY] = PLAN_RO_OVERLAY,
                                           [VIEW_THROWAWAY] = PLAN_COW,   [VIEW_ROOT] = PLAN_OVERLAY,
                                           [VIEW_PINNED] = PLAN_PIN,      [VIEW_RO_PINNED] = PLAN_RO_PIN,
                                           [VIEW_PRIVATE] = PLAN_STORED,  [VIEW_MASK] = PLAN_MASK,
                                           [VIEW_PLAIN] = PLAN_FILE,      [VIEW_LINK] = PLAN_LINK};
    struct plan_mount *mount = LIST_ADD(&plan->mounts);
    if (!mount)
        return -ENOMEM;
    *mount = (struct plan_mount){
        .kind = entry->kind == VIEW_PLAIN && entry->is_directory ? PLAN_DIRECTORY : kinds[entry->kind],
        .source = {NULL, -1, -1},
        .is_directory = entry->is_directory,
        .optional = entry->optional,
        /* A file of a group's home is the group's once it is there, so `git config --global` lasts. */
        .keeps_existing = inputs->group,
        .ready = -1};
    TRY(set_text(&mount->target, entry->path));
    /* The host's view shows each path where the host has it. */
    if (mount->kind <= PLAN_BIND)
        TRY(set_text(&mount->source.path, entry->path));
    switch (entry->kind) {
    case VIEW_THROWAWAY:
        return plan_toolchain(inputs, plan, mount);
    case VIEW_ROOT:
        return plan_root(entry, mount);
    case VIEW_PRIVATE:
        return plan_private(inputs, entry, mount);
    default:
        return set_text(&mount->text, entry->text);
    }
}

static int set_store(struct plan_source *store, const char *path, int fd) {
    store->fd = fd;
    return set_text(&store->path, path);
}

static int plan_mounts(const struct planner_inputs *inputs, const struct view *view, struct jail_plan *plan) {
    const struct sandbox_group *storage = inputs->storage;
    TRY(set_store(&plan->stores[STORE_SCRATCH], storage->scratch.path, storage->scratch.fd));
    if (inputs->group)
        TRY(set_store(&plan->stores[STORE_LASTING], inputs->group->store_path, inputs->group->store));
    else if (storage->cache_path)
        TRY(set_store(&plan->stores[STORE_LASTING], storage->cache_path, storage->cache));
    TRY(plan_outer_overlay(inputs, view, plan));
    FOR_EACH(entry, view)
        TRY(plan_entry(inputs, entry, plan));
    return 0;
}

static int copy_ports(struct ports *copy, const struct ports *ports) {
    FOR_EACH(port, ports) {
        uint16_t *slot = LIST_ADD(copy);
        if (!slot)
            return -ENOMEM;
        *slot = *port;
    }
    return 0;
}

static int plan_network(const struct planner_inputs *inputs, struct jail_plan *plan) {
    const struct network_policy *network = &inputs->view.policy->network;
    if (inputs->group) {
        /* setns() into a network namespace needs CAP_SYS_ADMIN in the user namespace that owns it. Root has
         * that from outside, and could not map its sandbox's ids from inside. */
        plan->user_namespace = identity_is_shifted(&plan->identity) ? -1 : inputs->group->user;
        plan->net_namespace = inputs->group->net;
    }
    return copy_ports(&plan->dialled, &network->dialled)
               ?: copy_ports(&plan->host_ports, &network->host_ports);
}

static int plan_cgroups(const struct cgroup *cgroup, struct strings *files) {
    FOR_TABLE(path, cgroup->paths) {
        /* Version 2 has one cgroup for all limits. In version 1, "tasks" moves only the calling thread, which
         * spares the wait for a lock on every process of the system. */
        if (*path && !(cgroup->version == 2 && files->count))
            TRY(strings_take(files, path_join(*path, cgroup->version == 2 ? "cgroup.procs" : "tasks")));
    }
    return cgroup->unlimited ? strings_take(files, path_join(cgroup->unlimited, "cgroup.procs")) : 0;
}

int planner_plan(const struct planner_inputs *inputs, struct view *view, struct jail_plan *plan,
                 struct error *error) {
    const struct policy *policy = inputs->view.policy;
    *plan = jail_plan_empty(inputs->view.identity);
    /* Twice the limit, so that the watchdog sees it passed before a write fails. */
    plan->shm_size = 2 * inputs->memory;
    plan->confinement.profile = policy->syscalls;
    plan->descriptors = inputs->view.places->descriptors;
    TRY(view_plan(view, &inputs->view, error));
    CHECK(plan_mounts(inputs, view, plan), error, "cannot plan the sandbox's mounts");
    CHECK(plan_network(inputs, plan), error, "cannot plan the sandbox's network");
    CHECK(rules_plan(view, inputs->group, &plan->confinement), error, "cannot plan the Landlock rules");
    CHECK(plan_cgroups(inputs->cgroup, &plan->cgroups), error, "cannot plan the sandbox's cgroups");
    limits_backstop(inputs->host_limits, &policy->limits, inputs->cgroup, &plan->confinement);
    return 0;
}
