/* Turns secrets back into their placeholders, in bytes that come piece by piece. A replacement has the length
 * of what it replaces, so every length in a response stays true. */
#pragma once

#include "base/buffer.h"
#include "base/reader.h"

/* One spelling of a secret. */
struct needle {
    char *text, *replacement;
    size_t size;
    size_t lead; /* how much of it may decide what is held back */
    bool has_space;
    /* In Base64, the characters on either side may hold some of its bits too. These are then the bits to flip
     * in their values. */
    const char *alphabet;
    uint8_t flip_before, flip_after;
};

struct needles {
    struct needle *items; /* the longest first */
    size_t count;
};

/* Adds the secret as it is, in Base64 at each alignment, and as a URL and JSON escape it. `placeholder` must
 * not be shorter. */
void needles_add(struct needles *needles, const char *value, const char *placeholder);
void needles_free(struct needles *needles);

struct scrubber {
    const struct needles *needles;
    struct buffer bytes;
    size_t given; /* of those, by the last call */
    bool has_found;
};

/* Gives what may be passed on, which is valid until the next call. Unless `is_last`, it holds back an end
 * that could be the start of a secret. The result has `failed` set without memory. */
struct reader scrub(struct scrubber *scrubber, struct reader piece, bool is_last);
void scrubber_free(struct scrubber *scrubber);
static inline bool scrubber_holds_back(const struct scrubber *scrubber) {
    return scrubber->given < scrubber->bytes.size;
}
/* In place. Returns whether it found any. */
bool scrub_whole(const struct needles *needles, struct buffer *bytes);
