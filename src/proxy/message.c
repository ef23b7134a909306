#include "proxy/message.h"

#include "base/fd.h"
#include "base/reader.h"

int message_send(int socket, const struct buffer *message) {
    AUTO(buffer_free) struct buffer bytes = {0};
    buffer_put_u32(&bytes, message->size);
    buffer_add(&bytes, buffer_text(message), message->size);
    return buffer_status(message) ?: buffer_status(&bytes) ?: write_all(socket, bytes.data, bytes.size);
}

static int receive_bytes(int socket, struct buffer *bytes, size_t size, int64_t deadline) {
    for (char *room; bytes->size < size && (room = buffer_reserve(bytes, size - bytes->size));) {
        TRY(deadline ? fd_wait_readable(socket, deadline) : 0);
        int got = sys(read(socket, room, size - bytes->size));
        TRY(got ? got : -EPIPE);
        buffer_commit(bytes, got);
    }
    return buffer_status(bytes);
}

int message_receive(int socket, struct buffer *message, size_t limit, int64_t deadline) {
    AUTO(buffer_free) struct buffer header = {0};
    TRY(receive_bytes(socket, &header, sizeof(uint32_t), deadline));
    uint32_t size = read_u32(&(struct reader){header.data, header.size});
    return size > limit ? -EFBIG : receive_bytes(socket, message, size, deadline);
}
