/* An input on its way to a helper, which is the same program. JSON would not do: a file's name need not be
 * UTF-8. */
#include "rego/term.h"

// NOLINTNEXTLINE(misc-no-recursion): specjail built the value
void rego_encode(struct buffer *out, term value) {
    buffer_add(out, value, flat_size(value));
    for (size_t at = 0; at < rego_count(value) * stride_of(value); at++)
        rego_encode(out, collection_of(value)->items[at]);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as what rego_encode() was given
term rego_decode(struct rego_arena *arena, struct reader *in) {
    struct rego_value head;
    const char *flat = read_bytes(in, sizeof head);
    if (!flat || !read_bytes(in, flat_size(memcpy(&head, flat, sizeof head)) - sizeof head))
        return rego_fail(arena, "the input is incomplete");
    if (!is_collection(&head)) {
        void *scalar = rego_allocate(arena, flat_size(&head));
        return scalar ? memcpy(scalar, flat, flat_size(&head)) : NULL;
    }
    struct rego_value *collection = rego_collection(arena, head.type, head.count);
    for (size_t at = 0; at < head.count * stride_of(&head) && !arena->status; at++)
        collection_of(collection)->items[at] = rego_decode(arena, in);
    return arena->status ? NULL : memcpy(collection, &head, sizeof head);
}
