#include "base/capture.h"

#include "base/text.h"
#include "support.h"

static bool capture_text(const struct buffer *stream, size_t limit, size_t piece, struct buffer *out) {
    AUTO(capture_free) struct capture capture = {.limit = limit};
    for (size_t at = 0; at < stream->size; at += piece) {
        capture_add(&capture, stream->data + at, MIN(piece, stream->size - at));
        assert_in_range(capture.head.size + capture.tail.size, 0, 2 * limit);
    }
    capture_write(&capture, out);
    return capture_is_cut(&capture);
}

TEST(both_ends_are_kept_however_the_bytes_arrive) {
    static const size_t limits[] = {2, 15, 16}, pieces[] = {1, 3, 8, 9, 1000};
    AUTO(buffer_free) struct buffer stream = {0};
    for (; stream.size < 80; buffer_put_u8(&stream, '!' + stream.size))
        FOR_TABLE(limit, limits)
            FOR_TABLE(piece, pieces) {
                AUTO(buffer_free) struct buffer out = {0};
                AUTO(buffer_free) struct buffer expected = {0};
                const char *text = buffer_text(&stream);
                size_t last = *limit / 2, first = *limit - last;
                assert_int_equal(capture_text(&stream, *limit, *piece, &out), stream.size > *limit);
                if (stream.size > *limit)
                    buffer_addf(&expected, "%.*s\n[specjail: %zu bytes left out]\n%s", (int)first, text,
                                stream.size - *limit, text + stream.size - last);
                assert_string_equal(buffer_text(&out), expected.data ?: text);
            }
}

TEST(no_character_is_cut_in_two) {
    AUTO(buffer_free) struct buffer stream = {0};
    for (int i = 0; i < 20; i++)
        buffer_add_text(&stream, "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x99\x82");
    for (size_t limit = 0; limit < 60; limit++) {
        AUTO(buffer_free) struct buffer out = {0};
        assert_true(capture_text(&stream, limit, 7, &out));
        expect(utf8_valid(out.data, out.size), "limit %zu", limit);
    }
}

TEST(binary_output_is_accounted_for) {
    for (int round = 0; round < 500; round++) {
        AUTO(buffer_free) struct buffer stream = {0};
        AUTO(buffer_free) struct buffer out = {0};
        add_random(&stream, 500);
        assert_true(capture_text(&stream, 20, 1 + random_below(50), &out));
        size_t kept = out.size - strlen("\n[specjail: 480 bytes left out]\n");
        AUTO_FREE char *line = xasprintf("[specjail: %zu bytes", stream.size - kept);
        assert_in_range(kept, 14, 20);
        assert_non_null(memmem(out.data, out.size, line, strlen(line)));
    }
}

RUN(CASE(both_ends_are_kept_however_the_bytes_arrive), CASE(no_character_is_cut_in_two),
    CASE(binary_output_is_accounted_for))
