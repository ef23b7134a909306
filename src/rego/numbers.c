/* Built-ins on numbers. Integers are exact or fail; they never wrap or lose digits. */
#include <stdio.h>

#include "rego/builtins.h"

static term overflow(struct rego_arena *arena) {
    return rego_fail(arena, "the result does not fit 64 bits");
}

/* The double nearest to a result, or the integer that it is. */
static term rounded(struct rego_arena *arena, long double amount) {
    if (!(amount >= -0x1p63L && amount < 0x1p63L))
        return rego_real(arena, (double)amount);
    if ((long double)(int64_t)amount == amount)
        return rego_integer(arena, (int64_t)amount);
    return rego_real(arena, (double)amount);
}

/* OPA reads a number's digits with 64 bits of precision. Going back to those digits gives its results, such
 * as 0.3 for 0.1 + 0.2. */
static long double precise(struct rego_arena *arena, term number) {
    if (!number->real)
        return amount_of(number);
    char text[32];
    snprintf(text, sizeof text, "%.15g", number_of(number)->real);
    rego_spend(arena, 200);
    return strtod(text, NULL) == number_of(number)->real ? strtold(text, NULL) : amount_of(number);
}

static term calculate(struct rego_arena *arena, int symbol, term a, term b) {
    int64_t x, y, result;
    if (rego_as_integer(a, &x) && rego_as_integer(b, &y)) {
        bool lost = symbol == '+'   ? __builtin_add_overflow(x, y, &result)
                    : symbol == '-' ? __builtin_sub_overflow(x, y, &result)
                                    : __builtin_mul_overflow(x, y, &result);
        return lost ? overflow(arena) : rego_integer(arena, result);
    }
    long double left = precise(arena, a), right = precise(arena, b);
    return rounded(arena, symbol == '+' ? left + right : symbol == '-' ? left - right : left * right);
}

BUILTIN(arithmetic) {
    return calculate(arena, variant, arguments[0], arguments[1]);
}

BUILTIN(minus) {
    term a = arguments[0], b = arguments[1];
    if (!is(a, REGO_NUMBER) && !is(a, REGO_SET))
        return rego_wrong_type(arena, 1, "a number or a set", a);
    if (a->type != b->type)
        return rego_wrong_type(arena, 2, "of the same type as the first", b);
    return is(a, REGO_SET) ? rego_filter(arena, a, b, false) : calculate(arena, '-', a, b);
}

BUILTIN(div) {
    if (amount_of(arguments[1]) == 0)
        return rego_fail(arena, "division by zero");
    return rounded(arena, precise(arena, arguments[0]) / precise(arena, arguments[1]));
}

BUILTIN(rem) {
    int64_t divisor = integer_of(arguments[1]);
    if (!divisor)
        return rego_fail(arena, "division by zero");
    return rego_integer(arena, divisor == -1 ? 0 : integer_of(arguments[0]) % divisor);
}

BUILTIN(abs) {
    return amount_of(arguments[0]) < 0 ? calculate(arena, '-', rego_integer(arena, 0), arguments[0])
                                       : arguments[0];
}

/* `variant` says which way the result may lie. With both it is the nearer, and a half goes away from zero. */
BUILTIN(to_whole) {
    long double amount = amount_of(arguments[0]);
    if (!arguments[0]->real || amount <= -0x1p63L || amount >= 0x1p63L)
        return arguments[0];
    int64_t whole = (int64_t)amount;
    long double fraction = amount - whole;
    if (variant == (LESS | MORE))
        return rego_integer(arena, whole + (fraction >= 0.5) - (fraction <= -0.5));
    return rego_integer(arena, variant == MORE ? whole + (fraction > 0) : whole - (fraction < 0));
}

/* `variant`: whether the step is given. */
BUILTIN(range) {
    int64_t from = integer_of(arguments[0]), to = integer_of(arguments[1]);
    int64_t step = variant ? integer_of(arguments[2]) : 1;
    if (step <= 0)
        return rego_fail(arena, "the step must be above zero");
    uint64_t last = (from <= to ? (uint64_t)to - from : (uint64_t)from - to) / step;
    struct rego_value *array = rego_collection(arena, REGO_ARRAY, MIN(last, UINT32_MAX) + 1);
    for (uint64_t at = 0; at <= last && rego_spend(arena, 4); at++)
        rego_append(arena, array,
                    rego_integer(arena, (int64_t)(from <= to ? from + at * step : from - at * step)));
    return array;
}

BUILTIN(to_number) {
    term value = arguments[0];
    if (is_collection(value))
        return rego_wrong_type(arena, 1, "a scalar", value);
    if (!is(value, REGO_STRING))
        return is(value, REGO_NUMBER) ? value : rego_integer(arena, value->count);
    const char *text = chars_of(value);
    char *end;
    if (rego_spend(arena, 50 + value->count) && value->count &&
        strspn(text, "0123456789+-.eE") == value->count) {
        errno = 0;
        int64_t integer = strtoll(text, &end, 10);
        if (end == end_of(value) && !errno)
            return rego_integer(arena, integer);
        double real = strtod(text, &end);
        if (end == end_of(value))
            return rego_real(arena, real);
    }
    return rego_fail(arena, "the string is not a number");
}

BUILTIN(bitwise) {
    int64_t a = integer_of(arguments[0]), b = integer_of(arguments[1]);
    return rego_integer(arena, variant == '&' ? a & b : variant == '|' ? a | b : a ^ b);
}

BUILTIN(bits_negate) {
    return rego_integer(arena, ~integer_of(arguments[0]));
}

BUILTIN(shift) {
    int64_t number = integer_of(arguments[0]), shift = integer_of(arguments[1]), result = 0;
    if (shift < 0)
        return rego_fail(arena, "the shift must not be negative");
    if (variant == RIGHT)
        return rego_integer(arena, number >> MIN(shift, 63));
    if (number && (shift > 63 || __builtin_mul_overflow(number, UINT64_C(1) << shift, &result)))
        return overflow(arena);
    return rego_integer(arena, result);
}

BUILTIN(fold) {
    term numbers = arguments[0], result = rego_integer(arena, variant == '*' ? 1 : 0);
    FOR_ENTRIES(at, arena, numbers) {
        if (!is(value_at(numbers, at), REGO_NUMBER))
            return rego_wrong_type(arena, 1, "made of numbers", value_at(numbers, at));
        result = calculate(arena, variant, result, value_at(numbers, at));
    }
    return result;
}
