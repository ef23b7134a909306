#include "base/buffer.h"
#include "fuzz.h"
#include "proxy/pem.h"

/* The input is a file of certificates. No key may come out of it. */
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(buffer_free) struct buffer text = {0};
    buffer_add(&text, data, size);
    struct reader rest = reader_of(buffer_text(&text), text.size), found;
    while (pem_next_certificate(&rest, &found))
        require(found.data && found.data + found.left <= text.data + text.size &&
                !memmem(found.data, found.left, "KEY-", 4));
    return 0;
}
