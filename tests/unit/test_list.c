#include "support.h"

TEST(a_null_always_follows_the_last_string) {
    AUTO(strings_free) struct strings strings = {0};
    for (size_t i = 0; i < 1100; i++) {
        strings_addf(&strings, "%zu", i);
        assert_null(strings.items[i + 1]);
    }
    for (size_t i = 0; i < strings.count; i++)
        assert_int_equal(strtoul(strings.items[i], NULL, 10), i);
}

/* The capacity is implied by the count, which users lower by hand. */
TEST(a_list_may_shrink_and_grow_again) {
    struct {
        size_t *items;
        size_t count;
    } list = {0};
    for (int round = 0; round < 20000; round++) {
        if (random_below(100) == 0)
            list.count = random_below(list.count + 1);
        size_t *item = LIST_ADD(&list);
        expect(item && !*item, "round %d", round);
        *item = list.count;
    }
    FOR_EACH(item, &list)
        assert_int_equal(*item, item - list.items + 1);
    free(list.items);
}

TEST(strings_sort_by_byte_and_are_found_whole) {
    static const char *const sorted[] = {"", "B", "a", "ab", "\xc3\xa9"};
    AUTO(strings_free) struct strings strings = {0};
    strings_sort(&strings);
    assert_false(strings_contain(&strings, ""));
    for (size_t i = COUNT(sorted); i--;)
        strings_add(&strings, sorted[i]);
    strings_sort(&strings);
    for (size_t i = 0; i < COUNT(sorted); i++)
        assert_string_equal(strings.items[i], sorted[i]);
    assert_true(strings_contain(&strings, "ab"));
    assert_false(strings_contain(&strings, "b"));
}

static int step(int *count, int result) {
    ++*count;
    return result;
}

static int chain(int *count, int first, int second) {
    TRY(step(count, first) ?: step(count, second));
    return 0;
}

TEST(a_chain_never_skips_a_step_silently) {
    static const struct {
        int first, second, result, steps;
    } cases[] = {
        {0, 0, 0, 2}, {0, 5, 0, 2}, {0, -EIO, -EIO, 2}, {-EIO, 0, -EIO, 1}, {5, 0, -ENOTRECOVERABLE, 1}};
    FOR_TABLE(row, cases) {
        int count = 0;
        assert_int_equal(chain(&count, row->first, row->second), row->result);
        assert_int_equal(count, row->steps);
    }
}

RUN(CASE(a_chain_never_skips_a_step_silently), CASE(a_null_always_follows_the_last_string),
    CASE(a_list_may_shrink_and_grow_again), CASE(strings_sort_by_byte_and_are_found_whole))
