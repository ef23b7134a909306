#include "net/gateway.h"

#include "base/fd.h"
#include "net/connections.h"
#include "net/dns.h"
#include "net/listen_sockets.h"

/* At once. More wait. */
#define MAX_LOOKUPS 256
#define MAX_PACKET 1500
#define BATCH 64
/* More batches than a listening socket's queue holds, so a steady flood cannot keep NET_SYNCED back for ever.
 */
#define MAX_SYNC_STEPS 256

struct socket_watch {
    struct watch watch;
    enum listen_kind kind;
};

struct lookup {
    struct dns_query query;
    struct sockaddr_in client;
    bool is_new, is_open;
};

static struct {
    struct loop loop;
    struct link *link;
    struct {
        struct socket_watch items[SOCKET_MAX_FDS];
        size_t count;
    } listening;
    /* A ring. `answered` is the oldest that is still open. */
    struct lookup lookups[MAX_LOOKUPS];
    uint32_t asked, answered;
    struct watch grace;
    bool finishing, finished;
    uint32_t sync, sync_steps; /* the id of the last NET_SYNC, and 0 steps once that is answered */
} gateway;

static void answer(const struct lookup *lookup, enum dns_code code, const struct address *address) {
    AUTO(buffer_free) struct buffer packet = {0};
    dns_answer(&lookup->query, code, address, &packet);
    sendto(gateway.listening.items[0].watch.fd, packet.data, packet.size, 0, &lookup->client,
           sizeof lookup->client);
}

/* A resolver asks for a name's IPv4 and IPv6 addresses one after the other, which is one lookup. */
static bool is_new_lookup(const struct dns_query *query) {
    const struct lookup *before = &gateway.lookups[(gateway.asked - 1) % MAX_LOOKUPS];
    return !before->is_new || query->type == before->query.type ||
           !streq(query->name.text, before->query.name.text);
}

static bool take_query(int fd) {
    char packet[MAX_PACKET];
    struct lookup lookup;
    if (gateway.asked - gateway.answered == MAX_LOOKUPS)
        return false;
    ssize_t size = recvfrom(fd, packet, sizeof packet, 0, &lookup.client, &(socklen_t){sizeof lookup.client});
    int parsed = size < 0 ? -EBADMSG : dns_parse(packet, size, &lookup.query);
    if (parsed == -EBADMSG)
        return size >= 0;
    if (parsed < 0) {
        answer(&lookup, DNS_MALFORMED, NULL);
        return true;
    }
    lookup.is_new = is_new_lookup(&lookup.query);
    lookup.is_open = true;
    struct net_request question = {.client = endpoint_of((struct sockaddr *)&lookup.client),
                                   .detail = lookup.is_new,
                                   .name = lookup.query.name};
    gateway.lookups[gateway.asked % MAX_LOOKUPS] = lookup;
    return net_ask(gateway.link, NET_ASK_NAME, gateway.asked++, &question) == 0;
}

static bool take_refusal(const struct socket_watch *listener) {
    struct net_request attempt = {.detail = listener->kind >= LISTEN_ICMP_V4 ? ATTEMPT_UDP : ATTEMPT_TCP};
    char packet[MAX_PACKET];
    union socket_address sender = {0};
    ssize_t size =
        recvfrom(listener->watch.fd, packet, sizeof packet, 0, &sender.any, &(socklen_t){sizeof sender});
    if (size < 0 || !listen_socket_parse_refusal(listener->kind, packet, size,
                                                 endpoint_of(&sender.any).address, &attempt.dialled))
        return size >= 0;
    return net_ask(gateway.link, NET_ATTEMPT, 0, &attempt) == 0;
}

/* The supervisor takes a port back with shutdown() on its own copy of the socket. */
static bool is_taken_back(struct socket_watch *listener) {
    struct pollfd polled = {listener->watch.fd};
    if (listener->kind == LISTEN_TCP && poll(&polled, 1, 0) > 0 && polled.revents & POLLHUP)
        fd_close(&listener->watch.fd);
    return listener->watch.fd < 0;
}

static void serve_listen_socket(void *owner) {
    struct socket_watch *listener = owner;
    if (listener->kind == LISTEN_TCP) {
        if (!(listener->watch.revents & POLLHUP) || !is_taken_back(listener))
            connections_accept(listener->watch.fd);
        return;
    }
    for (int i = 0; i < BATCH; i++)
        if (!(listener->kind == LISTEN_DNS ? take_query(listener->watch.fd) : take_refusal(listener)))
            return;
}

static int take_listen_socket(struct frame *frame) {
    struct socket_watch *listener = gateway.listening.items, *end = listener + gateway.listening.count;
    while (listener < end && !is_taken_back(listener))
        listener++;
    if (frame->streams.count != 1 || listener == gateway.listening.items + COUNT(gateway.listening.items))
        return -EBADMSG;
    gateway.listening.count += listener == end;
    loop_remove(&gateway.loop, &listener->watch);
    *listener = (struct socket_watch){
        {fd_take(&frame->streams.fds[0]), .ready = serve_listen_socket, .owner = listener}, frame->id};
    loop_add(&gateway.loop, &listener->watch);
    return 0;
}

static int take_address(struct frame *frame) {
    bool exists = frame->payload.left;
    struct endpoint found = read_endpoint(&frame->payload);
    struct lookup *lookup = &gateway.lookups[frame->id % MAX_LOOKUPS];
    if (!lookup->is_open)
        return -EBADMSG;
    lookup->is_open = false;
    while (gateway.answered != gateway.asked && !gateway.lookups[gateway.answered % MAX_LOOKUPS].is_open)
        gateway.answered++;
    /* Resolvers and package managers try again after any other failure, for many seconds. */
    answer(lookup, exists ? DNS_OK : DNS_NO_SUCH_NAME, exists ? &found.address : NULL);
    return 0;
}

static int handle(void *owner, struct frame *frame) {
    switch ((enum net_message)frame->type) {
    case NET_LISTEN_SOCKET:
        return take_listen_socket(frame);
    case NET_ADDRESS:
        return take_address(frame);
    case NET_SYNC:
        gateway.sync = frame->id;
        gateway.sync_steps = gateway.sync_steps ?: MAX_SYNC_STEPS;
        return 0;
    case NET_FINISH:
        gateway.finishing = true;
        gateway.grace.deadline = clock_now() + read_u32(&frame->payload) * MILLISECOND;
        return 0;
    default:
        return gateway.finished ? 0 : connections_handle(frame);
    }
}

static void do_nothing(void *owner) {
}

/* While the supervisor is behind, what the sandbox sends waits in the kernel's bounded queues. */
static int step(void) {
    bool is_keeping_up = !gateway.finished && link_flushed(gateway.link);
    FOR_EACH(listener, &gateway.listening) {
        bool is_full = listener->kind == LISTEN_DNS && gateway.asked - gateway.answered == MAX_LOOKUPS;
        listener->watch.events = is_keeping_up && !is_full ? POLLIN : 0;
    }
    TRY(loop_step(&gateway.loop));
    connections_ask();
    return link_status(gateway.link);
}

static bool has_input(void) {
    FOR_EACH(listener, &gateway.listening)
        if (poll(&(struct pollfd){listener->watch.fd, POLLIN}, 1, 0) > 0)
            return true;
    return false;
}

static int answer_sync(void) {
    if (!gateway.sync_steps || (--gateway.sync_steps && has_input()))
        return 0;
    gateway.sync_steps = 0;
    return net_send(gateway.link, NET_SYNCED, gateway.sync, NULL);
}

int gateway_prepare(struct helper_job *job, struct error *error) {
    int fd = fds_shift(&job->fds);
    struct link_options options = {fd, fd, .passes_fds = true, .handle = handle};
    gateway.grace.ready = do_nothing;
    TRY(fd);
    TRY(link_new(&gateway.loop, &options, &gateway.link));
    loop_add(&gateway.loop, &gateway.grace);
    connections_begin(&gateway.loop, gateway.link);
    return 0;
}

int gateway_main(struct helper_job *job, struct error *error) {
    while (!gateway.finishing || (gateway.grace.deadline && (has_input() || connections_are_sending())))
        TRY(step() ?: answer_sync());
    connections_end();
    gateway.finished = true;
    TRY(net_send(gateway.link, NET_FINISHED, 0, NULL));
    while (!link_flushed(gateway.link))
        TRY(step());
    return 0;
}

int gateway_start(struct helper *helper, int link) {
    struct error ignored;
    return helper_start(helper, &(struct helper_request){"gateway", NULL, &link, 1, .own_session = true},
                        &ignored);
}
