/* Built-ins on strings. Positions and lengths count characters. */
#include <wctype.h>

#include "rego/builtins.h"

BUILTIN(contains) {
    return boolean(string_search(arguments[0], chars_of(arguments[0]), arguments[1]));
}

/* `variant`: whether all positions are wanted. Occurrences may overlap. */
BUILTIN(indexof) {
    term string = arguments[0], wanted = arguments[1];
    if (!wanted->count)
        return rego_fail(arena, "the string to look for is empty");
    struct rego_value *found = rego_array(arena);
    const char *at = chars_of(string), *from = at, *next;
    int64_t position = 0;
    while ((variant || !rego_count(found)) && rego_spend(arena, 4 + wanted->count) &&
           (next = string_search(string, from, wanted))) {
        for (; at < next; position++)
            rego_next_point(&at, end_of(string));
        rego_append(arena, found, rego_integer(arena, position));
        from = next + 1;
    }
    if (variant)
        return found;
    return rego_item(found, 0) ?: rego_integer(arena, -1);
}

BUILTIN(substring) {
    term string = arguments[0];
    int64_t offset = integer_of(arguments[1]), length = integer_of(arguments[2]);
    if (offset < 0)
        return rego_fail(arena, "the offset is negative");
    const char *start = rego_skip(string, chars_of(string), offset);
    return string_between(arena, start, length < 0 ? end_of(string) : rego_skip(string, start, length));
}

/* `variant` is a letter in the case that is wanted. ASCII needs no locale. */
BUILTIN(change_case) {
    size_t start = arena->text.size;
    for (const char *at = chars_of(arguments[0]), *end = end_of(arguments[0]); at < end && !arena->status;) {
        uint32_t point = rego_next_point(&at, end);
        if (point < 0x80 && (point | 0x20) - 'a' < 26)
            point = (point | 0x20) - 'a' + variant;
        else if (point >= 0x80 && rego_unicode(arena))
            point = variant == 'A' ? towupper_l(point, arena->unicode) : towlower_l(point, arena->unicode);
        rego_emit_point(arena, point);
    }
    return rego_emitted(arena, start);
}

BUILTIN(replace) {
    term parts = rego_builtin_split(arena, arguments, 0);
    size_t start = arena->text.size;
    bool around = !arguments[1]->count;
    for (size_t at = 0; at < rego_count(parts) && !arena->status; at++) {
        if (at || around)
            rego_emit_string(arena, arguments[2]);
        rego_emit_string(arena, value_at(parts, at));
    }
    if (around)
        rego_emit_string(arena, arguments[2]);
    return rego_emitted(arena, start);
}

BUILTIN(strings_count) {
    return rego_integer(arena, (int64_t)rego_count(rego_builtin_split(arena, arguments, 0)) +
                                   (arguments[1]->count ? -1 : 1));
}

/* At each byte the first key that matches wins, and an empty one matches once. */
BUILTIN(replace_n) {
    term pairs = arguments[0], string = arguments[1];
    FOR_ENTRIES(at, arena, pairs)
        if (!is(key_at(pairs, at), REGO_STRING) || !is(value_at(pairs, at), REGO_STRING))
            return rego_fail(arena, "the keys and values of argument 1 must be strings");
    size_t start = arena->text.size;
    for (const char *at = chars_of(string), *end = end_of(string); at <= end && !arena->status;) {
        size_t taken = 0;
        for (size_t pair = 0; pair < pairs->count && !taken; pair++) {
            term old = key_at(pairs, pair);
            if (rego_spend(arena, 1 + old->count / 16) && old->count <= end - at &&
                memcmp(at, chars_of(old), old->count) == 0) {
                rego_emit_string(arena, value_at(pairs, pair));
                taken = old->count;
            }
        }
        rego_emit(arena, at, !taken && at < end);
        at += taken ?: 1;
    }
    return rego_emitted(arena, start);
}

BUILTIN(reverse) {
    term string = arguments[0], reversed = string_between(arena, chars_of(string), end_of(string));
    for (const char *at = chars_of(string), *next; reversed && at < end_of(string); at = next) {
        next = rego_skip(string, at, 1);
        memcpy((char *)chars_of(reversed) + (end_of(string) - next), at, next - at);
    }
    return reversed;
}

static bool is_space(uint32_t point) {
    return (point >= '\t' && point <= '\r') || point == ' ' || point == 0x85 || point == 0xa0 ||
           point == 0x1680 || (point >= 0x2000 && point <= 0x200a) || point == 0x2028 || point == 0x2029 ||
           point == 0x202f || point == 0x205f || point == 0x3000;
}

/* Without a set of characters, white space is cut. */
static bool is_cut(struct rego_arena *arena, term cut, uint32_t point) {
    if (!cut)
        return is_space(point);
    for (const char *at = chars_of(cut); at < end_of(cut) && rego_spend(arena, 1);)
        if (rego_next_point(&at, end_of(cut)) == point)
            return true;
    return false;
}

BUILTIN(trim) {
    term string = arguments[0], cut = arguments[1];
    bool left = variant & LEFT, right = variant & RIGHT;
    const char *start = NULL, *end = chars_of(string);
    for (const char *at = chars_of(string); at < end_of(string) && (right || !start);) {
        const char *before = at;
        if (!is_cut(arena, cut, rego_next_point(&at, end_of(string)))) {
            start = start ?: before;
            end = at;
        }
    }
    if (!start)
        return rego_text(arena, "");
    return string_between(arena, left ? start : chars_of(string), right ? end : end_of(string));
}

BUILTIN(trim_space) {
    return rego_builtin_trim(arena, (term[]){arguments[0], NULL}, BOTH);
}

BUILTIN(trim_affix) {
    term string = arguments[0], affix = arguments[1];
    if (!rego_is_true(rego_builtin_has_affix(arena, arguments, variant)))
        return string;
    return rego_string(arena, chars_of(string) + (variant == LEFT ? affix->count : 0),
                       string->count - affix->count);
}
