#include "api/params.h"

#include "base/text.h"

json_t *param_get(const json_t *params, const char *key) {
    json_t *value = json_object_get(params, key);
    return json_is_null(value) ? NULL : value;
}

int value_text(const json_t *value, const char *name, const char **text, struct error *error) {
    if (!json_is_string(value))
        return refuse(error, "'%s' must be a string", name);
    if (strlen(json_string_value(value)) != json_string_length(value))
        return refuse(error, "'%s' cannot hold a NUL", name);
    *text = json_string_value(value);
    return 0;
}

int param_text(const json_t *params, const char *key, const char **text, struct error *error) {
    return value_text(param_get(params, key), key, text, error);
}

int param_flag(const json_t *params, const char *key, bool *value, struct error *error) {
    const json_t *given = param_get(params, key);
    if (given && !json_is_boolean(given))
        return refuse(error, "'%s' must be true or false", key);
    if (given)
        *value = json_is_true(given);
    return 0;
}

int param_count(const json_t *params, const char *key, uint64_t most, uint64_t *value, struct error *error) {
    const json_t *given = param_get(params, key);
    json_int_t number = json_integer_value(given);
    if (given && (number < 1 || (uint64_t)number > most))
        return refuse(error, "'%s' must be a whole number from 1 to %ju", key, (uintmax_t)most);
    if (given)
        *value = number;
    return 0;
}

int param_number(const json_t *params, const char *key, uint64_t most, uint64_t *value, struct error *error) {
    const json_t *given = param_get(params, key);
    double number = json_number_value(given);
    if (given && (!json_is_number(given) || number < 0 || number > (double)most))
        return refuse(error, "'%s' must be a number from 0 to %ju", key, (uintmax_t)most);
    if (given)
        *value = (uint64_t)number + ((double)(uint64_t)number < number);
    return 0;
}

int param_word(const json_t *params, const char *key, char **word, struct error *error) {
    const json_t *given = param_get(params, key);
    return given && word_from_json(given, word) < 0 ? refuse(error, "'%s' must be text without a NUL", key)
                                                    : 0;
}

int param_words(const json_t *params, const char *key, struct strings *words, struct error *error) {
    const json_t *given = param_get(params, key);
    if (given && words_from_json(given, words) < 0)
        return refuse(error, "'%s' must be a list of texts without a NUL", key);
    return 0;
}

int param_bytes(const json_t *params, const char *key, struct buffer *bytes, struct error *error) {
    AUTO_FREE char *exact_key = xasprintf("%s_base64", key);
    const json_t *plain = param_get(params, key), *exact = param_get(params, exact_key);
    const char *text;
    if (exact) {
        TRY(value_text(exact, exact_key, &text, error));
        int result = text_decode_base64(bytes, text, strlen(text));
        if (result == -EINVAL)
            return refuse(error, "'%s' is not Base64 with its padding", exact_key);
        return result < 0 ? out_of_memory(error) : 1;
    }
    if (!plain)
        return 0;
    if (!json_is_string(plain))
        return refuse(error, "'%s' must be a string", key);
    buffer_add(bytes, json_string_value(plain), json_string_length(plain));
    return bytes->failed ? out_of_memory(error) : 1;
}

json_t *word_to_json(const char *text) {
    size_t size = strlen(text);
    if (utf8_valid(text, size))
        return json_string(text);
    AUTO_JSON json_t *bytes = json_array();
    for (size_t i = 0; i < size; i++)
        if (json_append(bytes, json_integer((unsigned char)text[i])) < 0)
            return NULL;
    return TAKE(bytes);
}

json_t *words_to_json(const struct strings *words) {
    AUTO_JSON json_t *array = json_array();
    FOR_EACH(word, words)
        if (json_append(array, word_to_json(*word)) < 0)
            return NULL;
    return TAKE(array);
}

int word_from_json(const json_t *value, char **text) {
    size_t size = json_is_array(value) ? json_array_size(value) : json_string_length(value);
    AUTO_FREE char *word = json_is_string(value) ? xstrdup(json_string_value(value)) : xcalloc(size + 1, 1);
    for (size_t i = 0; i < json_array_size(value); i++) {
        json_int_t byte = json_integer_value(json_array_get(value, i));
        word[i] = (char)(byte > 0 && byte <= UINT8_MAX ? byte : 0);
    }
    if ((!json_is_string(value) && !json_is_array(value)) || strlen(word) != size)
        return -EINVAL;
    *text = TAKE(word);
    return 0;
}

int words_from_json(const json_t *array, struct strings *words) {
    if (!json_is_array(array))
        return -EINVAL;
    for (size_t i = 0; i < json_array_size(array); i++) {
        char *word;
        TRY(word_from_json(json_array_get(array, i), &word));
        strings_take(words, word);
    }
    return 0;
}
