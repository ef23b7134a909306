/* Reading the members of a request. A member that is null counts as missing, and leaves the output alone. A
 * wrong one gives -EINVAL and a message that names it. */
#pragma once

#include "base/error.h"
#include "base/json.h"

/* NULL if it is missing. */
json_t *param_get(const json_t *params, const char *key);

/* A string without a NUL, which stays the value's. `name` is for the message. */
int value_text(const json_t *value, const char *name, const char **text, struct error *error);
/* The same for a member, which must be there. */
int param_text(const json_t *params, const char *key, const char **text, struct error *error);
int param_flag(const json_t *params, const char *key, bool *value, struct error *error);
/* From 1 to `most`. */
int param_count(const json_t *params, const char *key, uint64_t most, uint64_t *value, struct error *error);
/* From 0 to `most`. A fraction is rounded up, since 0 tends to mean "none". */
int param_number(const json_t *params, const char *key, uint64_t most, uint64_t *value, struct error *error);
/* See word_to_json(). */
int param_word(const json_t *params, const char *key, char **word, struct error *error);
int param_words(const json_t *params, const char *key, struct strings *words, struct error *error);
/* Appends the text of `key` or the bytes of `key`_base64. Gives 1 if there was either. */
int param_bytes(const json_t *params, const char *key, struct buffer *bytes, struct error *error);

/* A word is a string that holds any bytes: JSON text if they are UTF-8, else an array of numbers. */
json_t *word_to_json(const char *text);
json_t *words_to_json(const struct strings *words);
/* The way back. -EINVAL for anything else, and for a NUL. */
int word_from_json(const json_t *value, char **text);
int words_from_json(const json_t *array, struct strings *words);
