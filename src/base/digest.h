/* SHA-256, for where a hash must hold against an adversary. libmd is loaded on first use. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct digest {
    char hex[65];
};

/* Before hashing megabytes: uses OpenSSL's libcrypto from now on, if it is installed. That takes longer to
 * load, but has the processor's SHA instructions. */
void digest_speed_up(void);
int digest_bytes(const struct buffer *bytes, struct digest *digest, struct error *error);

/* The same for bytes that come in pieces. */
struct hasher {
    const struct sha256 *functions;
    uint64_t state[32]; /* either library's has at most 112 bytes */
};
int hasher_begin(struct hasher *hasher, struct error *error);
void hasher_add(struct hasher *hasher, const void *data, size_t size);
struct digest hasher_end(struct hasher *hasher);
