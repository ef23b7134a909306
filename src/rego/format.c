/* sprintf as Go's fmt has it, and template strings. */
#include "rego/builtins.h"

#define WIDEST 1000000

struct directive {
    bool left, plus, space, zero, alternate;
    int width, precision; /* -1 if not given */
    char verb;
};

static void emit_repeated(struct rego_arena *arena, const char *text, int64_t count) {
    for (; count > 0 && !arena->status; count--)
        rego_emit_text(arena, text);
}

static void emit_sign(struct rego_arena *arena, const struct directive *directive, bool negative) {
    bool plus = directive->plus && directive->verb != 'v';
    rego_emit_text(arena, negative ? "-" : plus ? "+" : directive->space ? " " : "");
}

/* Each of these three returns false for a verb that does not suit the type. */
static bool emit_integer(struct rego_arena *arena, const struct directive *directive, int64_t number) {
    char verb = directive->verb;
    uint32_t point = number < 0 || number > 0x10ffff ? 0xfffd : number;
    if (verb == 'c')
        rego_emit_point(arena, point);
    if (verb == 'q' || verb == 'U' || verb == 'O')
        rego_fail(arena, "specjail lacks %%%c for numbers", verb);
    if (!strchr("vdxXob", verb))
        return verb == 'c';
    emit_sign(arena, directive, number < 0);
    unsigned base = verb == 'b' ? 2 : verb == 'o' ? 8 : verb == 'x' || verb == 'X' ? 16 : 10;
    rego_emit_digits(arena, number, base, verb == 'X', directive->precision < 0 ? 1 : directive->precision);
    return true;
}

static bool emit_real(struct rego_arena *arena, const struct directive *directive, double number) {
    char verb = directive->verb;
    if (strchr("bxXG", verb))
        rego_fail(arena, "specjail lacks %%%c for fractions", verb);
    if (!strchr("vgeEfF", verb))
        return false;
    emit_sign(arena, directive, number < 0);
    number = __builtin_fabs(number);
    int precision = directive->precision < 0 ? 6 : directive->precision;
    if ((verb == 'v' || verb == 'g') && directive->precision < 0)
        rego_emit_real(arena, number, -4, 6);
    else if (verb == 'v' || verb == 'g')
        rego_emitf(arena, "%.*g", precision, number);
    else
        rego_emitf(arena, verb == 'e' ? "%.*e" : verb == 'E' ? "%.*E" : "%.*f", precision, number);
    return true;
}

static bool emit_string(struct rego_arena *arena, const struct directive *directive, term string) {
    char verb = directive->verb;
    const char *start = chars_of(string), *end = directive->precision < 0 ? end_of(string) : start;
    for (int left = directive->precision; left > 0 && end < end_of(string) && rego_spend(arena, 1); left--)
        if (verb == 'x' || verb == 'X')
            end++;
        else
            rego_next_point(&end, end_of(string));
    if (verb == 'v' || verb == 's')
        rego_emit(arena, start, end - start);
    if (verb == 'q' && (string = string_between(arena, start, end)))
        rego_emit_term(arena, string);
    for (const char *at = start; (verb == 'x' || verb == 'X') && at < end && !arena->status; at++) {
        rego_emit(arena, " ", directive->space && at > start);
        rego_emit_digits(arena, (uint8_t)*at, 16, verb == 'X', 2);
    }
    return strchr("vsqxX", verb);
}

static bool emit_argument(struct rego_arena *arena, const struct directive *directive, term value) {
    if (value->type == REGO_STRING)
        return emit_string(arena, directive, value);
    return value->real ? emit_real(arena, directive, number_of(value)->real)
                       : emit_integer(arena, directive, number_of(value)->integer);
}

/* OPA hands Go numbers as they are, and all else as text. */
static term as_argument(struct rego_arena *arena, term value) {
    if (is(value, REGO_NUMBER) || is(value, REGO_STRING))
        return value;
    size_t start = arena->text.size;
    rego_emit_term(arena, value);
    return rego_emitted(arena, start);
}

static const char *go_type(term value) {
    return value->type == REGO_STRING ? "string" : value->real ? "float64" : "int";
}

static void emit_padded(struct rego_arena *arena, const struct directive *directive, term value,
                        size_t start) {
    term text = directive->width > 0 ? rego_emitted(arena, start) : NULL;
    if (!text)
        return;
    int64_t missing = directive->width - rego_length(arena, text);
    bool number = value->type == REGO_NUMBER;
    bool zeros =
        directive->zero && !directive->left && !(number && !value->real && directive->precision >= 0);
    size_t sign = zeros && number && text->count && strchr("+- ", *chars_of(text));
    rego_emit(arena, chars_of(text), sign);
    emit_repeated(arena, zeros ? "0" : " ", directive->left ? 0 : missing);
    rego_emit(arena, chars_of(text) + sign, text->count - sign);
    emit_repeated(arena, " ", directive->left ? missing : 0);
}

static void emit_directive(struct rego_arena *arena, struct directive directive, term value) {
    size_t start = arena->text.size;
    if (!(value = as_argument(arena, value)))
        return;
    if (directive.verb == 'T')
        rego_emit_text(arena, go_type(value));
    if (directive.verb == 'T' || emit_argument(arena, &directive, value)) {
        emit_padded(arena, &directive, value, start);
        return;
    }
    rego_emitf(arena, "%%!%c(%s=", directive.verb, go_type(value));
    start = arena->text.size;
    directive.verb = 'v';
    emit_argument(arena, &directive, value);
    emit_padded(arena, &directive, value, start);
    rego_emit_text(arena, ")");
}

static int take_number(struct rego_arena *arena, const char **at, int otherwise) {
    if (**at < '0' || **at > '9')
        return otherwise;
    int number = 0;
    for (; **at >= '0' && **at <= '9'; ++*at)
        number = MIN(10 * number + (**at - '0'), WIDEST + 1);
    if (number > WIDEST)
        rego_fail(arena, "a width is above %d", WIDEST);
    return number;
}

/* After the percent sign. The string's final NUL stops it. */
static struct directive take_directive(struct rego_arena *arena, const char **at) {
    struct directive directive = {.precision = -1};
    for (; **at && strchr("-+ 0#", **at); ++*at) {
        directive.left |= **at == '-';
        directive.plus |= **at == '+';
        directive.space |= **at == ' ';
        directive.zero |= **at == '0';
        directive.alternate |= **at == '#';
    }
    directive.width = take_number(arena, at, -1);
    if (**at == '.' && (*at)[1]) {
        ++*at;
        directive.precision = take_number(arena, at, 0);
    }
    return directive;
}

BUILTIN(sprintf) {
    term values = arguments[1];
    size_t start = arena->text.size, next = 0;
    bool reordered = false;
    for (const char *at = chars_of(arguments[0]), *end = end_of(arguments[0]); at < end && !arena->status;) {
        const char *percent = memchr(at, '%', end - at) ?: end;
        rego_emit(arena, at, percent - at);
        if (percent == end)
            break;
        at = percent + 1;
        struct directive directive = take_directive(arena, &at);
        if (*at == '[') {
            at++;
            next = take_number(arena, &at, 0) - (size_t)1;
            if (*at++ != ']' || next >= values->count)
                return rego_fail(arena, "the format has a bad index");
            reordered = true;
        }
        if (at == end) {
            rego_emit_text(arena, "%!(NOVERB)");
            break;
        }
        directive.verb = *at++;
        if (directive.alternate || directive.verb == '*' || (int8_t)directive.verb <= 0 ||
            (directive.plus && directive.verb == 'q'))
            return rego_fail(arena, "specjail lacks the format %.*s", (int)MIN(at - percent, 20), percent);
        if (directive.verb == '%')
            rego_emit_text(arena, "%");
        else if (next < values->count)
            emit_directive(arena, directive, value_at(values, next++));
        else
            rego_emitf(arena, "%%!%c(MISSING)", directive.verb);
    }
    for (size_t at = next; !reordered && at < values->count && !arena->status; at++) {
        rego_emit_text(arena, at == next ? "%!(EXTRA " : ", ");
        emit_directive(arena, (struct directive){.precision = -1, .verb = 'T'}, value_at(values, at));
        rego_emit_text(arena, "=");
        emit_directive(arena, (struct directive){.precision = -1, .verb = 'v'}, value_at(values, at));
        rego_emit(arena, ")", at + 1 == values->count);
    }
    return rego_emitted(arena, start);
}

/* $"…{x}…". An expression that may be undefined arrives as the set of its values. */
BUILTIN(template_string) {
    size_t start = arena->text.size;
    FOR_ENTRIES(at, arena, arguments[0]) {
        term part = value_at(arguments[0], at);
        if (is(part, REGO_SET) && part->count > 1)
            return rego_fail(arena, "an expression in a string has several values");
        if (is(part, REGO_SET))
            part = rego_item(part, 0);
        if (!part)
            rego_emit_text(arena, "<undefined>");
        else if (is(part, REGO_STRING))
            rego_emit_string(arena, part);
        else
            rego_emit_term(arena, part);
    }
    return rego_emitted(arena, start);
}
