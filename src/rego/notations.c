/* Built-ins for address ranges, sizes and versions. */
#include <arpa/inet.h>
#include <strings.h>

#include "rego/builtins.h"

#define DIGITS "0123456789"

struct range {
    uint8_t bytes[16];
    unsigned size, prefix; /* in bytes, and in bits */
    bool single;
};

static bool parse_range(term string, struct range *range) {
    char text[64];
    if (!is(string, REGO_STRING) || string->count >= sizeof text || strlen(chars_of(string)) != string->count)
        return false;
    memcpy(text, chars_of(string), string->count + 1);
    char *slash = strchr(text, '/');
    if (slash)
        *slash++ = '\0';
    *range = (struct range){.size = strchr(text, ':') ? 16 : 4, .single = !slash};
    if (inet_pton(range->size == 4 ? AF_INET : AF_INET6, text, range->bytes) != 1 ||
        (slash && (!*slash || slash[strspn(slash, DIGITS)])))
        return false;
    unsigned long prefix = slash ? strtoul(slash, NULL, 10) : 8UL * range->size;
    if (prefix > 8UL * range->size)
        return false;
    range->prefix = prefix;
    /* Go takes an IPv4 address inside an IPv6 one for the former. */
    if (prefix >= 96 && memcmp(range->bytes, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0) {
        memcpy(range->bytes, range->bytes + 12, 4);
        range->size = 4;
        range->prefix -= 96;
    }
    return true;
}

static bool covers(const struct range *outer, const struct range *inner) {
    bool same = outer->size == inner->size && outer->prefix <= inner->prefix;
    for (unsigned bit = 0; same && bit < outer->prefix; bit++)
        same = !((outer->bytes[bit / 8] ^ inner->bytes[bit / 8]) & 0x80 >> bit % 8);
    return same;
}

/* `variant`: whether only the left one may cover the other. */
BUILTIN(cidr_covers) {
    bool either_way = variant == BOTH;
    struct range first, second;
    rego_spend(arena, 50);
    if (!parse_range(arguments[0], &first) || first.single)
        return rego_fail(arena, "argument 1 is not an address range");
    if (!parse_range(arguments[1], &second) || (either_way && second.single))
        return rego_fail(arena, "argument 2 is not %s",
                         either_way ? "an address range" : "an address or a range");
    return boolean(covers(&first, &second) || (either_way && covers(&second, &first)));
}

BUILTIN(cidr_is_valid) {
    struct range range;
    return boolean(rego_spend(arena, 25) && parse_range(arguments[0], &range) && !range.single);
}

/* What a unit such as "", "k", "MB", "Gi" or "tib" stands for, or 0. */
static long double unit_size(const char *unit) {
    static const char letters[] = "kmgtpe";
    if (!*unit)
        return 1;
    const char *letter = strchr(letters, *unit++ | 0x20);
    bool binary = (*unit | 0x20) == 'i';
    if (!letter || (unit[binary] && strcasecmp(unit + binary, "b") != 0))
        return 0;
    long double size = 1;
    for (const char *at = letters; at <= letter; at++)
        size *= binary ? 1024 : 1000;
    return size;
}

BUILTIN(parse_bytes) {
    char text[100], *end = text, *unit;
    for (const char *at = chars_of(arguments[0]); at < end_of(arguments[0]); at++) {
        if (end == text + sizeof text - 1 || !(rego_is_alphanumeric(*at) || (*at && strchr("\".+-", *at))) ||
            (*at | 0x20) == 'x')
            return rego_fail(arena, "the string is not a size");
        if (*at != '"')
            *end++ = *at;
    }
    *end = '\0';
    long double amount = strtold(text, &unit);
    if (!rego_spend(arena, 100) || unit == text || strspn(text, DIGITS ".+-eE") < (size_t)(unit - text) ||
        unit_size(unit) == 0)
        return rego_fail(arena, "the string is not a size");
    amount *= unit_size(unit);
    if (!(amount > -0x1p63L && amount < 0x1p63L))
        return rego_fail(arena, "the size does not fit 64 bits");
    return rego_integer(arena, (int64_t)amount);
}

struct version {
    int64_t numbers[3];
    const char *release; /* what follows the hyphen, or NULL */
};

static size_t identifier_length(const char *text) {
    size_t length = 0;
    while (rego_is_alphanumeric(text[length]) || text[length] == '-')
        length++;
    return length;
}

/* Passes a mark and the identifiers after it, if the mark is there. NULL if one is empty. */
static const char *skip_identifiers(const char *at, char mark) {
    for (; at && *at == mark; mark = '.')
        at = identifier_length(at + 1) ? at + 1 + identifier_length(at + 1) : NULL;
    return at;
}

static bool parse_version(term string, struct version *version) {
    const char *at = chars_of(string) + (*chars_of(string) == 'v');
    for (size_t i = 0; i < COUNT(version->numbers); i++) {
        if ((i && *at++ != '.') || !strspn(at, DIGITS))
            return false;
        errno = 0;
        version->numbers[i] = strtoll(at, NULL, 10);
        if (errno)
            return false;
        at += strspn(at, DIGITS);
    }
    version->release = *at == '-' ? at + 1 : NULL;
    return skip_identifiers(skip_identifiers(at, '-'), '+') == end_of(string);
}

static int compare_identifiers(const char *a, const char *b) {
    size_t a_length = identifier_length(a), b_length = identifier_length(b);
    bool a_numeric = strspn(a, DIGITS) == a_length, b_numeric = strspn(b, DIGITS) == b_length;
    if (a_numeric != b_numeric)
        return b_numeric - a_numeric;
    for (; a_numeric && a_length > 1 && *a == '0'; a_length--)
        a++;
    for (; b_numeric && b_length > 1 && *b == '0'; b_length--)
        b++;
    int by_length = (a_length > b_length) - (a_length < b_length),
        by_bytes = memcmp(a, b, MIN(a_length, b_length));
    return a_numeric ? by_length ?: by_bytes : by_bytes ?: by_length;
}

static int compare_versions(const struct version *first, const struct version *second) {
    for (size_t i = 0; i < COUNT(first->numbers); i++)
        if (first->numbers[i] != second->numbers[i])
            return first->numbers[i] < second->numbers[i] ? -1 : 1;
    const char *a = first->release, *b = second->release;
    if (!a || !b)
        return !a - !b;
    for (;; a++, b++) {
        int order = compare_identifiers(a, b);
        a += identifier_length(a);
        b += identifier_length(b);
        if (order || *a != '.' || *b != '.')
            return order ?: (*a == '.') - (*b == '.');
    }
}

BUILTIN(semver_compare) {
    struct version versions[2];
    for (int i = 0; i < 2; i++)
        if (!parse_version(arguments[i], &versions[i]))
            return rego_fail(arena, "argument %d is not a semantic version", i + 1);
    int order = compare_versions(&versions[0], &versions[1]);
    return rego_integer(arena, (order > 0) - (order < 0));
}

BUILTIN(semver_is_valid) {
    struct version version;
    term string = arguments[0];
    return boolean(is(string, REGO_STRING) && rego_spend(arena, string->count) &&
                   parse_version(string, &version));
}
