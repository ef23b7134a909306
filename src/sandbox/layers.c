#include "sandbox/layers.h"

#include <stdio.h>

#include "policy/units.h"

struct layer {
    bool enforced;
    char detail[512];
};

#define LAYER(is_enforced, ...)                                                                              \
    ({                                                                                                       \
        struct layer made = {is_enforced};                                                                   \
        snprintf(made.detail, sizeof made.detail, __VA_ARGS__);                                              \
        made;                                                                                                \
    })

static struct layer limit_layer(const struct sandbox *sandbox, enum resource resource, const char *amount,
                                const char *otherwise) {
    if (cgroup_limits(&sandbox->cgroup, resource))
        return LAYER(true, "%s by cgroup v%d", amount, sandbox->cgroup.version);
    return LAYER(true, "%s by %s", amount, otherwise);
}

static struct layer namespaces_layer(const struct sandbox *sandbox) {
    return LAYER(true, "user, mount, pid, network, ipc, uts, cgroup; host uid %u",
                 sandbox->in.group->identity.host_uid);
}

static struct layer landlock_layer(const struct sandbox *sandbox) {
    return LAYER(sandbox->landlock_abi > 0, "ABI %d", sandbox->landlock_abi);
}

static struct layer seccomp_layer(const struct sandbox *sandbox) {
    return LAYER(true, "%s profile", syscall_profile_names[sandbox->in.policy->syscalls]);
}

static struct layer network_layer(const struct sandbox *sandbox) {
    const struct network_policy *policy = &sandbox->in.policy->network;
    const char *forwards =
        policy->host_ports.count || policy->published.count ? "; loopback ports forwarded" : "";
    const char *proxy = !dialler_has_proxy(sandbox->network.monitor.dialler) ? ""
                        : policy->proxy_names
                            ? "; the host's proxy gets names, whose addresses are not judged"
                            : "; through the host's proxy, by address";
    return policy->dialled.count ? LAYER(true, "gateway: TLS to the allow-list only%s%s", proxy, forwards)
                                 : LAYER(true, "its own loopback only%s", forwards);
}

static struct layer ebpf_layer(const struct sandbox *sandbox) {
    const struct ebpf *ebpf = &sandbox->ebpf;
    return ebpf->is_enforced ? LAYER(true, "%s", ebpf_describe(ebpf))
                             : LAYER(false, "%s", ebpf->why_not.text);
}

static struct layer memory_layer(const struct sandbox *sandbox) {
    return limit_layer(sandbox, RESOURCE_MEMORY, format_size(sandbox->limits.memory).text, "watchdog");
}

static struct layer cpu_layer(const struct sandbox *sandbox) {
    struct quantity amount;
    snprintf(amount.text, sizeof amount.text, "%g", (double)sandbox->limits.millicpus / 1000);
    return sandbox->limits.millicpus ? limit_layer(sandbox, RESOURCE_CPU, amount.text, "watchdog")
                                     : LAYER(false, "no --cpus given");
}

static struct layer pids_layer(const struct sandbox *sandbox) {
    struct quantity amount;
    snprintf(amount.text, sizeof amount.text, "%ju", (uintmax_t)sandbox->limits.pids);
    return limit_layer(sandbox, RESOURCE_PIDS, amount.text, "rlimit and watchdog");
}

static struct layer disk_layer(const struct sandbox *sandbox) {
    const char *means = sandbox->in.policy->limits.disk ? "rlimit and watchdog" : "watchdog";
    return LAYER(true, "%s by %s%s", format_size(sandbox->limits.disk).text, means,
                 sandbox_is_direct(sandbox) ? ", not counting what is written directly" : "");
}

static struct layer qualify(struct layer layer, const struct caveat *caveat) {
    if (caveat->is_missing)
        return LAYER(false, "%s", caveat->note);
    return caveat->note ? LAYER(layer.enforced, "%s; %s", layer.detail, caveat->note) : layer;
}

json_t *layers_json(const struct sandbox *sandbox) {
    static const struct {
        const char *name;
        struct layer (*describe)(const struct sandbox *);
    } layers[LAYER_KINDS] = {
        [LAYER_NAMESPACES] = {"namespaces", namespaces_layer},
        [LAYER_LANDLOCK] = {"landlock", landlock_layer},
        [LAYER_SECCOMP] = {"seccomp", seccomp_layer},
        [LAYER_NETWORK] = {"network", network_layer},
        [LAYER_EBPF] = {"ebpf", ebpf_layer},
        [LAYER_MEMORY] = {"memory", memory_layer},
        [LAYER_CPU] = {"cpu", cpu_layer},
        [LAYER_PIDS] = {"pids", pids_layer},
        [LAYER_DISK] = {"disk", disk_layer},
    };
    AUTO_JSON json_t *object = json_object();
    FOR_TABLE(row, layers) {
        struct layer layer = sandbox->is_confined ? qualify(row->describe(sandbox),
                                                            &sandbox->in.backend->caveats[row - layers])
                                                  : LAYER(false, "the sandbox did not start");
        if (json_set(object, row->name,
                     json_pack("{s:b, s:o}", "enforced", layer.enforced, "detail", json_text(layer.detail))) <
            0)
            return NULL;
    }
    return TAKE(object);
}
