#include "backend/microvm/microvm.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include "backend/microvm/backend_init.h"
#include "backend/microvm/files.h"

#define DEFAULT_MEMORY (2 * GIB)
#define DEFAULT_VCPUS 4
/* The guest's kernel and pid 1 need this, and a share of the rest for page tables and the like. */
#define GUEST_BASE (96 * MIB)
#define GUEST_SHARE 32
/* Each size has a saved state, so near ones are made the same. */
#define SIZE_STEP (128 * MIB)
/* The monitor with its translated code, the file server, and the queues in the jail's pid 1. */
#define HOST_MEMORY (768 * MIB)
#define HOST_TASKS 128

/* Emulated processors spin while they wait for each other, so on a busy host one is faster than several. */
static struct machine_size choose_size(uint64_t memory, uint64_t millicpus, bool is_emulated) {
    uint64_t usual = is_emulated ? 1 : DEFAULT_VCPUS;
    uint64_t total = roundup(memory + memory / GUEST_SHARE + GUEST_BASE, SIZE_STEP);
    uint64_t vcpus = MIN(millicpus ? howmany(millicpus, 1000) : usual, (uint64_t)get_nprocs());
    return (struct machine_size){total / MIB, MIN(vcpus, MACHINE_MAX_VCPUS)};
}

static void code_plan(struct codec *codec, void *self) {
    struct microvm_plan *plan = self;
    launch_code(codec, &plan->launch);
    code_ports(codec, &plan->published);
    CODE(codec, plan->memory);
    CODE(codec, plan->pids);
}

static int gather(void *self, struct fds *kept, struct error *error) {
    return cell_gather(self, kept, error);
}

int microvm_main(struct helper_job *job, struct error *error) {
    struct microvm_plan plan = {0};
    struct jailed jailed;
    code_plan(&(struct codec){.in = &job->input}, &plan);
    TRY(files_load(error));
    TRY(jail_enter(job, &(struct kernel_starter){gather, &plan.launch.plan}, &jailed, error));
    _exit(microvm_serve(&plan, &jailed));
}

struct microvm {
    struct microvm_plan plan; /* first, for code_plan(); it borrows from the monitor and the policy */
    struct monitor *monitor;
};

static void microvm_close(void *self) {
    struct microvm *microvm = self;
    monitor_close(microvm->monitor);
    free(microvm);
}

static void describe(struct backend *backend, bool is_emulated) {
    backend->caveats[LAYER_NAMESPACES].note =
        is_emulated ? "around an emulated machine, which is not a security boundary"
                    : "around a virtual machine";
    backend->caveats[LAYER_LANDLOCK].note = "in the guest, and on the host for its file server";

    backend->caveats[LAYER_MEMORY].note =
        "the guest's cgroup holds the limit, and the host allows for the machine on top";
    backend->caveats[LAYER_PIDS].note =
        "the guest's cgroup holds the limit, and the host allows for the monitor on top";
}

int microvm_open(struct backend *backend, const struct backend_inputs *inputs, struct error *error) {
    const struct limits *asked = &inputs->policy->limits;
    int wanted = monitor_wanted(inputs->policy, error);
    TRY(wanted);
    struct microvm *microvm = calloc(1, sizeof *microvm);
    if (!microvm)
        return out_of_memory(error);
    struct microvm_plan *plan = &microvm->plan;
    plan->published = inputs->policy->network.published;
    plan->pids = limits_with_defaults(asked, inputs->group->scratch.fd).pids;
    /* More than the host has could never be used, and the guest pays for each page that it is told of. */
    plan->memory = asked->memory ? MIN(asked->memory, host_memory().total)
                                 : MIN(DEFAULT_MEMORY, roundup(host_memory().total / 2, SIZE_STEP));
    struct machine_size size = choose_size(plan->memory, asked->millicpus, wanted == VMM_QEMU_TCG);
    *backend = (struct backend){
        .role = "microvm",
        .self = microvm,
        .code = code_plan,
        .is_bridged = true,
        .default_memory = plan->memory,
        .overhead = {.memory = size.memory_mib * MIB - plan->memory + HOST_MEMORY, .tasks = HOST_TASKS},
        .close = microvm_close,
    };
    TRY(monitor_open(&microvm->monitor, inputs, size, error));
    plan->launch = *monitor_launch(microvm->monitor);
    describe(backend, monitor_is_emulated(microvm->monitor));
    backend->facts = monitor_facts(microvm->monitor);
    return backend->facts ? 0 : out_of_memory(error);
}
