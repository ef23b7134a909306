#include "base/digest.h"

#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#include <sha2.h>

#include "base/library.h"

/* OpenSSL's need no configuration file and no provider, unlike SHA256(), and cannot fail. */
static _Thread_local struct sha256 {
    void (*begin)(void *state);
    void (*add)(void *state, const void *data, size_t size);
    void (*end)(uint8_t *hash, void *state);
} openssl, libmd;

#define SYMBOLS(prefix)                                                                                      \
    LIBRARY_SYMBOL(struct sha256, begin, prefix##Init)                                                       \
    LIBRARY_SYMBOL(struct sha256, add, prefix##Update) LIBRARY_SYMBOL(struct sha256, end, prefix##Final)

static int load(const char *soname, const struct symbol symbols[3], struct sha256 *functions,
                struct error *error) {
    return functions->end ? 0 : library_load(soname, "computes SHA-256", symbols, 3, functions, error);
}

void digest_speed_up(void) {
    static const struct symbol symbols[] = {SYMBOLS(SHA256_)};
    BEST_EFFORT(
        load("libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION), symbols, &openssl, &(struct error){0}));
}

int hasher_begin(struct hasher *hasher, struct error *error) {
    static const struct symbol symbols[] = {SYMBOLS(SHA256)};
    _Static_assert(MAX(sizeof(SHA2_CTX), sizeof(SHA256_CTX)) <= sizeof hasher->state, "the state must fit");
    hasher->functions = openssl.end ? &openssl : &libmd;
    if (!openssl.end)
        TRY(load("libmd.so.0", symbols, &libmd, error));
    hasher->functions->begin(hasher->state);
    return 0;
}

void hasher_add(struct hasher *hasher, const void *data, size_t size) {
    hasher->functions->add(hasher->state, data, size);
}

struct digest hasher_end(struct hasher *hasher) {
    struct digest digest = {""};
    uint8_t hash[SHA256_DIGEST_LENGTH];
    hasher->functions->end(hash, hasher->state);
    for (size_t i = 0; i < 2 * sizeof hash; i++)
        digest.hex[i] = "0123456789abcdef"[hash[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return digest;
}

int digest_bytes(const struct buffer *bytes, struct digest *digest, struct error *error) {
    struct hasher hasher;
    TRY(hasher_begin(&hasher, error));
    hasher_add(&hasher, buffer_text(bytes), bytes->size);
    *digest = hasher_end(&hasher);
    return 0;
}
