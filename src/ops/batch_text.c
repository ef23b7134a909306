#include "ops/batch_text.h"

#include "base/encoding.h"
#include "base/json.h"

#define SPACE " \t\r\n"
#define DIGITS "0123456789"
/* The readers of a report have limits too: Python's is about 1,000. */
#define MAX_DEPTH 100

static char *skip_space(char *at, char *end) {
    while (at < end && *at && strchr(SPACE, *at))
        at++;
    return at;
}

static bool ends_line(char byte) {
    return byte == '\n' || byte == '\r';
}

/* No string holds a line's end, so a missing quote spoils only its own line. */
static char *skip_string(char *at, char *end) {
    for (at++; at < end && *at != '"' && !ends_line(*at); at++)
        at += *at == '\\' && at + 1 < end && !ends_line(at[1]);
    return at + (at < end && *at == '"');
}

/* Goes by brackets and quotes alone. NULL if a bracket stays open. */
static char *skip_value(char *at, char *end, size_t *deepest) {
    size_t depth = 0;
    if (at < end && !strchr("[{\"", *at))
        return MIN(at + strcspn(at, SPACE ",]}"), end);
    do {
        if (at == end)
            return NULL;
        depth += *at == '[' || *at == '{';
        depth -= *at == ']' || *at == '}';
        *deepest = MAX(*deepest, depth);
        at = *at == '"' ? skip_string(at, end) : at + 1;
    } while (depth);
    return at;
}

static size_t count_lines(const char *at, const char *end) {
    size_t count = 0;
    for (; at < end; at++)
        count += *at == '\n' || (*at == '\r' && at[1] != '\n');
    return count;
}

static char *end_of_line(char *at, char *end) {
    while (at < end && !ends_line(*at))
        at++;
    return at;
}

/* Files that were joined have a mark in the middle. */
static char *skip_gap(char *at, char *end) {
    while (after_prefix(at = skip_space(at, end), UTF8_BYTE_ORDER_MARK))
        at += strlen(UTF8_BYTE_ORDER_MARK);
    return at;
}

/* An object may go on over further lines, as a pretty-printed one does, but not into one that starts with a
 * brace. So a broken line takes no job with it. `*searched` is how far an earlier one has looked in vain. */
static char *end_of_job(char *start, char *end, char **searched) {
    if (*start != '{' || start < *searched)
        return end_of_line(start, end);
    char *at = start;
    size_t depth = 0;
    do {
        depth += *at == '{';
        depth -= *at == '}';
        at = *at == '"' ? skip_string(at, end) : at + 1;
    } while (depth && at < end && !(*at == '{' && ends_line(at[-1])));
    *searched = at;
    return end_of_line(depth ? start : at, end);
}

static int split_lines(char *at, char *end, size_t line, job_text_taker *take, void *owner,
                       struct error *error) {
    for (char *next, *searched = at; at < end; at = next) {
        char *stop = end_of_job(at, end, &searched);
        struct job_text job = {at, stop - at, line};
        line += count_lines(at, next = skip_gap(stop, end));
        TRY(take(owner, &job, error));
    }
    return 0;
}

static int split_array(char *at, char *end, size_t line, job_text_taker *take, void *owner,
                       struct error *error) {
    char *counted = at;
    at = skip_space(at + 1, end);
    for (size_t item = 1; *at != ']'; item++) {
        char *stop = skip_value(at, end, &(size_t){0}), *next = stop ? skip_space(stop, end) : end;
        line += count_lines(counted, at);
        counted = at;
        if (next == end)
            return refuse(error, "the array is cut short, or item %zu at line %zu lacks a bracket or a quote",
                          item, line);
        if (stop == at || (*next != ',' && *next != ']'))
            return refuse(error,
                          "item %zu of the array, at line %zu, is no JSON value with ',' or ']' after it",
                          item, line);
        TRY(take(owner, &(struct job_text){at, stop - at, line, item}, error));
        at = *next == ',' ? skip_space(next + 1, end) : next;
    }
    char *rest = skip_gap(at + 1, end);
    return rest == end ? 0
                       : refuse(error, "line %zu follows the array; give one array, or one job a line",
                                line + count_lines(counted, rest));
}

int batch_text_split(struct buffer *text, job_text_taker *take, void *owner, struct error *error) {
    if (!text->size)
        return 0;
    char *end = text->data + text->size, *at = skip_gap(text->data, end);
    size_t line = 1 + count_lines(text->data, at);
    /* One that ends on its own line, before others, is a bad line among jobs. */
    char *closed = *at == '[' ? skip_value(at, end_of_line(at, end), &(size_t){0}) : NULL;
    bool is_array = *at == '[' && (!closed || *skip_gap(closed, end) != '{');
    return (is_array ? split_array : split_lines)(at, end, line, take, owner, error);
}

/* Its length, or 0 if it is not spelled as RFC 8259 says. */
static size_t number_length(const char *text) {
    const char *at = text + (*text == '-');
    size_t digits = *at == '0' ? 1 : strspn(at, DIGITS);
    if (digits && *(at += digits) == '.')
        at += 1 + (digits = strspn(at + 1, DIGITS));
    if (digits && (*at == 'e' || *at == 'E')) {
        at += 1 + (at[1] == '+' || at[1] == '-');
        at += digits = strspn(at, DIGITS);
    }
    return digits ? at - text : 0;
}

/* Escapes DEL and the C1 controls, as json_add_line() does. In the text, each \u escape becomes a plain one.
 */
static void take_string(char *at, const char *end, struct buffer *out) {
    for (; at < end; at++) {
        bool is_c1 = (uint8_t)*at == 0xc2 && at + 1 < end && (uint8_t)at[1] <= 0x9f;
        size_t size = *at != '\\' || at + 1 == end                                                  ? 1
                      : at[1] == 'u' && end - at >= 6 && strspn(at + 2, DIGITS "abcdefABCDEF") >= 4 ? 6
                                                                                                    : 2;
        if (is_c1 || *at == 0x7f)
            buffer_addf(out, "\\u%04x", (uint8_t) * (at += is_c1));
        else
            buffer_add(out, at, size);
        if (size == 6)
            memset(at + 2, '4', 4);
        at += size - 1;
    }
}

static void blank(char *at, const char *end) {
    for (*at++ = '0'; at < end; at++)
        if (!ends_line(*at))
            *at = ' ';
}

/* Once its numbers and escapes are tame, jansson can check the rest. */
static int take_value(char *start, char *end, struct buffer *out, struct error *error) {
    json_error_t problem;
    for (char *at = start, *stop; (at = skip_space(at, end)) < end; at = stop) {
        size_t number = number_length(at);
        stop = *at == '"' ? skip_string(at, end) : MIN(at + (number ?: 1), end);
        if (*at == '"')
            take_string(at, stop, out);
        else
            buffer_add(out, at, stop - at);
        if (number)
            blank(at, stop);
    }
    AUTO_JSON json_t *value = json_loadb(start, end - start, JSON_DECODE_ANY, &problem);
    if (out->failed || (!value && json_error_code(&problem) == json_error_out_of_memory))
        return out_of_memory(error);
    if (!value)
        return refuse(error, "'metadata' is not JSON: %s", problem.text);
    if (json_is_null(value))
        buffer_free(out);
    blank(start, end);
    return 0;
}

static bool is_metadata(const char *key, size_t size) {
    AUTO_JSON json_t *decoded = memchr(key, '\\', size) ? json_loadb(key, size, JSON_DECODE_ANY, NULL) : NULL;
    return decoded ? streq(json_string_value(decoded), "metadata")
                   : after_prefix(key, "\"metadata\"") != NULL;
}

int batch_text_cut_metadata(char *text, size_t size, struct buffer *metadata, struct error *error) {
    char *end = text + size;
    for (char *at = skip_space(text, end), before = '{'; at < end && *at == before; before = ',') {
        char *key = skip_space(at + 1, end), *after = key < end && *key == '"' ? skip_string(key, end) : end;
        char *colon = skip_space(after, end);
        size_t depth = 0;
        if (colon == end || *colon != ':')
            return 0;
        char *value = skip_space(colon + 1, end), *stop = skip_value(value, end, &depth);
        if (!stop || stop == value)
            return 0;
        if (is_metadata(key, after - key))
            return depth > MAX_DEPTH ? refuse(error, "'metadata' is nested more than %d deep", MAX_DEPTH)
                                     : take_value(value, stop, metadata, error);
        at = skip_space(stop, end);
    }
    return 0;
}
