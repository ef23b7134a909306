#include "proxy/login_files.h"

#include <ctype.h>
#include <strings.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/environment.h"
#include "proxy/message.h"
#include "proxy/secrets.h"
#include "proxy/token_body.h"

/* Every connection waits meanwhile. */
#define STORE_PATIENCE (10 * SECOND)
/* Responses are searched for every token that a login has had. */
#define MAX_REFRESHES 1000
#define FIXED "no option allows that"

struct login {
    const struct credential_rule *rule; /* the first of those for its hosts */
    struct login_terms terms;
    char *name; /* of its bindings */
    uint64_t stamp;
    json_t *file;
};

struct login_files {
    struct login *items; /* one for each of `setup.places` */
    size_t count;
    struct token_setup setup;
    struct helper store;
    unsigned refreshes;
};

static const struct token_place *place_of(const struct login_files *logins, const struct login *login) {
    return &logins->setup.places.items[login - logins->items];
}

static bool is_rule_of(const struct login *login, const struct credential_rule *rule,
                       enum credential_kind kind) {
    return rule->kind == kind && streq(rule->name, login->rule->name) &&
           streq(rule->detail, login->rule->detail);
}

static bool covers(const struct login *login, const struct origin *origin, enum credential_kind kind) {
    FOR_EACH(rule, &origin->proxy->setup.rules)
        if (is_rule_of(login, rule, kind) && credential_rule_covers(rule, origin->host.text, origin->port))
            return true;
    return false;
}

/* A login's token, with what stands for it. */
struct token {
    enum token_role role;
    const char *value;
    struct token_mark mark;
    char *placeholder;
};

struct tokens {
    struct token *items;
    size_t count;
};

static void tokens_free(struct tokens *tokens) {
    FOR_EACH(token, tokens)
        free(token->placeholder);
    free(tokens->items);
}

static struct tokens tokens_of(const struct login_files *logins, const struct login *login) {
    struct tokens tokens = {0};
    struct token_entry entry;
    const char *name;
    json_t *member;
    if (token_entry_find(login->file, login->terms.entry, &entry) < 0)
        return tokens;
    json_object_foreach(entry.object, name, member) {
        struct token token = {token_role_of(name), json_string_value(member) ?: "",
                              token_mark_of(place_of(logins, login)->path, entry.name, name)};
        if (token.role == TOKEN_NONE || (entry.only && !streq(entry.only, name)) ||
            secret_check_value(token.value, &(struct error){0}) < 0)
            continue;
        token.placeholder = token_placeholder(token.mark, token.role, token.value);
        /* Where nothing expires, a program may keep its one token under both names, and send either. */
        if (token.role == TOKEN_REFRESH && streq(token.value, token_entry_get(&entry, TOKEN_ACCESS)))
            token.role = TOKEN_KEY;
        *LIST_ADD(&tokens) = token;
    }
    return tokens;
}

static bool goes_into_headers(const struct token *token) {
    return token->role == TOKEN_ACCESS || token->role == TOKEN_KEY;
}

static void unbind(struct proxy *proxy, const struct login *login) {
    size_t kept = 0;
    FOR_EACH(binding, &proxy->bindings) {
        if (!streq(binding->name, login->name)) {
            proxy->bindings.items[kept++] = *binding;
            continue;
        }
        free(binding->name);
        free(binding->value);
        free(binding->placeholder);
        free(binding->host);
    }
    proxy->bindings.count = kept;
}

static void bind_hosts(struct proxy *proxy, const struct login *login, const char *value,
                       const char *placeholder) {
    FOR_EACH(rule, &proxy->setup.rules)
        if (is_rule_of(login, rule, CREDENTIAL_LOGIN_FILE))
            *LIST_ADD(&proxy->bindings) = (struct binding){
                xstrdup(login->name), xstrdup(value), xstrdup(placeholder), xstrdup(rule->host), rule->port};
}

static void bind_tokens(struct proxy *proxy, const struct login *login) {
    AUTO(tokens_free) struct tokens tokens = tokens_of(proxy->login_files, login);
    unbind(proxy, login);
    /* This one matches no header. It keeps other tokens from the hosts even once the user has logged out. */
    bind_hosts(proxy, login, "", "");
    FOR_EACH(token, &tokens) {
        needles_add(&proxy->needles, token->value + token_secret_start(token->value), token->placeholder);
        if (goes_into_headers(token))
            bind_hosts(proxy, login, token->value, token->placeholder);
    }
}

static int send_order(const struct login_files *logins, uint8_t type, const struct buffer *order,
                      const struct fds *fds) {
    TRY(socket_send(logins->store.socket, &type, 1, fds));
    return message_send(logins->store.socket, order);
}

static int follow(struct proxy *proxy, struct login *login) {
    AUTO(buffer_free) struct buffer order = {0}, answer = {0};
    struct login_files *logins = proxy->login_files;
    buffer_put_u64(&order, login - logins->items);
    buffer_put_u64(&order, login->stamp);
    int result = send_order(logins, TOKEN_ORDER_READ, &order, NULL)
                     ?: message_receive(logins->store.socket, &answer, LOGIN_FILE_MAX + KIB,
                                        clock_now() + STORE_PATIENCE);
    /* A late answer must not be taken for the next order's. */
    if (result < 0) {
        fd_close(&logins->store.socket);
        proxy_retire(proxy);
        return result;
    }
    struct reader in = reader_of(answer.data, answer.size);
    uint64_t stamp = read_u64(&in);
    if (stamp == login->stamp)
        return 0;
    json_decref(login->file);
    login->file = json_loadb(in.data, in.left, 0, NULL);
    login->stamp = stamp;
    bind_tokens(proxy, login);
    return 0;
}

/* A rename cannot cross mounts, and what is written beside the file may be seen by a sandbox. */
static int find_place(const struct proxy *proxy, const char *given, struct token_place *place,
                      bool *is_beside) {
    AUTO_FREE char *above = xstrdup(given);
    path_to_parent(above);
    if (!(place->path = realpath(given, NULL)) || !(place->locks = realpath(above, NULL)))
        return last_error();
    AUTO_CLOSE int directory = open_parent_of(place->path);
    FOR_EACH(path, &proxy->setup.own) {
        AUTO_CLOSE int own = open_at(AT_FDCWD, *path, O_PATH | O_DIRECTORY);
        if (!place->drafts && own >= 0 && same_mount(own, directory))
            place->drafts = realpath(*path, NULL);
    }
    if ((*is_beside = !place->drafts))
        path_to_parent(place->drafts = xstrdup(place->path));
    return 0;
}

static void supply(struct proxy *proxy, const struct login *login, bool drafts_beside) {
    AUTO(tokens_free) struct tokens tokens = tokens_of(proxy->login_files, login);
    const char *path = place_of(proxy->login_files, login)->path;
    struct supplied_login *copy = NULL;
    /* As for the programs themselves, a key that the user gives comes before a stored one. */
    bool is_given = environment_get(proxy->supply.variables.items, login->terms.variable ?: "=");
    FOR_EACH(token, &tokens)
        if (login->terms.variable && !is_given && goes_into_headers(token))
            strings_addf(&proxy->supply.variables, "%s=%s", login->terms.variable, token->placeholder);
    FOR_EACH(known, &proxy->supply.logins)
        copy = streq(known->path, path) ? known : copy;
    if (copy || login->terms.variable)
        return;
    AUTO_JSON json_t *shown = xcheck(json_deep_copy(login->file));
    token_file_hide(shown, path);
    *LIST_ADD(&proxy->supply.logins) =
        (struct supplied_login){xstrdup(path), xcheck(json_dumps(shown, JSON_INDENT(2))), drafts_beside};
}

static int open_login(struct proxy *proxy, const struct credential_rule *rule, struct error *error) {
    AUTO(jsonc_free) struct jsonc file = {0};
    struct login_files *logins = proxy->login_files;
    bool drafts_beside = false;
    FOR_EACH(known, logins)
        if (is_rule_of(known, rule, rule->kind))
            return 0;
    struct login *login = LIST_ADD(logins);
    struct token_place *place = LIST_ADD(&logins->setup.places);
    login->rule = rule;
    place->detail = rule->detail;
    TRY(login_terms_parse(rule->detail, &login->terms, error));
    login->name = xasprintf("%s%s", path_last_name(rule->name), rule->detail);
    login->name[strcspn(login->name, "@")] = '\0';
    FOR_EACH(known, logins)
        if (known != login && streq(known->name, login->name)) {
            free(login->name);
            login->name = xasprintf("%s (rule %zu)", known->name, logins->count);
        }
    CHECK(find_place(proxy, rule->name, place, &drafts_beside), error, "cannot read %s", rule->name);
    TRY(token_store_read(place->path, &file, &login->stamp, error));
    if (token_entry_find(file.root, login->terms.entry, &(struct token_entry){0}) == -EINVAL)
        return refuse(error, "%s has several logins; name one, as in FILE#ENTRY@HOST", rule->name);
    login->file = json_incref(file.root);
    bind_tokens(proxy, login);
    supply(proxy, login, drafts_beside);
    return 0;
}

int login_files_open(struct proxy *proxy, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    if (!login_files_exist(&proxy->setup.rules))
        return 0;
    struct login_files *logins = proxy->login_files = xcalloc(1, sizeof *logins);
    FOR_EACH(rule, &proxy->setup.rules) {
        int result = rule->kind == CREDENTIAL_LOGIN_FILE ? open_login(proxy, rule, error) : 0;
        if (result < 0)
            error_prefix(error, "--login-file");
        TRY(result);
    }
    logins->setup.roots = proxy->roots;
    code_token_setup(&(struct codec){&input}, &logins->setup);
    logins->setup.roots = (struct buffer){0};
    return helper_start(&logins->store,
                        &(struct helper_request){TOKEN_STORE_ROLE, &input, .own_session = true}, error);
}

static bool is_forbidden(const struct login *login, const struct request *request) {
    FOR_EACH(endpoint, &login->terms.never) {
        struct hostname host;
        uint16_t port;
        AUTO_FREE char *glob = xstrdup(login_endpoint(*endpoint, &host, &port)),
                       *path = xstrdup(request->path);
        /* Many servers mind neither the case nor a slash at the end. */
        for (char *at = glob; *at; at++)
            *at = (char)tolower((uint8_t)*at);
        for (char *at = path; *at; at++)
            *at = (char)(*at == '/' && !at[1] && !ends_with(glob, "/") ? 0 : tolower((uint8_t)*at));
        if (port == request->origin->port && pattern_matches(host.text, request->origin->host.text) &&
            path_matches(glob, path))
            return true;
    }
    return false;
}

/* The word that has the token's mark may be the placeholder of an earlier version. */
static void renew(struct buffer *field, const struct token *token) {
    const char *text = buffer_text(field), *start = strstr(text, token->mark.text), *end = start;
    if (!start)
        return;
    while (start > text && !strchr(" =\"", start[-1]))
        start--;
    while (isalnum((uint8_t)*end))
        end++;
    AUTO_FREE char *renewed = xasprintf("%.*s%s%s", (int)(start - text), text, token->placeholder, end);
    buffer_truncate(field, 0);
    buffer_add_text(field, renewed);
}

bool login_files_judge(struct request *request) {
    struct proxy *proxy = request->origin->proxy;
    FOR_EACH(login, proxy->login_files ?: &(struct login_files){0}) {
        if (is_forbidden(login, request))
            return request_refuse(request, FIXED, "the rule for %s says never", login->name);
        if (!covers(login, request->origin, CREDENTIAL_LOGIN_FILE))
            continue;
        if (follow(proxy, login) < 0)
            return request_refuse(request, NULL, "the process that reads %s has ended", login->name);
        AUTO(tokens_free) struct tokens tokens = tokens_of(proxy->login_files, login);
        FOR_EACH(token, &tokens)
            FOR_EACH(field, &request->head->fields)
                if (goes_into_headers(token))
                    renew(&field->value, token);
    }
    return true;
}

bool login_files_refresh_at(const struct origin *origin) {
    FOR_EACH(login, origin->proxy->login_files ?: &(struct login_files){0})
        if (covers(login, origin, CREDENTIAL_REFRESH))
            return true;
    return false;
}

static bool has_refresh_mark(const struct login_files *logins, const struct login *login, const char *given) {
    AUTO(tokens_free) struct tokens tokens = tokens_of(logins, login);
    FOR_EACH(token, &tokens)
        if (token->role == TOKEN_REFRESH && strstr(given, token->mark.text))
            return true;
    return false;
}

bool login_files_judge_body(struct request *request, struct token_request *order) {
    struct proxy *proxy = request->origin->proxy;
    struct login_files *logins = proxy->login_files;
    const char *type = http_get(request->head, "Content-Type") ?: "";
    bool is_endpoint = false;
    order->is_form = strcasestr(type, "x-www-form-urlencoded");
    AUTO_JSON json_t *fields = token_body_parse(&order->body, order->is_form);
    const char *given = json_get_text(fields, "refresh_token");
    FOR_EACH(login, logins) {
        if (!covers(login, request->origin, CREDENTIAL_REFRESH) ||
            !streq(strchr(login->terms.refresh, '/'), request->path))
            continue;
        is_endpoint = true;
        if (!streq(request->head->method, "POST") || *request->query ||
            !streq(json_get_text(fields, "grant_type"), "refresh_token") || follow(proxy, login) < 0 ||
            !has_refresh_mark(logins, login, given))
            continue;
        if (++logins->refreshes > MAX_REFRESHES) {
            proxy_retire(proxy);
            return request_refuse(request, FIXED, "a sandbox can refresh %d times", MAX_REFRESHES);
        }
        order->is_refresh = true;
        order->place = login - logins->items;
        order->token = xstrdup(given);
        http_set(request->head, "Content-Type",
                 order->is_form ? "application/x-www-form-urlencoded" : "application/json");
        http_remove(request->head, "Content-Encoding");
        return true;
    }
    return !is_endpoint || request_refuse(request, "log in outside the sandbox",
                                          "it is not the refresh of a login that --login-file names");
}

int login_files_send(const struct proxy *proxy, struct token_request *order, int server, int reply) {
    AUTO(buffer_free) struct buffer bytes = {0};
    code_token_request(&(struct codec){&bytes}, order);
    return send_order(proxy->login_files, TOKEN_ORDER_SEND, &bytes, &(struct fds){(int[]){server, reply}, 2});
}

/* The server's other fields stay, but the tokens are those that the file has now. */
static const char *describe_grant(const struct login_files *logins, const struct login *login,
                                  struct token_response *response) {
    static const char *const names[] = {
        [TOKEN_ACCESS] = "access_token", [TOKEN_REFRESH] = "refresh_token", [TOKEN_ID] = "id_token"};
    AUTO(tokens_free) struct tokens tokens = tokens_of(logins, login);
    AUTO_JSON json_t *fields = response->was_not_sent ? json_pack("{s:s}", "token_type", "Bearer")
                                                      : token_body_guess(&response->body);
    bool is_form = !response->was_not_sent && strcasestr(response->type, "x-www-form-urlencoded");
    struct token_entry entry;
    if (!fields || !tokens.count || token_entry_find(login->file, login->terms.entry, &entry) < 0)
        return "the login has ended meanwhile; log in again outside the sandbox";
    token_file_hide(fields, "");
    FOR_EACH(token, &tokens) {
        if (token->role < TOKEN_KEY)
            json_set(fields, names[token->role], json_string(token->placeholder));
        /* A program that keeps no id token may still read one's claims, which an access token repeats. */
        if (response->was_not_sent && token->role == TOKEN_ACCESS && token_secret_start(token->value) &&
            !*token_entry_get(&entry, TOKEN_ID))
            json_set(fields, names[TOKEN_ID], json_string(token->placeholder));
    }
    if (response->was_not_sent) {
        int64_t lifetime = token_entry_lifetime(&entry);
        AUTO(buffer_free) struct buffer scope = {0};
        const json_t *scopes = json_object_get(entry.object, "scopes");
        buffer_add_text(&scope, json_get_text(entry.object, "scope"));
        for (size_t i = 0; i < json_array_size(scopes); i++)
            buffer_addf(&scope, "%s%s", scope.size ? " " : "",
                        json_string_value(json_array_get(scopes, i)) ?: "");
        if (scope.size)
            json_set(fields, "scope", json_string(scope.data));
        json_set(fields, "expires_in",
                 json_integer(lifetime == TOKEN_LIFETIME_UNKNOWN ? TOKEN_USUAL_LIFETIME : MAX(lifetime, 1)));
    }
    buffer_truncate(&response->body, 0);
    token_body_write(&response->body, fields, is_form);
    free(response->type);
    response->type = xstrdup(is_form ? "application/x-www-form-urlencoded" : "application/json");
    return NULL;
}

const char *login_files_take(struct proxy *proxy, const struct token_request *order,
                             struct token_response *response) {
    struct login *login = &proxy->login_files->items[order->place];
    if (order->is_refresh && follow(proxy, login) < 0)
        return "the process that reads the login has ended";
    if (order->is_refresh && response->has_grant)
        return describe_grant(proxy->login_files, login, response);
    return token_body_has_tokens(&response->body) ? "its response has a token, which the command may not get"
                                                  : NULL;
}
