#include "plan/planner.h"

#include <inttypes.h>

#include "base/text.h"
#include "image/image.h"
#include "limits/watchdog.h"
#include "plan/git_signing.h"
#include "plan/placement.h"

/* Checkpoints store these names. */
char *planner_layer_name(const char *path) {
    return xasprintf("layer-%016" PRIx64, hash_text(path));
}

static enum store disposable_store(const struct planner_inputs *inputs) {
    return inputs->scratch_holds_layers ? STORE_SCRATCH : STORE_MEMORY;
}

/* The first write copies up every directory between it and the top of the overlay. That fails with EOVERFLOW
 * for one whose owner, group or ACL names an id that the user namespace does not map. */
static bool can_copy_up(const struct host_facts *host, const char *path, const char *top) {
    AUTO_FREE char *step = xstrdup(path);
    for (struct stat status; !streq(step, top); path_to_parent(step))
        if (host->ask->lstat(step, &status) < 0 || status.st_uid != host->uid || status.st_gid != host->gid ||
            host->ask->has_acl(step))
            return false;
    return true;
}

static bool fits_outer_overlay(const struct planner_inputs *inputs, const struct jail_plan *plan,
                               const struct plan_mount *mount) {
    const struct host_facts *host = inputs->view.host;
    const char *rest =
        plan->outer.lower && mount->source.path ? path_below(mount->source.path, plan->outer.lower) : NULL;
    /* If the scratch has this layer already, it has come from a checkpoint and must be used. */
    AUTO_FREE char *own_layer = path_join(inputs->storage->scratch.path, mount->name);
    return rest && *rest && host->ask->lstat(own_layer, &(struct stat){0}) < 0 &&
           can_copy_up(host, mount->source.path, plan->outer.lower);
}

static void plan_entry(const struct planner_inputs *inputs, const struct view_entry *entry,
                       struct jail_plan *plan) {
    static const enum plan_kind kinds[] = {[VIEW_RO_BIND] = PLAN_RO_BIND, [VIEW_RO_OVERLAY] = PLAN_RO_OVERLAY,
                                           [VIEW_THROWAWAY] = PLAN_COW,   [VIEW_ROOT] = PLAN_OVERLAY,
                                           [VIEW_PINNED] = PLAN_PIN,      [VIEW_RO_PINNED] = PLAN_RO_PIN,
                                           [VIEW_PRIVATE] = PLAN_STORED,  [VIEW_MASK] = PLAN_MASK,
                                           [VIEW_PLAIN] = PLAN_FILE,      [VIEW_LINK] = PLAN_LINK};
    const struct root *root = entry->root;
    const char *cache = inputs->storage->cache_path, *source = entry->source ?: entry->path;
    struct plan_mount *mount = LIST_ADD(&plan->mounts);
    *mount = (struct plan_mount){
        .kind = entry->kind == VIEW_PLAIN && entry->is_directory ? PLAN_DIRECTORY : kinds[entry->kind],
        .source = {NULL, -1, -1},
        .target = xstrdup(entry->path),
        .is_directory = entry->is_directory,
        .optional = entry->optional,
        /* A file of a group's home is the group's once it is there, so `git config --global` lasts. */
        .keeps_existing = inputs->group,
        .is_shared = inputs->group && view_is_shared(entry),
        .ready = -1};
    if (root && root->mode != WORKSPACE_OVERLAY)
        mount->kind = root->mode == WORKSPACE_COPY ? PLAN_STORED : PLAN_BIND;
    if (entry->is_writable)
        mount->kind = PLAN_BIND;
    if (mount->kind <= PLAN_BIND)
        mount->source =
            (struct plan_source){xstrdup(entry->kind == VIEW_RO_BIND && *entry->text ? entry->text : source),
                                 root ? root->fd : -1, root ? root->tree : -1};
    switch (entry->kind) {
    case VIEW_THROWAWAY:
        if (*entry->text) {
            mount->name = xstrdup(entry->text);
            break;
        }
        mount->name = planner_layer_name(source);
        /* Two overlays on one upper layer would corrupt it, so a group's store is left to group/namespaces.h.
         */
        mount->second_store = disposable_store(inputs);
        mount->store = cache ? STORE_LASTING : mount->second_store;
        mount->within_outer = fits_outer_overlay(inputs, plan, mount);
        break;
    case VIEW_PRIVATE:
        mount->name = xstrdup(entry->text);
        mount->store =
            mount->is_shared || (cache && after_prefix(entry->text, "home")) ? STORE_LASTING : STORE_SCRATCH;
        mount->mode = strstr(entry->text, "tmp") ? 01777 : 0700;
        if (entry->upper)
            mount->text = xstrdup(root_layer_name(entry->upper - inputs->view.roots->items).text);
        break;
    case VIEW_ROOT:
        mount->name = xstrdup(entry->text);
        break;
    default:
        mount->text = xstrdup(entry->text);
        mount->mode = entry->is_program || streq(entry->path, GIT_SIGNER) ? 0555 : 0;
    }
}

static void plan_mounts(const struct planner_inputs *inputs, const struct view *view,
                        struct jail_plan *plan) {
    const struct sandbox_group *storage = inputs->storage;
    const struct view_entry *home = view_find(view, inputs->view.places->real_home);
    struct plan_source *lasting = &plan->stores[STORE_LASTING];
    plan->stores[STORE_SCRATCH] =
        (struct plan_source){xstrdup(storage->scratch.path), storage->scratch.fd, -1};
    if (inputs->group)
        *lasting = (struct plan_source){xstrdup(inputs->group->store_path), inputs->group->store, -1};
    else if (storage->cache_path)
        *lasting = (struct plan_source){xstrdup(storage->cache_path), storage->cache, -1};
    /* Root gets each toolchain as an id-mapped mount of its own, and a cache or a group keeps a layer for
     * each. */
    if (home && home->kind == VIEW_PRIVATE && !identity_is_shifted(&plan->identity) && !lasting->path) {
        plan->outer.store = disposable_store(inputs);
        plan->outer.lower = xstrdup(home->path);
        plan->outer.name = planner_layer_name(home->path);
    }
    if (inputs->view.image)
        plan->image = (struct plan_source){xstrdup(inputs->view.image->root), -1, -1};
    FOR_EACH(entry, view)
        if (entry->kind != VIEW_PART && !streq(entry->path, "/"))
            plan_entry(inputs, entry, plan);
}

static void plan_network(const struct planner_inputs *inputs, struct jail_plan *plan) {
    const struct network_policy *network = &inputs->view.policy->network;
    if (inputs->group) {
        /* setns() into a network namespace needs CAP_SYS_ADMIN in the user namespace that owns it. Root has
         * that from outside, and could not map its sandbox's ids from inside. */
        plan->user_namespace = identity_is_shifted(&plan->identity) ? -1 : inputs->group->user;
        plan->net_namespace = inputs->group->net;
    }
    FOR_EACH(port, &network->dialled)
        *LIST_ADD(&plan->dialled) = *port;
    FOR_EACH(port, &network->host_ports)
        *LIST_ADD(&plan->host_ports) = *port;
}

/* A rule holds for all below it, across mounts, so a toolchain in the home or a mask in /etc needs none. A
 * micro-VM's file server goes without the rules for the kernel's directories. */
static bool is_granted(const struct confinement *confinement, const char *path, enum access access) {
    FOR_EACH(rule, &confinement->rules)
        if ((rule->access == access || rule->access == ACCESS_WRITE) && path_below(path, rule->path) &&
            !view_is_kernels(rule->path))
            return true;
    return false;
}

/* A rule holds for all below it, and only these mounts lead to a host's socket. */
static bool holds_host_sockets(const struct view *view, const char *directory) {
    FOR_EACH(entry, view)
        if (path_below(entry->path, directory) && ((entry->kind == VIEW_RO_BIND && entry->is_directory) ||
                                                   (entry->root && entry->root->mode == WORKSPACE_DIRECT)))
            return true;
    return false;
}

/* The Landlock rules repeat the view, so that it holds even where a mount is writable. */
static void plan_landlock(const struct view *view, bool in_group, struct confinement *confinement) {
    static const enum access by_kind[] = {
        [VIEW_RO_BIND] = ACCESS_READ, [VIEW_RO_OVERLAY] = ACCESS_READ, [VIEW_THROWAWAY] = ACCESS_WRITE,
        [VIEW_ROOT] = ACCESS_WRITE,   [VIEW_PRIVATE] = ACCESS_WRITE,   [VIEW_MASK] = ACCESS_READ};
    confinement_allow(confinement, "/", ACCESS_LIST);
    confinement_allow(confinement, "/sys", ACCESS_READ);
    /* A debugger sets its breakpoints through /proc/PID/mem. */
    confinement_allow(confinement, "/proc",
                      confinement->profile == SYSCALLS_DEBUG ? ACCESS_DEVICE : ACCESS_READ);
    confinement_allow(confinement, "/dev", ACCESS_DEVICE);
    confinement_allow(confinement, "/dev/shm", ACCESS_WRITE);
    FOR_EACH(entry, view) {
        if (entry->kind < COUNT(by_kind) && by_kind[entry->kind] &&
            (entry->root || !is_granted(confinement, entry->path, by_kind[entry->kind])))
            confinement_allow(confinement, entry->path, by_kind[entry->kind]);
        if (entry->kind == VIEW_RO_PINNED && *entry->text)
            confinement_allow(confinement, entry->path, ACCESS_READ);
        /* Such as a ~/.gitconfig that links to a place outside the home. */
        if (entry->kind == VIEW_PLAIN && !entry->is_directory && !view_cover(view, entry->path))
            confinement_allow(confinement, entry->path, ACCESS_READ);
        if (entry->kind == VIEW_THROWAWAY || (entry->root && entry->root->mode != WORKSPACE_DIRECT))
            confinement->watches_files = true;
        /* A login's copy, over which init carries out a rename. */
        confinement->watches_files |= entry->kind == VIEW_PRIVATE && !entry->is_directory;
        if (entry->root && entry->root->mode == WORKSPACE_DIRECT)
            confinement->writes_through = true;
    }
    /* Init finds a caller's paths with openat2(), which the filter against setuid files denies to it too. */
    confinement->watches_files &= !confinement->writes_through;
    /* The runs of a group may connect to each other's sockets in the directories that they share. */
    FOR_EACH(entry, view)
        if (in_group && view_is_shared(entry) && !holds_host_sockets(view, entry->path))
            confinement_allow(confinement, entry->path, ACCESS_SOCKETS);
}

static void plan_cgroups(const struct cgroup *cgroup, struct strings *files) {
    /* Version 2 has one cgroup for all limits. In version 1, "tasks" moves only the calling thread, which
     * spares the wait for a lock on every process of the system. */
    FOR_TABLE(path, cgroup->paths)
        if (*path && !(cgroup->version == 2 && files->count))
            strings_take(files, path_join(*path, cgroup->version == 2 ? "cgroup.procs" : "tasks"));
    if (cgroup->unlimited)
        strings_take(files, path_join(cgroup->unlimited, "cgroup.procs"));
}

void planner_plan_namespaces(const struct planner_inputs *inputs, struct jail_plan *plan) {
    *plan = jail_plan_empty(inputs->view.identity);
    plan_network(inputs, plan);
    plan_cgroups(inputs->cgroup, &plan->cgroups);
}

int planner_plan_contents(const struct planner_inputs *inputs, struct view *view, struct jail_plan *plan,
                          struct error *error) {
    const struct policy *policy = inputs->view.policy;
    /* Twice the limit, so that the watchdog sees it passed before a write fails. */
    plan->shm_size = 2 * inputs->memory;
    plan->confinement.profile = policy->syscalls;
    plan->confinement.aborts_on_probe = policy->network.on_refusal == REFUSAL_ABORT;
    plan->descriptors = inputs->view.places->descriptors;
    TRY(view_plan(view, &inputs->view, error));
    AUTO(view_free) struct view placed = {0};
    if (view->moves.count && (inputs->group || policy->agent.is_running))
        return refuse(error, "--read SOURCE:TARGET cannot serve a group or an agent; leave the target out");
    TRY(view->moves.count ? placement_apply(view, &inputs->view, &placed, error) : 0);
    plan_mounts(inputs, placed.count ? &placed : view, plan);
    plan_landlock(placed.count ? &placed : view, inputs->group, &plan->confinement);
    plan->confinement.acts_as_root = inputs->view.image && !plan->identity.uid;
    if ((plan->confinement.spares_client = policy->agent.is_running))
        confinement_allow(&plan->confinement, AGENT_DIRECTORY, ACCESS_SOCKETS);
    limits_backstop(inputs->host_limits, &policy->limits, inputs->cgroup, &plan->confinement);
    return 0;
}
