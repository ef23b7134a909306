#include "changes/git_index.h"

#include <sys/mman.h>

#include "base/fd.h"
#include "support.h"

struct index {
    uint32_t version, id_size;
    /* Of its second entry. */
    uint8_t times, object, stage;
    bool executable, intent_to_add;
    const char *name;
    const char *extension;
};

static void put_be32(struct buffer *out, uint32_t value) {
    buffer_put_u32(out, __builtin_bswap32(value));
}

static void put_run(struct buffer *out, uint8_t byte, size_t count) {
    while (count--)
        buffer_put_u8(out, byte);
}

static void put_entry(struct buffer *out, const struct index *format, const struct index *entry) {
    const char *name = entry->name ?: "name";
    size_t start = out->size, stated = MIN(strlen(name), 0xfff);
    put_run(out, entry->times, 24);
    put_be32(out, entry->executable ? 0100755 : 0100644);
    put_run(out, entry->times, 12);
    put_run(out, entry->object, format->id_size);
    buffer_put_u8(out, entry->intent_to_add << 6 | entry->stage << 4 | stated >> 8);
    buffer_put_u8(out, stated);
    buffer_add(out, "\x20", entry->intent_to_add ? 2 : 0);
    put_run(out, 0, format->version == 4);
    buffer_add(out, name, strlen(name) + 1);
    while (format->version < 4 && (out->size - start) % 8)
        buffer_put_u8(out, 0);
}

static void put_index(struct buffer *out, const struct index *index) {
    buffer_add_text(out, "DIRC");
    put_be32(out, index->version);
    put_be32(out, 2);
    put_entry(out, index, &(struct index){.object = 0xaa, .name = "first"});
    put_entry(out, index, index);
    if (index->extension) {
        buffer_add_text(out, index->extension);
        put_be32(out, 5);
        put_run(out, index->times, 5);
    }
    put_run(out, 0xc0 | index->times, index->id_size);
}

static uint64_t digest_bytes(const char *data, size_t size) {
    AUTO_FREE char *copy = exact_copy(data, size);
    return git_index_parse(copy, size);
}

static uint64_t digest(struct index index, const struct index *format) {
    AUTO(buffer_free) struct buffer bytes = {0};
    index.version = format->version;
    index.id_size = format->id_size;
    put_index(&bytes, &index);
    return digest_bytes(bytes.data, bytes.size);
}

static const struct index formats[] = {{2, 20}, {3, 20}, {4, 20}, {2, 32}, {3, 32}, {4, 32}};

TEST(only_what_is_staged_counts) {
    static const struct index same[] = {
        {.times = 7}, {.extension = "TREE"}, {.times = 1, .extension = "UNTR"}};
    static const struct index other[] = {
        {.object = 1}, {.stage = 2}, {.executable = true}, {.intent_to_add = true}, {.name = "nama"}};
    FOR_TABLE(format, formats) {
        uint64_t plain = digest((struct index){0}, format);
        assert_int_not_equal(plain, 0);
        FOR_TABLE(index, same)
            assert_int_equal(digest(*index, format), plain);
        FOR_TABLE(index, other) {
            assert_int_not_equal(digest(*index, format), plain);
            assert_int_not_equal(digest(*index, format), 0);
        }
    }
}

TEST(names_of_every_padding_and_beyond_the_length_field_are_read) {
    static const size_t lengths[] = {1, 2, 3, 4, 5, 6, 7, 8, 0xffe, 0xfff, 0x1000, 5000};
    FOR_TABLE(format, formats)
        FOR_TABLE(length, lengths) {
            AUTO(buffer_free) struct buffer name = {0};
            put_run(&name, 'n', *length);
            expect(digest((struct index){.name = name.data}, format), "version %u, %zu", format->version,
                   *length);
        }
}

TEST(the_helper_gives_the_parsers_digest) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_CLOSE int fd = expect_ok(sys(memfd_create("index", MFD_CLOEXEC)));
    put_index(&bytes, formats);
    expect_ok(write_all(fd, bytes.data, bytes.size));
    assert_int_not_equal(git_index_digest(fd), 0);
    assert_int_equal(git_index_digest(fd), digest_bytes(bytes.data, bytes.size));
}

TEST(what_is_not_understood_has_no_digest) {
    assert_int_equal(digest((struct index){.extension = "link"}, formats), 0);
    assert_int_equal(digest((struct index){.extension = "sdir"}, formats), 0);
    assert_int_equal(digest((struct index){0}, &(struct index){1, 20}), 0);
    assert_int_equal(digest((struct index){0}, &(struct index){5, 20}), 0);
    assert_int_equal(git_index_digest(-ENOENT), 0);
    static const struct bytes countless = BYTES("DIRC\0\0\0\2\xff\xff\xff\xff");
    assert_int_equal(digest_bytes(countless.data, countless.size), 0);
}

TEST(a_cut_or_damaged_index_is_read_within_bounds) {
    FOR_TABLE(format, formats) {
        AUTO(buffer_free) struct buffer bytes = {0};
        put_index(&bytes, format);
        uint64_t whole = digest_bytes(bytes.data, bytes.size);
        size_t noticed = 0;
        for (size_t size = 0; size < bytes.size; size++)
            assert_int_not_equal(digest_bytes(bytes.data, size), whole);
        for (int round = 0; round < 1000; round++) {
            AUTO_FREE char *damaged = damaged_copy(&bytes);
            noticed += digest_bytes(damaged, bytes.size) != whole;
        }
        assert_in_range(noticed, 1, 999);
    }
}

RUN(CASE(the_helper_gives_the_parsers_digest), CASE(only_what_is_staged_counts),
    CASE(names_of_every_padding_and_beyond_the_length_field_are_read),
    CASE(what_is_not_understood_has_no_digest), CASE(a_cut_or_damaged_index_is_read_within_bounds))
