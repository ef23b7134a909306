#include "fuzz.h"
#include "policy/login_files.h"
#include "proxy/token_body.h"

/* The server must read what is written anew as we have read the original. */
static void check_body(const struct buffer *body, bool is_form) {
    AUTO(buffer_free) struct buffer written = {0};
    AUTO_JSON json_t *fields = token_body_parse(body, is_form);
    if (!fields)
        return;
    token_body_write(&written, fields, is_form);
    AUTO_JSON json_t *again = token_body_parse(&written, is_form);
    require(again && streq(json_get_text(again, "grant_type"), json_get_text(fields, "grant_type")) &&
            json_object_size(again) == json_object_size(fields));
}

/* Whatever a server grants, the file stays readable and has the token. */
static void check_grant(const struct buffer *body) {
    AUTO(token_grant_free) struct token_grant grant = {0};
    AUTO(jsonc_free) struct jsonc file = {0};
    struct token_entry entry;
    if (!token_body_read_grant(body, &grant))
        return;
    require(token_body_has_tokens(body));
    buffer_add_text(&file.text,
                    "{\"a\": {\"access\": \"old\", \"refresh\": \"old\", \"expires\": 0, \"scopes\": []}}");
    require(jsonc_parse(&file, &(struct error){0}) == 0 && token_file_update(&file, "a", &grant) == 0 &&
            token_entry_find(file.root, "a", &entry) == 0);
    const char *given = grant.tokens[TOKEN_REFRESH];
    require(streq(token_entry_get(&entry, TOKEN_REFRESH), *given ? given : "old"));
}

static void check_file(const struct buffer *text) {
    AUTO_JSON json_t *root = json_loadb(buffer_text(text), text->size, 0, NULL);
    struct token_entry entry;
    if (token_entry_find(root, NULL, &entry) < 0)
        return;
    token_entry_lifetime(&entry);
    token_file_hide(root, "/file");
    for (enum token_role role = 0; role < TOKEN_NONE; role++)
        require(!*token_entry_get(&entry, role) || strstr(token_entry_get(&entry, role), "XXXXXXXX"));
}

/* The input is taken in turn for a request's body, a response's, a login's file and a rule. */
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO(login_terms_free) struct login_terms terms = {0};
    buffer_add(&bytes, data, size);
    check_body(&bytes, false);
    check_body(&bytes, true);
    check_grant(&bytes);
    check_file(&bytes);
    login_terms_parse(buffer_text(&bytes), &terms, &(struct error){0});
    return 0;
}
