/* The store: the process that reads and writes the files of logins for the proxy, which can open none. For
 * each request to a token endpoint it forks a worker, which outlives the store, the proxy and the supervisor,
 * because a refresh token is spent once it has been sent. The worker leaves TLS and HTTP to a confined
 * helper.
 */
#pragma once

#include "base/helper.h"
#include "policy/login_files.h"
#include "proxy/token_file.h"

#define TOKEN_STORE_ROLE "logins"
#define TOKEN_REQUEST_ROLE "login-request"

/* What the store is told at its start. */
struct token_setup {
    struct buffer roots; /* as in struct proxy */
    struct {
        struct token_place {
            char *path;   /* canonical */
            char *locks;  /* the directory in which the program looks for them */
            char *drafts; /* a directory on the same mount */
            char *detail; /* of the rule */
        } * items;
        size_t count;
    } places;
};
void code_token_setup(struct codec *codec, struct token_setup *setup);

/* From the proxy: this byte, and then a message. */
enum token_order {
    /* u64 index of a place, u64 stamp. The answer is u64 stamp, and the text if that is another stamp. */
    TOKEN_ORDER_READ,
    /* A struct token_request, with the server's socket and a pipe, which gets a struct token_response. */
    TOKEN_ORDER_SEND,
};

struct token_request {
    struct hostname host;
    uint16_t port;
    struct buffer head; /* without the length and the empty line */
    struct buffer body;
    bool is_refresh;
    /* Of a refresh. */
    bool is_form;
    uint64_t place;
    char *token; /* from the proxy, the command's placeholder; from the worker, the real one */
};
void code_token_request(struct codec *codec, struct token_request *request);

struct token_response {
    unsigned status;
    char *failure; /* unless NULL, why there is nothing else */
    char *type;
    struct buffer body;
    bool has_grant;
    struct token_grant grant; /* of a refresh; only as far as the worker */
    bool was_not_sent;        /* the file has newer tokens than the command */
};
void code_token_response(struct codec *codec, struct token_response *response);
void token_response_free(struct token_response *response);

/* Reads the file, and gives a number that changes whenever that does. No error quotes the text. */
int token_store_read(const char *path, struct jsonc *file, uint64_t *stamp, struct error *error);

helper_function token_helper_prepare, token_store_main, token_request_main;
