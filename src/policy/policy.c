#include "policy/policy.h"

#include <strings.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "base/text.h"

#define DEFAULT_PIDS 4096

const char *const sandbox_kind_names[] = {"process", "gvisor", "microvm", NULL};
const char *const vmm_names[] = {"auto", "firecracker", "qemu", "qemu-tcg", NULL};
const char *const patch_names[] = {"all", "source", "none", NULL};
const char *const workspace_mode_names[] = {"auto", "overlay", "copy", "direct", NULL};
const char *const syscall_profile_names[] = {"default", "strict", "debug", "lenient", NULL};

struct host_memory host_memory(void) {
    struct sysinfo host;
    char text[4096] = "";
    if (sysinfo(&host) == 0)
        return (struct host_memory){(uint64_t)host.totalram * host.mem_unit,
                                    (uint64_t)host.sharedram * host.mem_unit};
    read_small(AT_FDCWD, "/proc/meminfo", text, sizeof text);
    return (struct host_memory){text_field(text, "MemTotal:") * KIB, text_field(text, "Shmem:") * KIB};
}

struct limits limits_with_defaults(const struct limits *asked, int scratch) {
    struct statfs disk = {0};
    struct limits limits = *asked;
    fstatfs(scratch, &disk);
    limits.memory = asked->memory ?: host_memory().total / 4 * 3;
    limits.pids = asked->pids ?: DEFAULT_PIDS;
    limits.disk = asked->disk ?: MAX(disk.f_bavail * disk.f_bsize / 4 * 3, MIB);
    return limits;
}

bool policy_emulates(const struct policy *policy) {
    return policy->vmm ? policy->vmm == VMM_QEMU_TCG
                       : strcasecmp(getenv(VMM_VARIABLE) ?: "", vmm_names[VMM_QEMU_TCG]) == 0;
}

void policy_reset(struct policy *policy) {
    free(policy->workspace);
    free(policy->workspace_at);
    free(policy->image);
    free(policy->cache);
    free(policy->group);
    strings_free(&policy->read);
    strings_free(&policy->write);
    strings_free(&policy->mask);
    strings_free(&policy->unmask);
    strings_free(&policy->environment);
    strings_free(&policy->allow_change);
    strings_free(&policy->git.fetch);
    strings_free(&policy->git.push);
    network_policy_free(&policy->network);
    agent_profile_free(&policy->agent);
    free(policy->rego.items);
    *policy = (struct policy){.sources = policy->sources};
}

void policy_free(struct policy *policy) {
    policy_reset(policy);
    sources_free(&policy->sources);
}
