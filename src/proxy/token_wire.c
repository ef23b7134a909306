/* What the store, the proxy and the helper that sends a request say to each other. */
#include "proxy/token_store.h"

void code_token_setup(struct codec *codec, struct token_setup *setup) {
    code_buffer(codec, &setup->roots);
    CODE_EACH(codec, place, &setup->places) {
        code_text(codec, &place->path);
        code_text(codec, &place->locks);
        code_text(codec, &place->drafts);
        code_text(codec, &place->detail);
    }
}

void code_token_request(struct codec *codec, struct token_request *request) {
    CODE_BYTES(codec, request->host);
    CODE(codec, request->port);
    code_buffer(codec, &request->head);
    code_buffer(codec, &request->body);
    CODE(codec, request->is_refresh);
    CODE(codec, request->is_form);
    CODE(codec, request->place);
    code_text(codec, &request->token);
}

void code_token_response(struct codec *codec, struct token_response *response) {
    CODE(codec, response->status);
    code_string(codec, &response->failure);
    code_text(codec, &response->type);
    code_buffer(codec, &response->body);
    CODE(codec, response->has_grant);
    FOR_TABLE(token, response->grant.tokens)
        code_text(codec, token);
    code_text(codec, &response->grant.scope);
    CODE_AS(codec, response->grant.lifetime, uint32_t);
    CODE(codec, response->was_not_sent);
}

void token_response_free(struct token_response *response) {
    free(response->failure);
    free(response->type);
    buffer_free(&response->body);
    token_grant_free(&response->grant);
}
