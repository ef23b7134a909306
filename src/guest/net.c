#include "guest/net.h"

#include "base/fd.h"
#include "net/messages.h"
#include "net/sockets.h"

static void pass_query(struct guest_net *net, int fd) {
    char packet[GUEST_MAX_DATAGRAM];
    uint16_t place = net->asked % GUEST_MAX_LOOKUPS;
    struct guest_lookup *lookup = &net->lookups[place];
    ssize_t size =
        recvfrom(fd, packet, sizeof packet, 0, &lookup->client, &(socklen_t){sizeof lookup->client});
    if (size < (ssize_t)sizeof place)
        return;
    net->asked++;
    memcpy(&lookup->id, packet, sizeof place);
    memcpy(packet, &place, sizeof place);
    link_send_bytes(net->tunnels.link, (enum frame_type)GUEST_LOOKUP, 0, packet, size);
}

int guest_net_answer(struct guest_net *net, const struct reader *datagram) {
    char packet[GUEST_MAX_DATAGRAM];
    uint16_t place;
    if (datagram->left < sizeof place || datagram->left > sizeof packet)
        return -EBADMSG;
    memcpy(packet, datagram->data, datagram->left);
    memcpy(&place, packet, sizeof place);
    const struct guest_lookup *lookup = &net->lookups[place % GUEST_MAX_LOOKUPS];
    memcpy(packet, &lookup->id, sizeof place);
    sendto(net->listening.fds.items[0], packet, datagram->left, 0, &lookup->client, sizeof lookup->client);
    return 0;
}

static void pass_refusal(struct guest_net *net, enum listen_kind kind, int fd) {
    AUTO(buffer_free) struct buffer knock = {0};
    char packet[GUEST_MAX_DATAGRAM];
    union socket_address sender = {0};
    struct endpoint destination;
    ssize_t size = recvfrom(fd, packet, sizeof packet, 0, &sender.any, &(socklen_t){sizeof sender});
    if (size < 0 ||
        !listen_socket_parse_refusal(kind, packet, size, endpoint_of(&sender.any).address, &destination))
        return;
    buffer_put_u8(&knock, kind >= LISTEN_ICMP_V4);
    put_endpoint(&knock, destination);
    link_send(net->tunnels.link, (enum frame_type)GUEST_KNOCK, 0, &knock, NULL);
}

static void serve_listen_socket(void *owner) {
    struct guest_listen_socket *listener = owner;
    struct guest_net *net = listener->net;
    enum listen_kind kind = net->listening.kinds[listener - net->watches];
    if (kind == LISTEN_TCP)
        tunnels_accept(&net->tunnels, listener->watch.fd);
    else if (kind == LISTEN_DNS)
        pass_query(net, listener->watch.fd);
    else
        pass_refusal(net, kind, listener->watch.fd);
}

int guest_net_begin(struct guest_net *net, struct loop *loop, struct link *host, struct briefing *briefing) {
    struct network_policy policy = {.dialled = {briefing->dialled.items, briefing->dialled.count},
                                    .host_ports = {briefing->host_ports.items, briefing->host_ports.count}};
    TRY(listen_sockets_open_allowed(&net->listening, &policy));
    net->tunnels = (struct tunnels){loop, host, .next_id = 1};
    for (size_t i = 0; i < net->listening.fds.count; i++) {
        struct guest_listen_socket *listener = &net->watches[i];
        *listener = (struct guest_listen_socket){
            {net->listening.fds.items[i], POLLIN, .ready = serve_listen_socket, .owner = listener}, net};
        loop_add(loop, &listener->watch);
    }
    return briefing->shares_loopback ? port_mirror_open(&net->mirror, &net->tunnels, &net->listening.fds) : 0;
}

bool guest_net_is_idle(const struct guest_net *net) {
    return listen_sockets_are_idle(&net->listening) && port_mirror_is_idle(&net->mirror);
}
