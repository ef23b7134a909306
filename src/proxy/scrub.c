#include "proxy/scrub.h"

#include <ctype.h>

#include "base/text.h"

#define BASE64_START "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

/* With fewer, a stream of plain text would often lag by a word. */
#define MIN_LEAD 2

static int compare_needles(const void *a, const void *b) {
    return COMPARE(((const struct needle *)b)->size, ((const struct needle *)a)->size);
}

/* Copies the two texts. */
static void add(struct needles *needles, struct needle needle) {
    FOR_EACH(known, needles)
        if (known->size == needle.size && memcmp(known->text, needle.text, needle.size) == 0)
            return;
    needle.text = xstrndup(needle.text, needle.size);
    needle.replacement = xstrndup(needle.replacement, needle.size);
    while (needle.lead < needle.size &&
           (needle.lead < MIN_LEAD || needle.text[needle.lead] == needle.replacement[needle.lead]))
        needle.lead++;
    needle.has_space = strchr(needle.text, ' ');
    *LIST_ADD(needles) = needle;
}

static uint8_t digit_of(const char *alphabet, char character) {
    return (uint8_t)(strchr(alphabet, character) - alphabet);
}

/* After `shift` zero bytes, and with zero bits after it. */
static char *encode(const char *alphabet, size_t shift, const char *text) {
    AUTO(buffer_free) struct buffer bytes = {0}, encoded = {0};
    buffer_add(&bytes, "\0\0", shift);
    buffer_add_text(&bytes, text);
    text_add_base64(&encoded, bytes.data, bytes.size);
    char *result = xstrdup(xcheck(bytes.failed || encoded.failed ? NULL : encoded.data));
    for (char *at = result; (at = strpbrk(at, "+/")); at++)
        *at = alphabet[*at == '+' ? 62 : 63];
    return result;
}

static void add_base64(struct needles *needles, const char *alphabet, size_t shift, const char *value,
                       const char *placeholder) {
    AUTO_FREE char *real = encode(alphabet, shift, value), *shown = encode(alphabet, shift, placeholder);
    size_t bits = (shift + strlen(value)) * 8, first = (shift * 8 + 5) / 6, end = bits / 6;
    struct needle needle = {real + first, shown + first, end - first, .alphabet = alphabet};
    if (shift)
        needle.flip_before = digit_of(alphabet, real[first - 1]) ^ digit_of(alphabet, shown[first - 1]);
    if (bits % 6)
        needle.flip_after = digit_of(alphabet, real[end]) ^ digit_of(alphabet, shown[end]);
    add(needles, needle);
}

/* `format` gets each character of `special`. The placeholder is filled up to the same length. */
static void add_escaped(struct needles *needles, const char *format, const char *special, const char *value,
                        const char *placeholder) {
    AUTO(buffer_free) struct buffer real = {0}, shown = {0};
    for (const char *at = value; *at; at++)
        buffer_addf(&real, strchr(special, *at) ? format : "%c", *at);
    buffer_add_text(&shown, placeholder);
    while (shown.size < real.size && !shown.failed)
        buffer_put_u8(&shown, 'X');
    add(needles,
        (struct needle){xcheck(real.failed || shown.failed ? NULL : real.data), shown.data, real.size});
}

void needles_add(struct needles *needles, const char *value, const char *placeholder) {
    static const char reserved[] = "/ !\"#$%&'()*+,:;<=>?@[\\]^`{|}";
    placeholder += strlen(placeholder) - strlen(value);
    add_escaped(needles, "", "", value, placeholder);
    add_escaped(needles, "%%%02X", reserved, value, placeholder);
    add_escaped(needles, "%%%02x", reserved, value, placeholder);
    add_escaped(needles, "%%%02X", reserved + 1, value, placeholder); /* as in a path */
    add_escaped(needles, "\\u%04X", "+<>&'\"`", value, placeholder);  /* .NET's JSON */
    add_escaped(needles, "\\%c", "\"\\", value, placeholder);
    add_escaped(needles, "\\%c", "\"\\/", value, placeholder);
    add_escaped(needles, "\\u%04x", "<>&", value, placeholder);
    for (size_t shift = 0; shift < 3; shift++) {
        add_base64(needles, BASE64_START "+/", shift, value, placeholder);
        add_base64(needles, BASE64_START "-_", shift, value, placeholder);
    }
    LIST_SORT(needles, compare_needles);
}

void needles_free(struct needles *needles) {
    FOR_EACH(needle, needles) {
        free(needle->text);
        free(needle->replacement);
    }
    free(needles->items);
    *needles = (struct needles){0};
}

/* Where the earliest match may start of which we have yet to see the end, or else `size`. A command sees what
 * is held back, and can have a server end a piece with a guess. If the whole guess were compared, it would
 * learn the secret byte by byte. So only the lead is, which is the prefix that the placeholder has too. */
static size_t find_unfinished(const struct needles *needles, const char *data, size_t size) {
    const char *end = data + size;
    size_t earliest = size;
    FOR_EACH(needle, needles) {
        const char *at = end, *first = end - MIN(needle->size - !needle->flip_after, size);
        while (at > first && (unsigned char)at[-1] >= (needle->has_space ? ' ' : '!'))
            at--;
        for (; (at = memchr(at, *needle->text, end - at)); at++)
            if (memcmp(at, needle->text, MIN(needle->lead, (size_t)(end - at))) == 0) {
                earliest = MIN(earliest, (size_t)(at - data) - (needle->flip_before && at > data));
                break;
            }
    }
    return earliest;
}

static void flip(const char *alphabet, char *character, uint8_t bits) {
    if (bits && *character && strchr(alphabet, *character))
        *character = alphabet[digit_of(alphabet, *character) ^ bits];
}

/* Replaces the matches that start before `limit`. */
static bool replace(const struct needles *needles, char *data, size_t size, size_t limit) {
    bool has_found = false;
    char *end = data + size;
    FOR_EACH(needle, needles)
        for (char *at = data; (at = memmem(at, end - at, needle->text, needle->size)) && at < data + limit;) {
            if (at > data)
                flip(needle->alphabet, at - 1, needle->flip_before);
            at = mempcpy(at, needle->replacement, needle->size);
            if (at < end)
                flip(needle->alphabet, at, needle->flip_after);
            has_found = true;
        }
    return has_found;
}

struct reader scrub(struct scrubber *scrubber, struct reader piece, bool is_last) {
    struct buffer *bytes = &scrubber->bytes;
    if (!scrubber->needles->count)
        return piece;
    buffer_drop_front(bytes, scrubber->given);
    scrubber->given = 0;
    buffer_add(bytes, piece.data ?: "", piece.left);
    if (bytes->failed)
        return (struct reader){.failed = true};
    scrubber->given = is_last ? bytes->size : find_unfinished(scrubber->needles, bytes->data, bytes->size);
    scrubber->has_found |= replace(scrubber->needles, bytes->data, bytes->size, scrubber->given);
    return reader_of(bytes->data, scrubber->given);
}

void scrubber_free(struct scrubber *scrubber) {
    buffer_free(&scrubber->bytes);
    scrubber->given = 0;
}

bool scrub_whole(const struct needles *needles, struct buffer *bytes) {
    return bytes->size && replace(needles, bytes->data, bytes->size, bytes->size);
}
