/* The payloads that go to init. They come from a supervisor, or from the user's own client of a daemon. */
#include "proto/frame.h"

const char *const stream_kind_names[] = {"pipe", "null", "zero", "full", "random", "urandom", "file", NULL};

void setup_encode(struct buffer *out, const struct confinement *confinement) {
    buffer_put_u32(out, PROTOCOL_VERSION);
    buffer_put_u8(out, confinement->profile);
    buffer_put_u8(out, confinement->aborts_on_probe);
    buffer_put_u8(out, confinement->watches_files);
    buffer_put_u8(out, confinement->writes_through);
    buffer_put_u8(out, confinement->acts_as_root);
    buffer_put_u64(out, confinement->max_tasks);
    buffer_put_u64(out, confinement->max_file_size);
    buffer_put_u32(out, confinement->rules.count);
    FOR_EACH(rule, &confinement->rules) {
        buffer_put_string(out, rule->path);
        buffer_put_u8(out, rule->access);
    }
}

int setup_decode(struct reader *in, struct confinement *confinement) {
    if (read_u32(in) != PROTOCOL_VERSION)
        return -EPROTONOSUPPORT;
    confinement->profile = read_u8(in);
    confinement->aborts_on_probe = read_u8(in);
    confinement->watches_files = read_u8(in);
    confinement->writes_through = read_u8(in);
    confinement->acts_as_root = read_u8(in);
    confinement->max_tasks = read_u64(in);
    confinement->max_file_size = read_u64(in);
    for (uint32_t left = read_u32(in); left; left--) {
        AUTO_FREE char *path = read_string(in);
        uint8_t access = read_u8(in);
        if (!path || access > ACCESS_SOCKETS)
            return -EBADMSG;
        confinement_allow(confinement, path, access);
    }
    return confinement->profile > SYSCALLS_LENIENT ? -EBADMSG : reader_finish(in);
}

void window_encode(struct buffer *out, struct window window) {
    buffer_put_u32(out, (uint32_t)window.rows << 16 | window.columns);
}

struct window window_decode(struct reader *in) {
    uint32_t both = read_u32(in);
    return (struct window){.rows = both >> 16, .columns = both & 0xffff};
}

bool stream_kinds_are_valid(const struct stream_kinds *kinds) {
    return kinds->of[0] <= STREAM_FILE && kinds->of[1] < STREAM_FILE && kinds->of[2] < STREAM_FILE &&
           kinds->size <= STREAM_FILE_MAX && kinds->offset <= kinds->size;
}

void start_encode(struct buffer *out, const struct start *start) {
    buffer_put_strings(out, &start->argv);
    buffer_put_strings(out, &start->environment);
    buffer_put_string(out, start->directory);
    buffer_put_u8(out, start->flags);
    buffer_put_u8(out, start->terminal);
    window_encode(out, start->window);
    buffer_add(out, start->kinds.of, sizeof start->kinds.of);
    if (start->kinds.of[0] != STREAM_FILE)
        return;
    buffer_put_u32(out, start->kinds.offset);
    buffer_put_u32(out, start->kinds.size);
    buffer_add(out, start->kinds.contents, start->kinds.size);
}

int start_decode(struct reader *in, struct start *start) {
    read_strings(in, &start->argv);
    read_strings(in, &start->environment);
    start->directory = read_string(in);
    start->flags = read_u8(in);
    start->terminal = read_u8(in);
    start->window = window_decode(in);
    FOR_TABLE(kind, start->kinds.of)
        *kind = read_u8(in);
    if (start->kinds.of[0] == STREAM_FILE) {
        start->kinds.offset = read_u32(in);
        start->kinds.size = read_u32(in);
        start->kinds.contents = read_bytes(in, start->kinds.size);
    }
    return !start->argv.count || start->terminal > 7 || !stream_kinds_are_valid(&start->kinds)
               ? -EBADMSG
               : reader_finish(in);
}

void start_free(struct start *start) {
    strings_free(&start->argv);
    strings_free(&start->environment);
    free(TAKE(start->directory));
}
