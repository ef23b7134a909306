/* Rego's regular expressions are RE2's, in Go's dialect. This writes one anew for PCRE2, so that nothing of
 * PCRE2's larger syntax can be reached, and what the two read differently keeps RE2's meaning. */
#include "base/text.h"
#include "rego/builtins.h"

#define MAX_REPEAT 1000
#define NO_POINT UINT32_MAX

/* The pattern's final NUL allows a look ahead without a check of `end`. */
struct translation {
    struct rego_arena *arena;
    const char *at, *end, *fault;
    struct rego_value *names;
    int groups;
};

static bool reject(struct translation *t, const char *fault) {
    t->fault = t->fault ?: fault;
    return false;
}

static bool take(struct translation *t, const char *wanted) {
    const char *rest = after_prefix(t->at, wanted);
    t->at = rest ?: t->at;
    return rest;
}

static void emit_literal(struct translation *t, uint32_t point) {
    if (point < 0x80 && rego_is_alphanumeric((char)point))
        rego_emit_point(t->arena, point);
    else
        rego_emitf(t->arena, "\\x{%x}", point);
}

static uint32_t take_hex(struct translation *t) {
    bool braced = take(t, "{");
    uint32_t point = 0;
    int digits = 0;
    for (; rego_hex_digit(*t->at) >= 0 && (braced || digits < 2) && point <= 0x10ffff; digits++)
        point = 16 * point + rego_hex_digit(*t->at++);
    return (braced ? digits && take(t, "}") : digits == 2) && point <= 0x10ffff ? point : NO_POINT;
}

static bool is_octal(char digit) {
    return digit >= '0' && digit <= '7';
}

/* After a backslash. */
static uint32_t take_escaped(struct translation *t) {
    static const char letters[] = "afnrtv", meanings[] = "\a\f\n\r\t\v";
    if (t->at == t->end)
        return NO_POINT;
    char first = *t->at++;
    /* A single digit would refer back to a group. */
    if (first == '0' || (is_octal(first) && is_octal(*t->at))) {
        uint32_t point = first - '0';
        for (int i = 0; i < 2 && is_octal(*t->at); i++)
            point = 8 * point + (*t->at++ - '0');
        return point;
    }
    if (first == 'x')
        return take_hex(t);
    const char *letter = first ? strchr(letters, first) : NULL;
    if (letter)
        return (uint8_t)meanings[letter - letters];
    return first & 0x80 || rego_is_alphanumeric(first) ? NO_POINT : (uint8_t)first;
}

static uint32_t take_character(struct translation *t) {
    uint32_t point = t->at == t->end ? NO_POINT
                     : take(t, "\\") ? take_escaped(t)
                                     : rego_next_point(&t->at, t->end);
    if (point == NO_POINT)
        reject(t, "an escape is unknown, or the pattern ends too soon");
    return point;
}

/* After \p or \P. */
static void translate_property(struct translation *t, bool negated) {
    bool braced = take(t, "{");
    negated ^= braced && take(t, "^");
    const char *name = t->at;
    while ((rego_is_alphanumeric(*t->at) || *t->at == '_') && t->at - name < (braced ? 64 : 1))
        t->at++;
    int length = (int)(t->at - name);
    if (!length || (braced && !take(t, "}")))
        reject(t, "a Unicode class has no name");
    /* On its own, the name of a script would take in the characters that are merely used with it. */
    bool script = (length > 2 && !after_prefix(name, "Any}")) || after_prefix(name, "Yi}");
    rego_emitf(t->arena, "\\%c{%s%.*s}", negated ? 'P' : 'p', script ? "sc:" : "", length, name);
}

/* Emits \d and its kin as they stand within brackets. */
static bool translate_named_class(struct translation *t) {
    int letter = *t->at == '\\' ? (uint8_t)t->at[1] : 0;
    if (!letter || !strchr("dDwWsSpP", letter))
        return false;
    t->at += 2;
    if (letter == 'p' || letter == 'P')
        translate_property(t, letter == 'P');
    else if (letter == 's') /* without the vertical tab */
        rego_emit_text(t->arena, "\\t\\n\\f\\r\\x20");
    else if (letter == 'S')
        rego_emit_text(t->arena, "\\S\\x0b");
    else
        rego_emit(t->arena, t->at - 2, 2);
    return true;
}

static bool translate_posix_class(struct translation *t) {
    const char *end = after_prefix(t->at, "[:") && rego_spend(t->arena, (t->end - t->at) / 8)
                          ? strstr(t->at + 2, ":]")
                          : NULL;
    if (!end)
        return false;
    const char *name = t->at + 2 + (t->at[2] == '^');
    if (name == end || name + strspn(name, "abcdefghijklmnopqrstuvwxyz") != end)
        reject(t, "a class is unknown");
    rego_emit(t->arena, t->at, end + 2 - t->at);
    t->at = end + 2;
    return true;
}

/* After "[". */
static void translate_brackets(struct translation *t) {
    rego_emit_text(t->arena, take(t, "^") ? "[^" : "[");
    do {
        if (translate_posix_class(t) || translate_named_class(t))
            continue;
        emit_literal(t, take_character(t));
        if (t->at[0] == '-' && t->at[1] != ']' && take(t, "-")) {
            rego_emit_text(t->arena, "-");
            emit_literal(t, take_character(t));
        }
    } while (!t->fault && !t->arena->status && !take(t, "]"));
    rego_emit_text(t->arena, "]");
}

/* After "(". PCRE2 checks that the parentheses pair up. */
static void translate_group(struct translation *t) {
    const char *start = t->at;
    if (take(t, "?P<") || take(t, "?<")) {
        for (start = t->at; rego_is_alphanumeric(*t->at) || *t->at == '_';)
            t->at++;
        term name = string_between(t->arena, start, t->at);
        if (t->at == start || !take(t, ">"))
            reject(t, "a group has a bad name; look-behind does not exist");
        if (!rego_lookup(t->arena, t->names, name))
            rego_insert(t->arena, t->names, name, rego_integer(t->arena, t->groups + 1));
    } else if (take(t, "?")) {
        t->at += strspn(t->at, "imsU-");
        if (t->at[-1] == '-' || !(take(t, ":") || take(t, ")")))
            reject(t, "a group has unknown flags; look-ahead does not exist");
        rego_emit(t->arena, start - 1, t->at - start + 1);
        return;
    }
    t->groups++;
    rego_emit_text(t->arena, "(");
}

static const char *skip_count(const char *at, bool *too_many) {
    size_t digits = strspn(at, "0123456789");
    if (!digits || (digits > 1 && *at == '0'))
        return NULL;
    *too_many |= strtol(at, NULL, 10) > MAX_REPEAT;
    return at + digits;
}

/* A brace that starts no count is an ordinary character. */
static bool take_repetition(struct translation *t) {
    if (take(t, "*") || take(t, "+") || take(t, "?"))
        return true;
    bool too_many = false;
    const char *at = *t->at == '{' ? skip_count(t->at + 1, &too_many) : NULL;
    if (at && *at == ',')
        at = at[1] == '}' ? at + 1 : skip_count(at + 1, &too_many);
    if (!at || *at != '}')
        return false;
    if (too_many)
        reject(t, "a count is above 1000");
    t->at = at + 1;
    return true;
}

/* Returns whether a repetition may follow. */
static bool translate_item(struct translation *t, bool repeatable) {
    const char *start = t->at;
    if (take_repetition(t)) {
        take(t, "?");
        rego_emit(t->arena, start, t->at - start);
        return !repeatable && reject(t, "there is nothing to repeat");
    }
    if (take(t, "(")) {
        translate_group(t);
        return false;
    }
    if (take(t, "\\Q")) {
        for (; t->at < t->end && !take(t, "\\E"); repeatable = true)
            emit_literal(t, rego_next_point(&t->at, t->end));
        return repeatable;
    }
    if (take(t, "|") || take(t, ")") || take(t, ".")) {
        rego_emit(t->arena, start, 1);
    } else if (take(t, "^") || take(t, "$") || take(t, "\\A") || take(t, "\\z") || take(t, "\\b") ||
               take(t, "\\B")) {
        /* PCRE2 repeats an assertion only within a group. */
        rego_emitf(t->arena, *t->at && strchr("*+?{", *t->at) ? "(?:%.*s)" : "%.*s", (int)(t->at - start),
                   start);
    } else if (take(t, "[")) {
        translate_brackets(t);
    } else if (*start == '\\' && start[1] && strchr("dDwWsSpP", start[1])) {
        rego_emit_text(t->arena, "[");
        translate_named_class(t);
        rego_emit_text(t->arena, "]");
    } else {
        emit_literal(t, take_character(t));
    }
    return *start != '|';
}

term re2_translate(struct rego_arena *arena, term pattern, struct rego_value *names, const char **fault) {
    struct translation t = {arena, chars_of(pattern), end_of(pattern), .names = names};
    size_t start = arena->text.size;
    if (!utf8_valid(t.at, pattern->count))
        reject(&t, "it is not UTF-8");
    rego_emit_text(arena, "(*LF)");
    for (bool repeatable = false; t.at < t.end && !t.fault && rego_spend(arena, 30);)
        repeatable = translate_item(&t, repeatable);
    term translated = rego_emitted(arena, start);
    *fault = t.fault;
    return t.fault ? NULL : translated;
}
