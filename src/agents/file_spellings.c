/* The files that a client could mean by a path. The clients differ in whether they expand "~", drop "@" or
 * "file://", decode "%2e", and take ".." before or after a link, so all readings count. */
#include <ctype.h>

#include "agents/file_access.h"
#include "agents/wrapping.h"

#define MAX_SPELLINGS 64
#define MAX_SPACE_LENGTH 3

size_t space_length(const char *text) {
    static const char *const wide[] = {"\xc2\x85", "\u00a0", "\u1680", "\u2028", "\u2029",
                                       "\u202f",   "\u205f", "\u3000", "\ufeff"};
    if (!(*text & 0x80))
        return isspace(*text) ? 1 : 0;
    FOR_TABLE(space, wide)
        if (after_prefix(text, *space))
            return strlen(*space);
    /* U+2000 to U+200A. */
    return after_prefix(text, "\xe2\x80") && (uint8_t)text[2] >= 0x80 && (uint8_t)text[2] <= 0x8a ? 3 : 0;
}

/* Takes `text` over. */
static void add_new(struct strings *list, char *text) {
    if (strings_contain(list, xcheck(text)))
        free(text);
    else
        strings_take(list, text);
}

/* The clients disagree on what is white space, so each may stop trimming at any character. */
static void add_readings(const struct file_call *call, const char *text, struct strings *readings) {
    const char *uri = after_prefix(text, "file://");
    size_t length = strlen(text);
    add_new(readings, xstrdup(text + space_length(text)));
    for (size_t size = 1; size <= MIN(length, MAX_SPACE_LENGTH); size++)
        if (space_length(text + length - size) == size)
            add_new(readings, xstrndup(text, length - size));
    if (*text == '~')
        add_new(readings, place_expand(text, call->places->home));
    if (*text == '@')
        add_new(readings, xstrdup(text + 1 + strspn(text + 1, "/\\")));
    if (uri)
        add_new(readings, xstrdup(uri + strcspn(uri, "/")));
}

int file_spellings(const struct file_call *call, const char *directory, const char *given,
                   struct strings *paths) {
    AUTO(strings_free) struct strings readings = {0};
    bool decodes = streq(call->client, "gemini") || strstr(given, "file://");
    strings_add(&readings, given);
    /* Both lists grow while they are read, until nothing new comes. */
    for (size_t i = 0; i < readings.count && i < MAX_SPELLINGS; i++) {
        const char *text = readings.items[i];
        add_readings(call, text, &readings);
        add_new(paths, *text == '/' ? xstrdup(text) : path_join(directory, text));
    }
    for (size_t i = 0; i < paths->count && i < MAX_SPELLINGS; i++) {
        AUTO(resolved_free) struct resolved plain = {0};
        AUTO(buffer_free) struct buffer decoded = {0};
        percent_decode(paths->items[i], &decoded);
        TRY(buffer_status(&decoded) ?: path_resolve_in(paths->items[i], read_no_link, NULL, &plain));
        if (strstr(paths->items[i], "/.."))
            add_new(paths, TAKE(plain.path));
        if (decodes)
            add_new(paths, xstrdup(decoded.data));
    }
    return MAX(readings.count, paths->count) > MAX_SPELLINGS ? -E2BIG : 0;
}
