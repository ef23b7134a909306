#include "net/hello.h"

#include "base/buffer.h"
#include "base/reader.h"

#define RECORD_HANDSHAKE 22
#define RECORD_MAX 16384
#define VERSION_MAJOR 3
#define CLIENT_HELLO 1
#define VERSION_AND_RANDOM 34
#define EXTENSION_SERVER_NAME 0
#define NAME_IS_HOST 0

/* A field that is preceded by its length. */
static struct reader read_vector(struct reader *in, size_t length_bytes) {
    size_t size = read_big_endian(in, length_bytes);
    const char *data = read_bytes(in, size);
    return in->failed ? (struct reader){.failed = true} : reader_of(data, size);
}

static bool read_server_name(struct reader extension, struct hostname *name) {
    struct reader list = read_vector(&extension, 2);
    bool is_host = read_u8(&list) == NAME_IS_HOST;
    struct reader host = read_vector(&list, 2);
    return is_host && reader_finish(&list) == 0 && reader_finish(&extension) == 0 &&
           hostname_canonical(host.data, host.left, name);
}

static bool read_body(struct reader body, struct hostname *name) {
    *name->text = '\0';
    read_bytes(&body, VERSION_AND_RANDOM);
    read_vector(&body, 1); /* session */
    read_vector(&body, 2); /* cipher suites */
    read_vector(&body, 1); /* compression methods */
    if (reader_finish(&body) == 0)
        return true;
    struct reader extensions = read_vector(&body, 2);
    while (extensions.left && !extensions.failed) {
        uint32_t type = read_big_endian(&extensions, 2);
        struct reader extension = read_vector(&extensions, 2);
        /* A second server name is refused: the server might use another one than we checked. */
        if (type == EXTENSION_SERVER_NAME && (*name->text || !read_server_name(extension, name)))
            return false;
    }
    return reader_finish(&extensions) == 0 && reader_finish(&body) == 0;
}

static enum hello read_message(const struct buffer *message, struct hostname *name) {
    struct reader in = reader_of(message->data, message->size);
    if (read_u8(&in) != CLIENT_HELLO)
        return HELLO_INVALID;
    size_t size = read_big_endian(&in, 3);
    if (in.failed || (size > in.left && size <= HELLO_MAX))
        return HELLO_INCOMPLETE;
    return size == in.left && read_body(in, name) ? HELLO_COMPLETE : HELLO_INVALID;
}

enum hello hello_parse(const char *data, size_t size, struct hostname *name) {
    AUTO(buffer_free) struct buffer message = {0};
    struct reader in = reader_of(data, MIN(size, HELLO_MAX));
    while (in.left) {
        /* The first two bytes tell, so that a short line of plain text is refused without waiting for more.
         */
        if (read_u8(&in) != RECORD_HANDSHAKE || (in.left && read_u8(&in) != VERSION_MAJOR))
            return HELLO_INVALID;
        read_u8(&in);
        size_t length = read_big_endian(&in, 2);
        if (!in.failed && (!length || length > RECORD_MAX))
            return HELLO_INVALID;
        const char *fragment = read_bytes(&in, length);
        if (in.failed)
            break;
        buffer_add(&message, fragment, length);
        enum hello result = buffer_status(&message) < 0 ? HELLO_INVALID : read_message(&message, name);
        if (result != HELLO_INCOMPLETE)
            return result;
    }
    return size < HELLO_MAX ? HELLO_INCOMPLETE : HELLO_INVALID;
}
