/* Allocations of a bounded size, whose failure ends the process with status 125. That fails closed, as after
 * `kill -9`. What can be large belongs in a struct buffer, whose failure is an error like any other.
 * libspecjail must never exit, so it is linked without these, and without whatever calls them. */
#pragma once

#include "base/macros.h"

#define NEVER_NULL __attribute__((returns_nonnull))

/* Returns what an allocator gave, unless that is NULL. */
void *xcheck(void *allocated) NEVER_NULL;

#define xcalloc(count, size) xcheck(calloc(count, size))
#define xstrdup(text) ((char *)xcheck(strdup(text)))
#define xstrndup(text, size) ((char *)xcheck(strndup(text, size)))

char *xasprintf(const char *format, ...) PRINTF(1, 2) NEVER_NULL;
