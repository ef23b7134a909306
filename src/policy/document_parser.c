/* From libyaml's events to a tree. Its own loader is of no use here, since that has no bounds. */
#include <yaml.h>

#include "base/encoding.h"
#include "base/json.h"
#include "base/library.h"
#include "base/text.h"
#include "policy/document.h"

#define MAX_ANCHORS 1000
#define MAX_KEYS 1000
#define CORE_TAG "tag:yaml.org,2002:"

// clang-format off
#define LIBYAML_FUNCTIONS(X) \
    X(parser_initialize) X(parser_set_input_string) X(parser_parse) X(parser_delete) X(event_delete)
// clang-format on

struct libyaml {
#define MEMBER(name) __typeof__(yaml_##name) *name;
    LIBYAML_FUNCTIONS(MEMBER)
#undef MEMBER
};

static struct libyaml yaml;

struct parser {
    yaml_parser_t state;
    yaml_event_t event;
    const char *file;
    struct buffer text;
    struct node anchors; /* copies, each with its anchor's name as the key */
    size_t nodes, bytes;
    struct error *error;
};

#define refuse_line(parser, number, ...)                                                                     \
    node_refuse((&(struct node){.file = (parser)->file, .line = (number)}), (parser)->error, __VA_ARGS__)

static unsigned line_at(const struct buffer *text, size_t offset) {
    unsigned line = 1;
    for (size_t i = 0; i < MIN(offset, text->size); i++)
        line += text->data[i] == '\n';
    return line;
}

static uint32_t escaped_unit(const char *text) {
    char digits[5] = "";
    if (after_prefix(text, "\\u") && strnlen(text, 6) == 6)
        memcpy(digits, text + 2, 4);
    return strtoul(digits, NULL, 16);
}

/* JSON may escape a character as two surrogates, which is the one thing in it that YAML lacks. */
static void join_surrogates(struct buffer *text) {
    AUTO_JSON json_t *json =
        strcasestr(buffer_text(text), "\\ud") ? json_loadb(text->data, text->size, 0, NULL) : NULL;
    struct buffer joined = {0};
    if (!json)
        return;
    for (const char *at = text->data; *at;) {
        uint32_t high = escaped_unit(at);
        size_t length = high >> 10 == 0x36 ? 12 : *at == '\\' ? 2 : 1;
        char character[4];
        if (length == 12)
            buffer_add(
                &joined, character,
                utf8_encode(0x10000 + ((high & 0x3ff) << 10 | (escaped_unit(at + 6) & 0x3ff)), character));
        else
            buffer_add(&joined, at, length);
        at += length;
    }
    buffer_free(text);
    *text = joined;
}

/* libyaml tells UTF-16 by its byte-order mark. That of UTF-8 goes here, since jansson would refuse it. */
static int copy_text(struct parser *parser, const struct buffer *bytes) {
    size_t mark = after_prefix(buffer_text(bytes), UTF8_BYTE_ORDER_MARK) ? strlen(UTF8_BYTE_ORDER_MARK) : 0;
    buffer_add(&parser->text, buffer_text(bytes) + mark, bytes->size - mark);
    join_surrogates(&parser->text);
    return buffer_status(&parser->text) < 0 ? out_of_memory(parser->error) : 0;
}

static int explain_syntax(struct parser *parser) {
    const yaml_parser_t *state = &parser->state;
    const char *context = state->context ?: "", *text = buffer_text(&parser->text);
    unsigned line = state->problem_mark.line + 1;
    if (!state->problem)
        return out_of_memory(parser->error);
    if (state->error == YAML_READER_ERROR)
        return refuse_line(parser, line_at(&parser->text, state->problem_offset), "%s; save it as UTF-8 text",
                           state->problem);
    if (strstr(context, "alias"))
        return refuse_line(parser, line, "a value that starts with * needs quotes, as in \"*.example.com\"");
    if (after_prefix(text, "```"))
        return refuse_line(parser, 1, "remove the ``` lines, which belong to Markdown");
    if (after_prefix(text, "//") || strstr(text, "\n//") || strstr(text, " // "))
        return refuse_line(parser, line, "%s; a comment starts with #, not with //", state->problem);
    for (unsigned skipped = 1; text && skipped < line; skipped++)
        text = strchr(text + (skipped > 1), '\n');
    if (text && text[(line > 1) + strspn(text + (line > 1), " ")] == '\t')
        return refuse_line(parser, line, "a tab cannot indent YAML; use spaces");
    if (*context && state->context_mark.line != state->problem_mark.line)
        return refuse_line(parser, line, "%s %s that starts on line %zu", state->problem, context,
                           state->context_mark.line + 1);
    return refuse_line(parser, line, "%s %s", state->problem,
                       *context ? context : "(check the quotes and indentation)");
}

static int advance(struct parser *parser) {
    yaml.event_delete(&parser->event);
    return yaml.parser_parse(&parser->state, &parser->event) ? 0 : explain_syntax(parser);
}

static int charge(struct parser *parser, size_t bytes, unsigned depth) {
    unsigned line = parser->event.start_mark.line + 1;
    if (depth > DOCUMENT_MAX_DEPTH)
        return refuse_line(parser, line, "it is nested more than %d deep", DOCUMENT_MAX_DEPTH);
    parser->bytes += bytes;
    if (++parser->nodes > DOCUMENT_MAX_NODES || parser->bytes > DOCUMENT_MAX_TEXT)
        return refuse_line(parser, line, "with its aliases expanded it has more than %d values or %d MiB",
                           DOCUMENT_MAX_NODES, (int)(DOCUMENT_MAX_TEXT / MIB));
    return 0;
}

/* All but the key. */
// NOLINTNEXTLINE(misc-no-recursion): charge() bounds the depth.
static int copy_node(struct parser *parser, const struct node *from, struct node *to, unsigned depth) {
    TRY(charge(parser, strlen(from->text ?: "") + strlen(from->key ?: ""), depth));
    *to = (struct node){from->kind, from->file, from->line, to->key, .is_quoted = from->is_quoted};
    if (from->text && !(to->text = strdup(from->text)))
        return out_of_memory(parser->error);
    FOR_EACH(item, from) {
        struct node *copy = LIST_ADD(to);
        if (!copy || (item->key && !(copy->key = strdup(item->key))))
            return out_of_memory(parser->error);
        TRY(copy_node(parser, item, copy, depth + 1));
    }
    return 0;
}

static int read_alias(struct parser *parser, struct node *node, unsigned depth) {
    const char *name = (const char *)parser->event.data.alias.anchor;
    for (size_t i = parser->anchors.count; i--;)
        if (streq(parser->anchors.items[i].key, name))
            return copy_node(parser, &parser->anchors.items[i], node, depth);
    return node_refuse(node, parser->error,
                       "no anchor is named '%s'; a value that starts with * needs quotes", name);
}

static int remember(struct parser *parser, const char *name, const struct node *node) {
    if (parser->anchors.count == MAX_ANCHORS)
        return node_refuse(node, parser->error, "it has more than %d anchors", MAX_ANCHORS);
    struct node *copy = LIST_ADD(&parser->anchors);
    return copy && (copy->key = strdup(name)) ? copy_node(parser, node, copy, 0)
                                              : out_of_memory(parser->error);
}

/* What a word processor or a web page puts in would silently become part of a path. */
static int check_plain(const struct node *node, struct error *error) {
    static const char *const quotes[] = {"\u2018", "\u2019", "\u201c", "\u201d", "\u201e", "\u00ab"};
    static const char *const blanks[] = {"\u00a0", "\u200b", "\u202f", "\u3000", "\ufeff"};
    FOR_TABLE(quote, quotes)
        if (after_prefix(node->text, *quote))
            return node_refuse(node, error, "%s starts with a typographic quote; use \" or '", node->text);
    FOR_TABLE(blank, blanks)
        if (strstr(node->text, *blank))
            return node_refuse(node, error,
                               "'%s' holds a no-break or invisible space; retype it, or put it in quotes",
                               node->text);
    return 0;
}

static int read_scalar(struct parser *parser, struct node *node) {
    static const char *const nulls[] = {"", "~", "null", "Null", "NULL"};
    const __auto_type scalar = &parser->event.data.scalar;
    if (memchr(scalar->value, '\0', scalar->length))
        return node_refuse(node, parser->error, "a value holds a NUL character");
    if (!(node->text = strdup((const char *)scalar->value)))
        return out_of_memory(parser->error);
    node->kind = NODE_TEXT;
    node->is_quoted = scalar->style != YAML_PLAIN_SCALAR_STYLE || scalar->tag;
    FOR_TABLE(null, nulls)
        if (!node->is_quoted && streq(node->text, *null))
            node->kind = NODE_NULL;
    return node->is_quoted ? 0 : check_plain(node, parser->error);
}

static int read_node(struct parser *parser, struct node *node, unsigned depth);

// NOLINTNEXTLINE(misc-no-recursion): charge() bounds the depth.
static int read_member(struct parser *parser, struct node *map, unsigned depth) {
    AUTO(node_free) struct node key = {0};
    TRY(read_node(parser, &key, depth));
    if (!key.text)
        return node_refuse(&key, parser->error, "a key must be a word");
    const struct node *earlier = node_get(map, key.text);
    if (earlier)
        return node_refuse(&key, parser->error, "the key '%s' is repeated; it is first on line %u", key.text,
                           earlier->line);
    if (map->count >= MAX_KEYS)
        return node_refuse(&key, parser->error, "more than %d keys stand side by side", MAX_KEYS);
    struct node *member = LIST_ADD(map);
    if (!member)
        return out_of_memory(parser->error);
    member->key = TAKE(key.text);
    TRY(advance(parser));
    TRY(read_node(parser, member, depth));
    member->line = key.line;
    return 0;
}

static int merge_from(struct node *source, struct node *map, struct error *error) {
    TRY(node_expect(source, NODE_MAP, "<<", error));
    FOR_EACH(member, source) {
        if (node_get(map, member->key))
            continue;
        struct node *moved = map->count < MAX_KEYS ? LIST_ADD(map) : NULL;
        if (!moved)
            return node_refuse(source, error, "more than %d keys stand side by side", MAX_KEYS);
        *moved = *member;
        *member = (struct node){0};
    }
    return 0;
}

/* "<<: *base" brings in those keys of another map that this one lacks. */
static int merge(struct node *map, struct error *error) {
    struct node *marker = (struct node *)node_get(map, "<<");
    if (!marker)
        return 0;
    AUTO(node_free) struct node sources = *marker;
    memmove(marker, marker + 1, (map->items + --map->count - marker) * sizeof *marker);
    if (sources.kind != NODE_LIST)
        return merge_from(&sources, map, error);
    FOR_EACH(source, &sources)
        TRY(merge_from(source, map, error));
    return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): charge() bounds the depth.
static int read_collection(struct parser *parser, struct node *node, unsigned depth) {
    node->kind = parser->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    for (;;) {
        TRY(advance(parser));
        if (parser->event.type == YAML_MAPPING_END_EVENT || parser->event.type == YAML_SEQUENCE_END_EVENT)
            return merge(node, parser->error);
        if (node->kind == NODE_MAP) {
            TRY(read_member(parser, node, depth + 1));
            continue;
        }
        struct node *item = LIST_ADD(node);
        TRY(item ? read_node(parser, item, depth + 1) : out_of_memory(parser->error));
    }
}

/* From the current event to the last that belongs to it. */
// NOLINTNEXTLINE(misc-no-recursion): charge() bounds the depth.
static int read_node(struct parser *parser, struct node *node, unsigned depth) {
    const yaml_event_t *event = &parser->event;
    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    node->file = parser->file;
    node->line = event->start_mark.line + 1;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(parser, node, depth);
    /* The three kinds of event start with the same members. */
    const char *anchor = (const char *)event->data.scalar.anchor, *tag = (const char *)event->data.scalar.tag;
    if (tag && !after_prefix(tag, CORE_TAG))
        return node_refuse(node, parser->error, "'%s' is a YAML tag; a value that starts with ! needs quotes",
                           tag);
    AUTO_FREE char *name = anchor ? strdup(anchor) : NULL;
    TRY(anchor && !name ? out_of_memory(parser->error) : 0);
    TRY(charge(parser, is_scalar ? event->data.scalar.length : 0, depth));
    TRY(is_scalar ? read_scalar(parser, node) : read_collection(parser, node, depth));
    return name ? remember(parser, name, node) : 0;
}

static int read_documents(struct parser *parser, struct node *documents) {
    while (parser->event.type != YAML_STREAM_END_EVENT) {
        bool starts = parser->event.type == YAML_DOCUMENT_START_EVENT;
        TRY(advance(parser));
        if (!starts)
            continue;
        struct node *document = LIST_ADD(documents);
        TRY(document ? read_node(parser, document, 1) : out_of_memory(parser->error));
        if (document->kind == NODE_NULL)
            node_free(&documents->items[--documents->count]);
    }
    return 0;
}

int document_load_library(struct helper_job *job, struct error *error) {
    static const struct symbol symbols[] = {
#define SYMBOL(name) {"yaml_" #name, offsetof(struct libyaml, name)},
        LIBYAML_FUNCTIONS(SYMBOL)
#undef SYMBOL
    };
    return yaml.event_delete
               ? 0
               : library_load("libyaml-0.so.2", "reads policy files", symbols, COUNT(symbols), &yaml, error);
}

static int parse_text(struct parser *parser, struct node *documents) {
    TRY(document_load_library(NULL, parser->error));
    if (!yaml.parser_initialize(&parser->state))
        return out_of_memory(parser->error);
    yaml.parser_set_input_string(&parser->state, (const uint8_t *)buffer_text(&parser->text),
                                 parser->text.size);
    int result = read_documents(parser, documents);
    yaml.event_delete(&parser->event);
    yaml.parser_delete(&parser->state);
    return result;
}

int document_parse(const char *file, const struct buffer *bytes, struct node *documents,
                   struct error *error) {
    struct parser parser = {.file = file, .error = error};
    *documents = (struct node){NODE_LIST, file, 1};
    if (bytes->size > DOCUMENT_MAX_SIZE)
        return refuse(error, "%s is larger than %d MiB", file, (int)(DOCUMENT_MAX_SIZE / MIB));
    int result = copy_text(&parser, bytes) ?: parse_text(&parser, documents);
    node_free(&parser.anchors);
    buffer_free(&parser.text);
    return result;
}
