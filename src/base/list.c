#include "base/list.h"

#include <stdarg.h>
#include <stdio.h>

void *list_grow(void *items, size_t *count, size_t size) {
    char *array;
    memcpy(&array, items, sizeof array);
    /* The capacity is implied: it doubles whenever the count reaches a power of two, plus one spare. */
    if (!array || (*count >= 8 && powerof2(*count))) {
        array = reallocarray(array, MAX(*count * 2, 8) + 1, size);
        if (!array)
            return NULL;
        memcpy(items, &array, sizeof array);
    }
    return memset(array + size * (*count)++, 0, 2 * size);
}

void strings_take(struct strings *strings, char *text) {
    *LIST_ADD(strings) = xcheck(text);
}

void strings_add(struct strings *strings, const char *text) {
    strings_take(strings, strdup(text));
}

void strings_addf(struct strings *strings, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    strings_take(strings, size < 0 ? NULL : text);
}

bool strings_contain(const struct strings *strings, const char *text) {
    FOR_EACH(item, strings)
        if (streq(*item, text))
            return true;
    return false;
}

static int compare(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(struct strings *strings) {
    LIST_SORT(strings, compare);
}

void strings_free(struct strings *strings) {
    FOR_EACH(item, strings)
        free(*item);
    free(strings->items);
    *strings = (struct strings){0};
}
