#include "lib/result.h"

#include "base/text.h"

/* It never changes once it is made, so threads need no lock. */
struct specjail_result {
    json_t *tree;
    struct buffer line;
};

/* Gives each string the exact bytes from the `*_base64` member beside it. */
static int restore_bytes(json_t *value) { // NOLINT(misc-no-recursion): jansson bounds the depth
    const char *key;
    json_t *member;
    for (size_t i = 0; i < json_array_size(value); i++)
        TRY(restore_bytes(json_array_get(value, i)));
    json_object_foreach(value, key, member) {
        AUTO(buffer_free) struct buffer bytes = {0};
        TRY(restore_bytes(member));
        if (!json_is_string(member) || !ends_with(key, "_base64"))
            continue;
        json_t *text = json_object_getn(value, key, strlen(key) - strlen("_base64"));
        TRY(text_decode_base64(&bytes, json_string_value(member), json_string_length(member)));
        if (json_is_string(text) && json_string_setn_nocheck(text, buffer_text(&bytes), bytes.size) < 0)
            return -ENOMEM;
    }
    return 0;
}

int result_give(json_t *tree, specjail_result **result, struct error *error) {
    if (!result)
        return 0;
    if (!(*result = calloc(1, sizeof **result)) || json_add_line(&(*result)->line, tree) < 0 ||
        restore_bytes(tree) < 0) {
        specjail_result_free(TAKE(*result));
        return out_of_memory(error);
    }
    (*result)->tree = json_incref(tree);
    return 0;
}

static const json_t *step(const json_t *parent, const char *name, size_t length) {
    if (!json_is_array(parent))
        return json_object_getn(parent, name, length);
    bool is_number = length && strspn(name, "0123456789") == length;
    return is_number ? json_array_get(parent, strtoul(name, NULL, 10)) : NULL;
}

static const json_t *find(const specjail_result *result, const char *path) {
    const json_t *value = result && path ? result->tree : NULL;
    while (value) {
        size_t length = strcspn(path, "/");
        value = step(value, path, length);
        if (!path[length])
            break;
        path += length + 1;
    }
    return value;
}

const char *specjail_result_text(const specjail_result *result, const char *path, size_t *size) {
    const json_t *value = find(result, path);
    if (size)
        *size = json_string_length(value);
    return json_string_value(value);
}

int64_t specjail_result_number(const specjail_result *result, const char *path) {
    const json_t *value = find(result, path);
    return json_is_integer(value)   ? json_integer_value(value)
           : json_is_real(value)    ? (int64_t)json_real_value(value)
           : json_is_boolean(value) ? json_is_true(value)
           : json_is_array(value)   ? (int64_t)json_array_size(value)
                                    : -1;
}

const char *specjail_result_json(const specjail_result *result) {
    return result ? result->line.data : NULL;
}

void specjail_result_free(specjail_result *result) {
    if (!result)
        return;
    json_decref(result->tree);
    buffer_free(&result->line);
    free(result);
}
