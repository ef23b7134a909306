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

static struct layer qualify(struct layer layer, const struct caveat *caveat) {
    if (caveat->is_missing)
        return LAYER(false, "%s", caveat->note);
    return caveat->note ? LAYER(layer.enforced, "%s; %s", layer.detail, caveat->note) : layer;
}

static struct layer describe(const struct sandbox *sandbox, enum layer_kind kind) {
    const struct limits *limits = &sandbox->limits;
    const struct ebpf *ebpf = &sandbox->ebpf;
    switch (kind) {
    case LAYER_NAMESPACES:
        return LAYER(true, "user, mount, pid, network, ipc, uts, cgroup; host uid %u",
                     sandbox->in.group->identity.host_uid);
    case LAYER_LANDLOCK:
        return LAYER(sandbox->landlock_abi > 0, "ABI %d", sandbox->landlock_abi);
    case LAYER_SECCOMP:
        return LAYER(true, "%s profile", syscall_profile_names[sandbox->in.policy->syscalls]);
    case LAYER_NETWORK:
        return network_layer(sandbox);
    case LAYER_EBPF:
        return LAYER(ebpf->is_enforced, "%s", ebpf->is_enforced ? ebpf_describe(ebpf) : ebpf->why_not.text);
    case LAYER_MEMORY:
        return limit_layer(sandbox, RESOURCE_MEMORY, format_size(limits->memory).text, "watchdog");
    case LAYER_CPU:
        if (!limits->millicpus)
            return LAYER(false, "no --cpus given");
        return limit_layer(sandbox, RESOURCE_CPU, short_format("%g", (double)limits->millicpus / 1000).text,
                           "watchdog");
    case LAYER_PIDS:
        return limit_layer(sandbox, RESOURCE_PIDS, short_format("%ju", (uintmax_t)limits->pids).text,
                           "rlimit and watchdog");
    default:
        return LAYER(true, "%s by %s%s", format_size(limits->disk).text,
                     sandbox->in.policy->limits.disk ? "rlimit and watchdog" : "watchdog",
                     sandbox_is_direct(sandbox) ? ", not counting what is written directly" : "");
    }
}

json_t *layers_json(const struct sandbox *sandbox) {
    static const char *const names[LAYER_KINDS] = {[LAYER_NAMESPACES] = "namespaces",
                                                   [LAYER_LANDLOCK] = "landlock",
                                                   [LAYER_SECCOMP] = "seccomp",
                                                   [LAYER_NETWORK] = "network",
                                                   [LAYER_EBPF] = "ebpf",
                                                   [LAYER_MEMORY] = "memory",
                                                   [LAYER_CPU] = "cpu",
                                                   [LAYER_PIDS] = "pids",
                                                   [LAYER_DISK] = "disk"};
    AUTO_JSON json_t *object = json_object();
    for (int kind = 0; kind < LAYER_KINDS; kind++) {
        struct layer layer = sandbox->is_confined
                                 ? qualify(describe(sandbox, kind), &sandbox->in.backend->caveats[kind])
                                 : LAYER(false, "the sandbox did not start");
        json_t *entry =
            json_pack("{s:b, s:o}", "enforced", layer.enforced, "detail", json_text(layer.detail));
        if (json_set(object, names[kind], entry) < 0)
            return NULL;
    }
    return TAKE(object);
}
