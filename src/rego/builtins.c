/* The call of a built-in, and those that the built-in policy uses. Only these run outside a confined helper:
 * the other files of built-ins serve users' policies alone. */
#include "rego/builtins.h"

void *rego_wrong_type(struct rego_arena *arena, int position, const char *wanted, term found) {
    return rego_fail(arena, "argument %d must be %s, and has a value of type %s", position, wanted,
                     rego_type_name(found));
}

/* NULL if the value fits; otherwise what would. */
static const char *misfit(char letter, term value) {
    int64_t whole;
    switch (letter) {
    case 's':
    case 't':
        return value->type == REGO_STRING ? NULL : "a string";
    case 'n':
        return value->type == REGO_NUMBER ? NULL : "a number";
    case 'i':
        return rego_as_integer(value, &whole) ? NULL : "an integer of 64 bits";
    case 'a':
        return value->type == REGO_ARRAY ? NULL : "an array";
    case 'o':
        return value->type == REGO_OBJECT ? NULL : "an object";
    case 'e':
        return value->type == REGO_SET ? NULL : "a set";
    case 'l':
        return value->type == REGO_ARRAY || value->type == REGO_SET ? NULL : "an array or a set";
    case 'c':
        return is_collection(value) ? NULL : "an array, a set or an object";
    default:
        return NULL;
    }
}

static term dispatch(struct rego_arena *arena, size_t builtin, const term *arguments) {
    static __typeof__(rego_builtin_equal) *const functions[] = {
#define X(id, ...) rego_builtin_##id,
        REGO_BUILTINS(X)
#undef X
    };
    const char *letters = rego_signatures[builtin].parameters;
    size_t steps = 3;
    for (int at = 0; letters[at]; at++) {
        const char *wanted = misfit(letters[at], arguments[at]);
        if (wanted)
            return rego_wrong_type(arena, at + 1, wanted, arguments[at]);
        steps += letters[at] == 's' ? arguments[at]->count / 2 : 0;
    }
    return rego_spend(arena, steps) ? functions[builtin](arena, arguments, rego_signatures[builtin].variant)
                                    : NULL;
}

term rego_call_builtin(struct rego_arena *arena, size_t builtin, const term *arguments) {
    term result = dispatch(arena, builtin, arguments);
    if (!arena->status)
        return result;
    char reason[sizeof arena->problem];
    memcpy(reason, arena->problem, sizeof reason);
    snprintf(arena->problem, sizeof arena->problem, "%s: %s", rego_signatures[builtin].name, reason);
    return NULL;
}

BUILTIN(equal) {
    return boolean(rego_equal(arena, arguments[0], arguments[1]) == variant);
}

BUILTIN(array_slice) {
    int64_t stop = MIN(MAX(integer_of(arguments[2]), 0), (int64_t)arguments[0]->count);
    int64_t start = MIN(MAX(integer_of(arguments[1]), 0), stop);
    struct rego_value *array = rego_collection(arena, REGO_ARRAY, stop - start);
    for (; start < stop && rego_spend(arena, 1); start++)
        rego_append(arena, array, value_at(arguments[0], start));
    return array;
}

struct rego_value *rego_add_keys(struct rego_arena *arena, struct rego_value *set, term collection) {
    FOR_ENTRIES(at, arena, collection)
        if (rego_spend(arena, 8))
            rego_insert(arena, set, key_at(collection, at), key_at(collection, at));
    return set;
}

BUILTIN(or) {
    return rego_add_keys(arena, rego_copy(arena, arguments[0]), arguments[1]);
}

BUILTIN(member_2) {
    term wanted = arguments[0], collection = arguments[1];
    if (is(collection, REGO_SET) || !is_collection(collection))
        return boolean(rego_lookup(arena, collection, wanted));
    FOR_ENTRIES(at, arena, collection)
        if (rego_equal(arena, value_at(collection, at), wanted))
            return boolean(true);
    return boolean(false);
}

BUILTIN(concat) {
    term parts = arguments[1];
    size_t start = arena->text.size;
    FOR_ENTRIES(at, arena, parts) {
        if (!is(value_at(parts, at), REGO_STRING))
            return rego_wrong_type(arena, 2, "made of strings", value_at(parts, at));
        if (at)
            rego_emit_string(arena, arguments[0]);
        rego_emit_string(arena, value_at(parts, at));
    }
    return rego_emitted(arena, start);
}

const char *rego_skip(term string, const char *at, int64_t count) {
    for (; count > 0 && at < end_of(string); count--)
        rego_next_point(&at, end_of(string));
    return at;
}

/* An empty separator gives the characters. */
BUILTIN(split) {
    term string = arguments[0], separator = arguments[1];
    struct rego_value *parts = rego_collection(arena, REGO_ARRAY, 4);
    const char *at = chars_of(string), *end = end_of(string), *next;
    while (at < end && rego_spend(arena, 6) &&
           (next = separator->count ? string_search(string, at, separator) : rego_skip(string, at, 1))) {
        rego_append(arena, parts, string_between(arena, at, next));
        at = next + separator->count;
    }
    if (separator->count)
        rego_append(arena, parts, at == chars_of(string) ? string : string_between(arena, at, end));
    return parts;
}

static bool has_affix(term string, term affix, int side) {
    return affix->count <= string->count &&
           memcmp(side == LEFT ? chars_of(string) : end_of(string) - affix->count, chars_of(affix),
                  affix->count) == 0;
}

BUILTIN(has_affix) {
    return boolean(has_affix(arguments[0], arguments[1], variant));
}

/* The strings in an argument that may also be a single one. */
static const term *strings_in(struct rego_arena *arena, const term *arguments, int which, size_t *count) {
    term value = arguments[which];
    *count = 1;
    if (is(value, REGO_STRING))
        return &arguments[which];
    if (!is(value, REGO_ARRAY) && !is(value, REGO_SET))
        return rego_wrong_type(arena, which + 1, "a string, an array or a set", value);
    const term *items = collection_of(value)->items;
    for (*count = 0; *count < value->count; ++*count)
        if (items[*count]->type != REGO_STRING)
            return rego_wrong_type(arena, which + 1, "made of strings", items[*count]);
    return rego_spend(arena, value->count) ? items : NULL;
}

BUILTIN(any_affix) {
    size_t string_count, affix_count;
    const term *strings = strings_in(arena, arguments, 0, &string_count);
    const term *affixes = strings_in(arena, arguments, 1, &affix_count);
    for (size_t i = 0; strings && affixes && i < string_count && !arena->status; i++)
        for (size_t k = 0; k < affix_count; k++)
            if (rego_spend(arena, 1 + MIN(affixes[k]->count, strings[i]->count) / 32) &&
                has_affix(strings[i], affixes[k], variant))
                return boolean(true);
    return boolean(false);
}

void rego_emit_digits(struct rego_arena *arena, int64_t number, unsigned base, bool upper, int at_least) {
    char digits[64], *end = digits + sizeof digits, *at = end;
    for (uint64_t left = number < 0 ? -(uint64_t)number : (uint64_t)number; left; left /= base)
        *--at = (upper ? "0123456789ABCDEF" : "0123456789abcdef")[left % base];
    for (; at_least > end - at && !arena->status; at_least--)
        rego_emit_text(arena, "0");
    rego_emit(arena, at, end - at);
}

BUILTIN(format_int) {
    long double amount = amount_of(arguments[0]);
    int64_t base = integer_of(arguments[1]);
    if (base != 2 && base != 8 && base != 10 && base != 16)
        return rego_fail(arena, "the base must be 2, 8, 10 or 16");
    if (amount < -0x1p63L || amount >= 0x1p63L)
        return rego_fail(arena, "the number does not fit 64 bits");
    size_t start = arena->text.size;
    rego_emit(arena, "-", (int64_t)amount < 0);
    rego_emit_digits(arena, (int64_t)amount, base, false, 1);
    return rego_emitted(arena, start);
}
