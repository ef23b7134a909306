/* Two links in one loop, joined by a wire that can cut their writes into crumbs; and one link facing bytes
 * that the test makes up. */
#include <signal.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/socket.h"
#include "peer.h"
#include "proto/channel.h"

#define FIRST_OF_INIT 0x80000000U

struct side {
    struct link *link;
    size_t frames;
    uint32_t last_id;
    struct buffer payloads; /* one after the other */
    struct fds fds;
    bool drops_streams;
};

/* Carries one direction, at most `crumb` bytes at a time. */
struct wire {
    struct watch from, to;
    size_t crumb, size;
    char data[PIPE_BUF];
};

struct rig {
    struct loop loop;
    struct side supervisor, init;
    struct wire wires[2];
    int raw; /* init's end, where the test plays init itself */
    size_t fds_before;
};

static int record(void *owner, struct frame *frame) {
    struct side *side = owner;
    side->frames++;
    side->last_id = frame->id;
    buffer_add(&side->payloads, frame->payload.data, frame->payload.left);
    for (size_t i = 0; i < frame->streams.count && !side->drops_streams; i++)
        TRY(fds_add(&side->fds, fd_take(&frame->streams.fds[i])));
    return 0;
}

static void wire_read(void *owner) {
    struct wire *wire = owner;
    wire->size = expect_ok(sys(read(wire->from.fd, wire->data, 1 + random_below(wire->crumb))));
    wire->from.events = 0;
    wire->to.events = wire->size ? POLLOUT : 0;
}

static void wire_write(void *owner) {
    struct wire *wire = owner;
    expect_ok(write_all(wire->to.fd, wire->data, wire->size));
    wire->from.events = POLLIN;
    wire->to.events = 0;
}

static void wire_open(struct wire *wire, struct loop *loop, size_t crumb, int *entrance, int *way_out) {
    int first[2], second[2];
    expect_ok(sys(pipe2(first, O_CLOEXEC)));
    expect_ok(sys(pipe2(second, O_CLOEXEC)));
    *wire = (struct wire){.from = {first[0], POLLIN, .ready = wire_read, .owner = wire},
                          .to = {second[1], .ready = wire_write, .owner = wire},
                          .crumb = crumb};
    loop_add(loop, &wire->from);
    loop_add(loop, &wire->to);
    *entrance = first[1];
    *way_out = second[0];
}

static void side_open(struct rig *rig, struct side *side, int in, int out, bool passes_fds) {
    struct link_options options = {in, out, passes_fds, side == &rig->init, record, side};
    expect_ok(link_new(&rig->loop, &options, &side->link));
}

static struct rig *rig_new(void) {
    struct rig *rig = calloc(1, sizeof *rig);
    expect(rig, "no memory");
    signal(SIGPIPE, SIG_IGN);
    rig->fds_before = count_open_fds();
    rig->raw = -1;
    return rig;
}

static struct rig *over_pipes(size_t crumb) {
    struct rig *rig = rig_new();
    int down[2], up[2];
    wire_open(&rig->wires[0], &rig->loop, crumb, &down[1], &down[0]);
    wire_open(&rig->wires[1], &rig->loop, crumb, &up[1], &up[0]);
    side_open(rig, &rig->supervisor, up[0], down[1], false);
    side_open(rig, &rig->init, down[0], up[1], false);
    return rig;
}

static struct rig *facing_raw_bytes(bool passes_fds) {
    struct rig *rig = rig_new();
    int ends[2];
    expect_ok(sys(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)));
    side_open(rig, &rig->supervisor, ends[0], ends[0], passes_fds);
    rig->raw = ends[1];
    return rig;
}

static struct rig *over_socket(void) {
    struct rig *rig = facing_raw_bytes(true);
    int fd = fd_take(&rig->raw);
    side_open(rig, &rig->init, fd, fd, true);
    return rig;
}

static void side_close(struct side *side) {
    link_free(TAKE(side->link));
    buffer_free(&side->payloads);
    fds_close(&side->fds);
}

static void rig_free(struct rig *rig) {
    side_close(&rig->supervisor);
    side_close(&rig->init);
    FOR_TABLE(wire, rig->wires) {
        if (wire->crumb) {
            close(wire->from.fd);
            close(wire->to.fd);
        }
    }
    fd_close(&rig->raw);
    loop_free(&rig->loop);
    assert_int_equal(count_open_fds(), rig->fds_before);
    free(rig);
}

/* Init offers a stream. Returns init's own end of it. */
static int offer(struct rig *rig, bool supervisor_writes) {
    int ends[2];
    expect_ok(sys(pipe2(ends, O_CLOEXEC)));
    struct streams streams = {{ends[supervisor_writes]}, 1, supervisor_writes};
    expect_ok(link_send(rig->init.link, FRAME_STARTED, 1, NULL, &streams));
    return ends[!supervisor_writes];
}

struct transfer {
    struct pump writer, reader;
};

static void transfer_start(struct transfer *transfer, struct rig *rig, bool supervisor_writes, size_t size) {
    AUTO(buffer_free) struct buffer data = {0};
    add_random(&data, size);
    int inner = offer(rig, supervisor_writes);
    UNTIL(&rig->loop, rig->supervisor.fds.count);
    int outer = fds_shift(&rig->supervisor.fds);
    pump_write(&transfer->writer, &rig->loop, supervisor_writes ? outer : inner, data.data, size);
    pump_read(&transfer->reader, &rig->loop, supervisor_writes ? inner : outer);
}

static void transfer_finish(struct transfer *transfer, struct rig *rig) {
    UNTIL(&rig->loop, transfer->reader.ended);
    assert_true(holds(&transfer->reader.data, transfer->writer.data.data, transfer->writer.data.size));
    pump_free(&transfer->reader);
    pump_free(&transfer->writer);
}

TEST(frames_survive_any_fragmentation) {
    static const size_t crumbs[] = {1, 2, 16, PIPE_BUF};
    FOR_TABLE(crumb, crumbs) {
        struct rig *rig = over_pipes(*crumb);
        AUTO(buffer_free) struct buffer all = {0};
        for (uint32_t id = 1; id <= 100; id++) {
            AUTO(buffer_free) struct buffer payload = {0};
            add_random(&payload, random_below(*crumb * 20));
            buffer_add(&all, payload.data, payload.size);
            expect_ok(link_send(rig->supervisor.link, FRAME_START, id, &payload, NULL));
        }
        UNTIL(&rig->loop, rig->init.frames == 100);
        assert_int_equal(rig->init.last_id, 100);
        assert_true(holds(&rig->init.payloads, all.data, all.size));
        rig_free(rig);
    }
}

TEST(the_largest_frame_passes_and_a_larger_one_is_refused) {
    struct rig *rig = over_socket();
    AUTO(buffer_free) struct buffer payload = {0};
    add_random(&payload, FRAME_MAX_PAYLOAD + 1);
    assert_int_equal(link_send(rig->supervisor.link, FRAME_START, 1, &payload, NULL), -E2BIG);
    buffer_truncate(&payload, FRAME_MAX_PAYLOAD);
    expect_ok(link_send(rig->supervisor.link, FRAME_START, 1, &payload, NULL));
    UNTIL(&rig->loop, rig->init.frames);
    assert_true(holds(&rig->init.payloads, payload.data, payload.size));
    rig_free(rig);
}

TEST(streams_keep_their_bytes_in_both_directions_at_once) {
    static const struct {
        size_t crumb, size;
    } rows[] = {{1, 0},  {1, 1}, {3, 2000}, {PIPE_BUF, CHANNEL_WINDOW}, {PIPE_BUF, 4 * CHANNEL_WINDOW + 1},
                {0, MIB}};
    FOR_TABLE(row, rows) {
        struct rig *rig = row->crumb ? over_pipes(row->crumb) : over_socket();
        struct transfer transfers[4];
        FOR_TABLE(transfer, transfers)
            transfer_start(transfer, rig, (transfer - transfers) % 2, row->size);
        FOR_TABLE(transfer, transfers)
            transfer_finish(transfer, rig);
        UNTIL(&rig->loop, link_flushed(rig->init.link) && link_flushed(rig->supervisor.link));
        rig_free(rig);
    }
}

TEST(a_stalled_stream_holds_up_only_its_own_writer) {
    struct rig *rig = over_pipes(PIPE_BUF);
    struct transfer stalled, other;
    transfer_start(&stalled, rig, false, 4 * MIB);
    stalled.reader.watch.events = 0;
    settle(&rig->loop);
    size_t pipes = 2 * (size_t)fcntl(stalled.reader.watch.fd, F_GETPIPE_SZ);
    assert_in_range(stalled.writer.written, CHANNEL_WINDOW, CHANNEL_WINDOW + pipes);

    transfer_start(&other, rig, false, MIB);
    transfer_finish(&other, rig);
    expect_ok(link_send_u32(rig->init.link, FRAME_READY, 77, 0));
    UNTIL(&rig->loop, rig->supervisor.last_id == 77);

    stalled.reader.watch.events = POLLIN;
    transfer_finish(&stalled, rig);
    rig_free(rig);
}

TEST(a_link_is_not_flushed_while_the_other_side_holds_its_bytes) {
    struct rig *rig = over_pipes(PIPE_BUF);
    struct transfer transfer;
    transfer_start(&transfer, rig, false, CHANNEL_WINDOW);
    expect_ok(sys(fcntl(transfer.reader.watch.fd, F_SETPIPE_SZ, PIPE_BUF)));
    transfer.reader.watch.events = 0;
    settle(&rig->loop);
    assert_true(transfer.writer.ended);
    assert_false(link_flushed(rig->init.link));

    transfer.reader.watch.events = POLLIN;
    UNTIL(&rig->loop, link_flushed(rig->init.link));
    link_free(TAKE(rig->supervisor.link));
    rig->wires[1].from.events = rig->wires[1].to.events = 0;
    transfer_finish(&transfer, rig);
    rig_free(rig);
}

TEST(a_reader_that_leaves_breaks_the_writers_pipe) {
    struct rig *rig = over_pipes(PIPE_BUF);
    struct transfer transfer;
    transfer_start(&transfer, rig, false, 4 * MIB);
    pump_free(&transfer.reader);
    UNTIL(&rig->loop, transfer.writer.ended);
    assert_int_equal(transfer.writer.error, -EPIPE);
    UNTIL(&rig->loop, link_flushed(rig->init.link));
    assert_int_equal(link_status(rig->init.link) | link_status(rig->supervisor.link), 0);
    pump_free(&transfer.writer);
    rig_free(rig);
}

TEST(finished_channels_make_room_for_new_ones) {
    struct rig *rig = over_pipes(PIPE_BUF);
    for (int i = 0; i < 2 * CHANNEL_MAX + 10; i++) {
        struct transfer transfer;
        transfer_start(&transfer, rig, i % 2, 10);
        transfer_finish(&transfer, rig);
    }
    rig_free(rig);
}

TEST(descriptors_queue_behind_a_full_socket_and_keep_their_order) {
    struct rig *rig = over_socket();
    AUTO(buffer_free) struct buffer plug = {0};
    const uint32_t count = SOCKET_MAX_FDS + 60;
    add_random(&plug, 4 * MIB);
    expect_ok(link_send(rig->init.link, FRAME_FAILED, 0, &plug, NULL));
    for (uint32_t i = 0; i < count; i++) {
        AUTO_CLOSE int fd = offer(rig, false);
        expect_ok(write_all(fd, &i, sizeof i));
    }
    UNTIL(&rig->loop, rig->supervisor.fds.count == count || link_status(rig->init.link));
    assert_int_equal(link_status(rig->init.link), 0);
    for (uint32_t i = 0, got = 0; i < count; i++) {
        assert_int_equal(read(rig->supervisor.fds.items[i], &got, sizeof got), sizeof got);
        assert_int_equal(got, i);
    }
    rig_free(rig);
}

TEST(last_words_arrive_although_writing_has_failed) {
    struct rig *rig = over_socket();
    expect_ok(link_send_u32(rig->init.link, FRAME_READY, 5, 0));
    link_free(TAKE(rig->init.link));
    expect_ok(link_send_u32(rig->supervisor.link, FRAME_SIGNAL, 1, SIGINT));
    UNTIL(&rig->loop, link_status(rig->supervisor.link));
    assert_int_equal(link_status(rig->supervisor.link), -EPIPE);
    assert_int_equal(rig->supervisor.last_id, 5);
    rig_free(rig);
}

struct raw_frame {
    uint32_t size, type, id, count, written, channel;
    uint32_t value; /* the start of the payload; the rest is zeroes */
};

static void raw_encode(struct buffer *out, const struct raw_frame *frame) {
    buffer_put_u32(out, frame->size);
    buffer_put_u8(out, frame->type);
    buffer_put_u32(out, frame->id);
    buffer_put_u8(out, frame->count);
    buffer_put_u8(out, frame->written);
    buffer_put_u32(out, frame->channel);
    for (uint32_t i = 0; i < frame->size && frame->size <= FRAME_MAX_PAYLOAD; i++)
        buffer_put_u8(out, i < 4 ? frame->value >> 8 * i : 0);
}

/* Returns the link's status once it has read all that it will. */
static int feed(struct rig *rig, const char *data, size_t size) {
    struct pump pump;
    pump_write(&pump, &rig->loop, fd_dup(rig->raw), data, size);
    settle(&rig->loop);
    pump_free(&pump);
    return link_status(rig->supervisor.link);
}

TEST(a_peer_that_breaks_a_rule_breaks_the_link) {
    enum {
        SOURCE = 0x80000000U,
        SINK
    };
    static const struct raw_frame opening = {0, FRAME_STARTED, 1, 2, 1, SOURCE};
    static const struct {
        const char *name;
        int status;
        struct raw_frame frames[2];
    } rows[] = {
        {"a full window", 0, {{CHANNEL_WINDOW, FRAME_DATA, SINK}, {0, FRAME_CLOSE, SINK}}},
        {"a channel that is gone", 0, {{1, FRAME_DATA, 9}, {4, FRAME_CREDIT, 9, .value = 1}}},
        {"more than the window", -EBADMSG, {{CHANNEL_WINDOW + 1, FRAME_DATA, SINK}}},
        {"two windows", -EBADMSG, {{CHANNEL_WINDOW, FRAME_DATA, SINK}, {CHANNEL_WINDOW, FRAME_DATA, SINK}}},
        {"empty data", -EBADMSG, {{0, FRAME_DATA, SINK}}},
        {"data for a source", -EBADMSG, {{1, FRAME_DATA, SOURCE}}},
        {"credit for a sink", -EBADMSG, {{4, FRAME_CREDIT, SINK, .value = 1}}},
        {"unearned credit", -EBADMSG, {{4, FRAME_CREDIT, SOURCE, .value = 1}}},
        {"credit that wraps", -EBADMSG, {{4, FRAME_CREDIT, SOURCE, .value = UINT32_MAX}}},
        {"short credit", -EBADMSG, {{3, FRAME_CREDIT, SOURCE, .value = 1}}},
        {"a close with a payload", -EBADMSG, {{1, FRAME_CLOSE, SINK}}},
        {"an oversized frame", -EBADMSG, {{FRAME_MAX_PAYLOAD + 1, FRAME_FAILED}}},
        {"the largest size", -EBADMSG, {{UINT32_MAX, FRAME_FAILED}}},
        {"four streams", -EBADMSG, {{0, FRAME_STARTED, 2, 4, 0, SINK + 1}}},
        {"a direction without a stream", -EBADMSG, {{0, FRAME_STARTED, 2, 1, 2, SINK + 1}}},
        {"streams on data", -EBADMSG, {{1, FRAME_DATA, SINK, 1, 0, SINK + 1}}},
        {"a channel in use", -EBADMSG, {{0, FRAME_STARTED, 2, 1, 0, SINK}}},
        {"a channel of the other half", -EBADMSG, {{0, FRAME_STARTED, 2, 1, 0, 1}}},
        {"channels that wrap", -EBADMSG, {{0, FRAME_STARTED, 2, 2, 0, UINT32_MAX}}},
    };
    FOR_TABLE(row, rows) {
        struct rig *rig = facing_raw_bytes(false);
        AUTO(buffer_free) struct buffer bytes = {0};
        raw_encode(&bytes, &opening);
        FOR_TABLE(frame, row->frames)
            if (frame->type)
                raw_encode(&bytes, frame);
        int status = feed(rig, bytes.data, bytes.size);
        expect(status == row->status, "%s: %s", row->name, strerror(-status));
        rig_free(rig);
    }
}

TEST(a_peer_cannot_open_channels_without_end) {
    struct rig *rig = facing_raw_bytes(false);
    rig->supervisor.drops_streams = true;
    AUTO(buffer_free) struct buffer bytes = {0};
    for (uint32_t i = 0; i <= CHANNEL_MAX; i++)
        raw_encode(&bytes, &(struct raw_frame){0, FRAME_STARTED, 1, 1, 0, FIRST_OF_INIT + i});
    /* The limit on descriptors may come first. */
    int status = feed(rig, bytes.data, bytes.size);
    assert_true(status == -EBADMSG || status == -EMFILE);
    assert_in_range(rig->supervisor.frames, CHANNEL_MAX / 2, CHANNEL_MAX);
    rig_free(rig);
}

TEST(descriptors_must_match_their_frames) {
    AUTO(buffer_free) struct buffer bytes = {0};
    struct rig *rig = facing_raw_bytes(true);
    raw_encode(&bytes, &(struct raw_frame){0, FRAME_STARTED, 1, 1});
    assert_int_equal(feed(rig, bytes.data, bytes.size), -EBADMSG);
    rig_free(rig);

    rig = facing_raw_bytes(true);
    int unasked[SOCKET_MAX_FDS] = {0};
    for (int i = 0; i < 2; i++)
        expect_ok(socket_send(rig->raw, "", 1, &(struct fds){unasked, COUNT(unasked)}));
    settle(&rig->loop);
    assert_int_equal(link_status(rig->supervisor.link), -EBADMSG);
    rig_free(rig);
}

TEST(a_frame_that_is_cut_off_is_never_handled) {
    AUTO(buffer_free) struct buffer bytes = {0};
    raw_encode(&bytes, &(struct raw_frame){4, FRAME_READY});
    for (size_t size = 0; size <= bytes.size; size++) {
        struct rig *rig = facing_raw_bytes(false);
        assert_int_equal(feed(rig, bytes.data, size), 0);
        fd_close(&rig->raw);
        settle(&rig->loop);
        assert_int_equal(link_status(rig->supervisor.link), -EPIPE);
        assert_int_equal(rig->supervisor.frames, size == bytes.size);
        rig_free(rig);
    }
}

TEST(damaged_conversations_leak_nothing) {
    static const struct raw_frame frames[] = {{1, FRAME_STARTED, 1, 3, 1, FIRST_OF_INIT},
                                              {9, FRAME_DATA, FIRST_OF_INIT + 1},
                                              {0, FRAME_CLOSE, FIRST_OF_INIT + 1},
                                              {2, FRAME_DATA, FIRST_OF_INIT + 2},
                                              {0, FRAME_CLOSE, FIRST_OF_INIT},
                                              {26, FRAME_EXIT, 1}};
    AUTO(buffer_free) struct buffer bytes = {0};
    size_t broken = 0;
    FOR_TABLE(frame, frames)
        raw_encode(&bytes, frame);
    for (int round = 0; round < 2000; round++) {
        struct rig *rig = facing_raw_bytes(false);
        AUTO_FREE char *damaged = damaged_copy(&bytes);
        rig->supervisor.drops_streams = round % 2;
        int status = feed(rig, damaged, bytes.size);
        expect(status == 0 || status == -EBADMSG, "round %d: %s", round, strerror(-status));
        broken += status != 0;
        rig_free(rig);
    }
    assert_in_range(broken, 1, 1999);
}

RUN(CASE(frames_survive_any_fragmentation), CASE(the_largest_frame_passes_and_a_larger_one_is_refused),
    CASE(streams_keep_their_bytes_in_both_directions_at_once),
    CASE(a_stalled_stream_holds_up_only_its_own_writer),
    CASE(a_link_is_not_flushed_while_the_other_side_holds_its_bytes),
    CASE(a_reader_that_leaves_breaks_the_writers_pipe), CASE(finished_channels_make_room_for_new_ones),
    CASE(descriptors_queue_behind_a_full_socket_and_keep_their_order),
    CASE(last_words_arrive_although_writing_has_failed), CASE(a_peer_that_breaks_a_rule_breaks_the_link),
    CASE(a_peer_cannot_open_channels_without_end), CASE(descriptors_must_match_their_frames),
    CASE(a_frame_that_is_cut_off_is_never_handled), CASE(damaged_conversations_leak_nothing))
