#include "proxy/response.h"

#include <strings.h>

#define INFLATE_SIZE (64 * KIB)
#define MAX_UNDECIDED MIB
/* For inflateInit2(): the largest window, with the header of gzip or zlib. */
#define EITHER_HEADER (15 + 32)

bool response_negotiate(const struct request *request) {
    struct http_head *head = request->head;
    if (!request->origin->proxy->needles.count)
        return false;
    /* A part of a compressed body cannot be read. */
    bool takes_gzip = http_lists(head, "Accept-Encoding", "gzip") && !http_get(head, "Range");
    http_set(head, "Accept-Encoding", takes_gzip ? "gzip" : "identity");
    http_remove(head, "Sec-WebSocket-Extensions");
    return takes_gzip;
}

static int refuse_response(struct response *response, const char *problem) {
    response->problem = problem;
    return -EBADMSG;
}

static void add_head(struct response *response, bool has_body, bool is_decompressed) {
    AUTO(buffer_free) struct buffer text = {0};
    struct http_head *head = response->head;
    bool switches = head->status == 101;
    if (response->client_is_old && head->status < 200 && !switches)
        return;
    http_remove_hop_by_hop(head);
    if (is_decompressed) {
        http_remove(head, "Content-Encoding");
        http_remove(head, "Content-Length");
    }
    /* One that ends with the connection stays so, and the command can tell whether that end was clean. */
    bool needs_framing = has_body && (head->is_chunked || (is_decompressed && head->has_length));
    response->is_chunked = needs_framing && !response->client_is_old;
    if (response->is_chunked)
        http_set(head, "Transfer-Encoding", "chunked");
    if (switches)
        http_set(head, "Upgrade", "websocket");
    if (switches || (response->closes && head->status >= 200))
        http_set(head, "Connection", switches ? "Upgrade" : "close");
    buffer_addf(&text, "HTTP/1.1 %03u %s\r\n", head->status, buffer_text(&head->text));
    http_add_fields(&text, head);
    response->scrubber.has_found |= scrub_whole(response->scrubber.needles, &text);
    buffer_add(response->out, text.data, text.size);
    response->out->failed |= text.failed;
}

static int start_inflating(struct response *response, const char *coding) {
    if (http_count(response->head, "Content-Encoding") > 1 ||
        (strcasecmp(coding, "gzip") != 0 && strcasecmp(coding, "x-gzip") != 0 &&
         strcasecmp(coding, "deflate") != 0))
        return refuse_response(response, "its response is compressed in a way that could hide a secret");
    response->inflater = xcalloc(1, sizeof *response->inflater);
    return inflateInit2(response->inflater, EITHER_HEADER) == Z_OK
               ? 0
               : refuse_response(response, "zlib has failed");
}

int response_begin(struct response *response, const struct request *request, struct http_head *head,
                   bool takes_gzip, struct buffer *out) {
    const struct needles *needles = &request->origin->proxy->needles;
    const char *coding = http_get(head, "Content-Encoding");
    bool has_body = !streq(request->head->method, "HEAD") && head->status >= 200 && head->status != 204 &&
                    head->status != 304 && (!head->has_length || head->length);
    *response = (struct response){head,
                                  out,
                                  {needles},
                                  .closes = !head->keeps_alive || !request->head->keeps_alive,
                                  .client_is_old = request->head->is_old};
    if (head->status == 101 && (!request->wants_websocket || !http_lists(head, "Upgrade", "websocket") ||
                                (needles->count && http_get(head, "Sec-WebSocket-Extensions"))))
        return refuse_response(response, "it has switched to a protocol that was not asked for");
    if (has_body && needles->count && coding &&
        (http_count(head, "Content-Encoding") > 1 || (*coding && strcasecmp(coding, "identity") != 0)))
        TRY(start_inflating(response, coding));
    if (response->inflater && !takes_gzip)
        response->mode = BODY_UNDECIDED;
    else
        add_head(response, has_body, response->inflater);
    return 0;
}

static void pass_on(struct response *response, struct reader piece) {
    if (piece.left && response->is_chunked)
        http_add_chunk(response->out, piece);
    else if (piece.left)
        buffer_add(response->out, piece.data, piece.left);
    response->out->failed |= piece.failed;
}

static void take_plain(struct response *response, struct reader piece, bool is_last) {
    struct reader scrubbed = scrub(&response->scrubber, piece, is_last);
    response->out->failed |= scrubbed.failed;
    if (response->mode == BODY_PLAIN)
        pass_on(response, scrubbed);
    else if (response->mode == BODY_UNDECIDED && scrubbed.left)
        buffer_add(&response->plain, scrubbed.data, scrubbed.left);
}

static int take_compressed(struct response *response, struct reader piece) {
    z_stream *inflater = response->inflater;
    char plain[INFLATE_SIZE];
    inflater->next_in = (Bytef *)piece.data;
    inflater->avail_in = piece.left;
    do {
        /* A gzip file may have several members. */
        if (response->is_inflated && inflater->avail_in)
            inflateReset(inflater);
        inflater->next_out = (Bytef *)plain;
        inflater->avail_out = sizeof plain;
        int status = inflate(inflater, Z_SYNC_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
            return refuse_response(response, "its response cannot be decompressed, and could hide a secret");
        response->is_inflated = status == Z_STREAM_END;
        take_plain(response, reader_of(plain, sizeof plain - inflater->avail_out), false);
    } while (inflater->avail_in || (!inflater->avail_out && !response->is_inflated));
    return 0;
}

/* Such a body keeps its bytes, as a .tar.gz must. If a secret shows before anything has been passed on, it is
 * decompressed instead. */
static int release_compressed(struct response *response, bool is_last) {
    bool has_secret = response->scrubber.has_found;
    response->out->failed |= response->plain.failed || response->compressed.failed;
    if (response->mode == BODY_UNDECIDED) {
        if (!has_secret && !is_last && MAX(response->compressed.size, response->plain.size) < MAX_UNDECIDED)
            return 0;
        response->mode = has_secret ? BODY_PLAIN : BODY_VERBATIM;
        add_head(response, true, has_secret);
        /* One in the head says nothing of the body. */
        response->scrubber.has_found = has_secret;
        if (has_secret)
            pass_on(response, reader_of(response->plain.data, response->plain.size));
        buffer_free(&response->plain);
    }
    if (response->mode == BODY_VERBATIM && has_secret)
        return refuse_response(response, "its response has a secret far into a compressed body");
    if (response->mode == BODY_VERBATIM && !scrubber_holds_back(&response->scrubber)) {
        pass_on(response, reader_of(response->compressed.data, response->compressed.size));
        buffer_truncate(&response->compressed, 0);
    }
    return response->compressed.size > 2 * MAX_UNDECIDED && response->mode == BODY_VERBATIM
               ? refuse_response(response, "its response keeps looking like the start of a secret")
               : 0;
}

int response_add(struct response *response, struct reader piece) {
    if (!response->inflater) {
        take_plain(response, piece, false);
        return 0;
    }
    if (response->mode != BODY_PLAIN)
        buffer_add(&response->compressed, piece.data, piece.left);
    TRY(take_compressed(response, piece));
    return release_compressed(response, false);
}

int response_end(struct response *response) {
    if (response->inflater && !response->is_inflated && response->inflater->total_in)
        return refuse_response(response, "its compressed response is cut short");
    take_plain(response, reader_of("", 0), true);
    TRY(release_compressed(response, true));
    if (response->is_chunked)
        http_add_chunk(response->out, reader_of("", 0));
    return 0;
}

void response_free(struct response *response) {
    if (response->inflater)
        inflateEnd(response->inflater);
    free(response->inflater);
    scrubber_free(&response->scrubber);
    buffer_free(&response->compressed);
    buffer_free(&response->plain);
    *response = (struct response){0};
}
