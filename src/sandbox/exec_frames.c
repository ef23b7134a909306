/* Takes what init says about one command. */
#include "base/fd.h"
#include "sandbox/exec.h"

static int attach_streams(struct exec *exec, struct loop *loop, struct frame *frame) {
    uint8_t attached = read_u8(&frame->payload);
    if (exec->started || attached > 7 || __builtin_popcount(attached) != frame->streams.count)
        return -EBADMSG;
    exec->started = true;
    int *fd = frame->streams.fds;
    if (attached & 1 && exec->host[0] >= 0)
        TRY(feeder_start(&exec->input, loop, exec->host[0], fd_take(fd), exec->terminal & 1));
    fd += attached & 1;
    for (int stream = 1; stream < 3; stream++)
        if (attached >> stream & 1)
            TRY(relay_start(&exec->outputs[stream - 1], loop, fd_take(fd++), exec->host[stream],
                            exec->captures[stream]));
    return reader_finish(&frame->payload);
}

static int take_failure(struct exec *exec, struct reader *payload) {
    if (exec->ended)
        return -EBADMSG;
    exec->failure = read_string(payload);
    exec->ended = true;
    return reader_finish(payload);
}

/* Only forward, as by reading. The host's next reader may be a shell that takes its script from there, and
 * must not be made to run a part of it again. */
static int take_offset(struct exec *exec, struct reader *payload) {
    uint64_t told = read_u64(payload);
    TRY(exec->kinds.of[0] == STREAM_FILE ? reader_finish(payload) : -EBADMSG);
    off_t offset = (off_t)MIN(told, exec->kinds.size);
    if (offset > lseek(exec->host[0], 0, SEEK_CUR))
        lseek(exec->host[0], offset, SEEK_SET);
    return 0;
}

int exec_handle(struct exec *exec, struct loop *loop, struct frame *frame) {
    if (frame->type == FRAME_FAILED)
        return take_failure(exec, &frame->payload);
    if (exec->forward && (frame->type == FRAME_STARTED || frame->type == FRAME_STOPPED ||
                          frame->type == FRAME_MODES || frame->type == FRAME_OFFSET))
        return exec->forward(exec->owner, frame);
    if (frame->type == FRAME_STARTED)
        return attach_streams(exec, loop, frame);
    if (frame->type == FRAME_OFFSET)
        return take_offset(exec, &frame->payload);
    if (frame->type == FRAME_STOPPED) {
        exec->stopped = true;
        return 0;
    }
    if (frame->type == FRAME_LINGERS && exec->flags & START_MAY_LINGER) {
        exec->lingering = read_u32(&frame->payload);
        return reader_finish(&frame->payload);
    }
    if (frame->type == FRAME_MODES) {
        exec->told_modes.c_iflag = read_u32(&frame->payload);
        exec->told_modes.c_lflag = read_u32(&frame->payload);
        exec->has_told_modes = true;
        return reader_finish(&frame->payload);
    }
    if (frame->type != FRAME_EXIT || exec->ended)
        return -EBADMSG;
    TRY(ending_decode(&frame->payload, &exec->ending));
    exec->ended = true;
    feeder_stop(&exec->input);
    return 0;
}
