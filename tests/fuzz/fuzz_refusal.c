#include "fuzz.h"
#include "net/listen_sockets.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    for (enum listen_kind kind = LISTEN_RESETS_V4; kind <= LISTEN_ICMP_V6; kind++) {
        struct endpoint destination;
        if (listen_socket_parse_refusal(kind, data, size, (struct address)ADDRESS_V4(203, 0, 113, 1),
                                        &destination))
            require(!address_is_loopback(destination.address));
    }
    return 0;
}
