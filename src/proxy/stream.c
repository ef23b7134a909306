#include "proxy/stream.h"

#include <openssl/err.h>
#include <sys/socket.h>

#include "base/fd.h"

#define READ_SIZE (128 * KIB)
#define MAX_QUEUED (128 * KIB)

/* OpenSSL writes each record by itself. Queueing them makes one system call of many, and SSL_write() never
 * has to be repeated. */
static int queue_write(BIO *bio, const char *data, int size) {
    struct buffer *queued = BIO_get_data(bio);
    buffer_add(queued, data, size);
    return queued->failed ? -1 : size;
}

static long queue_control(BIO *bio, int command, long number, void *pointer) {
    return command == BIO_CTRL_FLUSH;
}

int stream_use_tls(struct stream *stream, SSL *ssl) {
    static BIO_METHOD *method;
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "queue"))) {
        BIO_meth_set_write(method, queue_write);
        BIO_meth_set_ctrl(method, queue_control);
    }
    stream->ssl = ssl;
    BIO *queue = ssl && method && SSL_set_rfd(ssl, stream->watch.fd) ? BIO_new(method) : NULL;
    if (!queue)
        return -ENOMEM;
    BIO_set_data(queue, &stream->queued);
    BIO_set_init(queue, 1);
    SSL_set0_wbio(ssl, queue);
    return 0;
}

int stream_handshake(struct stream *stream) {
    ERR_clear_error();
    int result = SSL_do_handshake(stream->ssl);
    if (result == 1)
        return 0;
    if (SSL_get_error(stream->ssl, result) != SSL_ERROR_WANT_READ)
        return -EPROTO;
    stream->watch.events |= POLLIN;
    return -EAGAIN;
}

/* As read(), with -ECONNRESET for an end without close_notify. */
static int read_some(struct stream *stream, char *room, size_t size) {
    if (!stream->ssl)
        return sys(read(stream->watch.fd, room, size));
    ERR_clear_error();
    int result = SSL_read(stream->ssl, room, (int)size);
    if (result > 0)
        return result;
    int why = SSL_get_error(stream->ssl, result);
    return why == SSL_ERROR_ZERO_RETURN ? 0 : why == SSL_ERROR_WANT_READ ? -EAGAIN : -ECONNRESET;
}

bool stream_fill(struct stream *stream) {
    if (stream->in.left || stream->input != STREAM_OPEN)
        return stream->in.left;
    char *room = buffer_reserve(&stream->received, READ_SIZE);
    size_t filled = 0;
    int size = -ENOMEM;
    while (room && filled < READ_SIZE && (size = read_some(stream, room + filled, READ_SIZE - filled)) > 0)
        filled += size;
    stream->in = reader_of(room, filled);
    if (size == -EAGAIN)
        stream->watch.events |= POLLIN;
    else if (size <= 0)
        stream->input = size ? STREAM_CUT : STREAM_ENDED;
    return filled;
}

void stream_rest(struct stream *stream) {
    if (!stream->in.left)
        buffer_free(&stream->received);
    if (stream_is_flushed(stream) && !stream->queued.failed)
        buffer_free(&stream->queued);
}

void stream_send(struct stream *stream, const void *data, size_t size) {
    size_t written;
    if (!size || stream->is_broken || stream->is_ending)
        return;
    if (stream->ssl)
        stream->is_broken = !SSL_write_ex(stream->ssl, data, size, &written);
    else
        buffer_add(&stream->queued, data, size);
    stream->is_broken |= stream->queued.failed;
}

void stream_send_buffer(struct stream *stream, struct buffer *bytes) {
    stream->is_broken |= bytes->failed;
    stream_send(stream, bytes->data, bytes->size);
    buffer_truncate(bytes, 0);
}

void stream_end(struct stream *stream, bool is_clean) {
    if (is_clean && stream->ssl && !stream->is_ending && !stream->is_broken &&
        SSL_is_init_finished(stream->ssl))
        SSL_shutdown(stream->ssl);
    stream->is_ending = true;
}

void stream_flush(struct stream *stream) {
    struct buffer *queued = &stream->queued;
    while (!stream_is_flushed(stream)) {
        int size =
            sys(write(stream->watch.fd, queued->data + stream->written, queued->size - stream->written));
        if (size == -EAGAIN) {
            stream->watch.events |= POLLOUT;
            break;
        }
        stream->is_broken = size < 0;
        stream->written += MAX(size, 0);
    }
    if (stream->is_broken || stream->written >= queued->size / 2) {
        buffer_drop_front(queued, stream->is_broken ? queued->size : stream->written);
        stream->written = 0;
    }
    if (stream->is_ending && !stream->is_broken && !queued->size) {
        shutdown(stream->watch.fd, SHUT_WR);
        stream->is_broken = true;
    }
}

bool stream_is_behind(const struct stream *stream) {
    return !stream->is_broken && stream->queued.size - stream->written >= MAX_QUEUED;
}

void stream_close(struct stream *stream) {
    SSL_free(TAKE(stream->ssl));
    fd_close(&stream->watch.fd);
    buffer_free(&stream->received);
    buffer_free(&stream->queued);
}
