/* The inside of values and of their arena, for this directory alone.
 *
 * All work is paid for with rego_spend(), and all recursion over a value passes rego_descend(). After a
 * failure the results of functions mean nothing, but they are safe to use, and loops are expected to end
 * soon. */
#pragma once

#include "rego/value.h"

typedef const struct rego_value *term;

/* The head of every value. Scalars hold no pointer and no padding, so a plan's image can contain them. */
struct rego_value {
    _Alignas(8) uint16_t type;
    bool real;      /* a number that is kept as a double */
    bool open;      /* a collection that the running plan made and may still change */
    uint32_t count; /* of bytes, items or members; 1 for true */
};

struct number {
    struct rego_value head;
    union {
        int64_t integer;
        double real;
    };
};

/* The entries of a set or an object are always in the order of their keys. */
struct collection {
    struct rego_value head;
    term *items; /* for an object, keys and values in turn */
    uint32_t capacity;
};

extern const struct rego_value rego_the_null, rego_the_booleans[2];

static inline term boolean(bool truth) {
    return &rego_the_booleans[truth];
}

static inline bool is(term value, enum rego_type type) {
    return value && value->type == type;
}

static inline bool is_collection(term value) {
    return value && value->type >= REGO_ARRAY;
}

static inline const char *chars_of(term string) {
    return (const char *)(string + 1);
}

static inline const char *end_of(term string) {
    return chars_of(string) + string->count;
}

static inline const struct number *number_of(term number) {
    return (const struct number *)number;
}

/* Holds every integer exactly, on x86-64 and on Arm. */
static inline long double amount_of(term number) {
    return number->real ? number_of(number)->real : (long double)number_of(number)->integer;
}

/* The bytes that hold no pointer: all of a scalar, and the head of a collection. */
static inline size_t flat_size(term value) {
    if (value->type == REGO_NUMBER)
        return sizeof(struct number);
    return sizeof *value + (value->type == REGO_STRING ? value->count + 1 : 0);
}

static inline struct collection *collection_of(term value) {
    return (struct collection *)value;
}

static inline size_t stride_of(term collection) {
    return collection->type == REGO_OBJECT ? 2 : 1;
}

/* The key of an object's member, or an item. */
static inline term key_at(term collection, size_t at) {
    return collection_of(collection)->items[at * stride_of(collection)];
}

/* The value of an object's member, or an item. */
static inline term value_at(term collection, size_t at) {
    return collection_of(collection)->items[(at + 1) * stride_of(collection) - 1];
}

/* The arena. */

/* Records a failure, unless there is one already. Returns NULL. */
void *rego_fail(struct rego_arena *arena, const char *format, ...) PRINTF(2, 3);
/* Makes the message for the failure, safe for a terminal, and returns its status. `file` may be NULL. */
int rego_explain(const struct rego_arena *arena, term file, uint32_t row, struct error *error);
bool rego_exhausted(struct rego_arena *arena);
void *rego_allocate(struct rego_arena *arena, size_t size);
void *rego_allocate_zeroed(struct rego_arena *arena, size_t size);
/* Memory that the next call hands out again. */
void *rego_scratch(struct rego_arena *arena, size_t size);
/* If it returns true, rego_ascend() must follow. */
bool rego_descend(struct rego_arena *arena);

static inline void rego_ascend(struct rego_arena *arena) {
    arena->depth--;
}

/* False after any failure. A step is a few nanoseconds of work. */
static inline bool rego_spend(struct rego_arena *arena, size_t steps) {
    arena->steps += (int64_t)steps;
    return arena->steps <= (arena->step_limit ?: REGO_MAX_STEPS) ? !arena->status : rego_exhausted(arena);
}

/* Visits the positions in a collection, a step each. */
#define FOR_ENTRIES(at, arena, collection)                                                                   \
    for (size_t at = 0; at < (collection)->count && rego_spend(arena, 1); at++)

/* To put a string together: note `arena->text.size`, emit the parts, and pass the note to rego_emitted(). */
void rego_emit(struct rego_arena *arena, const char *data, size_t size);
void rego_emit_text(struct rego_arena *arena, const char *text);
void rego_emit_string(struct rego_arena *arena, term string);
void rego_emit_point(struct rego_arena *arena, uint32_t point);
/* For a short piece. */
void rego_emitf(struct rego_arena *arena, const char *format, ...) PRINTF(2, 3);
term rego_emitted(struct rego_arena *arena, size_t start);

/* Takes one character from before `end`. As in Go, a byte that is not UTF-8 counts as U+FFFD. */
uint32_t rego_next_point(const char **at, const char *end);
/* The value of a hexadecimal digit, or -1. */
int rego_hex_digit(char digit);

static inline bool rego_is_alphanumeric(char byte) {
    return (byte >= '0' && byte <= '9') || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

/* Collections. */

struct rego_value *rego_collection(struct rego_arena *arena, enum rego_type type, size_t capacity);
struct rego_value *rego_copy(struct rego_arena *arena, term collection);
/* Adds to a set, which ignores `value`, or adds to or replaces in an object. */
void rego_insert(struct rego_arena *arena, struct rego_value *collection, term key, term value);
/* `value[key]`, or NULL. */
term rego_lookup(struct rego_arena *arena, term value, term key);
/* The characters of a string, or the entries of a collection. */
int64_t rego_length(struct rego_arena *arena, term value);
/* The members of both, where `winner` decides unless both sides have an object. */
term rego_merge(struct rego_arena *arena, term winner, term other);
int rego_compare(struct rego_arena *arena, term a, term b);
bool rego_equal(struct rego_arena *arena, term a, term b);

/* Text. */

const char *rego_type_name(term value);
/* NULL if it is not a JSON number that a double can hold. That is no failure. */
term rego_parse_number(struct rego_arena *arena, const char *data, size_t size);
/* NULL if the string is not JSON, and then `stop` is the offset of the fault. That is no failure. */
term rego_parse_json(struct rego_arena *arena, const char *data, size_t size, int max_depth, size_t *stop);
void rego_emit_json(struct rego_arena *arena, term value);
/* As it would be written in a policy. */
void rego_emit_term(struct rego_arena *arena, term value);
/* With the fewest digits that read back, and an exponent unless that is from `low` and below `high`. */
void rego_emit_real(struct rego_arena *arena, double number, int low, int high);
/* Unicode's letter case and printable characters; 0 after a failure. */
locale_t rego_unicode(struct rego_arena *arena);
