/* Small language helpers: table loops, scope-bound clean-up and early return on failure. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define COUNT(table) (sizeof(table) / sizeof((table)[0]))
#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define AUTO(release) __attribute__((cleanup(release)))

/* Visits each element of a fixed table, or of a struct with `items` and `count`, by pointer. */
#define FOR_TABLE(item, table)                                                                               \
    for (__typeof__(&(table)[0]) item = (table); item < (table) + COUNT(table); item++)
#define FOR_EACH(item, list)                                                                                 \
    for (__auto_type item = (list)->items; item && item < (list)->items + (list)->count; item++)

/* The analyzer cannot evaluate the search, and would follow a chain that is both cut short and no chain. */
#ifdef __clang_analyzer__
#define IS_CHAIN(text) 1
#else
#define IS_CHAIN(text) __builtin_strstr(text, "?:")
#endif

/* The value of `steps`. A chain `a() ?: b()` is meant to stop at a negative errno, but it also stops at a
 * positive value, such as a descriptor. That becomes -ENOTRECOVERABLE here, so b() is never skipped silently.
 * `steps` has no parentheses, so the addition binds to its last operand, and runs only along with that. */
#define ALL_STEPS(steps)                                                                                     \
    ({                                                                                                       \
        int ran_last_step = !IS_CHAIN(#steps);                                                               \
        int steps_result = steps + (ran_last_step = 1, 0);                                                   \
        steps_result > 0 && !ran_last_step ? -ENOTRECOVERABLE : steps_result;                                \
    })

/* Returns a negative errno to the caller. */
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        int tried = ALL_STEPS(call);                                                                         \
        if (tried < 0)                                                                                       \
            return tried;                                                                                    \
    } while (0)

/* For a call that is worth trying, and whose failure changes nothing that we would do. */
#define BEST_EFFORT(call) ((void)!(call))

/* Moves a pointer out of a variable that would otherwise release it. */
#define TAKE(pointer)                                                                                        \
    ({                                                                                                       \
        __typeof__(pointer) taken = (pointer);                                                               \
        (pointer) = NULL;                                                                                    \
        taken;                                                                                               \
    })

static inline void free_indirect(void *pointer) {
    free(*(void **)pointer);
}
#define AUTO_FREE AUTO(free_indirect)

/* errno as a result. It is negative even if a library left errno at 0, so a failure never reads as success.
 */
static inline int last_error(void) {
    int code = errno;
    return code > 0 ? -code : -EIO;
}

/* Turns the "-1 and errno" of a system call into "a result or a negative errno". */
static inline int sys(long result) {
    return result < 0 ? last_error() : (int)result;
}

static inline bool streq(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

/* What follows `prefix` in `text`, or NULL if it starts otherwise. */
static inline const char *after_prefix(const char *text, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}
