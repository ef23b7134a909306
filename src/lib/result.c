#include "lib/result.h"

#include <pthread.h>

#include "base/text.h"

struct specjail_result {
    json_t *tree;
    /* Few callers want the rest, so it is made on demand. */
    pthread_mutex_t lock;
    struct buffer line;
    json_t *exact; /* the decoded `*_base64` members, by path */
};

int result_give(json_t *tree, specjail_result **result, struct error *error) {
    if (!result)
        return 0;
    if (!(*result = malloc(sizeof **result)))
        return out_of_memory(error);
    **result = (specjail_result){.tree = json_incref(tree), .lock = PTHREAD_MUTEX_INITIALIZER};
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

static const json_t *decode_once(specjail_result *result, const char *path, const json_t *encoded) {
    AUTO(buffer_free) struct buffer bytes = {0};
    if (!result->exact)
        result->exact = json_object();
    if (!json_object_get(result->exact, path) &&
        text_decode_base64(&bytes, json_string_value(encoded), json_string_length(encoded)) == 0)
        json_set(result->exact, path, json_stringn_nocheck(buffer_text(&bytes), bytes.size));
    return json_object_get(result->exact, path);
}

const char *specjail_result_text(const specjail_result *result, const char *path, size_t *size) {
    specjail_result *cache = (specjail_result *)result;
    const json_t *value = find(result, path);
    AUTO_FREE char *beside = json_is_string(value) ? xasprintf("%s_base64", path) : NULL;
    const json_t *encoded = find(result, beside);
    if (!beside) {
        value = NULL;
    } else if (json_is_string(encoded)) {
        pthread_mutex_lock(&cache->lock);
        value = decode_once(cache, path, encoded);
        pthread_mutex_unlock(&cache->lock);
    }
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
    specjail_result *cache = (specjail_result *)result;
    if (!result)
        return NULL;
    pthread_mutex_lock(&cache->lock);
    if (!cache->line.size && json_add_line(&cache->line, cache->tree) < 0)
        buffer_free(&cache->line);
    const char *line = cache->line.data;
    pthread_mutex_unlock(&cache->lock);
    return line;
}

void specjail_result_free(specjail_result *result) {
    if (!result)
        return;
    json_decref(result->tree);
    json_decref(result->exact);
    buffer_free(&result->line);
    pthread_mutex_destroy(&result->lock);
    free(result);
}
