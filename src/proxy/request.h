/* Decides whether a request passes, and makes it ready to. */
#pragma once

#include "proxy/http.h"
#include "proxy/proxy.h"

/* The most of a body that is held back to be judged. */
#define REQUEST_MAX_INSPECTED MIB

struct request;

enum inspection {
    INSPECTION_PASSED,
    INSPECTION_NEEDS_MORE, /* which refuses, once the body has ended or is at the limit */
    INSPECTION_REFUSED
};

struct request {
    const struct origin *origin;
    struct http_head *head;
    char *spelled_path; /* the target without its query */
    char *path;         /* the same, decoded */
    const char *query;  /* without the "?" */
    bool wants_websocket;
    bool has_secret;       /* one has been put in */
    const char *read_only; /* as in struct binding, of one that has been put in */
    /* Unless NULL, nothing is sent until this has passed the start of the body. */
    enum inspection (*inspect)(struct request *request, const struct buffer *start, bool is_whole);
    struct git_request *git; /* NULL unless a git grant allows it */
    /* Unless empty, a whole response that the command gets in the place of the server's or of a 403. */
    struct buffer reply;
    unsigned reply_status;
    /* Of a refusal. */
    struct buffer reason, hint;
};

/* True if it may pass, as far as its head tells. That then has its secrets. */
bool request_judge(struct request *request);
/* Sets the reason, and returns false. `hint` may be NULL. */
bool request_refuse(struct request *request, const char *hint, const char *format, ...) PRINTF(3, 4);
/* The header or parameter for which a server could take it for another request, or NULL. */
const char *request_find_override(const struct request *request);
void request_free(struct request *request);

/* proxy/authenticate.c: puts the secrets into the authentication headers, and refuses other tokens. */
bool request_authenticate(struct request *request);
/* Remembers the cookies that a server sets, which are no stranger's. */
void request_note_cookies(const struct origin *origin, const struct http_head *response);

/* proxy/path.c */
/* Appends the bytes that the escapes stand for. False if one is none. */
bool path_decode(struct buffer *out, const char *text);
/* Why servers could read the path in different ways, or NULL. `is_judged`: a rule depends on the reading. */
const char *path_ambiguity(const char *spelled, const char *decoded, bool is_judged);
/* "*" is any part of one name, and "**" any text. */
bool path_matches(const char *glob, const char *path);
