/* Parsing a document in a confined helper, and the encoding in which its tree comes back. */
#include "policy/document.h"

#define TIMEOUT (60 * SECOND)

static void put_optional(struct buffer *out, const char *text) {
    buffer_put_u8(out, text != NULL);
    if (text)
        buffer_put_string(out, text);
}

// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
static void put_node(struct buffer *out, const struct node *node) {
    buffer_put_u8(out, node->kind);
    buffer_put_u8(out, node->is_quoted);
    buffer_put_u32(out, node->line);
    put_optional(out, node->key);
    put_optional(out, node->text);
    buffer_put_u32(out, node->count);
    FOR_EACH(item, node)
        put_node(out, item);
}

int document_main(struct helper_job *job, struct error *error) {
    AUTO(node_free) struct node documents = {0};
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_FREE char *file = read_string(&job->input);
    buffer_add(&bytes, job->input.data, job->input.left);
    TRY(file ? buffer_status(&bytes) : -ENOMEM);
    TRY(document_parse(file, &bytes, &documents, error));
    put_node(&job->answer, &documents);
    return 0;
}

struct decoder {
    struct reader in;
    const char *file;
    size_t nodes;
};

/* The helper may have been taken over, so this checks all that the tree's users rely on. */
// NOLINTNEXTLINE(misc-no-recursion): at most DOCUMENT_MAX_DEPTH deep
static int read_node(struct decoder *decoder, struct node *node, bool is_member, unsigned depth) {
    struct reader *in = &decoder->in;
    *node = (struct node){read_u8(in), decoder->file};
    node->is_quoted = read_u8(in);
    node->line = read_u32(in);
    node->key = read_u8(in) ? read_string(in) : NULL;
    node->text = read_u8(in) ? read_string(in) : NULL;
    uint32_t count = read_u32(in);
    bool is_scalar = node->kind <= NODE_TEXT;
    if (in->failed || node->kind > NODE_MAP || is_member != !!node->key || is_scalar != !!node->text ||
        (is_scalar && count) || depth > DOCUMENT_MAX_DEPTH || decoder->nodes++ > DOCUMENT_MAX_NODES)
        return -EBADMSG;
    while (count--) {
        struct node *item = LIST_ADD(node);
        TRY(item ? read_node(decoder, item, node->kind == NODE_MAP, depth + 1) : -ENOMEM);
    }
    return 0;
}

int document_decode(const char *file, struct reader in, struct node *documents) {
    struct decoder decoder = {in, file};
    TRY(read_node(&decoder, documents, false, 0));
    return documents->kind == NODE_LIST ? reader_finish(&decoder.in) : -EBADMSG;
}

int document_parse_confined(const char *file, const struct buffer *bytes, struct node *documents,
                            struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(buffer_free) struct buffer answer = {0};
    *documents = (struct node){0};
    buffer_put_string(&input, file);
    buffer_add(&input, bytes->data, bytes->size);
    TRY(helper_call(&(struct helper_request){"yaml", &input, .timeout = TIMEOUT}, &answer, error));
    CHECK(document_decode(file, reader_of(answer.data, answer.size), documents), error, "cannot parse %s",
          file);
    return 0;
}
