#include "changes/git_entries.h"

#include <limits.h>
#include <sha1.h>
#include <sha2.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/library.h"
#include "base/reader.h"
#include "base/text.h"

#define FIRST_READ (64 * KIB)
#define STAT_SIZE 40
#define EXTENDED 0x4000
#define SKIP_WORKTREE 0x4000 /* among the extended flags */
#define NAME_LENGTH 0xfff

static const size_t id_sizes[] = {SHA1_DIGEST_LENGTH, SHA256_DIGEST_LENGTH}; /* the file does not say which */

static struct hashes {
    __typeof__(SHA1Data) *sha1;
    __typeof__(SHA256Data) *sha256;
} hashes;

int git_hashes_load(struct error *error) {
    static const struct symbol symbols[] = {LIBRARY_SYMBOL(struct hashes, sha1, SHA1Data)
                                                LIBRARY_SYMBOL(struct hashes, sha256, SHA256Data)};
    return library_load("libmd.so.0", "computes git's hashes", symbols, COUNT(symbols), &hashes, error);
}

static struct git_id hash(const struct buffer *bytes, size_t id_size) {
    struct git_id id;
    (id_size == SHA1_DIGEST_LENGTH ? hashes.sha1 : hashes.sha256)((const uint8_t *)buffer_text(bytes),
                                                                  bytes->size, id.hex);
    return id;
}

bool git_id_matches(const struct git_id *id, const struct buffer *contents) {
    AUTO(buffer_free) struct buffer object = {0};
    buffer_addf(&object, "blob %zu%c", contents->size, '\0');
    buffer_add(&object, buffer_text(contents), contents->size);
    return !object.failed && streq(hash(&object, strlen(id->hex) / 2).hex, id->hex);
}

struct parser {
    struct reader in;
    size_t id_size;
    uint32_t version, left;
    /* The current entry. */
    const char *fixed; /* its status and id */
    uint32_t flags, extended;
    struct reader stored_name; /* without the padding */
    char name[PATH_MAX];
};

static void start(struct parser *parser, const struct buffer *index, size_t id_size) {
    *parser = (struct parser){reader_of(index->data, index->size), id_size};
    const char *signature = read_bytes(&parser->in, 4);
    parser->version = read_big_endian(&parser->in, 4);
    parser->left = read_big_endian(&parser->in, 4);
    parser->in.failed |=
        !signature || memcmp(signature, "DIRC", 4) != 0 || parser->version < 2 || parser->version > 4;
}

/* Version 4 gives a name as a count of bytes to drop from the one before, and what follows. */
static size_t read_kept_size(struct parser *parser) {
    size_t before = strlen(parser->name), dropped = 0;
    for (uint8_t byte; dropped <= before; dropped++) {
        dropped = dropped << 7 | ((byte = read_u8(&parser->in)) & 0x7f);
        if (!(byte & 0x80))
            break;
    }
    parser->in.failed |= dropped > before;
    return before - MIN(dropped, before);
}

static bool next(struct parser *parser) {
    struct reader *in = &parser->in;
    size_t at_start = in->left;
    if (in->failed || !parser->left)
        return false;
    parser->left--;
    parser->fixed = read_bytes(in, STAT_SIZE + parser->id_size);
    parser->flags = read_big_endian(in, 2);
    parser->extended = parser->flags & EXTENDED ? read_big_endian(in, 2) : 0;
    parser->stored_name = *in;
    size_t kept = parser->version == 4 ? read_kept_size(parser) : 0, added = strnlen(in->data, in->left);
    const char *rest = read_bytes(in, added + 1);
    /* A split index has entries without a name. */
    in->failed |=
        !(kept + added) || kept + added >= NAME_LENGTH || kept + added != (parser->flags & NAME_LENGTH);
    if (in->failed)
        return false;
    memcpy(parser->name + kept, rest, added + 1);
    parser->stored_name.left -= in->left;
    read_bytes(in, parser->version < 4 ? (in->left - at_start) % 8 : 0);
    return !in->failed;
}

/* One whose name has no capital changes what the entries mean; "sdir" only allows some to be directories.
 * Two hold offsets into the file, and git does without them. `out` may be NULL. */
static int copy_extensions(struct parser *parser, struct buffer *out) {
    struct reader *in = &parser->in;
    while (in->left > parser->id_size && !in->failed) {
        const char *name = read_bytes(in, 4);
        size_t size = read_big_endian(in, 4);
        if (!read_bytes(in, size) || !name || ((*name < 'A' || *name > 'Z') && memcmp(name, "sdir", 4) != 0))
            return -EBADMSG;
        if (out && memcmp(name, "EOIE", 4) != 0 && memcmp(name, "IEOT", 4) != 0)
            buffer_add(out, name, 8 + size);
    }
    return in->failed || in->left != parser->id_size ? -EBADMSG : 0;
}

static bool is_at_or_below(const char *name, const char *path) {
    const char *rest = after_prefix(name, path);
    return rest && (!*rest || *rest == '/');
}

static int find(struct parser *parser, bool is_whole, const char *path, struct git_id *id) {
    while (next(parser)) {
        const char *rest = after_prefix(parser->name, path);
        if (is_at_or_below(parser->name, path)) {
            for (size_t i = 0; i < parser->id_size; i++)
                snprintf(id->hex + 2 * i, 3, "%02x", (uint8_t)parser->fixed[STAT_SIZE + i]);
            return 1;
        }
        /* The names are sorted. */
        if (!is_whole && (rest ? (uint8_t)*rest > '/' : strcmp(parser->name, path) > 0))
            return 0;
    }
    return is_whole ? copy_extensions(parser, NULL) : -EBADMSG;
}

int git_entries_find(const struct buffer *index, bool is_whole, const char *path, struct git_id *id) {
    FOR_TABLE(id_size, id_sizes) {
        struct parser parser;
        start(&parser, index, *id_size);
        int found = find(&parser, is_whole, path, id);
        if (found >= 0)
            return found;
    }
    return -EBADMSG;
}

int git_entries_look_up(int index, const char *path, struct git_id *id) {
    AUTO(buffer_free) struct buffer front = {0};
    int found = -EBADMSG;
    TRY(index < 0 ? index : sys(lseek(index, 0, SEEK_SET)));
    for (size_t step = FIRST_READ; found < 0 && front.size < GIT_INDEX_MAX; step = front.size) {
        char *room = buffer_reserve(&front, step);
        int size = room ? (int)read_full(index, room, step) : -ENOMEM;
        TRY(size);
        buffer_commit(&front, size);
        found = git_entries_find(&front, (size_t)size < step, path, id);
        if ((size_t)size < step)
            break;
    }
    return found;
}

static bool has_only_files(struct parser *parser) {
    while (next(parser))
        if (ends_with(parser->name, "/"))
            return false;
    return copy_extensions(parser, NULL) == 0;
}

bool git_entries_each(const struct buffer *index, void (*take)(void *context, const char *name),
                      void *context) {
    FOR_TABLE(id_size, id_sizes) {
        struct parser parser;
        start(&parser, index, *id_size);
        if (!has_only_files(&parser))
            continue;
        for (start(&parser, index, *id_size); next(&parser);)
            take(context, parser.name);
        return true;
    }
    return false;
}

static void put_u16(struct buffer *out, uint32_t value) {
    buffer_put_u8(out, value >> 8);
    buffer_put_u8(out, value);
}

static void put_entry(const struct parser *parser, struct buffer *out) {
    size_t at_start = out->size;
    buffer_add(out, parser->fixed, STAT_SIZE + parser->id_size);
    put_u16(out, (parser->flags & ~EXTENDED) | (parser->extended ? EXTENDED : 0));
    if (parser->extended)
        put_u16(out, parser->extended);
    buffer_add(out, parser->stored_name.data, parser->stored_name.left);
    buffer_add(out, (char[8]){0}, parser->version < 4 ? (at_start - out->size) % 8 : 0);
}

static int rewrite(struct parser *parser, const struct strings *paths, bool skips, struct buffer *out,
                   struct strings *changed) {
    bool is_extended = false;
    while (next(parser)) {
        for (size_t i = 0; i < paths->count && skips == !(parser->extended & SKIP_WORKTREE); i++)
            if (is_at_or_below(parser->name, paths->items[i])) {
                parser->extended ^= SKIP_WORKTREE;
                strings_add(changed, parser->name);
            }
        is_extended |= parser->extended != 0;
        put_entry(parser, out);
    }
    TRY(copy_extensions(parser, out) ?: buffer_status(out));
    out->data[7] = (char)(parser->version == 4 ? 4 : is_extended ? 3 : 2);
    struct git_id sum = hash(out, parser->id_size);
    for (const char *digits = sum.hex; *digits; digits += 2)
        buffer_put_u8(out, strtoul((char[]){digits[0], digits[1], '\0'}, NULL, 16));
    return buffer_status(out);
}

int git_entries_skip(const struct buffer *index, const struct strings *paths, bool skips, struct buffer *out,
                     struct strings *changed) {
    int result = -EBADMSG;
    for (size_t i = 0; i < COUNT(id_sizes) && result == -EBADMSG; i++) {
        struct parser parser;
        start(&parser, index, id_sizes[i]);
        buffer_free(out);
        strings_free(changed);
        buffer_add(out, buffer_text(index), index->size - parser.in.left);
        result = rewrite(&parser, paths, skips, out, changed);
    }
    return result;
}
