#include "base/codec.h"

#include <endian.h>

void codec_free(struct codec *codec) {
    free(codec->fds.items);
}

uint64_t code_number(struct codec *codec, uint64_t value, size_t size) {
    uint64_t bytes = codec->out ? htole64(value) : 0;
    code_bytes(codec, &bytes, size);
    return codec->out ? value : le64toh(bytes);
}

void code_bytes(struct codec *codec, void *data, size_t size) {
    const char *given = codec->out ? NULL : read_bytes(codec->in, size);
    if (codec->out)
        buffer_add(codec->out, data, size);
    else if (given)
        memcpy(data, given, size);
}

void code_text(struct codec *codec, char **text) {
    if (codec->out)
        buffer_put_string(codec->out, *text ?: "");
    else
        *text = read_string(codec->in);
}

void code_string(struct codec *codec, char **text) {
    if (code_number(codec, *text != NULL, 1))
        code_text(codec, text);
}

void code_buffer(struct codec *codec, struct buffer *bytes) {
    size_t size = code_number(codec, bytes->size, sizeof(uint64_t));
    const char *data = codec->out ? bytes->data : read_bytes(codec->in, size);
    if (data)
        buffer_add(codec->out ?: bytes, data, size);
    if (bytes->failed)
        *(codec->out ? &codec->out->failed : &codec->in->failed) = true;
}

void code_strings(struct codec *codec, struct strings *strings) {
    if (codec->out)
        buffer_put_strings(codec->out, strings);
    else
        read_strings(codec->in, strings);
}

void code_fd(struct codec *codec, int *fd) {
    CODE(codec, *fd);
    if (codec->out && *fd >= 0)
        *LIST_ADD(&codec->fds) = *fd;
}

void code_length(struct codec *codec, void *items, size_t *count, size_t size) {
    uint64_t wanted = code_number(codec, *count, sizeof(uint64_t));
    /* Each element takes at least a byte, which bounds what a damaged length can allocate. */
    while (!codec->out && *count < wanted && !codec->in->failed)
        codec->in->failed = wanted > codec->in->left || !list_grow(items, count, size);
}
