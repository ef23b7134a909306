/* The built-in functions. Each gets arguments that are defined and of the types in its row, and returns NULL
 * if it is undefined or has failed. */
#pragma once

#include "rego/term.h"

/* What a row tells a function that serves several names. */
enum {
    LESS = 1,
    SAME = 2,
    MORE = 4,
    LEFT = 1, /* the ends of a string */
    RIGHT = 2,
    BOTH = LEFT | RIGHT,
    URL = 1, /* Base64 */
    UNPADDED = 2,
};

/* The function, the name, the parameters, and perhaps the function's `variant`.
 *
 * A letter for each parameter: `s` string, `n` number, `i` integer, `a` array, `o` object, `e` set, `l` array
 * or set, `c` any collection, `*` anything. A string under `s` is paid for by its length; one under `t` is
 * not. */
// clang-format off
#define REGO_BUILTINS(X) \
    X(equal, "equal", "**", true) X(equal, "neq", "**", false) X(compare, "lt", "**", LESS) \
    X(compare, "lte", "**", LESS | SAME) X(compare, "gt", "**", MORE) X(compare, "gte", "**", MORE | SAME) \
    X(arithmetic, "plus", "nn", '+') X(minus, "minus", "**") X(arithmetic, "mul", "nn", '*') \
    X(div, "div", "nn") X(rem, "rem", "ii") X(abs, "abs", "n") X(to_whole, "round", "n", LESS | MORE) \
    X(to_whole, "ceil", "n", MORE) X(to_whole, "floor", "n", LESS) X(range, "numbers.range", "ii", false) \
    X(range, "numbers.range_step", "iii", true) X(to_number, "to_number", "*") \
    X(bitwise, "bits.and", "ii", '&') X(bitwise, "bits.or", "ii", '|') X(bitwise, "bits.xor", "ii", '^') \
    X(bits_negate, "bits.negate", "i") X(shift, "bits.lsh", "ii", LEFT) X(shift, "bits.rsh", "ii", RIGHT) \
    X(count, "count", "*") X(fold, "sum", "l", '+') X(fold, "product", "l", '*') \
    X(extreme, "max", "l", MORE) X(extreme, "min", "l", LESS) X(sort, "sort", "l") \
    X(array_concat, "array.concat", "aa") X(array_slice, "array.slice", "aii") \
    X(array_reverse, "array.reverse", "a") X(array_flatten, "array.flatten", "a") \
    X(and, "and", "ee") X(or, "or", "ee") X(intersection, "intersection", "e") X(union, "union", "e") \
    X(member_2, "internal.member_2", "**") X(member_3, "internal.member_3", "***") X(walk, "walk", "*") \
    X(object_get, "object.get", "o**") X(object_keys, "object.keys", "o") \
    X(object_union, "object.union", "oo") X(object_union_n, "object.union_n", "a") \
    X(object_filter, "object.remove", "oc", false) X(object_filter, "object.filter", "oc", true) \
    X(object_subset, "object.subset", "cc") \
    X(is_type, "is_null", "*", REGO_NULL) X(is_type, "is_boolean", "*", REGO_BOOLEAN) \
    X(is_type, "is_number", "*", REGO_NUMBER) X(is_type, "is_string", "*", REGO_STRING) \
    X(is_type, "is_array", "*", REGO_ARRAY) X(is_type, "is_object", "*", REGO_OBJECT) \
    X(is_type, "is_set", "*", REGO_SET) X(type_name, "type_name", "*") \
    X(concat, "concat", "sl") X(contains, "contains", "ss") X(has_affix, "startswith", "ts", LEFT) \
    X(has_affix, "endswith", "ts", RIGHT) X(indexof, "indexof", "ss", false) X(indexof, "indexof_n", "ss", true) \
    X(substring, "substring", "sii") X(change_case, "lower", "s", 'a') X(change_case, "upper", "s", 'A') \
    X(split, "split", "ss") X(replace, "replace", "sss") X(replace_n, "strings.replace_n", "os") \
    X(reverse, "strings.reverse", "s") X(strings_count, "strings.count", "ss") \
    X(any_affix, "strings.any_prefix_match", "**", LEFT) X(any_affix, "strings.any_suffix_match", "**", RIGHT) \
    X(trim, "trim", "ss", BOTH) X(trim, "trim_left", "ss", LEFT) X(trim, "trim_right", "ss", RIGHT) \
    X(trim_affix, "trim_prefix", "ss", LEFT) X(trim_affix, "trim_suffix", "ss", RIGHT) \
    X(trim_space, "trim_space", "s") X(sprintf, "sprintf", "sa") X(format_int, "format_int", "ni") \
    X(template_string, "internal.template_string", "a") \
    X(regex_match, "regex.match", "ss") X(regex_is_valid, "regex.is_valid", "*") \
    X(regex_split, "regex.split", "ss") X(regex_replace, "regex.replace", "sss") \
    X(regex_find, "regex.find_n", "ssi", false) X(regex_find, "regex.find_all_string_submatch_n", "ssi", true) \
    X(glob_match, "glob.match", "s*s") X(glob_quote_meta, "glob.quote_meta", "s") \
    X(json_marshal, "json.marshal", "*") X(json_unmarshal, "json.unmarshal", "s") \
    X(json_is_valid, "json.is_valid", "*") X(base64_encode, "base64.encode", "s") \
    X(base64_decode, "base64.decode", "s") X(base64_is_valid, "base64.is_valid", "*") \
    X(base64_encode, "base64url.encode", "s", URL) X(base64_decode, "base64url.decode", "s", URL) \
    X(base64_encode, "base64url.encode_no_pad", "s", URL | UNPADDED) X(hex_encode, "hex.encode", "s") \
    X(hex_decode, "hex.decode", "s") X(urlquery_encode, "urlquery.encode", "s") \
    X(urlquery_decode, "urlquery.decode", "s") \
    X(cidr_covers, "net.cidr_contains", "ss", LEFT) X(cidr_covers, "net.cidr_intersects", "ss", BOTH) \
    X(cidr_is_valid, "net.cidr_is_valid", "*") X(parse_bytes, "units.parse_bytes", "s") \
    X(semver_compare, "semver.compare", "ss") X(semver_is_valid, "semver.is_valid", "*") \
    X(succeed, "internal.print", "a") X(succeed, "trace", "t")
// clang-format on

#define BUILTIN_MAX_ARGUMENTS 3
#define BUILTIN(id) term rego_builtin_##id(struct rego_arena *arena, const term *arguments, int variant)

#define X(id, ...) BUILTIN(id);
REGO_BUILTINS(X)
#undef X

#define ONE_BYTE(...) 0,
#define BUILTIN_COUNT sizeof((char[]){REGO_BUILTINS(ONE_BYTE)})

/* Without pointers, which would have to be relocated at every start. */
extern const struct signature {
    char name[36], parameters[BUILTIN_MAX_ARGUMENTS + 1], variant;
} rego_signatures[BUILTIN_COUNT];

/* Checks the types, and puts the function's name before the reason for a failure. */
term rego_call_builtin(struct rego_arena *arena, size_t builtin, const term *arguments);
/* Fails for argument number `position`, counted from 1, or for something in it. Returns NULL. */
void *rego_wrong_type(struct rego_arena *arena, int position, const char *wanted, term found);

/* An argument under `i`. */
static inline int64_t integer_of(term number) {
    return number->real ? (int64_t)number_of(number)->real : number_of(number)->integer;
}

static inline term string_between(struct rego_arena *arena, const char *start, const char *end) {
    return rego_string(arena, start, end - start);
}

/* The first occurrence at or after `from`, or NULL. */
static inline const char *string_search(term string, const char *from, term wanted) {
    return memmem(from, end_of(string) - from, chars_of(wanted), wanted->count);
}

/* Passes at most `count` characters. */
const char *rego_skip(term string, const char *at, int64_t count);
/* Adds the items of an array or a set, or the keys of an object. Returns `set`. */
struct rego_value *rego_add_keys(struct rego_arena *arena, struct rego_value *set, term collection);
/* Without its sign, and with zeros before it to make `at_least` digits. */
void rego_emit_digits(struct rego_arena *arena, int64_t number, unsigned base, bool upper, int at_least);
/* The entries of `collection` whose keys are, or are not, in the set or object `keys`. */
term rego_filter(struct rego_arena *arena, term collection, term keys, bool keep);
/* An RE2 pattern for PCRE2, or NULL and the `fault`, which is no failure. Enters the number of each named
 * group into the object `names`. */
term re2_translate(struct rego_arena *arena, term pattern, struct rego_value *names, const char **fault);
