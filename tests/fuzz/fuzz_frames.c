/* The stream between a supervisor and init, and that between a client and a daemon: through a link of
 * either kind, to every decoder of a payload. */
#include <signal.h>
#include <sys/socket.h>

#include "api/control.h"
#include "base/fd.h"
#include "fuzz.h"
#include "proto/link.h"

#define PIECE 4096

/* What a decoder takes, its encoder must give back at the same length, so no byte has gone unread. */
#define CHECK_CODEC(name, type, release, payload)                                                            \
    do {                                                                                                     \
        AUTO(release) type decoded = {0};                                                                    \
        AUTO(buffer_free) struct buffer encoded = {0};                                                       \
        struct reader in = (payload);                                                                        \
        if (name##_decode(&in, &decoded) == 0) {                                                             \
            name##_encode(&encoded, &decoded);                                                               \
            require(encoded.size == (payload).left - in.left);                                               \
        }                                                                                                    \
    } while (0)

static void keep_ending(struct ending *ending) {
}

static void check_words(const json_t *array) {
    AUTO(strings_free) struct strings words = {0}, again = {0};
    if (words_from_json(array, &words) < 0)
        return;
    AUTO_JSON json_t *written = words_to_json(&words);
    require(words_from_json(written, &again) == 0 && again.count == words.count);
    for (size_t i = 0; i < words.count; i++)
        require(streq(words.items[i], again.items[i]));
}

static void check_control(const struct frame *frame) {
    AUTO(buffer_free) struct buffer parts = {0};
    AUTO_JSON json_t *message = NULL;
    const char *key;
    json_t *value;
    if (control_parse(&parts, frame, &message) != 1)
        return;
    require(json_is_object(message) && !parts.size);
    json_object_foreach(message, key, value) check_words(value);
}

static int decode(void *owner, struct frame *frame) {
    require(frame->streams.count <= FRAME_MAX_STREAMS && frame->payload.left <= FRAME_MAX_PAYLOAD);
    CHECK_CODEC(setup, struct confinement, confinement_free, frame->payload);
    CHECK_CODEC(start, struct start, start_free, frame->payload);
    CHECK_CODEC(ending, struct ending, keep_ending, frame->payload);
    CHECK_CODEC(refusal, struct refusal, refusal_free, frame->payload);
    CHECK_CODEC(file_event, struct file_event, file_event_free, frame->payload);
    check_control(frame);
    return 0;
}

static void feed(const char *data, size_t size, bool passes_fds, bool is_init) {
    AUTO(loop_free) struct loop loop = {0};
    struct link *link;
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    AUTO_CLOSE int peer = ends[1];
    require(link_new(&loop, &(struct link_options){ends[0], ends[0], passes_fds, is_init, decode}, &link) ==
            0);
    /* In two pieces at least, so that some frame arrives in parts. */
    for (size_t at = 0, piece; at < size && !link_status(link); at += piece) {
        piece = MIN(size - at, MIN(size / 2 + 1, PIECE));
        require(write_all(peer, data + at, piece) == 0);
        link_receive_now(link);
    }
    link_free(link);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    signal(SIGPIPE, SIG_IGN);
    decode(NULL, &(struct frame){.payload = reader_of(data, size)});
    feed(data, size, true, false);
    feed(data, size, false, size & 1);
    return 0;
}
