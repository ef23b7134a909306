/* YAML or JSON as a bounded tree whose nodes know their lines. Scalars stay text, so that whoever reads a
 * value decides what "no" or "1.0" means. libyaml is loaded when the first file is parsed. */
#pragma once

#include "base/helper.h"
#include "policy/units.h"

#define DOCUMENT_MAX_SIZE MIB
#define DOCUMENT_MAX_DEPTH 32
/* Both count what aliases expand to. */
#define DOCUMENT_MAX_NODES 100000
#define DOCUMENT_MAX_TEXT (4 * MIB)

enum node_kind {
    NODE_NULL,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAP
};

struct node {
    enum node_kind kind;
    const char *file;
    unsigned line; /* for a member of a map, its key's */
    char *key;     /* NULL unless it is a member of a map, in which no key is repeated */
    char *text;    /* UTF-8; for NODE_NULL, how that was spelled */
    bool is_quoted;
    struct node *items;
    size_t count;
};

/* Makes `documents` a list of those that are not empty. `file` names them in messages, and must outlive
 * them. node_free() is due whatever the result. */
int document_parse(const char *file, const struct buffer *bytes, struct node *documents, struct error *error);
helper_function document_load_library;
void node_free(struct node *node);

/* A member of a map, or NULL. Accepts NULL. */
const struct node *node_get(const struct node *map, const char *key);
/* The order of keys does not count. */
bool node_equal(const struct node *a, const struct node *b);

/* Puts "FILE:LINE: " before the error if `result` is negative, and yields `result`. */
int node_blame(const struct node *node, int result, struct error *error);
#define node_refuse(node, error, ...) (node_blame(node, refuse(error, __VA_ARGS__), error), -EINVAL)

/* `what` names the node in a message. A null passes for an empty map or list. */
int node_expect(const struct node *node, enum node_kind kind, const char *what, struct error *error);

bool word_among(const char *word, const char *const *known);
/* Of words that end in NULL, the one that takes the fewest edits. What precedes a dot may be left out. */
const char *nearest_word(const char *word, const char *const *known);
