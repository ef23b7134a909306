#include "backend/microvm/monitor.h"

#include <stdio.h>

#include "backend/microvm/kvm.h"
#include "backend/microvm/saved.h"
#include "base/fd.h"
#include "base/program.h"
#include "policy/settings.h"

#ifdef __x86_64__
#define QEMU "qemu-system-x86_64"
#define QEMU_PACKAGE "qemu-system-x86"
#else
#define QEMU "qemu-system-aarch64"
#define QEMU_PACKAGE "qemu-system-arm"
#endif

struct monitor {
    struct launch launch;
    char *program;
    struct image image;
    struct saved saved;
};

int monitor_wanted(const struct policy *policy, struct error *error) {
    const char *variable = getenv(VMM_VARIABLE);
    if (policy->vmm || !variable || !*variable)
        return policy->vmm;
    int vmm = parse_choice(vmm_names, variable, error);
    if (vmm == VMM_QEMU_TCG && setting_is_locked(setting_find("vmm"), &policy->sources))
        vmm = refuse(error, "vmm is locked by %s, and can only be tightened", SYSTEM_POLICY);
    if (vmm < 0)
        error_prefix(error, VMM_VARIABLE);
    return vmm;
}

char *monitor_program(enum vmm vmm, const struct strings *roots, struct error *error) {
    char *program = program_find(vmm == VMM_FIRECRACKER ? "firecracker" : QEMU, roots);
    if (!program)
        error_set(error, 0, "%s",
                  vmm == VMM_FIRECRACKER ? "firecracker is not on PATH; install a release of it"
                                         : QEMU " is not on PATH; install " QEMU_PACKAGE);
    return program;
}

/* Goes as far as a saved state, which is the proof that this monitor works here. */
static int try_monitor(struct monitor *monitor, enum vmm vmm, const struct backend_inputs *inputs,
                       struct error *error) {
    struct cell_plan *plan = &monitor->launch.plan;
    free(monitor->program);
    if (!(monitor->program = monitor_program(vmm, &inputs->layout->roots, error)))
        return -ENOENT;
    if (!monitor->image.path)
        TRY(image_open(&monitor->image, inputs, NULL, error));
    monitor->launch.vmm = vmm;
    plan->program = monitor->program;
    plan->image = monitor->image.path;
    TRY(saved_open(&monitor->saved, &monitor->launch, &monitor->image, inputs, error));
    plan->state = monitor->saved.path;
    return 0;
}

static int choose(struct monitor *monitor, const struct backend_inputs *inputs, struct error *error) {
    struct error first;
    int wanted = monitor_wanted(inputs->policy, error);
    TRY(wanted);
    if (wanted != VMM_QEMU_TCG && (monitor->launch.plan.kvm = kvm_open(&first)) < 0)
        return refuse(error,
                      "%s. A micro-VM needs KVM, and firecracker or " QEMU_PACKAGE
                      " installed; --vmm qemu-tcg does without KVM, but is no security boundary",
                      first.text);
    if (wanted != VMM_AUTO)
        return try_monitor(monitor, wanted, inputs, error);
    int firecracker = try_monitor(monitor, VMM_FIRECRACKER, inputs, &first);
    if (firecracker == 0)
        return 0;
    int qemu = try_monitor(monitor, VMM_QEMU, inputs, error);
    if (qemu < 0 && !streq(first.text, error->text))
        error_prefix(error, "no monitor works: %s. Nor does QEMU", first.text);
    if (qemu == 0 && firecracker != -ENOENT && inputs->tell) {
        error_prefix(&first, "using QEMU, as Firecracker does not work");
        inputs->tell(first.text);
    }
    return qemu;
}

int monitor_open(struct monitor **monitor, const struct backend_inputs *inputs, struct machine_size size,
                 struct error *error) {
    if (!(*monitor = calloc(1, sizeof **monitor)))
        return out_of_memory(error);
    (*monitor)->launch = (struct launch){.plan.kvm = -1, .size = size};
    if (size.memory_mib < MACHINE_MIN_MIB || !size.vcpus || size.vcpus > MACHINE_MAX_VCPUS)
        return refuse(error, "a micro-VM has at least %d MiB of memory, and 1 to %d processors",
                      MACHINE_MIN_MIB, MACHINE_MAX_VCPUS);
    return choose(*monitor, inputs, error);
}

void monitor_close(struct monitor *monitor) {
    if (!monitor)
        return;
    fd_close(&monitor->launch.plan.kvm);
    saved_close(&monitor->saved);
    image_close(&monitor->image);
    free(monitor->program);
    free(monitor);
}

bool monitor_is_emulated(const struct monitor *monitor) {
    return monitor->launch.vmm == VMM_QEMU_TCG;
}

json_t *monitor_facts(const struct monitor *monitor) {
    const struct launch *launch = &monitor->launch;
    bool is_emulated = monitor_is_emulated(monitor);
    return json_pack("{s:s,s:o,s:s,s:o,s:s,s:i,s:i,s:b}", "vmm", vmm_names[launch->vmm], "version",
                     json_text(monitor->saved.outcome.version), "accelerator", is_emulated ? "tcg" : "kvm",
                     "kernel", json_text(monitor->image.release), "start",
                     launch->plan.state ? "saved" : "cold", "memory_mib", (int)launch->size.memory_mib,
                     "vcpus", (int)launch->size.vcpus, "security_boundary", !is_emulated);
}

const struct launch *monitor_launch(const struct monitor *monitor) {
    return &monitor->launch;
}
