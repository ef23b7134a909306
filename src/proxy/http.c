#include "proxy/http.h"

#include <limits.h>
#include <strings.h>

#define CODING "Transfer-Encoding"

static struct http_reader *reader_of_parser(http_parser *parser) {
    return parser->data;
}

/* http_parser_execute() then returns, and has taken the input up to here. */
static void stop_at(http_parser *parser, enum http_event event) {
    reader_of_parser(parser)->event = event;
    http_parser_pause(parser, 1);
}

static void field_free(struct http_field *field) {
    buffer_free(&field->name);
    buffer_free(&field->value);
}

static void head_free(struct http_head *head) {
    FOR_EACH(field, &head->fields)
        field_free(field);
    free(head->fields.items);
    buffer_free(&head->text);
    *head = (struct http_head){0};
}

static int on_begin(http_parser *parser) {
    head_free(&reader_of_parser(parser)->head);
    reader_of_parser(parser)->is_in_value = true;
    return 0;
}

static int on_text(http_parser *parser, const char *data, size_t size) {
    struct buffer *text = &reader_of_parser(parser)->head.text;
    buffer_add(text, data, size);
    return text->failed;
}

/* Trailers come this way too, and are dropped. */
static int on_field_part(struct http_reader *reader, bool is_value, const char *data, size_t size) {
    struct http_head *head = &reader->head;
    if (reader->is_in_body)
        return 0;
    if (!is_value && reader->is_in_value) {
        if (head->fields.count == HTTP_MAX_FIELDS) {
            reader->problem = "it has more than 256 headers";
            return 1;
        }
        LIST_ADD(&head->fields);
    }
    struct http_field *field = &head->fields.items[head->fields.count - 1];
    struct buffer *part = (reader->is_in_value = is_value) ? &field->value : &field->name;
    buffer_add(part, data, size);
    return part->failed;
}

static int on_name(http_parser *parser, const char *data, size_t size) {
    return on_field_part(reader_of_parser(parser), false, data, size);
}

static int on_value(http_parser *parser, const char *data, size_t size) {
    return on_field_part(reader_of_parser(parser), true, data, size);
}

static int on_head(http_parser *parser) {
    struct http_reader *reader = reader_of_parser(parser);
    struct http_head *head = &reader->head;
    bool is_request = parser->type == HTTP_REQUEST;
    head->method = is_request ? http_method_str(parser->method) : NULL;
    head->status = is_request ? 0 : parser->status_code;
    head->is_old = parser->http_minor == 0;
    head->keeps_alive = http_should_keep_alive(parser) && !head->is_old;
    head->is_chunked = parser->flags & F_CHUNKED;
    head->has_length = parser->flags & F_CONTENTLENGTH;
    head->length = head->has_length ? parser->content_length : 0;
    stop_at(parser, HTTP_HEAD_READ);
    /* 1 means that no body follows, whatever the fields say. */
    return !is_request &&
           (reader->skips_body || head->status / 100 == 1 || head->status == 204 || head->status == 304);
}

static int on_body(http_parser *parser, const char *data, size_t size) {
    reader_of_parser(parser)->body = reader_of(data, size);
    stop_at(parser, HTTP_BODY_READ);
    return 0;
}

static int on_end(http_parser *parser) {
    stop_at(parser, HTTP_MESSAGE_READ);
    return 0;
}

static const http_parser_settings callbacks = {on_begin, on_text, on_text, on_name,
                                               on_value, on_head, on_body, on_end};

void http_reader_init(struct http_reader *reader, enum http_parser_type type) {
    *reader = (struct http_reader){0};
    http_parser_init(&reader->parser, type);
    reader->parser.data = reader;
}

void http_reader_free(struct http_reader *reader) {
    head_free(&reader->head);
}

/* http-parser accepts these in a request's head, and servers disagree on what they mean. */
static const char *check_lines(struct http_reader *reader, const char *data, size_t size) {
    for (size_t i = 0; i < size; reader->last = data[i++]) {
        if ((data[i] == '\n') != (reader->last == '\r') && (i || reader->last != '\n'))
            return "a line does not end in CR LF";
        if (reader->last == '\n' && (data[i] == ' ' || data[i] == '\t'))
            return "a header is folded";
    }
    return NULL;
}

static const char *check_head(struct http_reader *reader) {
    struct http_head *head = &reader->head;
    const char *coding = http_get(head, CODING);
    if (reader->parser.http_major != 1 || reader->parser.http_minor > 1)
        return "it is not HTTP/1.1";
    FOR_EACH(field, &head->fields) {
        struct buffer *value = &field->value;
        while (value->size && strchr(" \t", value->data[value->size - 1]))
            buffer_truncate(value, value->size - 1);
        if (strpbrk(field->name.data, " \t"))
            return "a header's name has a space";
        /* http-parser goes by the start of this name, and would object only once the head has passed. */
        if (head->method && field->name.size > strlen(CODING) &&
            strncasecmp(field->name.data, CODING, strlen(CODING)) == 0)
            return "its length could be read in two ways";
        if (strcspn(buffer_text(value), "\r\n") != value->size)
            return "a header has a control character";
    }
    if (strcspn(buffer_text(&head->text), "\r\n") != head->text.size)
        return "its first line has a control character";
    if (http_count(head, "Content-Length") != head->has_length ||
        http_count(head, CODING) != head->is_chunked ||
        (coding && (strcasecmp(coding, "chunked") != 0 || head->is_old || head->has_length)))
        return "its length could be read in two ways";
    return NULL;
}

static enum http_event execute(struct http_reader *reader, struct reader *in) {
    reader->event = HTTP_NEEDS_MORE;
    size_t used = http_parser_execute(&reader->parser, &callbacks, in->data, in->left);
    enum http_errno status = HTTP_PARSER_ERRNO(&reader->parser);
    if (status == HPE_PAUSED)
        http_parser_pause(&reader->parser, 0);
    else if (status != HPE_OK && !reader->problem)
        reader->problem = http_errno_description(status);
    used = MIN(used, in->left);
    if (!reader->is_in_body && (reader->head_size += used) > HTTP_MAX_HEAD)
        reader->problem = "its head is larger than 64 KiB";
    if (!reader->is_in_body && reader->parser.type == HTTP_REQUEST && !reader->problem)
        reader->problem = check_lines(reader, in->data, used);
    if (reader->event == HTTP_HEAD_READ && !reader->problem)
        reader->problem = check_head(reader);
    if (reader->event == HTTP_HEAD_READ || reader->event == HTTP_MESSAGE_READ) {
        reader->is_in_body = reader->event == HTTP_HEAD_READ;
        reader->head_size = 0;
        reader->last = '\0';
    }
    read_bytes(in, used);
    return reader->problem ? HTTP_INVALID : reader->event;
}

enum http_event http_read(struct http_reader *reader, struct reader *in) {
    /* No input would tell the parser that the connection has ended. */
    return reader->problem ? HTTP_INVALID : in->left ? execute(reader, in) : HTTP_NEEDS_MORE;
}

enum http_event http_read_end(struct http_reader *reader) {
    return reader->problem ? HTTP_INVALID : execute(reader, &(struct reader){""});
}

bool http_field_is(const struct http_field *field, const char *name) {
    return strcasecmp(buffer_text(&field->name), name) == 0;
}

const char *http_get(const struct http_head *head, const char *name) {
    FOR_EACH(field, &head->fields)
        if (http_field_is(field, name))
            return buffer_text(&field->value);
    return NULL;
}

size_t http_count(const struct http_head *head, const char *name) {
    size_t count = 0;
    FOR_EACH(field, &head->fields)
        count += http_field_is(field, name);
    return count;
}

bool http_lists(const struct http_head *head, const char *name, const char *word) {
    FOR_EACH(field, &head->fields) {
        AUTO_FREE char *copy = http_field_is(field, name) ? xstrdup(buffer_text(&field->value)) : NULL;
        for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
            item += strspn(item, " \t");
            const char *weight = strstr(item, "q=");
            if (strcspn(item, " \t;") == strlen(word) && strncasecmp(item, word, strlen(word)) == 0)
                return !weight || strtod(weight + 2, NULL) > 0;
        }
    }
    return false;
}

void http_remove(struct http_head *head, const char *name) {
    size_t kept = 0;
    FOR_EACH(field, &head->fields)
        if (http_field_is(field, name))
            field_free(field);
        else
            head->fields.items[kept++] = *field;
    head->fields.count = kept;
}

void http_set(struct http_head *head, const char *name, const char *value) {
    struct http_field field = {0};
    buffer_add_text(&field.name, name);
    buffer_add_text(&field.value, value);
    http_remove(head, name);
    *LIST_ADD(&head->fields) = field;
}

void http_remove_hop_by_hop(struct http_head *head) {
    static const char *const names[] = {"Connection", "Keep-Alive", "Proxy-Connection", "TE",
                                        "Trailer",    "Upgrade",    "HTTP2-Settings",   "Transfer-Encoding",
                                        "Alt-Svc"};
    FOR_TABLE(name, names)
        http_remove(head, *name);
}

void http_add_fields(struct buffer *out, const struct http_head *head) {
    FOR_EACH(field, &head->fields) {
        out->failed |= field->name.failed || field->value.failed;
        buffer_addf(out, "%s: %s\r\n", buffer_text(&field->name), buffer_text(&field->value));
    }
    buffer_add_text(out, "\r\n");
}

void http_add_chunk(struct buffer *out, struct reader piece) {
    buffer_addf(out, "%zx\r\n", piece.left);
    buffer_add(out, piece.data ?: "", piece.left);
    buffer_add_text(out, "\r\n");
}
