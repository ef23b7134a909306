/* Serialising with one function for both directions, so that the writer and the reader of a struct cannot
 * drift apart. Each call appends the field if `out` is set, and otherwise fills it from `in`. A failure
 * sticks to the buffer or the reader. */
#pragma once

#include "base/buffer.h"
#include "base/reader.h"
#include "base/socket.h"

struct codec {
    struct buffer *out;
    struct reader *in;
    struct fds fds; /* those that were written, which the reader must be handed; borrowed */
};

/* Closes no descriptor. */
void codec_free(struct codec *codec);

/* Any integer, enum or bool. */
#define CODE(codec, field) CODE_AS(codec, field, uint64_t)
/* The same in a stored format, which fixes its width. */
#define CODE_AS(codec, field, type) ((field) = (__typeof__(field))code_number(codec, field, sizeof(type)))
uint64_t code_number(struct codec *codec, uint64_t value, size_t size);

/* A struct or an array that holds no pointer. */
#define CODE_BYTES(codec, field) code_bytes(codec, &(field), sizeof(field))
void code_bytes(struct codec *codec, void *data, size_t size);
/* May be NULL. The reader gets a new string. */
void code_string(struct codec *codec, char **text);
/* The same, but NULL becomes "". */
void code_text(struct codec *codec, char **text);
void code_buffer(struct codec *codec, struct buffer *bytes);
void code_strings(struct codec *codec, struct strings *strings);
/* A descriptor keeps its number in a helper. A negative one stands for none. */
void code_fd(struct codec *codec, int *fd);

/* Codes the length of a list, which the reader has empty, and then visits each element. */
#define CODE_EACH(codec, item, list)                                                                         \
    code_length(codec, &(list)->items, &(list)->count, sizeof *(list)->items);                               \
    FOR_EACH(item, list)
void code_length(struct codec *codec, void *items, size_t *count, size_t size);
