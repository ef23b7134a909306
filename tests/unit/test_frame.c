#include "proto/frame.h"

#include <signal.h>

#include "support.h"

/* Each decodes a message, and encodes it again if that worked. */
typedef int recoder(struct reader *in, struct buffer *out);

static int recode_setup(struct reader *in, struct buffer *out) {
    AUTO(confinement_free) struct confinement confinement = {0};
    TRY(setup_decode(in, &confinement));
    setup_encode(out, &confinement);
    return 0;
}

static int recode_start(struct reader *in, struct buffer *out) {
    AUTO(start_free) struct start start = {0};
    TRY(start_decode(in, &start));
    start_encode(out, &start);
    return 0;
}

static int recode_ending(struct reader *in, struct buffer *out) {
    struct ending ending;
    TRY(ending_decode(in, &ending));
    ending_encode(out, &ending);
    return 0;
}

static int recode_refusal(struct reader *in, struct buffer *out) {
    AUTO(refusal_free) struct refusal refusal = {0};
    TRY(refusal_decode(in, &refusal));
    refusal_encode(out, &refusal);
    return 0;
}

#define U32(byte) byte "\0\0\0"
#define U64(byte) byte "\0\0\0\0\0\0\0"
#define SETUP(version, profile, access)                                                                      \
    BYTES(U32(version) profile "\1\1\0"                                                                      \
                               "\1" U64("\5") U64("\6") U32("\1") U32("\2") "/w" access)
#define START(argv, terminal) START_WITH(argv, terminal, "\0\1\2")
#define START_WITH(argv, terminal, kinds)                                                                    \
    BYTES(argv U32("\1") U32("\3") "K=v" U32("\1") "/\3" terminal "\x50\0\x18\0" kinds)
#define ENDING(signal, exec_error) BYTES("\7" signal exec_error U32("\3") U64("\4") U64("\5") U32("\2"))
#define ARGV U32("\2") U32("\2") "sh" U32("\0")

struct row {
    recoder *recode;
    struct bytes bytes;
    int result;
};

/* Spelled out, so that a change to the wire cannot pass without a new version. */
static const struct row messages[] = {
    {recode_setup, SETUP("\3", "\2", "\3")},
    {recode_start, START(ARGV, "\7")},
    {recode_ending, ENDING("\x09", U32("\2"))},
    {recode_refusal, BYTES(U32("\5") "mount" U32("\2") "/x\1")},
    {recode_start, START_WITH(ARGV, "\0", "\6\0\0" U32("\1") U32("\3") "x\0z")},
};

static int recode(const struct row *row, const char *data, size_t size, struct buffer *out) {
    AUTO_FREE char *copy = exact_copy(data, size);
    struct reader in = reader_of(copy, size);
    buffer_truncate(out, 0);
    return row->recode(&in, out);
}

TEST(messages_keep_their_bytes) {
    AUTO(buffer_free) struct buffer out = {0};
    FOR_TABLE(row, messages) {
        expect_ok(recode(row, row->bytes.data, row->bytes.size, &out));
        expect(holds(&out, row->bytes.data, row->bytes.size), "message %td", row - messages);
    }
}

TEST(fields_land_in_their_places) {
    AUTO(start_free) struct start start = {0};
    struct ending ending;
    struct reader in = reader_of(messages[1].bytes.data, messages[1].bytes.size);
    expect_ok(start_decode(&in, &start));
    assert_true(start.argv.count == 2 && streq(start.argv.items[0], "sh") && !start.argv.items[2]);
    assert_true(start.flags == (START_LAST | START_MERGE_OUTPUT) && start.terminal == 7);
    assert_true(start.window.rows == 24 && start.window.columns == 80);
    in = reader_of(messages[2].bytes.data, messages[2].bytes.size);
    expect_ok(ending_decode(&in, &ending));
    assert_true(ending.code == 7 && ending.signal == SIGKILL && ending.exec_error == ENOENT);
    assert_true(ending.leftovers == 3 && ending.cpu_us == 4 && ending.max_rss_kb == 5 && ending.killed == 2);
}

TEST(a_byte_less_or_more_is_no_message) {
    AUTO(buffer_free) struct buffer out = {0};
    FOR_TABLE(row, messages)
        for (size_t size = 0; size <= row->bytes.size + 1; size++)
            expect((recode(row, row->bytes.data, size, &out) == 0) == (size == row->bytes.size),
                   "message %td, %zu bytes", row - messages, size);
}

TEST(values_out_of_range_are_refused) {
    static const struct row rows[] = {
        {recode_setup, SETUP("\2", "\0", "\0"), -EPROTONOSUPPORT},
        {recode_setup, SETUP("\3", "\4", "\0"), -EBADMSG},
        {recode_setup, SETUP("\3", "\0", "\5"), -EBADMSG},
        {recode_start, START(U32("\0"), "\0"), -EBADMSG},
        {recode_start, START("\xff\xff\xff\xff", "\0"), -EBADMSG},
        {recode_start, START(ARGV, "\x08"), -EBADMSG},
        {recode_start, START_WITH(ARGV, "\0", "\7\0\0"), -EBADMSG},
        {recode_start, START_WITH(ARGV, "\0", "\0\6\0"), -EBADMSG},
        {recode_start, START_WITH(ARGV, "\0", "\6\0\0" U32("\2") U32("\1") "x"), -EBADMSG},
        {recode_ending, ENDING("\x41", U32("\0")), -EBADMSG},
        {recode_ending, ENDING("\0", "\0\x10\0\0"), -EBADMSG},
    };
    AUTO(buffer_free) struct buffer out = {0};
    FOR_TABLE(row, rows)
        expect(recode(row, row->bytes.data, row->bytes.size, &out) == row->result, "row %td", row - rows);
}

TEST(a_refusal_is_bounded) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO(buffer_free) struct buffer out = {0};
    AUTO_FREE char *program = xasprintf("%*s", 2 * PATH_MAX, "");
    refusal_encode(&bytes, &(struct refusal){"mount", program});
    assert_int_equal(recode(&messages[3], bytes.data, bytes.size, &out), -EBADMSG);
}

TEST(random_and_damaged_bytes_fail_or_are_a_whole_message) {
    AUTO(buffer_free) struct buffer out = {0};
    for (int round = 0; round < 40000; round++) {
        const struct row *row = &messages[round % COUNT(messages)];
        AUTO(buffer_free) struct buffer bytes = {0};
        if (random_below(4))
            buffer_add(&bytes, row->bytes.data, row->bytes.size);
        else
            add_random(&bytes, 1 + random_below(60));
        AUTO_FREE char *damaged = damaged_copy(&bytes);
        int result = recode(row, damaged, bytes.size, &out);
        expect(result == 0 ? out.size == bytes.size : result == -EBADMSG || result == -EPROTONOSUPPORT,
               "round %d", round);
    }
}

RUN(CASE(messages_keep_their_bytes), CASE(fields_land_in_their_places),
    CASE(a_byte_less_or_more_is_no_message), CASE(values_out_of_range_are_refused),
    CASE(a_refusal_is_bounded), CASE(random_and_damaged_bytes_fail_or_are_a_whole_message))
