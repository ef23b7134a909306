/* Passes a response on to the command, with placeholders for the secrets that it holds. */
#pragma once

#include <zlib.h>

#include "proxy/request.h"

/* Zeroed, none has begun. Each function that fails sets `problem`. */
struct response {
    struct http_head *head;
    struct buffer *out;
    struct scrubber scrubber;
    z_stream *inflater; /* NULL unless the body is compressed */
    enum {
        BODY_PLAIN,     /* it is passed on as it is scrubbed, and decompressed if need be */
        BODY_UNDECIDED, /* it is compressed unasked, so the command may want those very bytes */
        BODY_VERBATIM,  /* so it gets them, for as long as no secret shows in them */
    } mode;
    struct buffer compressed, plain; /* what the last two modes hold back */
    bool is_chunked;                 /* on its way to the command */
    bool closes;                     /* the connection ends with it */
    bool client_is_old;
    bool is_inflated; /* the compressed stream has ended */
    const char *problem;
};

/* Asks for no compression that could hide a secret from us. Returns whether the command takes gzip. */
bool response_negotiate(const struct request *request);
/* `head` must last until the end. What is for the command is appended to `out`, now and later. */
int response_begin(struct response *response, const struct request *request, struct http_head *head,
                   bool takes_gzip, struct buffer *out);
/* What one piece of a compressed body makes is a thousand times its size at most. */
int response_add(struct response *response, struct reader piece);
int response_end(struct response *response);
void response_free(struct response *response);
