#include "base/encoding.h"

#include <iconv.h>

int encoding_decode(const struct buffer *bytes, struct buffer *text) {
    const char *data = buffer_text(bytes);
    if (!after_prefix(data, "\xff\xfe") && !after_prefix(data, "\xfe\xff")) {
        const char *start = after_prefix(data, UTF8_BYTE_ORDER_MARK) ?: data;
        buffer_add(text, start, bytes->size - (start - data));
        return buffer_status(text);
    }
    /* Two bytes become at most three. */
    size_t left = bytes->size, room = 2 * left;
    char *in = bytes->data, *out = buffer_reserve(text, room);
    iconv_t converter = out ? iconv_open("UTF-8", "UTF-16") : NULL;
    TRY(out ? sys((intptr_t)converter == -1 ? -1 : 0) : -ENOMEM);
    bool converted = iconv(converter, &in, &left, &out, &room) != (size_t)-1;
    iconv_close(converter);
    buffer_commit(text, 2 * bytes->size - room);
    return converted ? 0 : -EILSEQ;
}
