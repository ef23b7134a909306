#include "base/buffer.h"

#include <endian.h>
#include <stdarg.h>
#include <stdio.h>

char *buffer_reserve(struct buffer *buffer, size_t size) {
    if (buffer->failed || size > SIZE_MAX / 4) {
        buffer->failed = true;
        return NULL;
    }
    if (buffer->size + size >= buffer->capacity) {
        size_t capacity = MAX(buffer->size + size + 64, buffer->capacity * 2);
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        data[buffer->size] = '\0';
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->size;
}

void buffer_commit(struct buffer *buffer, size_t size) {
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void buffer_add(struct buffer *buffer, const void *data, size_t size) {
    char *room = buffer_reserve(buffer, size);
    if (!room || !size)
        return;
    memcpy(room, data, size);
    buffer_commit(buffer, size);
}

void buffer_add_text(struct buffer *buffer, const char *text) {
    buffer_add(buffer, text, strlen(text));
}

void buffer_addf(struct buffer *buffer, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0) {
        buffer->failed = true;
        return;
    }
    buffer_add(buffer, text, size);
    free(text);
}

struct short_text short_format(const char *format, ...) {
    struct short_text made;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    return made;
}

void buffer_put_u8(struct buffer *buffer, uint8_t value) {
    buffer_add(buffer, &value, sizeof value);
}

void buffer_put_u32(struct buffer *buffer, uint32_t value) {
    value = htole32(value);
    buffer_add(buffer, &value, sizeof value);
}

void buffer_put_u64(struct buffer *buffer, uint64_t value) {
    value = htole64(value);
    buffer_add(buffer, &value, sizeof value);
}

void buffer_put_string(struct buffer *buffer, const char *text) {
    buffer_put_u32(buffer, strlen(text));
    buffer_add_text(buffer, text);
}

void buffer_put_strings(struct buffer *buffer, const struct strings *strings) {
    buffer_put_u32(buffer, strings->count);
    FOR_EACH(item, strings)
        buffer_put_string(buffer, *item);
}

void buffer_drop_front(struct buffer *buffer, size_t size) {
    if (!size)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size + 1);
}

void buffer_truncate(struct buffer *buffer, size_t size) {
    if (size >= buffer->size)
        return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

void buffer_free(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}
