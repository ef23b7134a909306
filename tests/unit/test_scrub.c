#include "proxy/scrub.h"

#include "base/text.h"
#include "support.h"

#define VALUE "key_s3cr3t/+va\"lue"
#define SHOWN "key_XXXXXXXXplace1"

/* Gives the text in three pieces. */
static void scrub_pieces(const struct needles *needles, const char *text, size_t first, size_t second,
                         struct buffer *out) {
    AUTO(scrubber_free) struct scrubber scrubber = {needles};
    size_t ends[] = {0, first, second, strlen(text)};
    for (size_t i = 1; i < COUNT(ends); i++) {
        struct reader given = scrub(&scrubber, reader_of(text + ends[i - 1], ends[i] - ends[i - 1]), i == 3);
        buffer_add(out, given.data, given.left);
    }
}

/* The character at `loose`, unless that is 0, may stay if a piece ends with it: nothing then shows that a
 * secret follows, of whose first byte it has some bits. */
static void expect_at_every_split(const char *value, const char *text, const char *expected, size_t loose) {
    AUTO(needles_free) struct needles needles = {0};
    needles_add(&needles, value, SHOWN);
    for (size_t first = 0; first <= strlen(text); first++)
        for (size_t second = first; second <= strlen(text); second++) {
            AUTO(buffer_free) struct buffer out = {0};
            scrub_pieces(&needles, text, first, second, &out);
            if (loose && (first == loose + 1 || second == loose + 1))
                out.data[loose] = expected[loose];
            expect(streq(out.data, expected), "%s, cut at %zu and %zu", out.data, first, second);
        }
}

TEST(a_secret_is_replaced_wherever_it_is_cut) {
    expect_at_every_split(VALUE, "key_" VALUE VALUE " key_s3", "key_" SHOWN SHOWN " key_s3", 0);
    expect_at_every_split(VALUE, "=key_s3cr3t%2F%2Bva%22lue&", "=" SHOWN "XXXXXX&", 0);
    expect_at_every_split(VALUE, "/key_s3cr3t/%2Bva%22lue/", "/" SHOWN "XXXX/", 0);
    expect_at_every_split(VALUE, "key_s3cr3t\\/+va\\\"lue", SHOWN "XX", 0);
    expect_at_every_split(VALUE, "key_s3cr3t/\\u002Bva\\u0022lue", SHOWN "XXXXXXXXXX", 0);
    expect_at_every_split("a pass phrase here", "a a pass phrase here\n", "a " SHOWN "\n", 0);
}

TEST(so_is_its_base64_at_each_alignment) {
    static const char value[] = "Other-secret-value";
    for (int before = 3; before < 6; before++)
        for (int after = 0; after < 3; after++) {
            AUTO(buffer_free) struct buffer real = {0}, shown = {0};
            AUTO_FREE char *login = xasprintf("%.*s%s%.*s", before, "user:", value, after, "!!");
            text_add_base64(&real, login, strlen(login));
            memcpy(login + before, SHOWN, sizeof SHOWN - 1);
            text_add_base64(&shown, login, strlen(login));
            expect_at_every_split(value, real.data, shown.data, before % 3 ? before * 8 / 6 : 0);
        }
}

static size_t held_back(const struct needles *needles, const char *text) {
    AUTO(scrubber_free) struct scrubber scrubber = {needles};
    return strlen(text) - scrub(&scrubber, reader_of(text, strlen(text)), false).left;
}

TEST(what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one) {
    AUTO(needles_free) struct needles needles = {0};
    needles_add(&needles, VALUE, SHOWN);
    for (size_t known = strlen("key_"); known < strlen(VALUE) - 1; known++)
        for (int guess = '!'; guess <= '~'; guess++) {
            AUTO_FREE char *text = xasprintf("echo %.*s%c", (int)known, VALUE, guess);
            expect(held_back(&needles, text) == known + 1, "%s", text);
        }
    assert_int_equal(held_back(&needles, "data: key_s3\n"), 0);
    assert_int_equal(held_back(&needles, "key_s3 word"), 0);
}

RUN(CASE(a_secret_is_replaced_wherever_it_is_cut), CASE(so_is_its_base64_at_each_alignment),
    CASE(what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one))
