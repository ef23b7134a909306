#include "base/reader.h"

const char *read_bytes(struct reader *reader, size_t size) {
    if (reader->failed || size > reader->left) {
        reader->failed = true;
        return NULL;
    }
    const char *bytes = reader->data;
    if (size)
        reader->data += size;
    reader->left -= size;
    return bytes;
}

static uint64_t read_number(struct reader *reader, size_t size) {
    const char *bytes = read_bytes(reader, size);
    uint64_t value = 0;
    while (bytes && size--)
        value = value << 8 | (uint8_t)bytes[size];
    return value;
}

uint8_t read_u8(struct reader *reader) {
    return read_number(reader, sizeof(uint8_t));
}

uint32_t read_u32(struct reader *reader) {
    return read_number(reader, sizeof(uint32_t));
}

uint64_t read_u64(struct reader *reader) {
    return read_number(reader, sizeof(uint64_t));
}

uint32_t read_big_endian(struct reader *reader, size_t size) {
    uint32_t value = 0;
    while (size--)
        value = value << 8 | read_u8(reader);
    return value;
}

char *read_string(struct reader *reader) {
    uint32_t size = read_u32(reader);
    const char *bytes = read_bytes(reader, size);
    char *text = bytes && !memchr(bytes, '\0', size) ? strndup(bytes, size) : NULL;
    if (!text)
        reader->failed = true;
    return text;
}

void read_strings(struct reader *reader, struct strings *strings) {
    char *text;
    for (uint32_t left = read_u32(reader); left && (text = read_string(reader)); left--)
        strings_take(strings, text);
}
