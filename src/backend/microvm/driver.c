#include "backend/microvm/driver.h"

#include "backend/microvm/kvm.h"
#include "base/clock.h"
#include "proto/guest.h"

#define EMULATED_START_TIME (120 * SECOND)

char *guest_command_line(const char *options, const char *transport) {
    return xasprintf("%s panic=-1 quiet cryptomgr.notests lsm=landlock,yama -- " GUEST_ARGUMENT " %s",
                     options, transport);
}

int guest_await(struct cell *cell, struct error *error) {
    AUTO(buffer_free) struct buffer greeting = {0};
    for (size_t left; (left = strlen(GUEST_GREETING) - greeting.size);)
        TRY(cell_read_more(cell, cell->machine->stream, &greeting, left, error));
    return streq(buffer_text(&greeting), GUEST_GREETING) ? 0 : refuse(error, "the guest's init is not ours");
}

void launch_code(struct codec *codec, struct launch *launch) {
    code_string(codec, &launch->plan.program);
    code_string(codec, &launch->plan.image);
    code_string(codec, &launch->plan.state);
    CODE(codec, launch->plan.is_saving);
    code_fd(codec, &launch->plan.kvm);
    CODE(codec, launch->vmm);
    CODE_BYTES(codec, launch->size);
}

int launch_machine(const struct launch *launch, struct fds *kept, struct machine *machine,
                   struct outcome_of_launch *outcome, struct error *error) {
    *machine = (struct machine){.stream = -1, .console = -1};
    AUTO(cell_close) struct cell cell = {machine, -1, -1, -1, -1};
    cell.deadline = clock_now() + (launch->vmm == VMM_QEMU_TCG ? EMULATED_START_TIME : kvm_start_time());
    int result = (launch->vmm == VMM_FIRECRACKER ? firecracker_drive : qemu_drive)(&cell, launch, kept,
                                                                                   outcome, error);
    if (result < 0) {
        machine_end(machine);
        error_prefix(error, "%s", vmm_names[launch->vmm]);
    }
    return MIN(result, 0);
}
