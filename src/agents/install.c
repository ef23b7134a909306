#include "agents/install.h"

#include <inttypes.h>
#include <stdio.h>

#include "agents/entry.h"
#include "base/fd.h"
#include "base/text.h"

#define RECORDS "installed"
#define RECORD_VERSION 1

enum level {
    LEVEL_LIST,
    LEVEL_SECTION,
    LEVEL_ROOT,
    LEVELS
};

/* The containers around the groups. A value is NULL where there is none yet. */
struct nest {
    json_t *values[LEVELS];
    struct jsonc_span spans[LEVELS];
};

static int find_nest(const struct agent *client, const struct jsonc *document, struct nest *nest,
                     struct error *error) {
    const char *keys[] = {[LEVEL_LIST] = client->event, [LEVEL_SECTION] = entry_section(client)};
    *nest = (struct nest){.values[LEVEL_ROOT] = document->root};
    if (document->root)
        nest->spans[LEVEL_ROOT] = jsonc_root(document);
    for (int level = LEVEL_SECTION; level >= 0; level--) {
        const json_t *outer = nest->values[level + 1];
        json_t *value = nest->values[level] = json_object_get(outer, keys[level]);
        if (!value)
            break;
        if (json_typeof(value) != (level == LEVEL_LIST ? JSON_ARRAY : JSON_OBJECT))
            return refuse(error, "its \"%s\" is not %s", keys[level],
                          level == LEVEL_LIST ? "an array" : "an object");
        nest->spans[level] = jsonc_member(document, nest->spans[level + 1], outer, keys[level]);
    }
    return 0;
}

struct sweep {
    const struct agent *client;
    struct jsonc *document;
    const json_t *replacement; /* for the last group that is ours alone; NULL once it is in */
    bool fold;
    int found;
};

/* Removes or replaces one handler of ours. */
static int sweep_handler(struct sweep *sweep, size_t group_index, size_t index, struct error *error) {
    struct nest nest;
    TRY(find_nest(sweep->client, sweep->document, &nest, error));
    const json_t *group = json_array_get(nest.values[LEVEL_LIST], group_index);
    const json_t *handlers = json_object_get(group, "hooks");
    sweep->found++;
    struct jsonc_span span = jsonc_element(sweep->document, nest.spans[LEVEL_LIST], group_index);
    if (json_array_size(handlers) > 1) {
        span = jsonc_element(sweep->document, jsonc_member(sweep->document, span, group, "hooks"), index);
    } else if (sweep->replacement) {
        const json_t *replacement = TAKE(sweep->replacement);
        return json_equal(group, replacement) ? 0 : jsonc_replace(sweep->document, span, replacement, error);
    }
    return jsonc_remove(sweep->document, span, sweep->fold, error);
}

/* From the end, so that a removal moves nothing that is still to come. */
static int sweep_all(struct sweep *sweep, struct error *error) {
    struct nest nest;
    TRY(find_nest(sweep->client, sweep->document, &nest, error));
    AUTO_JSON json_t *groups = json_incref(nest.values[LEVEL_LIST]);
    for (size_t i = json_array_size(groups); i--;) {
        const json_t *handlers = json_object_get(json_array_get(groups, i), "hooks");
        for (size_t j = json_array_size(handlers); j--;)
            if (entry_is_ours(sweep->client, json_array_get(handlers, j)))
                TRY(sweep_handler(sweep, i, j, error));
    }
    return 0;
}

int install_add(const struct agent *client, struct jsonc *document, json_t *group,
                struct footprint *footprint, struct error *error) {
    struct sweep sweep = {client, document, group};
    struct nest nest;
    TRY(sweep_all(&sweep, error));
    if (!sweep.replacement)
        return sweep.found;
    bool had_root = document->root;
    TRY(had_root ? 0 : jsonc_add_root(document, error));
    TRY(find_nest(client, document, &nest, error));
    AUTO_JSON json_t *whole = entry_settings(client, group);
    if (!whole)
        return out_of_memory(error);
    const json_t *section = json_object_get(whole, entry_section(client));
    const json_t *values[] = {group, json_object_get(section, client->event), section};
    const char *keys[] = {NULL, client->event, entry_section(client)};
    unsigned level = nest.values[LEVEL_LIST]      ? LEVEL_LIST
                     : nest.values[LEVEL_SECTION] ? LEVEL_SECTION
                                                  : LEVEL_ROOT;
    *footprint = (struct footprint){.containers = had_root ? level : LEVELS};
    /* It is appended, since Codex records its trust in each hook by that hook's index. */
    TRY(jsonc_append(document, nest.spans[level], keys[level], values[level], &footprint->unfolded, error));
    return sweep.found;
}

int install_remove(const struct agent *client, struct jsonc *document, const struct footprint *footprint,
                   struct error *error) {
    struct sweep sweep = {client, document, .fold = footprint->unfolded};
    TRY(sweep_all(&sweep, error));
    for (unsigned level = 0; sweep.found && level < MIN(footprint->containers, LEVELS); level++) {
        struct nest nest;
        TRY(find_nest(client, document, &nest, error));
        if (!jsonc_is_bare(document, nest.spans[level]))
            break;
        TRY(level == LEVEL_ROOT ? jsonc_remove_root(document, error)
                                : jsonc_remove(document, nest.spans[level], footprint->unfolded, error));
    }
    return sweep.found;
}

struct record_name {
    char text[sizeof RECORDS + 20];
};

static struct record_name record_name(const char *path) {
    struct record_name name;
    snprintf(name.text, sizeof name.text, RECORDS "/%016" PRIx64, hash_text(path));
    return name;
}

struct footprint footprint_load(int state, const char *path) {
    AUTO(buffer_free) struct buffer text = {0};
    int version, containers, files, unfolded;
    AUTO_JSON json_t *record = state >= 0 && read_file(state, record_name(path).text, &text, KIB) >= 0
                                   ? json_loads(buffer_text(&text), 0, NULL)
                                   : NULL;
    if (json_unpack(record, "{s:i, s:i, s:i, s:b}", "version", &version, "containers", &containers, "files",
                    &files, "unfolded", &unfolded) < 0 ||
        version != RECORD_VERSION || containers < 0 || files < 0)
        return (struct footprint){.containers = LEVEL_ROOT, .unfolded = true};
    return (struct footprint){containers, files, unfolded};
}

int footprint_save(int state, const char *path, const struct footprint *footprint) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_CLOSE int directory = open_or_make_directory(state, RECORDS, 0700);
    TRY(directory);
    buffer_addf(&text, "{\"version\": %d, \"containers\": %u, \"files\": %u, \"unfolded\": %s}\n",
                RECORD_VERSION, footprint->containers, footprint->files,
                footprint->unfolded ? "true" : "false");
    return replace_file(directory, record_name(path).text + sizeof RECORDS, &text);
}

void footprint_forget(int state, const char *path) {
    unlinkat(state, record_name(path).text, 0);
}
