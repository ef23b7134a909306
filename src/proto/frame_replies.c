/* The payloads that init sends, and which a supervisor must therefore distrust. */
#include <signal.h>

#include "proto/frame.h"

void ending_encode(struct buffer *out, const struct ending *ending) {
    buffer_put_u8(out, ending->code);
    buffer_put_u8(out, ending->signal);
    buffer_put_u32(out, ending->exec_error);
    buffer_put_u32(out, ending->leftovers);
    buffer_put_u64(out, ending->cpu_us);
    buffer_put_u64(out, ending->max_rss_kb);
    buffer_put_u32(out, ending->killed);
}

int ending_decode(struct reader *in, struct ending *ending) {
    ending->code = read_u8(in);
    ending->signal = read_u8(in);
    ending->exec_error = read_u32(in);
    ending->leftovers = read_u32(in);
    ending->cpu_us = read_u64(in);
    ending->max_rss_kb = read_u64(in);
    ending->killed = read_u32(in);
    return ending->signal >= NSIG || ending->exec_error > 4095 ? -EBADMSG : reader_finish(in);
}

void refusal_encode(struct buffer *out, const struct refusal *refusal) {
    buffer_put_string(out, refusal->call);
    buffer_put_string(out, refusal->program);
    buffer_put_u8(out, refusal->fatal);
}

int refusal_decode(struct reader *in, struct refusal *refusal) {
    if (in->left > 2 * (size_t)PATH_MAX)
        return -EBADMSG;
    refusal->call = read_string(in);
    refusal->program = read_string(in);
    refusal->fatal = read_u8(in);
    return reader_finish(in);
}

void refusal_free(struct refusal *refusal) {
    free(TAKE(refusal->call));
    free(TAKE(refusal->program));
}
