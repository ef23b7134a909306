/* Reads and writes HTTP/1.1 messages, with http-parser. A message is never passed on as it came: its head is
 * written anew, and its body is framed anew, so the receiver can only read it as we did. */
#pragma once

#include <http_parser.h>

#include "base/buffer.h"
#include "base/reader.h"

#define HTTP_MAX_HEAD (64 * KIB)
#define HTTP_MAX_FIELDS 256

struct http_field {
    struct buffer name, value;
};

struct http_head {
    const char *method;
    unsigned status;
    struct buffer text; /* a request's target, or a response's reason */
    struct {
        struct http_field *items;
        size_t count;
    } fields;
    bool is_old; /* HTTP/1.0 */
    bool keeps_alive;
    bool is_chunked, has_length;
    uint64_t length;
};

enum http_event {
    HTTP_NEEDS_MORE,
    HTTP_HEAD_READ,
    HTTP_BODY_READ,
    HTTP_MESSAGE_READ,
    HTTP_INVALID
};

struct http_reader {
    http_parser parser;
    struct http_head head; /* of the latest message */
    struct reader body;    /* for HTTP_BODY_READ: a piece of the input */
    const char *problem;   /* for HTTP_INVALID */
    bool skips_body;       /* the caller sets it for the response to a HEAD */
    /* The reader's own. */
    enum http_event event;
    bool is_in_body, is_in_value;
    size_t head_size;
    char last;
};

void http_reader_init(struct http_reader *reader, enum http_parser_type type);
/* Takes from `in`, up to the next event. It must be called until it needs more. */
enum http_event http_read(struct http_reader *reader, struct reader *in);
/* At the end of the input. That completes a response that has no length. */
enum http_event http_read_end(struct http_reader *reader);
void http_reader_free(struct http_reader *reader);

bool http_field_is(const struct http_field *field, const char *name);
/* The first value, or NULL. */
const char *http_get(const struct http_head *head, const char *name);
size_t http_count(const struct http_head *head, const char *name);
/* Whether a field of that name lists the word, as Connection does, and not with "q=0". */
bool http_lists(const struct http_head *head, const char *name, const char *word);
void http_remove(struct http_head *head, const char *name);
/* Replaces every field of that name. */
void http_set(struct http_head *head, const char *name, const char *value);
/* Removes the fields that are about one connection, Transfer-Encoding among them. */
void http_remove_hop_by_hop(struct http_head *head);

/* Appends the fields, and the empty line. */
void http_add_fields(struct buffer *out, const struct http_head *head);
/* An empty one ends the body. */
void http_add_chunk(struct buffer *out, struct reader piece);
