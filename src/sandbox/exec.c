#include "sandbox/exec.h"

#include <signal.h>

bool exec_modes(const struct exec *exec, struct termios *modes) {
    *modes = exec->told_modes;
    return exec->input.relay.loop && (exec->has_told_modes || tcgetattr(exec->input.relay.to.fd, modes) == 0);
}

void exec_abandon(struct exec *exec) {
    if (!exec->ended)
        exec->ending = (struct ending){.signal = SIGKILL};
    exec->ended = true;
    feeder_stop(&exec->input);
}

bool exec_ran_out_of_memory(const struct exec *exec, uint64_t limit) {
    return exec->killed == KILLED_FOR_MEMORY || (exec->saw_oom && exec->ending.max_rss_kb > limit / 2 / KIB);
}

bool exec_is_done(const struct exec *exec) {
    return exec->ended && !exec->outputs[0].loop && !exec->outputs[1].loop;
}

void exec_close(struct exec *exec) {
    free(TAKE(exec->failure));
    feeder_stop(&exec->input);
    FOR_TABLE(output, exec->outputs)
        relay_stop(output);
}
