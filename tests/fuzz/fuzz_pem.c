#include "base/buffer.h"
#include "fuzz.h"
#include "proxy/pem.h"

/* The input is a file of certificates. No key may come out of it, so a result has only its own two marks. */
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(buffer_free) struct buffer text = {0};
    buffer_add(&text, data, size);
    struct reader rest = reader_of(buffer_text(&text), text.size), found;
    while (pem_next_certificate(&rest, &found)) {
        size_t dashes = 0;
        require(found.data && found.data + found.left <= text.data + text.size);
        for (size_t i = 0; i < found.left; i++)
            dashes += found.data[i] == '-';
        require(dashes == 20);
    }
    return 0;
}
