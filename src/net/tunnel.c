#include "net/tunnel.h"

#include "base/fd.h"
#include "net/messages.h"
#include "net/sockets.h"

#define CHUNK (32 * KIB)
#define BATCH 64

struct tunnel {
    struct tunnels *set;
    struct tunnel *next;
    uint32_t id;
    struct watch watch;
    size_t credit;         /* what we may still send */
    struct buffer pending; /* what is still to be written */
    bool read_all;         /* our socket has ended */
    bool got_end, got_reset;
    bool wrote_all;
    bool write_failed; /* what the socket has sent is still worth reading */
};

static void tell(const struct tunnels *set, enum tunnel_frame type, uint32_t id,
                 const struct buffer *payload) {
    link_send(set->link, (enum frame_type)type, id, payload, NULL);
}

static void destroy(struct tunnel *tunnel, bool is_clean) {
    struct tunnel **place = &tunnel->set->first;
    while (*place != tunnel)
        place = &(*place)->next;
    *place = tunnel->next;
    tunnel->set->count--;
    loop_remove(tunnel->set->loop, &tunnel->watch);
    (is_clean ? fd_close : socket_reset)(&tunnel->watch.fd);
    buffer_free(&tunnel->pending);
    free(tunnel);
}

/* An error is delivered only after the data that came before it, as read() does on a socket. */
static void settle(struct tunnel *tunnel) {
    bool has_sent_all = tunnel->read_all && tunnel->credit == TUNNEL_WINDOW;
    if (tunnel->got_reset && !tunnel->pending.size) {
        destroy(tunnel, false);
    } else if (has_sent_all && tunnel->write_failed) {
        tell(tunnel->set, TUNNEL_RESET, tunnel->id, NULL);
        destroy(tunnel, false);
    } else if (has_sent_all && tunnel->wrote_all) {
        destroy(tunnel, true);
    } else {
        bool reads = tunnel->credit && !tunnel->read_all && !tunnel->got_reset;
        bool writes = tunnel->pending.size || (tunnel->got_end && !tunnel->wrote_all);
        tunnel->watch.events = (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0));
    }
}

static void write_some(struct tunnel *tunnel) {
    struct buffer *pending = &tunnel->pending;
    int size = pending->size ? sys(send(tunnel->watch.fd, pending->data, pending->size, MSG_NOSIGNAL)) : 0;
    if (size == -EAGAIN)
        return;
    if (size < 0) {
        tunnel->write_failed = true;
        size = (int)pending->size;
    }
    if (size) {
        buffer_drop_front(pending, size);
        link_send_u32(tunnel->set->link, (enum frame_type)TUNNEL_CREDIT, tunnel->id, size);
    }
    if (tunnel->got_end && !pending->size) {
        shutdown(tunnel->watch.fd, SHUT_WR);
        tunnel->wrote_all = true;
    }
}

static void read_some(struct tunnel *tunnel) {
    char chunk[CHUNK];
    int size = sys(read(tunnel->watch.fd, chunk, MIN(sizeof chunk, tunnel->credit)));
    if (size == -EAGAIN)
        return;
    if (size > 0) {
        tell(tunnel->set, TUNNEL_DATA, tunnel->id, &(struct buffer){.data = chunk, .size = size});
        tunnel->credit -= size;
        return;
    }
    tunnel->read_all = true;
    tunnel->write_failed |= size < 0;
    if (!tunnel->write_failed)
        tell(tunnel->set, TUNNEL_END, tunnel->id, NULL);
}

static void ready(void *owner) {
    struct tunnel *tunnel = owner;
    if (tunnel->watch.events & POLLOUT && tunnel->watch.revents & ~POLLIN)
        write_some(tunnel);
    if (tunnel->watch.events & POLLIN && tunnel->watch.revents & ~POLLOUT)
        read_some(tunnel);
    settle(tunnel);
}

/* Takes `*socket` over if it succeeds. */
static int add(struct tunnels *set, uint32_t id, int *socket) {
    TRY(*socket);
    if (set->count == TUNNEL_MAX)
        return -ENOBUFS;
    struct tunnel *tunnel = xcalloc(1, sizeof *tunnel);
    *tunnel = (struct tunnel){set,
                              set->first,
                              id,
                              {fd_take(socket), POLLIN, .ready = ready, .owner = tunnel},
                              .credit = TUNNEL_WINDOW};
    loop_add(set->loop, &tunnel->watch);
    set->first = tunnel;
    set->count++;
    return 0;
}

void tunnels_accept(struct tunnels *set, int listener) {
    for (int i = 0; i < BATCH; i++) {
        AUTO(buffer_free) struct buffer payload = {0};
        struct endpoint dialled;
        AUTO(socket_reset) int fd = socket_accept(listener, &dialled, NULL);
        if (fd < 0)
            return;
        put_endpoint(&payload, dialled);
        if (add(set, set->next_id, &fd) == 0)
            tell(set, TUNNEL_OPEN, set->next_id, &payload);
        set->next_id += 2;
    }
}

static int take_open(struct tunnels *set, struct frame *frame) {
    struct endpoint endpoint = read_endpoint(&frame->payload);
    TRY(reader_finish(&frame->payload));
    if (frame->id % 2 == set->next_id % 2)
        return -EBADMSG;
    AUTO(socket_reset) int socket = socket_connect(endpoint);
    if (add(set, frame->id, &socket) < 0)
        tell(set, TUNNEL_RESET, frame->id, NULL);
    return 0;
}

static int take(struct tunnel *tunnel, enum tunnel_frame type, struct reader *payload) {
    if (type == TUNNEL_DATA) {
        if (tunnel->got_end || !payload->left || payload->left > TUNNEL_WINDOW - tunnel->pending.size)
            return -EBADMSG;
        buffer_add(&tunnel->pending, payload->data, payload->left);
        return buffer_status(&tunnel->pending);
    }
    uint32_t credit = type == TUNNEL_CREDIT ? read_u32(payload) : 0;
    if (type == TUNNEL_OPEN || credit > TUNNEL_WINDOW - tunnel->credit)
        return -EBADMSG;
    tunnel->credit += credit;
    tunnel->set->delivered += credit;
    tunnel->got_end |= type == TUNNEL_END;
    tunnel->got_reset |= type == TUNNEL_RESET;
    return reader_finish(payload);
}

int tunnels_handle(struct tunnels *set, struct frame *frame) {
    enum tunnel_frame type = (enum tunnel_frame)frame->type;
    struct tunnel *tunnel = set->first;
    while (tunnel && tunnel->id != frame->id)
        tunnel = tunnel->next;
    if (!tunnel)
        return type == TUNNEL_OPEN ? take_open(set, frame) : 0; /* it crossed our reset */
    TRY(take(tunnel, type, &frame->payload));
    settle(tunnel);
    return 0;
}

bool tunnels_sending(const struct tunnels *set) {
    for (const struct tunnel *tunnel = set->first; tunnel; tunnel = tunnel->next)
        if (!tunnel->got_reset && (!tunnel->read_all || tunnel->credit != TUNNEL_WINDOW))
            return true;
    return false;
}

void tunnels_free(struct tunnels *set) {
    while (set->first)
        destroy(set->first, false);
}
