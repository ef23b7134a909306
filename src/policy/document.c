#include "policy/document.h"

#include <ctype.h>
#include <yaml.h>

#include "base/encoding.h"
#include "base/json.h"
#include "base/library.h"
#include "base/text.h"

#define MAX_ANCHORS 1000
#define MAX_KEYS 1000
#define COMPARED 64 /* letters of a word, to find the nearest */
#define CORE_TAG "tag:yaml.org,2002:"

// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
void node_free(struct node *node) {
    FOR_EACH(item, node)
        node_free(item);
    free(node->items);
    free(node->key);
    free(node->text);
    *node = (struct node){0};
}

const struct node *node_get(const struct node *map, const char *key) {
    if (map && map->kind == NODE_MAP)
        FOR_EACH(member, map)
            if (streq(member->key, key))
                return member;
    return NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
bool node_equal(const struct node *a, const struct node *b) {
    if (a->kind != b->kind || a->count != b->count || (a->kind == NODE_TEXT && !streq(a->text, b->text)))
        return false;
    for (size_t i = 0; i < a->count; i++) {
        const struct node *other = a->kind == NODE_MAP ? node_get(b, a->items[i].key) : &b->items[i];
        if (!other || !node_equal(&a->items[i], other))
            return false;
    }
    return true;
}

int node_blame(const struct node *node, int result, struct error *error) {
    if (result < 0)
        error_prefix(error, "%s:%u", node->file, node->line);
    return result;
}

int node_expect(const struct node *node, enum node_kind kind, const char *what, struct error *error) {
    static const char *const names[] = {"nothing", "one value", "a list", "keys with values"};
    if (node->kind == kind || (node->kind == NODE_NULL && kind != NODE_TEXT))
        return 0;
    bool lacks_space = kind == NODE_MAP && node->kind == NODE_TEXT && strpbrk(node->text, ":=");
    return node_refuse(node, error, "%s must hold %s, but holds %s%s", what, names[kind], names[node->kind],
                       lacks_space ? "; write 'key: value', with a space after the colon" : "");
}

bool word_among(const char *word, const char *const *known) {
    while (*known && !streq(*known, word))
        known++;
    return *known;
}

/* Insertions and deletions cost 1 and a substitution 2, so that a word is near to its abbreviations. */
static size_t edit_distance(const char *a, const char *b) {
    size_t row[COMPARED + 1], width = strnlen(b, COMPARED);
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; i < COMPARED && a[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            bool same = tolower((unsigned char)a[i]) == tolower((unsigned char)b[j - 1]);
            size_t cost = same ? diagonal : MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = cost;
        }
    }
    return row[width];
}

/* From 0 for the same word to 1000 for words with no letter in common. */
static size_t difference(const char *a, const char *b) {
    return 1000 * edit_distance(a, b) / MAX(strnlen(a, COMPARED) + strnlen(b, COMPARED), 1);
}

static const char *last_part(const char *word) {
    const char *dot = strrchr(word, '.');
    return dot ? dot + 1 : word;
}

const char *nearest_word(const char *word, const char *const *known) {
    const char *best = *known;
    for (size_t least = SIZE_MAX; *known; known++) {
        size_t score = 4 * difference(last_part(word), last_part(*known)) + difference(word, *known);
        if (score < least) {
            least = score;
            best = *known;
        }
    }
    return best;
}

// clang-format off
#define FUNCTIONS(X) X(parser_initialize) X(parser_set_input_string) X(parser_parse) X(parser_delete) X(event_delete)
// clang-format on
#define MEMBER(name) __typeof__(yaml_##name) *name; // NOLINT(bugprone-macro-parentheses)
#define SYMBOL(name) LIBRARY_SYMBOL(struct libyaml, name, yaml_##name)

static struct libyaml { FUNCTIONS(MEMBER) } yaml;

/* It builds the tree from libyaml's events. The library's own loader has no bounds. */
struct parser {
    yaml_parser_t state;
    yaml_event_t event;
    const char *file;
    struct buffer text;
    struct node anchors; /* copies, each with its anchor's name as the key */
    size_t nodes, bytes;
    struct error *error;
};

static void parser_free(struct parser *parser) {
    node_free(&parser->anchors);
    buffer_free(&parser->text);
}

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
    to->text = from->text ? xstrdup(from->text) : NULL;
    FOR_EACH(item, from) {
        struct node *copy = LIST_ADD(to);
        copy->key = item->key ? xstrdup(item->key) : NULL;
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
    copy->key = xstrdup(name);
    return copy_node(parser, node, copy, 0);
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
    const __auto_type scalar = &parser->event.data.scalar;
    if (memchr(scalar->value, '\0', scalar->length))
        return node_refuse(node, parser->error, "a value holds a NUL character");
    node->text = xstrdup((const char *)scalar->value);
    node->is_quoted = scalar->style != YAML_PLAIN_SCALAR_STYLE || scalar->tag;
    bool is_null = !node->is_quoted && word_among(node->text, WORDS("", "~", "null", "Null", "NULL"));
    node->kind = is_null ? NODE_NULL : NODE_TEXT;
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
        if (map->count >= MAX_KEYS)
            return node_refuse(source, error, "more than %d keys stand side by side", MAX_KEYS);
        *LIST_ADD(map) = *member;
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
        if (node->kind == NODE_MAP)
            TRY(read_member(parser, node, depth + 1));
        else
            TRY(read_node(parser, LIST_ADD(node), depth + 1));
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
    AUTO_FREE char *name = anchor ? xstrdup(anchor) : NULL;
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
        TRY(read_node(parser, document, 1));
        if (document->kind == NODE_NULL)
            node_free(&documents->items[--documents->count]);
    }
    return 0;
}

int document_load_library(struct helper_job *job, struct error *error) {
    static const struct symbol symbols[] = {FUNCTIONS(SYMBOL)};
    return library_load("libyaml-0.so.2", "reads policy files", symbols, COUNT(symbols), &yaml, error);
}

int document_parse(const char *file, const struct buffer *bytes, struct node *documents,
                   struct error *error) {
    AUTO(parser_free) struct parser parser = {.file = file, .error = error};
    *documents = (struct node){NODE_LIST, file, 1};
    TRY(yaml.event_delete ? 0 : document_load_library(NULL, error));
    /* libyaml tells UTF-16 by its byte-order mark. That of UTF-8 goes here, since jansson would refuse it. */
    size_t mark = after_prefix(buffer_text(bytes), UTF8_BYTE_ORDER_MARK) ? strlen(UTF8_BYTE_ORDER_MARK) : 0;
    buffer_add(&parser.text, buffer_text(bytes) + mark, bytes->size - mark);
    join_surrogates(&parser.text);
    if (parser.text.failed || !yaml.parser_initialize(&parser.state))
        return out_of_memory(error);
    yaml.parser_set_input_string(&parser.state, (const uint8_t *)buffer_text(&parser.text), parser.text.size);
    int result = read_documents(&parser, documents);
    yaml.event_delete(&parser.event);
    yaml.parser_delete(&parser.state);
    return result;
}
