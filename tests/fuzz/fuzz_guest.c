/* Plays a guest that has been taken over: the input is its stream. The bytes go through the link, its
 * channels and tunnels, the services and the bridge, to the decoders that the supervisor uses. By the
 * linker's --wrap, no network socket is ever made. */
#include <signal.h>

#include "backend/microvm/services.h"
#include "base/fd.h"
#include "base/socket.h"
#include "fuzz.h"
#include "net/messages.h"

#define PIECE 4096
#define STEPS_PER_PIECE 2
#define INIT_CHANNELS 0x80000000U

static struct fds peers;

static int make_pair(int type) {
    int ends[2];
    TRY(sys(socketpair(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends)));
    require(fds_add(&peers, ends[1]) == 0);
    return ends[0];
}

int fake_socket(int family, int type, int protocol) __asm__("__wrap_socket");
int fake_connect(struct endpoint endpoint) __asm__("__wrap_socket_connect");
int fake_bound(int type, struct endpoint endpoint) __asm__("__wrap_socket_bound");
int fake_listen(struct endpoint endpoint) __asm__("__wrap_socket_listen");

int fake_socket(int family, int type, int protocol) {
    errno = EAFNOSUPPORT;
    return -1;
}

/* The port chooses what the other end does. */
int fake_connect(struct endpoint endpoint) {
    int fd = endpoint.port % 4 && peers.count < 64 ? make_pair(SOCK_STREAM) : -ECONNREFUSED;
    if (fd >= 0 && endpoint.port & 2)
        BEST_EFFORT(write(peers.items[peers.count - 1], "hello", 5));
    if (fd >= 0 && endpoint.port & 1)
        fd_close(&peers.items[peers.count - 1]);
    return fd;
}

int fake_bound(int type, struct endpoint endpoint) {
    return make_pair(SOCK_SEQPACKET);
}

int fake_listen(struct endpoint endpoint) {
    return endpoint.port % 4 && peers.count < 64 ? make_pair(SOCK_STREAM) : -EADDRINUSE;
}

static int from_guest(void *services, struct frame *frame) {
    return services_handle(services, frame);
}

static int send_back(void *link, struct frame *frame) {
    return link_forward(*(struct link **)link, frame);
}

static int as_supervisor(void *owner, struct frame *frame) {
    AUTO(refusal_free) struct refusal refusal = {0};
    struct ending ending;
    require(frame->type >= FRAME_READY && frame->type != FRAME_FILE_EVENT &&
            (int)frame->type < GUEST_BRIEFING);
    if (frame->type == FRAME_EXIT && ending_decode(&frame->payload, &ending) == 0)
        require(ending.signal < NSIG);
    if (frame->type == FRAME_REFUSED && refusal_decode(&frame->payload, &refusal) == 0)
        require(refusal.call && refusal.program);
    return 0;
}

static void do_nothing(void *owner) {
}

/* A frame with a sound header and often a sound payload, which mutations would seldom find. */
static void make_frame(struct buffer *out, struct reader *in) {
    static const uint8_t types[] = {FRAME_STARTED, FRAME_EXIT,   FRAME_REFUSED, FRAME_FILE_EVENT,
                                    FRAME_DATA,    FRAME_CREDIT, FRAME_CLOSE,   GUEST_FILES,
                                    GUEST_LOOKUP,  GUEST_KNOCK,  TUNNEL_OPEN,   TUNNEL_DATA,
                                    TUNNEL_CREDIT, TUNNEL_END,   TUNNEL_RESET,  GUEST_LISTENERS};
    AUTO(buffer_free) struct buffer payload = {0};
    uint8_t type = types[read_u8(in) % COUNT(types)], choice = read_u8(in), size = read_u8(in);
    if (type == GUEST_KNOCK)
        buffer_put_u8(&payload, choice & 1);
    if (type == GUEST_KNOCK || type == TUNNEL_OPEN || type == GUEST_LISTENERS)
        put_endpoint(&payload, (struct endpoint){.port = size});
    else if (type == FRAME_CREDIT || type == TUNNEL_CREDIT)
        buffer_put_u32(&payload, size);
    else if (type == GUEST_FILES)
        buffer_put_u32(&payload, size + sizeof(uint32_t));
    if ((type == GUEST_FILES || !payload.size) && size && size <= in->left)
        buffer_add(&payload, read_bytes(in, size), size);
    buffer_put_u32(out, payload.size);
    buffer_put_u8(out, type);
    buffer_put_u32(out, (type < GUEST_BRIEFING ? INIT_CHANNELS : 0) + choice % 8);
    buffer_put_u8(out, type == FRAME_STARTED ? FRAME_MAX_STREAMS : 0);
    buffer_put_u8(out, type == FRAME_STARTED);
    buffer_put_u32(out, INIT_CHANNELS + choice % 8);
    buffer_add(out, payload.data, payload.size);
}

static void feed(struct loop *loop, const struct link *link, int stream, struct reader in) {
    struct watch hurry = {.ready = do_nothing};
    loop_add(loop, &hurry);
    bool is_raw = read_u8(&in) & 1;
    while (in.left && !link_status(link)) {
        AUTO(buffer_free) struct buffer piece = {0};
        size_t size = MIN(in.left, PIECE);
        if (is_raw)
            buffer_add(&piece, read_bytes(&in, size), size);
        else
            make_frame(&piece, &in);
        require(write_all(stream, piece.data, piece.size) == 0);
        for (int i = 0; i < STEPS_PER_PIECE; i++) {
            hurry.deadline = 1;
            loop_step(loop);
        }
    }
    loop_remove(loop, &hurry);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(loop_free) struct loop loop = {0};
    struct services services;
    struct bridge bridge;
    struct link *supervisor;
    signal(SIGPIPE, SIG_IGN);
    int up = make_pair(SOCK_STREAM), theirs = fds_shift(&peers), stream = make_pair(SOCK_STREAM);
    /* The server's replies are the guest's own requests. */
    int server = make_pair(SOCK_STREAM), servers_end = fd_take(&peers.items[1]);
    struct link *mirror;
    require(link_new(&loop, &(struct link_options){servers_end, servers_end, .handle = send_back, &mirror},
                     &mirror) == 0);
    require(bridge_open(&bridge, &loop, up, (struct bridge_hooks){NULL, from_guest, &services}) == 0 &&
            bridge_connect(&bridge, stream) == 0 &&
            link_new(&loop, &(struct link_options){theirs, theirs, true, false, as_supervisor},
                     &supervisor) == 0 &&
            services_open(&services, &bridge, server, true) == 0);
    feed(&loop, bridge.init, peers.items[0], reader_of(data, size));
    port_mirror_close(&services.mirror);
    tunnels_free(&services.tunnels);
    fd_close(&services.dns.fd);
    link_free(services.files);
    link_free(mirror);
    link_free(supervisor);
    link_free(bridge.init);
    link_free(bridge.supervisor);
    fds_close(&peers);
    return 0;
}
