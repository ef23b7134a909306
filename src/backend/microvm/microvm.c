#include "backend/microvm/microvm.h"

#include <stdio.h>
#include <sys/sysinfo.h>

#include "backend/microvm/files.h"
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

#define DEFAULT_MEMORY (2 * GIB)
#define DEFAULT_VCPUS 4
#define MAX_VCPUS 32
/* The guest's kernel and pid 1 need this, and a share of the rest for page tables and the like. */
#define GUEST_BASE (96 * MIB)
#define GUEST_SHARE 32
/* Each size has a saved state, so near ones are made the same. */
#define SIZE_STEP (128 * MIB)
/* The monitor with its translated code, the file server, and the queues in the jail's pid 1. */
#define HOST_MEMORY (768 * MIB)
#define HOST_TASKS 128

/* The policy's enum vmm or, where that is VMM_AUTO, the variable's. */
static int monitor_wanted(const struct policy *policy, struct error *error) {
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

static int find_files(struct launch *launch, enum vmm vmm, struct guest_image *image,
                      const struct backend_inputs *inputs, struct error *error) {
    AUTO_FREE char *program = monitor_program(vmm, layout_untrusted(inputs->layout), error);
    if (!program)
        return -ENOENT;
    if (!image->path)
        TRY(guest_image_open(image, inputs, NULL, error));
    launch->vmm = vmm;
    snprintf(launch->program, PATH_MAX, "%s", program);
    snprintf(launch->image, PATH_MAX, "%s", image->path);
    return 0;
}

/* Goes as far as a saved state, which is the proof that this monitor works here. */
static int try_monitor(struct monitor *monitor, enum vmm vmm, struct guest_image *image,
                       const struct backend_inputs *inputs, struct fds *locks, struct error *error) {
    return find_files(&monitor->launch, vmm, image, inputs, error)
               ?: saved_find(monitor, image, inputs, locks, error);
}

/* Firecracker's failure is noted only where QEMU works, and heeded only while it does. So the note never
 * fails a run. */
static int try_either(struct monitor *monitor, struct guest_image *image, const struct backend_inputs *inputs,
                      struct fds *locks, struct error *error) {
    struct error first;
    bool is_installed = find_files(&monitor->launch, VMM_FIRECRACKER, image, inputs, &first) == 0;
    const struct launch firecracker = monitor->launch;
    bool has_failed_before = is_installed && saved_recall_no_boot(&firecracker, image, &first);
    if (is_installed && !has_failed_before && saved_find(monitor, image, inputs, locks, &first) == 0)
        return 0;
    int qemu = try_monitor(monitor, VMM_QEMU, image, inputs, locks, error);
    if (qemu < 0 && has_failed_before &&
        try_monitor(monitor, VMM_FIRECRACKER, image, inputs, locks, &first) == 0)
        return 0;
    if (qemu < 0 && !streq(first.text, error->text))
        error_prefix(error, "no monitor works: %s. Nor does QEMU", first.text);
    if (qemu < 0 || !is_installed)
        return qemu;
    if (!has_failed_before)
        saved_remember_no_boot(&firecracker, image, first.text);
    AUTO_FREE char *news = xasprintf(
        "using QEMU, as Firecracker does not work: %s; to try it again at once, give --vmm firecracker",
        first.text);
    if (inputs->tell)
        inputs->tell(news);
    return 0;
}

static int choose(struct monitor *monitor, enum vmm wanted, struct guest_image *image,
                  const struct backend_inputs *inputs, struct backend *backend, struct error *error) {
    struct error first = {"out of memory"};
    if (wanted != VMM_QEMU_TCG && fds_add(&backend->passed, monitor->launch.kvm = kvm_open(&first)) < 0)
        return refuse(error,
                      "%s. A micro-VM needs KVM, and firecracker or " QEMU_PACKAGE
                      " installed; --vmm qemu-tcg does without KVM, but is no security boundary",
                      first.text);
    return wanted == VMM_AUTO ? try_either(monitor, image, inputs, &backend->locks, error)
                              : try_monitor(monitor, wanted, image, inputs, &backend->locks, error);
}

/* Emulated processors spin while they wait for each other, so on a busy host one is faster than several. */
static struct launch choose_size(uint64_t memory, uint64_t millicpus, bool is_emulated) {
    uint64_t usual = is_emulated ? 1 : DEFAULT_VCPUS;
    uint64_t total = roundup(memory + memory / GUEST_SHARE + GUEST_BASE, SIZE_STEP);
    uint64_t vcpus = MIN(millicpus ? howmany(millicpus, 1000) : usual, (uint64_t)get_nprocs());
    return (struct launch){.kvm = -1, .memory_mib = total / MIB, .vcpus = MIN(vcpus, MAX_VCPUS)};
}

static void describe(struct backend *backend, const struct monitor *monitor, const char *kernel) {
    const struct launch *launch = &monitor->launch;
    bool is_emulated = launch->vmm == VMM_QEMU_TCG;
    backend->caveats[LAYER_NAMESPACES].note =
        is_emulated ? "around an emulated machine, which is not a security boundary"
                    : "around a virtual machine";
    backend->caveats[LAYER_LANDLOCK].note = "in the guest, and on the host for its file server";
    backend->caveats[LAYER_MEMORY].note =
        "the guest's cgroup holds the limit, and the host allows for the machine on top";
    backend->caveats[LAYER_PIDS].note =
        "the guest's cgroup holds the limit, and the host allows for the monitor on top";
    backend->facts =
        json_pack("{s:s,s:o,s:s,s:o,s:s,s:i,s:i,s:b}", "vmm", vmm_names[launch->vmm], "version",
                  json_text(monitor->version), "accelerator", is_emulated ? "tcg" : "kvm", "kernel",
                  json_text(kernel), "start", *launch->state ? "saved" : "cold", "memory_mib",
                  (int)launch->memory_mib, "vcpus", (int)launch->vcpus, "security_boundary", !is_emulated);
}

int microvm_open(struct backend *backend, const struct backend_inputs *inputs, struct error *error) {
    const struct limits *asked = &inputs->policy->limits;
    int wanted = monitor_wanted(inputs->policy, error);
    TRY(wanted);
    /* Before a guest is fetched and built for nothing. */
    TRY(files_load(error));
    /* More than the host has could never be used, and the guest pays for each page that it is told of. */
    uint64_t memory = asked->memory ? MIN(asked->memory, host_memory().total)
                                    : MIN(DEFAULT_MEMORY, roundup(host_memory().total / 2, SIZE_STEP));
    AUTO(guest_image_close) struct guest_image image = {0};
    struct monitor monitor = {choose_size(memory, asked->millicpus, wanted == VMM_QEMU_TCG)};
    TRY(choose(&monitor, wanted, &image, inputs, backend, error));
    CHECK(fds_add(&backend->locks, fd_take(&image.directory)), error, "cannot hold the micro-VM's guest");

    bool is_in_group = inputs->policy->group;
    struct codec codec = {&backend->request};
    uint64_t pids = limits_with_defaults(asked, inputs->group->scratch.fd).pids;
    bool shares_loopback = inputs->policy->group || inputs->policy->network.published.count;
    CODE_BYTES(&codec, monitor.launch);
    CODE(&codec, is_in_group);
    CODE(&codec, memory);
    CODE(&codec, pids);
    CODE(&codec, shares_loopback);
    backend->role = "microvm";
    backend->default_memory = memory;
    backend->overhead = (struct overhead){monitor.launch.memory_mib * MIB - memory + HOST_MEMORY, HOST_TASKS};
    describe(backend, &monitor, image.release);
    return backend->facts && !backend->request.failed ? 0 : out_of_memory(error);
}
