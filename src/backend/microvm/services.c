#include "backend/microvm/services.h"

#include <linux/fuse.h>

#include "base/fd.h"
#include "limits/cgroup.h"
#include "net/listen_sockets.h"
#include "net/messages.h"
#include "net/sockets.h"

static void tell_guest(const struct services *services, enum guest_frame type, const char *data,
                       size_t size) {
    link_send_bytes(services->bridge->init, (enum frame_type)type, 0, data, size);
}

static void lose_server(struct services *services, int failure) {
    services->files.failure = failure;
    services->files.requests.events = services->files.replies.events = services->files.file_events.events = 0;
}

static void write_requests(void *owner) {
    struct services *services = owner;
    struct buffer *unwritten = &services->files.unwritten;
    int size = sys(write(services->files.requests.fd, unwritten->data, unwritten->size));
    if (size > 0)
        buffer_drop_front(unwritten, size);
    services->files.requests.events = unwritten->size ? POLLOUT : 0;
    if (size < 0 && size != -EAGAIN)
        lose_server(services, size);
}

static int take_request(struct services *services, struct reader message) {
    struct buffer *unwritten = &services->files.unwritten;
    struct reader header = message;
    if (message.left < sizeof(struct fuse_in_header) || message.left > FILES_MAX_MESSAGE ||
        read_u32(&header) != message.left)
        return -EBADMSG;
    if (unwritten->size > SERVICES_MAX_REQUESTS)
        return -ENOBUFS;
    buffer_add(unwritten, message.data, message.left);
    TRY(buffer_status(unwritten));
    if (!services->files.requests.events)
        write_requests(services);
    return 0;
}

/* The guest may have taken the server over, so its bytes are no better. */
static void read_replies(void *owner) {
    struct services *services = owner;
    struct buffer *unframed = &services->files.unframed;
    char *room = buffer_reserve(unframed, FILES_MAX_MESSAGE);
    int got = room ? sys(read(services->files.replies.fd, room, FILES_MAX_MESSAGE)) : -ENOMEM;
    if (got <= 0) {
        if (got != -EAGAIN)
            lose_server(services, got ?: -EPIPE);
        return;
    }
    buffer_commit(unframed, got);
    struct reader rest = reader_of(unframed->data, unframed->size);
    while (rest.left >= sizeof(struct fuse_out_header)) {
        struct reader header = rest;
        uint32_t size = read_u32(&header);
        if (size < sizeof(struct fuse_out_header) || size > FILES_MAX_MESSAGE)
            lose_server(services, -EBADMSG);
        if (services->files.failure || size > rest.left)
            break;
        /* An overlay's copy of a file was too large, which the guest cannot know. A process gets SIGXFSZ. */
        if (services->has_disk_limit && (int32_t)read_u32(&header) == -EFBIG)
            link_send_u8(services->bridge->supervisor, FRAME_EXCEEDED, 0, RESOURCE_DISK);
        tell_guest(services, GUEST_FILES, read_bytes(&rest, size), size);
    }
    buffer_drop_front(unframed, unframed->size - rest.left);
}

static void pass_file_events(void *owner) {
    struct services *services = owner;
    char packet[FILES_MAX_FILE_EVENT];
    int size;
    while ((size = sys(recv(services->files.file_events.fd, packet, sizeof packet, MSG_DONTWAIT))) > 0)
        if (link_send_bytes(services->bridge->supervisor, FRAME_FILE_EVENT, 0, packet, size) < 0)
            return;
    if (size != -EAGAIN)
        lose_server(services, size ?: -EPIPE);
}

static void pass_answer(void *owner) {
    struct services *services = owner;
    char packet[GUEST_MAX_DATAGRAM];
    ssize_t size = recv(services->dns.fd, packet, sizeof packet, 0);
    if (size >= (ssize_t)sizeof(uint16_t))
        tell_guest(services, GUEST_LOOKUP, packet, size);
}

/* A datagram may be lost anywhere. */
static void send_datagram(int socket, struct endpoint endpoint, struct reader data) {
    union socket_address address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    if (data.left <= GUEST_MAX_DATAGRAM)
        sendto(socket, data.data, data.left, MSG_DONTWAIT, &address.any, size);
}

/* Every address leads to loopback in the jail's network namespace, and the gateway reports the refusal. */
static int knock(struct reader *payload) {
    bool is_udp = read_u8(payload);
    struct endpoint endpoint = read_endpoint(payload);
    TRY(reader_finish(payload));
    AUTO(socket_reset)
    int fd = is_udp ? sys(socket(family_of(endpoint.address), SOCK_DGRAM | SOCK_CLOEXEC, 0))
                    : socket_connect(endpoint);
    if (is_udp && fd >= 0)
        send_datagram(fd, endpoint, reader_of("", 0));
    return 0;
}

static int serve(struct services *services, struct frame *frame) {
    if (frame->streams.count)
        return -EBADMSG;
    if (tunnel_takes(frame))
        return tunnels_handle(&services->tunnels, frame);
    switch ((enum guest_frame)frame->type) {
    case GUEST_FILES:
        return take_request(services, frame->payload);
    case GUEST_LOOKUP:
        send_datagram(services->dns.fd, (struct endpoint){loopbacks[0], DNS_PORT}, frame->payload);
        return 0;
    case GUEST_KNOCK:
        return knock(&frame->payload);
    case GUEST_PING:
        return 0;
    default:
        return -EBADMSG;
    }
}

int services_handle(struct services *services, struct frame *frame) {
    if ((int)frame->type >= GUEST_BRIEFING)
        return serve(services, frame) ?: BRIDGE_TAKEN;
    /* Only the file server knows the host's inodes. */
    if (frame->type == FRAME_FILE_EVENT || frame->type < FRAME_READY)
        return -EBADMSG;
    if (frame->type == FRAME_EXIT || frame->type == FRAME_FROZEN)
        pass_file_events(services);
    /* Without its files, whatever a command has done is no result. */
    return services->files.failure ? BRIDGE_TAKEN : 0;
}

static void accept_published(void *owner) {
    struct published_port *port = owner;
    tunnels_accept(port->tunnels, port->watch.fd);
}

static int watch(struct loop *loop, struct watch *slot, int fd, short events, void (*ready)(void *),
                 void *owner) {
    *slot = (struct watch){fd, events, .ready = ready, .owner = owner};
    TRY(fd);
    return fd_set_nonblocking(fd) ?: loop_add(loop, slot);
}

int services_open(struct services *services, struct loop *loop, const struct bridge *bridge,
                  const struct file_server *server, const struct ports *published) {
    *services = (struct services){bridge, .tunnels = {loop, bridge->init, .dial = socket_connect}};
    TRY(watch(loop, &services->files.requests, server->requests, 0, write_requests, services));
    TRY(watch(loop, &services->files.replies, server->replies, POLLIN, read_replies, services));
    TRY(watch(loop, &services->files.file_events, server->file_events, POLLIN, pass_file_events, services));
    TRY(watch(loop, &services->dns, socket_bound(SOCK_DGRAM, (struct endpoint){loopbacks[0], 0}), POLLIN,
              pass_answer, services));
    FOR_EACH(number, published) {
        struct published_port *port = &services->published[number - published->items];
        port->tunnels = &services->tunnels;
        TRY(watch(loop, &port->watch, socket_listen((struct endpoint){loopbacks[0], *number}), POLLIN,
                  accept_published, port));
    }
    return 0;
}

void services_close(struct services *services) {
    struct watch *own[] = {&services->files.requests, &services->files.replies, &services->files.file_events,
                           &services->dns};
    tunnels_free(&services->tunnels);
    FOR_TABLE(slot, own)
        if ((*slot)->ready)
            fd_close(&(*slot)->fd);
    FOR_TABLE(port, services->published)
        if (port->tunnels)
            fd_close(&port->watch.fd);
    buffer_free(&services->files.unwritten);
    buffer_free(&services->files.unframed);
}
