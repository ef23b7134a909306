#include "group/wire.h"

int group_send(int socket, enum group_message type, const struct buffer *payload, const struct fds *fds) {
    AUTO(buffer_free) struct buffer packet = {0};
    buffer_put_u8(&packet, type);
    if (payload) {
        TRY(buffer_status(payload));
        buffer_add(&packet, buffer_text(payload), payload->size);
    }
    TRY(packet.size > GROUP_MAX_MESSAGE ? -EMSGSIZE : buffer_status(&packet));
    TRY(socket_send(socket, packet.data, packet.size, fds));
    return 0;
}

int group_receive(int socket, struct group_packet *packet) {
    int size = socket_receive(socket, packet->data, sizeof packet->data, &packet->fds);
    /* One that leaves with something unread resets the socket. Its last words are still queued. */
    if (size == -ECONNRESET)
        size = socket_receive(socket, packet->data, sizeof packet->data, &packet->fds);
    TRY(size ? size : -EPIPE);
    packet->payload = reader_of(packet->data, size);
    packet->type = read_u8(&packet->payload);
    return 0;
}

void group_packet_free(struct group_packet *packet) {
    fds_close(&packet->fds);
}
