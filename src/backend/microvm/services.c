#include "backend/microvm/services.h"

#include <linux/fuse.h>

#include "base/fd.h"
#include "limits/cgroup.h"
#include "net/listen_sockets.h"
#include "net/messages.h"
#include "net/sockets.h"

/* An honest guest has a few requests outstanding, and some thousand short ones that need no reply. */
#define MAX_UNREAD_REQUESTS (16 * MIB)
#define MAX_FILE_EVENT 8192

/* A FUSE message begins with its whole length. */
static bool is_fuse_message(struct reader message, size_t header_size) {
    size_t size = message.left;
    return size >= header_size && size <= FILES_MAX_MESSAGE && read_u32(&message) == size;
}

static int take_request(struct services *services, struct frame *frame) {
    if (!is_fuse_message(frame->payload, sizeof(struct fuse_in_header)))
        return -EBADMSG;
    return link_unsent(services->files) > MAX_UNREAD_REQUESTS ? -ENOBUFS
                                                              : link_forward(services->files, frame);
}

/* The guest may have taken the server over, so its frames are no better. */
static int from_server(void *owner, struct frame *frame) {
    const struct services *services = owner;
    struct fuse_out_header reply;
    if (frame->id || frame->streams.count)
        return -EBADMSG;
    if (frame->type == FRAME_FILE_EVENT && frame->payload.left <= MAX_FILE_EVENT)
        return link_forward(services->bridge->supervisor, frame);
    if ((int)frame->type != GUEST_FILES || !is_fuse_message(frame->payload, sizeof reply))
        return -EBADMSG;
    memcpy(&reply, frame->payload.data, sizeof reply);
    /* An overlay's copy of a file was too large, which the guest cannot know. A process gets SIGXFSZ. */
    if (services->has_disk_limit && reply.error == -EFBIG)
        link_send_u8(services->bridge->supervisor, FRAME_EXCEEDED, 0, RESOURCE_DISK);
    return link_forward(services->bridge->init, frame);
}

static void pass_answer(void *owner) {
    struct services *services = owner;
    char packet[GUEST_MAX_DATAGRAM];
    ssize_t size = recv(services->dns.fd, packet, sizeof packet, 0);
    if (size >= (ssize_t)sizeof(uint16_t))
        link_send_bytes(services->bridge->init, (enum frame_type)GUEST_LOOKUP, 0, packet, size);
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
        return take_request(services, frame);
    case GUEST_LOOKUP:
        send_datagram(services->dns.fd, (struct endpoint){loopbacks[0], DNS_PORT}, frame->payload);
        return 0;
    case GUEST_KNOCK:
        return knock(&frame->payload);
    case GUEST_LISTENERS:
        return port_mirror_handle(&services->mirror, frame->payload);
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
        link_receive_now(services->files);
    /* Without its files, whatever a command has done is no result. */
    return link_status(services->files) ? BRIDGE_TAKEN : 0;
}

int services_open(struct services *services, const struct bridge *bridge, int server, bool shares_loopback) {
    struct loop *loop = bridge->loop;
    *services = (struct services){bridge, .tunnels = {loop, bridge->init}};
    TRY(link_new(loop, &(struct link_options){server, server, .handle = from_server, services},
                 &services->files));
    services->dns = (struct watch){socket_bound(SOCK_DGRAM, (struct endpoint){loopbacks[0], 0}), POLLIN,
                                   .ready = pass_answer, .owner = services};
    TRY(services->dns.fd);
    loop_add(loop, &services->dns);
    return shares_loopback ? port_mirror_open(&services->mirror, &services->tunnels, NULL) : 0;
}
