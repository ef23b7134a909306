/* The confined helper that sends one request to a token endpoint's host, and reads the response. */
#include <openssl/err.h>
#include <zlib.h>

#include "proxy/http.h"
#include "proxy/tls.h"
#include "proxy/token_body.h"
#include "proxy/token_store.h"

static int send_request(SSL *ssl, struct token_request *request) {
    if (request->is_refresh) {
        AUTO_JSON json_t *fields = token_body_parse(&request->body, request->is_form);
        TRY(json_set(fields, "refresh_token", json_string(request->token)));
        buffer_truncate(&request->body, 0);
        token_body_write(&request->body, fields, request->is_form);
    }
    struct buffer *bytes = &request->head;
    buffer_addf(bytes, "Content-Length: %zu\r\n\r\n", request->body.size);
    buffer_add(bytes, buffer_text(&request->body), request->body.size);
    TRY(buffer_status(bytes) ?: buffer_status(&request->body));
    return SSL_write_ex(ssl, bytes->data, bytes->size, &(size_t){0}) ? 0 : -EPIPE;
}

static int read_response(SSL *ssl, struct http_reader *reader, struct buffer *body) {
    char chunk[16 * KIB];
    for (int size; (size = SSL_read(ssl, chunk, sizeof chunk)) > 0;) {
        struct reader in = reader_of(chunk, size);
        for (enum http_event event; (event = http_read(reader, &in)) != HTTP_NEEDS_MORE;) {
            if (event == HTTP_BODY_READ)
                buffer_add(body, reader->body.data, reader->body.left);
            TRY(event == HTTP_INVALID ? -EBADMSG : body->size > TOKEN_BODY_MAX ? -EFBIG : 0);
            if (event == HTTP_MESSAGE_READ && reader->head.status >= 200)
                return buffer_status(body);
        }
    }
    return http_read_end(reader) == HTTP_MESSAGE_READ && reader->head.status >= 200 ? buffer_status(body)
                                                                                    : -ECONNRESET;
}

/* No compression is asked for, but to refuse it would lose the new tokens. */
static int decompress(struct buffer *body) {
    AUTO(buffer_free) struct buffer packed = *body;
    *body = (struct buffer){0};
    z_stream stream = {(Bytef *)packed.data, packed.size,
                       .next_out = (Bytef *)buffer_reserve(body, TOKEN_BODY_MAX),
                       .avail_out = TOKEN_BODY_MAX};
    bool is_whole =
        inflateInit2(&stream, MAX_WBITS + 32) == Z_OK && inflate(&stream, Z_FINISH) == Z_STREAM_END;
    if (is_whole)
        buffer_commit(body, stream.total_out);
    inflateEnd(&stream);
    return is_whole ? 0 : -EBADMSG;
}

int token_request_main(struct helper_job *job, struct error *error) {
    static struct proxy proxy;
    static struct token_request request;
    AUTO(token_response_free) struct token_response response = {0};
    AUTO(http_reader_free) struct http_reader reader = {0};
    code_buffer(&(struct codec){.in = &job->input}, &proxy.roots);
    code_token_request(&(struct codec){.in = &job->input}, &request);
    TRY(reader_finish(&job->input));
    SSL *ssl = tls_prepare(&proxy) ? tls_connect(&(struct origin){&proxy, request.host, request.port}) : NULL;
    if (!ssl || !SSL_set_fd(ssl, fds_shift(&job->fds)))
        return out_of_memory(error);
    if (SSL_connect(ssl) != 1)
        return refuse(error, "the server has failed: %s", tls_failure(ssl));
    http_reader_init(&reader, HTTP_RESPONSE);
    reader.skips_body = after_prefix(buffer_text(&request.head), "HEAD ");
    CHECK(send_request(ssl, &request) ?: read_response(ssl, &reader, &response.body), error,
          "the server has failed");
    if (response.body.size && !streq(http_get(&reader.head, "Content-Encoding") ?: "identity", "identity"))
        CHECK(decompress(&response.body), error, "the server's response cannot be decompressed");
    response.status = reader.head.status;
    response.type = xstrdup(http_get(&reader.head, "Content-Type") ?: "text/plain");
    response.has_grant = request.is_refresh && response.status / 100 == 2 &&
                         token_body_read_grant(&response.body, &response.grant);
    code_token_response(&(struct codec){&job->answer}, &response);
    return 0;
}
