#include "guest/guest.h"

#include <linux/fuse.h>
#include <linux/random.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "guest/cell.h"
#include "guest/local_replies.h"
#include "guest/net.h"
#include "jail/jail.h"
#include "limits/cgroup.h"

#define MAX_DESCRIPTORS 8192
/* FUSE requests that the host has yet to answer. It bounds what files take of the stream, in both directions.
 */
#define FUSE_WINDOW 16
/* Other commands may keep the files busy for ever. The kernel's queue is first in, first out, and it lets far
 * fewer pages than this be under write-back at once. */
#define ENOUGH_REPLIES 16384
/* For connections that make no progress. */
#define DELIVERY (2 * SECOND)

/* The host acts on a command's exit at once. So each FRAME_EXIT is held back until all that the command has
 * written, to files or to the network, has arrived. */
struct held_exit {
    uint32_t id;
    struct buffer payload;
    uint64_t replies; /* from the file server, until it came */
    int64_t deadline;
};

/* This process must never touch the FUSE mount itself, or wait for one that does. */
struct guest {
    struct loop loop;
    struct link *host, *init; /* the second is there once the host has sent its briefing */
    struct guest_cell cell;
    struct guest_net net;
    struct local_replies local;
    struct watch fuse, memory_events, pids_events, patience, forgetting;
    pid_t forgetter;
    uint64_t unanswered[FUSE_WINDOW], replies;
    size_t unanswered_count;
    uint64_t hits[RESOURCE_PIDS + 1]; /* of each limit, as last told */
    struct {
        struct held_exit *items;
        size_t count;
    } exits;
    uint64_t delivered;  /* bytes of connections, when we last looked */
    uint32_t last_id;    /* the exec that has START_LAST */
    bool last_has_ended; /* so no process is left */
    bool has_failed;     /* and the host has been told */
    int fuse_failure;
    struct error error;
};

static void pass_request(void *owner) {
    static union {
        struct fuse_in_header header;
        char bytes[FILES_MAX_MESSAGE];
    } request;
    struct guest *guest = owner;
    int size = sys(read(guest->fuse.fd, &request, sizeof request));
    if (size < 0) {
        guest->fuse_failure = size == -EAGAIN || size == -EINTR || size == -ENOENT ? 0 : size;
        return;
    }
    if (reply_locally(&guest->local, guest->fuse.fd, &request.header))
        return;
    /* These have no reply, or one that waits for another process. */
    uint32_t opcode = request.header.opcode;
    if (opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT &&
        opcode != FUSE_SETLKW)
        guest->unanswered[guest->unanswered_count++] = request.header.unique;
    guest->fuse.events = guest->unanswered_count < FUSE_WINDOW ? POLLIN : 0;
    link_send_bytes(guest->host, (enum frame_type)GUEST_FILES, 0, request.bytes, size);
}

static int pass_reply(struct guest *guest, const struct reader *message) {
    struct fuse_out_header header;
    if (message->left < sizeof header)
        return -EBADMSG;
    memcpy(&header, message->data, sizeof header);
    for (size_t i = 0; i < guest->unanswered_count; i++)
        if (guest->unanswered[i] == header.unique)
            guest->unanswered[i] = guest->unanswered[--guest->unanswered_count];
    guest->replies++;
    guest->fuse.events = guest->unanswered_count < FUSE_WINDOW ? POLLIN : 0;
    /* The kernel refuses a reply whose request is gone, and fails a request whose reply is malformed. */
    BEST_EFFORT(write(guest->fuse.fd, message->data, message->left));
    return 0;
}

static void check_limit(struct guest *guest, int events, enum resource resource) {
    char text[256] = "";
    if (pread(events, text, sizeof text - 1, 0) <= 0)
        return;
    /* An allocation may fail with nobody killed, and the whole guest may run out before the cgroup does. */
    uint64_t hits = resource == RESOURCE_MEMORY ? text_field(text, "oom ") + text_field(text, "oom_kill ")
                                                : text_field(text, "max ");
    if (hits > guest->hits[resource])
        link_send_u8(guest->host, FRAME_EXCEEDED, 0, resource);
    guest->hits[resource] = hits;
}

/* The kernel's own notice may come late, so this also goes before whatever a limit may have caused. */
static void check_limits(void *owner) {
    struct guest *guest = owner;
    check_limit(guest, guest->cell.memory_events, RESOURCE_MEMORY);
    check_limit(guest, guest->cell.pids_events, RESOURCE_PIDS);
}

/* Init's sync() has returned when FUSE has queued its writes, not when they are done. */
static bool has_arrived(struct guest *guest, struct held_exit *held) {
    const struct tunnels *tunnels = &guest->net.tunnels;
    bool files_are_idle =
        !guest->unanswered_count && poll(&(struct pollfd){guest->fuse.fd, POLLIN}, 1, 0) == 0;
    if (!files_are_idle && (guest->last_has_ended || guest->replies - held->replies <= ENOUGH_REPLIES))
        return false;
    /* While other processes live, their connections go on. */
    bool is_sending = guest->last_has_ended && tunnels_sending(tunnels);
    if (is_sending && tunnels->delivered != guest->delivered)
        held->deadline = clock_now() + DELIVERY;
    guest->delivered = tunnels->delivered;
    guest->patience.deadline = held->deadline;
    return clock_now() >= held->deadline || (!is_sending && guest_net_is_idle(&guest->net));
}

static void release_exits(void *owner) {
    struct guest *guest = owner;
    struct held_exit *first = guest->exits.items;
    while (guest->exits.count && has_arrived(guest, first)) {
        check_limits(guest);
        link_send(guest->host, FRAME_EXIT, first->id, &first->payload, NULL);
        buffer_free(&first->payload);
        memmove(first, first + 1, --guest->exits.count * sizeof *first);
    }
}

static int hold_exit(struct guest *guest, const struct frame *frame) {
    struct held_exit *held = LIST_ADD(&guest->exits);
    *held = (struct held_exit){frame->id, .replies = guest->replies, .deadline = clock_now() + DELIVERY};
    buffer_add(&held->payload, frame->payload.data, frame->payload.left);
    /* Init passes us descriptors, and so cannot end the channels that they become. */
    if (frame->id == guest->last_id)
        guest->last_has_ended = true;
    else
        link_end_outputs(guest->host, frame->id);
    return buffer_status(&held->payload);
}

static int from_init(void *owner, struct frame *frame) {
    struct guest *guest = owner;
    if (frame->type == FRAME_EXIT)
        return hold_exit(guest, frame);
    if (frame->type == FRAME_FAILED)
        check_limits(guest);
    guest->has_failed |= frame->type == FRAME_FAILED && !frame->id;
    return link_forward(guest->host, frame);
}

/* Every run from one saved state has the same generator, until this. */
static int reseed(const char seed[GUEST_SEED_SIZE]) {
    struct {
        int bits, size;
        char bytes[GUEST_SEED_SIZE];
    } entropy = {8 * GUEST_SEED_SIZE, GUEST_SEED_SIZE};
    memcpy(entropy.bytes, seed, sizeof entropy.bytes);
    AUTO_CLOSE int random = open_at(AT_FDCWD, "/dev/urandom", O_WRONLY);
    TRY(random);
    return sys(ioctl(random, RNDADDENTROPY, &entropy)) ?: sys(ioctl(random, RNDRESEEDCRNG));
}

static void watch(struct guest *guest, struct watch *slot, int fd, short events, void (*ready)(void *)) {
    *slot = (struct watch){fd, events, .ready = ready, .owner = guest};
    loop_add(&guest->loop, slot);
}

static void has_forgotten(void *owner) {
    struct guest *guest = owner;
    fd_close(&guest->forgetting.fd);
    guest->forgetting.events = 0;
    if (process_wait(guest->forgetter) == 0)
        link_send(guest->init, FRAME_REFRESH, 0, NULL, NULL);
    else
        link_send_failure(guest->host, 0, "the guest cannot drop its cache of the host's files");
}

/* Reconfiguring the FUSE mount drops every name and file that is not in use. It may wait for requests that
 * only we can pass on, so a child does it. */
static int forget_files(struct guest *guest) {
    int ends[2];
    if (guest->forgetting.events)
        return 0;
    TRY(sys(pipe2(ends, O_CLOEXEC)));
    guest->forgetter = sys(fork());
    if (guest->forgetter == 0)
        _exit(fsconfig(guest->cell.context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0);
    close(ends[1]);
    guest->forgetting.fd = ends[0];
    guest->forgetting.events = POLLIN;
    return MIN(guest->forgetter, 0);
}

static int begin(struct guest *guest, const struct reader *payload, struct error *error) {
    struct briefing briefing;
    if (payload->left != sizeof briefing)
        return fail(error, -EBADMSG, "cannot read the host's briefing");
    memcpy(&briefing, payload->data, sizeof briefing);
    struct timespec now = to_timespec(briefing.time);
    CHECK(sys(clock_settime(CLOCK_REALTIME, &now)), error, "cannot set the clock");
    CHECK(reseed(briefing.seed), error, "cannot reseed the random generator");
    explicit_bzero(briefing.seed, sizeof briefing.seed);
    CHECK(sys(sethostname(briefing.host_name, strlen(briefing.host_name))), error,
          "cannot set the host name");
    CHECK(guest_net_begin(&guest->net, &guest->loop, guest->host, &briefing), error,
          "cannot set up the network");
    watch(guest, &guest->memory_events, guest->cell.memory_events, POLLPRI, check_limits);
    watch(guest, &guest->pids_events, guest->cell.pids_events, POLLPRI, check_limits);
    watch(guest, &guest->fuse, guest->cell.fuse, POLLIN, pass_request);
    watch(guest, &guest->patience, -1, 0, release_exits);
    watch(guest, &guest->forgetting, -1, 0, has_forgotten);
    TRY(guest_cell_enter(&guest->cell, &briefing, error));
    struct link_options options = {guest->cell.socket, guest->cell.socket, .passes_fds = true,
                                   .handle = from_init, guest};
    CHECK(link_new(&guest->loop, &options, &guest->init), error, "cannot talk to init");
    return 0;
}

/* The host stamps the files, and `make` complains of one from the future. A time that has travelled is only a
 * lower bound, so it never sets the clock back. */
static void catch_up(struct reader payload) {
    int64_t host = (int64_t)read_u64(&payload);
    struct timespec time = to_timespec(host);
    if (host > clock_read(CLOCK_REALTIME))
        clock_settime(CLOCK_REALTIME, &time);
}

static int note_start(struct guest *guest, struct frame frame) {
    AUTO(start_free) struct start start = {0};
    TRY(start_decode(&frame.payload, &start));
    if (start.flags & START_LAST)
        guest->last_id = frame.id;
    return 0;
}

static int from_host(void *owner, struct frame *frame) {
    struct guest *guest = owner;
    enum guest_frame type = (enum guest_frame)frame->type;
    if (!guest->init)
        return type == GUEST_BRIEFING ? begin(guest, &frame->payload, &guest->error) : -EBADMSG;
    if (type == GUEST_FILES)
        return pass_reply(guest, &frame->payload);
    if (type == GUEST_LOOKUP)
        return guest_net_answer(&guest->net, &frame->payload);
    if (type == GUEST_LISTENERS)
        return port_mirror_handle(&guest->net.mirror, frame->payload);
    if (tunnel_takes(frame))
        return tunnels_handle(&guest->net.tunnels, frame);
    if (frame->type == FRAME_REFRESH)
        return forget_files(guest);
    if (type == GUEST_PING)
        catch_up(frame->payload);
    if (frame->type == FRAME_START)
        TRY(note_start(guest, *frame));
    return link_forward(type == GUEST_PING ? guest->host : guest->init, frame);
}

/* Init leaves after its last command, or after it has said why. The guest stays, since output may be on its
 * way, until the host ends it. */
static void check_init(struct guest *guest) {
    if (!guest->init || !link_status(guest->init) || guest->last_has_ended || guest->has_failed)
        return;
    guest->has_failed = true;
    check_limits(guest);
    link_send_failure(guest->host, 0, "the sandbox's init was killed");
}

/* All this is part of the saved state, and so costs a run nothing. */
static int prepare(struct guest *guest, struct error *error) {
    TRY(guest_boot(error));
    TRY(guest_cell_prepare(&guest->cell, error));
    CHECK(raise_loopback() ?: listen_sockets_open_common(&guest->net.listening) ?: listen_sockets_filter(&guest->net.listening), error,
          "cannot set up the network");
    CHECK(sys(setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_DESCRIPTORS, MAX_DESCRIPTORS})), error,
          "cannot raise the limit on descriptors");
    /* Every command waits for this process, so however many of them are busy, it comes first. */
    setpriority(PRIO_PROCESS, 0, -10);
    signal(SIGPIPE, SIG_IGN);
    return 0;
}

static int serve(struct guest *guest, const char *transport, struct error *error) {
    TRY(prepare(guest, error));
    int stream = guest_meet_host(transport, error);
    TRY(stream);
    struct link_options options = {stream, stream, .is_init = true, .handle = from_host, guest};
    int result = link_new(&guest->loop, &options, &guest->host);
    while (!result) {
        release_exits(guest);
        check_init(guest);
        result = link_status(guest->host) ?: guest->fuse_failure ?: loop_step(&guest->loop);
    }
    return *error->text ? result : fail(error, result, "cannot serve the host any longer");
}

void guest_main(const char *transport) {
    static struct guest guest;
    serve(&guest, transport, &guest.error);
    guest_complain(&guest.error);
    /* Only a reboot ends every monitor. */
    reboot(RB_AUTOBOOT);
    _exit(EXIT_FAILURE);
}
