/* Growable arrays. A list is any struct that starts with `items` and has `count`; a zeroed one is empty. */
#pragma once

#include "base/xalloc.h"

/* Grows the array that `items` points at by one zeroed element. Returns it, or NULL without memory. */
void *list_grow(void *items, size_t *count, size_t size);

#define LIST_TRY_ADD(list)                                                                                   \
    ((__typeof__((list)->items))list_grow(&(list)->items, &(list)->count, sizeof *(list)->items))
#define LIST_ADD(list) ((__typeof__((list)->items))xcheck(LIST_TRY_ADD(list)))

/* For a list whose elements own nothing. */
#define AUTO_LIST AUTO_FREE

#define LIST_SORT(list, compare)                                                                             \
    ((list)->count ? qsort((list)->items, (list)->count, sizeof *(list)->items, compare) : (void)0)
/* Of two numbers, as qsort() wants it. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Owned strings. Once anything has been added, a NULL follows the last, as execve wants it. */
struct strings {
    char **items;
    size_t count;
};

void strings_add(struct strings *strings, const char *text);
void strings_addf(struct strings *strings, const char *format, ...) PRINTF(2, 3);
/* Takes `text` over. NULL counts as a failed allocation. */
void strings_take(struct strings *strings, char *text);
bool strings_contain(const struct strings *strings, const char *text);
void strings_sort(struct strings *strings);
void strings_free(struct strings *strings);
