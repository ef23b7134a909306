/* The bodies that a token endpoint takes and gives: a JSON object, or a form. Only for a confined process. */
#pragma once

#include "proxy/token_file.h"

#define TOKEN_BODY_MAX MIB

/* An object, of which a form's members are texts. NULL if it is malformed, or has a name twice. */
json_t *token_body_parse(const struct buffer *body, bool is_form);
/* The same for a response, whose type is not always what its header says. */
json_t *token_body_guess(const struct buffer *body);
/* It is written anew, so that the server can only read it as we did. */
void token_body_write(struct buffer *out, json_t *fields, bool is_form);
/* Whether a response could give the command a token. */
bool token_body_has_tokens(const struct buffer *body);
/* False if the response has no token to store. The caller frees `grant` either way. */
bool token_body_read_grant(const struct buffer *body, struct token_grant *grant);
