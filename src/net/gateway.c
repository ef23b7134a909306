#include "net/gateway.h"

#include "base/fd.h"
#include "net/connections.h"
#include "net/dns.h"
#include "net/listen_sockets.h"

#define MAX_LOOKUPS 256
#define MAX_PACKET 1500
#define BATCH 64
/* More batches than a listening socket's queue holds, so a steady flood cannot keep NET_SYNCED back for ever.
 */
#define MAX_SYNC_STEPS 256

struct socket_watch {
    struct watch watch;
    struct gateway *gateway;
    enum listen_kind kind;
};

struct lookup {
    struct dns_query query;
    struct sockaddr_in client;
    bool is_new;
};

struct gateway {
    struct loop loop;
    struct link *link;
    struct connections *connections;
    struct {
        struct socket_watch items[SOCKET_MAX_FDS];
        size_t count;
    } listening;
    /* A ring: the supervisor answers them in order. */
    struct lookup lookups[MAX_LOOKUPS];
    uint32_t asked, answered;
    struct watch grace;
    bool finishing;
    uint32_t sync, sync_steps; /* the id of the last NET_SYNC, and 0 steps once that is answered */
};

static void answer(const struct gateway *gateway, const struct lookup *lookup, enum dns_code code,
                   const struct address *address) {
    AUTO(buffer_free) struct buffer packet = {0};
    dns_answer(&lookup->query, code, address, &packet);
    sendto(gateway->listening.items[0].watch.fd, packet.data, packet.size, 0, &lookup->client,
           sizeof lookup->client);
}

/* A resolver asks for a name's IPv4 and IPv6 addresses one after the other, which is one lookup. */
static bool is_new_lookup(const struct gateway *gateway, const struct dns_query *query) {
    const struct lookup *before = &gateway->lookups[(gateway->asked - 1) % MAX_LOOKUPS];
    return !before->is_new || query->type == before->query.type ||
           !streq(query->name.text, before->query.name.text);
}

static bool take_query(struct gateway *gateway, int fd) {
    AUTO(buffer_free) struct buffer question = {0};
    char packet[MAX_PACKET];
    struct lookup lookup;
    if (gateway->asked - gateway->answered == MAX_LOOKUPS)
        return false;
    ssize_t size = recvfrom(fd, packet, sizeof packet, 0, &lookup.client, &(socklen_t){sizeof lookup.client});
    int parsed = size < 0 ? -EBADMSG : dns_parse(packet, size, &lookup.query);
    if (parsed == -EBADMSG)
        return size >= 0;
    if (parsed < 0) {
        answer(gateway, &lookup, DNS_MALFORMED, NULL);
        return true;
    }
    buffer_put_string(&question, lookup.query.name.text);
    buffer_put_u8(&question, lookup.is_new = is_new_lookup(gateway, &lookup.query));
    put_endpoint(&question, endpoint_of((struct sockaddr *)&lookup.client));
    gateway->lookups[gateway->asked % MAX_LOOKUPS] = lookup;
    return net_send(gateway->link, NET_ASK_NAME, gateway->asked++, &question) == 0;
}

static bool take_refusal(struct gateway *gateway, const struct socket_watch *listener) {
    AUTO(buffer_free) struct buffer attempt = {0};
    char packet[MAX_PACKET];
    union socket_address sender = {0};
    struct endpoint destination;
    ssize_t size =
        recvfrom(listener->watch.fd, packet, sizeof packet, 0, &sender.any, &(socklen_t){sizeof sender});
    if (size < 0 || !listen_socket_parse_refusal(listener->kind, packet, size,
                                                 endpoint_of(&sender.any).address, &destination))
        return size >= 0;
    buffer_put_u8(&attempt, listener->kind >= LISTEN_ICMP_V4 ? ATTEMPT_UDP : ATTEMPT_TCP);
    put_endpoint(&attempt, destination);
    return net_send(gateway->link, NET_ATTEMPT, 0, &attempt) == 0;
}

static void serve_listen_socket(void *owner) {
    struct socket_watch *listener = owner;
    struct gateway *gateway = listener->gateway;
    if (listener->kind == LISTEN_TCP) {
        connections_accept(gateway->connections, listener->watch.fd);
        return;
    }
    for (int i = 0; i < BATCH; i++)
        if (!(listener->kind == LISTEN_DNS ? take_query(gateway, listener->watch.fd)
                                           : take_refusal(gateway, listener)))
            return;
}

static int take_listen_socket(struct gateway *gateway, struct frame *frame) {
    if (frame->streams.count != 1 || gateway->listening.count == COUNT(gateway->listening.items))
        return -EBADMSG;
    struct socket_watch *listener = &gateway->listening.items[gateway->listening.count++];
    *listener = (struct socket_watch){
        {fd_take(&frame->streams.fds[0]), .ready = serve_listen_socket, .owner = listener},
        gateway,
        frame->id};
    return loop_add(&gateway->loop, &listener->watch);
}

static int take_address(struct gateway *gateway, struct frame *frame) {
    bool exists = frame->payload.left;
    struct endpoint found = read_endpoint(&frame->payload);
    if (frame->id != gateway->answered++)
        return -EBADMSG;
    /* Resolvers and package managers try again after any other failure, for many seconds. */
    answer(gateway, &gateway->lookups[frame->id % MAX_LOOKUPS], exists ? DNS_OK : DNS_NO_SUCH_NAME,
           exists ? &found.address : NULL);
    return 0;
}

static int handle(void *owner, struct frame *frame) {
    struct gateway *gateway = owner;
    switch ((enum net_message)frame->type) {
    case NET_LISTEN_SOCKET:
        return take_listen_socket(gateway, frame);
    case NET_ADDRESS:
        return take_address(gateway, frame);
    case NET_SYNC:
        gateway->sync = frame->id;
        gateway->sync_steps = gateway->sync_steps ?: MAX_SYNC_STEPS;
        return 0;
    case NET_FINISH:
        gateway->finishing = true;
        gateway->grace.deadline = clock_now() + read_u32(&frame->payload) * MILLISECOND;
        return 0;
    default:
        return gateway->connections ? connections_handle(gateway->connections, frame) : 0;
    }
}

static void do_nothing(void *owner) {
}

/* While the supervisor is behind, what the sandbox sends waits in the kernel's bounded queues. */
static int step(struct gateway *gateway) {
    bool is_keeping_up = gateway->connections && link_flushed(gateway->link);
    FOR_EACH(listener, &gateway->listening) {
        bool is_full = listener->kind == LISTEN_DNS && gateway->asked - gateway->answered == MAX_LOOKUPS;
        listener->watch.events = is_keeping_up && !is_full ? POLLIN : 0;
    }
    return loop_step(&gateway->loop) ?: link_status(gateway->link);
}

static bool has_input(const struct gateway *gateway) {
    FOR_EACH(listener, &gateway->listening)
        if (poll(&(struct pollfd){listener->watch.fd, POLLIN}, 1, 0) > 0)
            return true;
    return false;
}

static bool has_work(const struct gateway *gateway) {
    return has_input(gateway) || connections_are_sending(gateway->connections);
}

static int answer_sync(struct gateway *gateway) {
    if (!gateway->sync_steps || (--gateway->sync_steps && has_input(gateway)))
        return 0;
    gateway->sync_steps = 0;
    return net_send(gateway->link, NET_SYNCED, gateway->sync, NULL);
}

static struct gateway the_gateway;

int gateway_prepare(struct helper_job *job, struct error *error) {
    struct gateway *gateway = &the_gateway;
    int fd = fds_shift(&job->fds);
    struct link_options options = {fd, fd, .passes_fds = true, .handle = handle, .owner = gateway};
    gateway->grace.ready = do_nothing;
    TRY(fd);
    TRY(link_new(&gateway->loop, &options, &gateway->link) ?: loop_add(&gateway->loop, &gateway->grace));
    return connections_new(&gateway->loop, gateway->link, &gateway->connections);
}

int gateway_main(struct helper_job *job, struct error *error) {
    struct gateway *gateway = &the_gateway;
    while (!gateway->finishing || (gateway->grace.deadline && has_work(gateway)))
        TRY(step(gateway) ?: answer_sync(gateway));
    connections_free(TAKE(gateway->connections));
    TRY(net_send(gateway->link, NET_FINISHED, 0, NULL));
    while (!link_flushed(gateway->link))
        TRY(step(gateway));
    return 0;
}

int gateway_start(struct helper *gateway, int link) {
    struct error ignored;
    return helper_start(gateway, &(struct helper_request){"gateway", NULL, &link, 1, .own_session = true},
                        &ignored);
}
