/* The host's settings, a NUL, and what an agent has made of them. Only a plain value of a listed key may be
 * saved, and not even a held change may reach a hidden one. */
#include "agents/whole/texts.h"
#include "base/jsonc.h"
#include "fuzz.h"

static json_t *parse(const struct buffer *text) {
    AUTO(jsonc_free) struct jsonc document = {0};
    buffer_add(&document.text, buffer_text(text), text->size);
    require(jsonc_parse(&document, &(struct error){0}) == 0);
    return document.root ? json_deep_copy(document.root) : json_object();
}

static json_t *other_project(const json_t *root) {
    return json_object_get(json_object_get(root, "projects"), "/other");
}

static bool is_same(const json_t *a, const json_t *b) {
    return a == b || json_equal(a, b);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(settings_texts_free) struct settings_texts texts = {.workspace = xstrdup("/w"), xstrdup("/h")};
    AUTO(settings_change_free) struct settings_change change = {0};
    struct settings_text *file = LIST_ADD(&texts);
    struct error error;
    size_t first = strnlen(data, size);
    file->path = agent_parse_path("~/a where projects without login saves theme projects.*.last*",
                                  &file->clauses, &error);
    buffer_add(&file->real, data, first);
    buffer_add(&change.host, data, first);
    buffer_add(&change.written, data + MIN(first + 1, size), size - MIN(first + 1, size));
    require(texts_differ_in_notes(&file->clauses.saves, &change.host, &change.host));
    require(!texts_differ_in_notes(&file->clauses.saves, &change.host, &change.written) ||
            !strchr(buffer_text(&change.written), '/') == !strchr(buffer_text(&change.host), '/'));
    texts_show(&texts, file);
    if (file->trouble || texts_sort_keys(&texts, &change, &error) < 0)
        return 0;
    AUTO_JSON json_t *host = parse(&change.host), *shown = parse(&file->shown);
    AUTO_JSON json_t *saved = parse(&change.saved), *held = parse(&change.held);
    require(!json_object_get(shown, "login") && !other_project(shown));
    require(is_same(json_object_get(host, "login"), json_object_get(held, "login")));
    require(is_same(other_project(host), other_project(saved)));
    /* A held change may replace the list of projects with something else. */
    require(is_same(other_project(host), other_project(held)) ||
            !json_is_object(json_object_get(held, "projects")) ||
            !json_is_object(json_object_get(host, "projects")));
    const json_t *theme = json_object_get(saved, "theme");
    require(is_same(json_object_get(host, "theme"), theme) ||
            !strpbrk(json_string_value(theme) ?: "", "/ $`"));
    for (const char *const *name = (const char *[]){"theme", "projects", NULL}; *name; name++) {
        json_object_del(host, *name);
        json_object_del(saved, *name);
    }
    require(json_equal(host, saved));
    return 0;
}
