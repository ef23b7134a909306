#include "proxy/websocket.h"

enum {
    FINAL = 0x80,
    RESERVED = 0x70,
    CONTROL = 0x08,
    OPCODE = 0x0f,
    MASKED = 0x80,
    LENGTH_16 = 126,
    LENGTH_64 = 127
};

static void add_fragment(struct websocket *socket, struct reader payload, bool is_final, struct buffer *out) {
    size_t width = payload.left < LENGTH_16 ? 0 : payload.left <= UINT16_MAX ? 2 : 8;
    buffer_put_u8(out, (is_final ? FINAL : 0) | socket->opcode);
    buffer_put_u8(out, !width ? payload.left : width == 2 ? LENGTH_16 : LENGTH_64);
    while (width--)
        buffer_put_u8(out, (uint64_t)payload.left >> 8 * width);
    buffer_add(out, payload.data ?: "", payload.left);
    socket->opcode = 0;
}

static void take_payload(struct websocket *socket, struct reader *in, struct buffer *out) {
    size_t size = MIN(socket->left, in->left);
    socket->left -= size;
    socket->is_in_payload = socket->left;
    bool is_last = socket->is_final && !socket->left;
    struct reader scrubbed = scrub(&socket->scrubber, reader_of(read_bytes(in, size), size), is_last);
    out->failed |= scrubbed.failed;
    if (!socket->is_fragmented)
        buffer_add(out, scrubbed.data ?: "", scrubbed.left);
    else if (scrubbed.left || is_last)
        add_fragment(socket, scrubbed, is_last, out);
    socket->is_fragmented &= !is_last;
}

/* How much of a frame is gathered before any of it is passed on. */
static size_t size_to_gather(const struct buffer *frame) {
    if (frame->size < 2)
        return 2;
    uint8_t length = frame->data[1] & ~MASKED;
    return 2 + (frame->data[0] & CONTROL ? length : length == LENGTH_16 ? 2 : length == LENGTH_64 ? 8 : 0);
}

static int take_frame(struct websocket *socket, struct reader *in, struct buffer *out) {
    struct buffer *frame = &socket->frame;
    struct reader header = reader_of(frame->data, frame->size);
    uint8_t first = read_u8(&header), second = read_u8(&header);
    if (first & RESERVED || second & MASKED ||
        (first & CONTROL ? second >= LENGTH_16 : socket->is_fragmented == ((first & OPCODE) != 0)))
        return -EBADMSG;
    if (first & CONTROL) {
        socket->scrubber.has_found |= scrub_whole(socket->scrubber.needles, frame);
        buffer_add(out, frame->data, frame->size);
        return 0;
    }
    for (socket->left = header.left ? 0 : second; header.left;)
        socket->left = socket->left << 8 | read_u8(&header);
    socket->is_final = first & FINAL;
    if (!socket->is_fragmented)
        socket->opcode = first & OPCODE;
    socket->is_fragmented |= !socket->is_final;
    if (!socket->is_fragmented)
        buffer_add(out, frame->data, frame->size);
    take_payload(socket, in, out);
    return 0;
}

int websocket_filter(struct websocket *socket, struct reader *in, struct buffer *out) {
    struct buffer *frame = &socket->frame;
    while (in->left) {
        if (socket->is_in_payload) {
            take_payload(socket, in, out);
            continue;
        }
        size_t size = MIN(size_to_gather(frame) - frame->size, in->left);
        buffer_add(frame, read_bytes(in, size), size);
        TRY(buffer_status(frame));
        if (frame->size == size_to_gather(frame)) {
            TRY(take_frame(socket, in, out));
            buffer_truncate(frame, 0);
        }
    }
    return 0;
}

void websocket_free(struct websocket *socket) {
    scrubber_free(&socket->scrubber);
    buffer_free(&socket->frame);
}
