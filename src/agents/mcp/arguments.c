/* Checks a model's arguments against a tool's schema. */
#include "agents/mcp/session.h"
#include "api/params.h"
#include "base/path.h"

static json_int_t bound(const json_t *schema, const char *key) {
    return json_integer_value(json_object_get(schema, key));
}

static int check_text(const json_t *schema, const json_t *value, const char *name, struct error *error) {
    const json_t *choices = json_object_get(schema, "enum");
    AUTO(buffer_free) struct buffer list = {0};
    const char *text;
    TRY(value_text(value, name, &text, error));
    for (size_t i = 0; i < json_array_size(choices); i++) {
        if (json_equal(json_array_get(choices, i), value))
            return 0;
        buffer_addf(&list, "%s%s", i ? ", " : "", json_string_value(json_array_get(choices, i)));
    }
    return choices ? refuse(error, "'%s' must be one of: %s", name, buffer_text(&list)) : 0;
}

static int check_texts(const json_t *schema, const json_t *value, const char *name, struct error *error) {
    json_int_t count = (json_int_t)json_array_size(value);
    bool fits = count >= bound(schema, "minItems") && count <= bound(schema, "maxItems");
    for (size_t i = 0; fits && i < json_array_size(value); i++)
        fits = check_text(json_object_get(schema, "items"), json_array_get(value, i), name, error) == 0;
    return fits ? 0
                : refuse(error, "'%s' must be a list of %lld to %lld strings without a NUL", name,
                         bound(schema, "minItems"), bound(schema, "maxItems"));
}

/* Knows only the keywords that these input schemas use. A member that is null counts as missing, and is
 * removed. */
static int check_arguments(const json_t *schema, json_t *arguments, struct error *error) {
    const json_t *required = json_object_get(schema, "required");
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe(arguments, next, name, value) {
        const json_t *known = json_object_get(json_object_get(schema, "properties"), name);
        const char *type = json_get_text(known, "type");
        if (!known)
            return refuse(error, "this tool has no argument '%.100s'", name);
        if (json_is_null(value))
            json_object_del(arguments, name);
        else if (streq(type, "integer"))
            TRY(param_count(arguments, name, bound(known, "maximum"), &(uint64_t){0}, error));
        else
            TRY((streq(type, "array") ? check_texts : check_text)(known, value, name, error));
    }
    for (size_t i = 0; i < json_array_size(required); i++) {
        name = json_string_value(json_array_get(required, i));
        if (!json_object_get(arguments, name))
            return refuse(error, "the argument '%s' is missing", name);
    }
    return 0;
}

/* By its spelling. Links are followed inside the sandbox, and so lead only to what any command can see. */
int tool_confine_directory(const char *workspace, json_t *params, struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    const char *given = json_get_text(params, "cwd");
    if (!json_object_get(params, "cwd"))
        return 0;
    AUTO_FREE char *path = *given == '/' ? xstrdup(given) : path_join(workspace, given);
    CHECK(path_resolve_in(path, read_no_link, NULL, &place), error, "cannot use 'cwd'");
    if (!path_below(place.path, workspace))
        return refuse(error, "'cwd' must be in the workspace, %s", workspace);
    CHECK(json_set(params, "cwd", word_to_json(place.path)), error, "cannot set the working directory");
    return 0;
}

int tool_check(const struct mcp_config *config, const struct tool *tool, json_t *arguments,
               struct error *error) {
    AUTO_JSON json_t *description = json_loads(tool->schema, 0, NULL);
    if (!description || !arguments)
        return out_of_memory(error);
    TRY(check_arguments(json_object_get(description, "inputSchema"), arguments, error));
    uint64_t timeout = json_integer_value(json_object_get(arguments, "timeout_ms")) * MILLISECOND;
    if (config->timeout && timeout > config->timeout)
        return refuse(error,
                      "'timeout_ms' can be at most %ju, the user's limit. For more, ask the user to restart "
                      "the specjail MCP server with a longer --timeout.",
                      (uintmax_t)(config->timeout / MILLISECOND));
    if (config->never_commits && streq(tool->name, "commit"))
        return refuse(error, "the user has started this server with --discard, so nothing can be committed");
    return 0;
}
