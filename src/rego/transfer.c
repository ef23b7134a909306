/* An input on its way to another process. JSON would not do: a file's name need not be UTF-8. */
#include "rego/term.h"

// NOLINTNEXTLINE(misc-no-recursion): specjail built the value
void rego_encode(struct buffer *out, term value) {
    buffer_put_u8(out, rego_type_of(value));
    if (!value)
        return;
    buffer_put_u32(out, value->count);
    if (value->type == REGO_NUMBER) {
        buffer_put_u8(out, value->real);
        buffer_put_u64(out, number_of(value)->integer); /* the bits of either member */
    } else if (value->type == REGO_STRING) {
        buffer_add(out, chars_of(value), value->count);
    } else if (is_collection(value)) {
        for (size_t at = 0; at < value->count * stride_of(value); at++)
            rego_encode(out, collection_of(value)->items[at]);
    }
}

static term decode_number(struct rego_arena *arena, struct reader *in) {
    bool is_real = read_u8(in);
    struct number number = {.integer = (int64_t)read_u64(in)};
    return is_real ? rego_real(arena, number.real) : rego_integer(arena, number.integer);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as what rego_encode() was given
term rego_decode(struct rego_arena *arena, struct reader *in) {
    enum rego_type type = read_u8(in);
    uint32_t count = type ? read_u32(in) : 0;
    if (type == REGO_BOOLEAN)
        return boolean(count);
    if (type == REGO_NUMBER)
        return decode_number(arena, in);
    if (type == REGO_STRING) {
        const char *chars = read_bytes(in, count);
        return chars ? rego_string(arena, chars, count) : NULL;
    }
    if (type != REGO_ARRAY && type != REGO_OBJECT)
        return type == REGO_NULL ? &rego_the_null : rego_fail(arena, "the input is incomplete");
    struct rego_value *collection = type == REGO_ARRAY ? rego_array(arena) : rego_object(arena);
    while (count-- && !in->failed && !arena->status) {
        if (type == REGO_ARRAY) {
            rego_append(arena, collection, rego_decode(arena, in));
            continue;
        }
        /* Keys are read onto the stack, since rego_put() shares one copy between many objects. */
        char key[64] = "";
        uint32_t size = read_u8(in) == REGO_STRING ? read_u32(in) : UINT32_MAX;
        const char *chars = size < sizeof key ? read_bytes(in, size) : NULL;
        if (!chars)
            return rego_fail(arena, "the input has a key that is not a short string");
        rego_put(arena, collection, memcpy(key, chars, size), rego_decode(arena, in));
    }
    return collection;
}
