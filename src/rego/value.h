/* Rego's values. They live in an arena and go with it, so nothing is freed on its own. A failure sticks to
 * the arena, and every function accepts NULL for a value, so building an input needs no checks:
 * rego_evaluate() reports the failure. */
#pragma once

#include <locale.h>

#include "base/error.h"
#include "base/json.h"
#include "base/reader.h"

#define REGO_MAX_DEPTH 256
#define REGO_MAX_STEPS INT64_C(200000000)
#define REGO_MAX_MEMORY (512 * MIB)

struct rego_value;

/* A zeroed one is ready. Only the two limits are the caller's to set. */
struct rego_arena {
    int64_t step_limit;  /* of each evaluation; 0 for REGO_MAX_STEPS */
    size_t memory_limit; /* of the whole arena; 0 for REGO_MAX_MEMORY */

    char *next;
    size_t left, total;
    struct rego_chunk *chunks;
    int64_t steps; /* taken so far */
    int depth;     /* of the recursion over a value */
    int status;    /* the first failure, which `problem` explains */
    char problem[256];
    const struct rego_value *keys[32]; /* rego_put()'s latest, which many objects share */
    struct buffer text;                /* the strings that are being put together, innermost last */
    void *scratch;
    size_t scratch_size;
    struct rego_regexes *regexes;
    locale_t unicode;
};

void rego_arena_free(struct rego_arena *arena);

/* In the order in which Rego sorts them. */
enum rego_type {
    REGO_UNDEFINED, /* of NULL */
    REGO_NULL,
    REGO_BOOLEAN,
    REGO_NUMBER,
    REGO_STRING,
    REGO_ARRAY,
    REGO_OBJECT,
    REGO_SET,
};

const struct rego_value *rego_boolean(struct rego_arena *arena, bool truth);
const struct rego_value *rego_integer(struct rego_arena *arena, int64_t number);
const struct rego_value *rego_real(struct rego_arena *arena, double number);
/* Both copy the bytes, which need not be UTF-8. */
const struct rego_value *rego_string(struct rego_arena *arena, const char *data, size_t size);
const struct rego_value *rego_text(struct rego_arena *arena, const char *text);

struct rego_value *rego_array(struct rego_arena *arena);
void rego_append(struct rego_arena *arena, struct rego_value *array, const struct rego_value *item);
struct rego_value *rego_object(struct rego_arena *arena);
/* Adds or replaces a member. The key is copied. */
void rego_put(struct rego_arena *arena, struct rego_value *object, const char *key,
              const struct rego_value *value);

enum rego_type rego_type_of(const struct rego_value *value);
/* The items of an array or a set, or the members of an object; otherwise 0. */
size_t rego_count(const struct rego_value *value);
/* An item of an array or a set, or NULL. A set is sorted. */
const struct rego_value *rego_item(const struct rego_value *value, size_t index);
const struct rego_value *rego_get(const struct rego_value *object, const char *key);
/* The bytes, followed by a NUL, or NULL for anything but a string. `size` may be NULL. */
const char *rego_chars(const struct rego_value *value, size_t *size);
/* False for anything but a whole number of 64 bits. */
bool rego_as_integer(const struct rego_value *value, int64_t *number);
bool rego_is_true(const struct rego_value *value);

/* A new reference, or NULL after a failure. Sets become arrays, other keys than strings become their JSON
 * text, and bytes that are not UTF-8 become U+FFFD. */
json_t *rego_to_json(struct rego_arena *arena, const struct rego_value *value);

/* For a value that was built with the functions above, on its way to a helper. */
void rego_encode(struct buffer *out, const struct rego_value *value);
const struct rego_value *rego_decode(struct rego_arena *arena, struct reader *in);
