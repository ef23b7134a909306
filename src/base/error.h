/* Failures: a negative errno for the caller, and one line for the user that gathers context on its way up. */
#pragma once

#include "base/macros.h"

struct error {
    char text[1024];
};

/* Sets the text, followed by the meaning of `code` unless that is 0. */
void error_set(struct error *error, int code, const char *format, ...) PRINTF(3, 4);

/* Puts "context: " before the text. */
void error_prefix(struct error *error, const char *format, ...) PRINTF(2, 3);

/* Records "what failed: why" and yields `code`, a negative errno. */
#define fail(error, code, ...)                                                                               \
    ({                                                                                                       \
        int failure = (code);                                                                                \
        error_set(error, failure, __VA_ARGS__);                                                              \
        failure < 0 ? failure : -EIO;                                                                        \
    })

/* Records a message that explains itself, and yields -EINVAL. */
#define refuse(error, ...) (error_set(error, 0, __VA_ARGS__), -EINVAL)

#define out_of_memory(error)                                                                                 \
    ({                                                                                                       \
        error_set(error, 0, "out of memory in %s()", __func__);                                              \
        -ENOMEM;                                                                                             \
    })

/* Yields to the caller, with a message, if `call` gives a negative errno. */
#define CHECK(call, error, ...)                                                                              \
    do {                                                                                                     \
        int checked = ALL_STEPS(call);                                                                       \
        if (checked < 0) {                                                                                   \
            error_set(error, checked, __VA_ARGS__);                                                          \
            return checked;                                                                                  \
        }                                                                                                    \
    } while (0)
