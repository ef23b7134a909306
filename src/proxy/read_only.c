#include "proxy/read_only.h"

#include "base/json.h"
#include "base/text.h"
#include "policy/logins.h"
#include "proxy/git_http.h"

#define HINT "allow it with --credential github" LOGIN_WRITES
#define ONLY_READS "--credential github only reads"

static bool starts_other_operation(const char *text) {
    return after_prefix(text, "mutation") || after_prefix(text, "subscription");
}

/* Such an operation starts with its keyword, outside all brackets. Lexers differ on comments, escapes and
 * block strings, so a document that has a keyword anywhere may have none of those. */
bool graphql_only_reads(const char *document) {
    size_t depth = 0;
    if (!strstr(document, "mutation") && !strstr(document, "subscription"))
        return true;
    if (strpbrk(document, "#\\") || strstr(document, "\"\"\""))
        return false;
    for (const char *at = document; *at; at++) {
        if (*at == '"' && *(at += 1 + strcspn(at + 1, "\"\r\n")) != '"')
            return false;
        if (strchr("{([", *at))
            depth++;
        else if (strchr("})]", *at) ? !depth-- : !depth && starts_other_operation(at))
            return false;
    }
    return !depth;
}

static enum inspection inspect_json(struct request *request, const struct buffer *body, bool is_whole,
                                    bool (*only_reads)(json_t *object), const char *problem) {
    if (!is_whole)
        return INSPECTION_NEEDS_MORE;
    AUTO_JSON json_t *object = json_loadb(buffer_text(body), body->size, JSON_REJECT_DUPLICATES, NULL);
    if (json_is_object(object) && only_reads(object))
        return INSPECTION_PASSED;
    request_refuse(request, HINT, ONLY_READS ", and its body %s", problem);
    return INSPECTION_REFUSED;
}

/* Any other member could name a stored operation. */
static bool is_query(json_t *object) {
    size_t known = 1 + !!json_object_get(object, "variables") + !!json_object_get(object, "operationName");
    return json_object_size(object) == known && *json_get_text(object, "query") &&
           graphql_only_reads(json_get_text(object, "query"));
}

static enum inspection inspect_graphql(struct request *request, const struct buffer *body, bool is_whole) {
    return inspect_json(request, body, is_whole, is_query, "may be more than a GraphQL query");
}

static enum inspection inspect_lfs(struct request *request, const struct buffer *body, bool is_whole) {
    return inspect_json(request, body, is_whole, git_lfs_downloads, "is not a download of git-lfs");
}

static bool is_read_only(const struct origin *origin) {
    FOR_EACH(rule, &origin->proxy->setup.rules)
        if (login_rule_is(rule, LOGIN_GITHUB) &&
            credential_rule_covers(rule, origin->host.text, origin->port))
            return !ends_with(rule->name, LOGIN_WRITES);
    return false;
}

static bool judge_post(struct request *request) {
    const char *path = request->spelled_path;
    bool is_api = after_prefix(request->origin->host.text, "api.");
    if (*request->query || path_ambiguity(path, request->path, true))
        return false;
    if (!is_api && path_matches("/*/*/git-upload-pack", path))
        return true;
    bool is_graphql = streq(path, is_api ? "/graphql" : "/api/graphql");
    if (http_get(request->head, "Content-Encoding") ||
        (!is_graphql && (is_api || !path_matches("/*/*/info/lfs/objects/batch", path))))
        return false;
    /* The same bytes could mean something else as a form, or in another character set. */
    http_set(request->head, "Content-Type", is_graphql ? "application/json" : GIT_LFS_TYPE);
    request->inspect = is_graphql ? inspect_graphql : inspect_lfs;
    return true;
}

bool github_judge(struct request *request) {
    const char *method = request->head->method;
    if (!is_read_only(request->origin))
        return true;
    const char *override = request_find_override(request);
    if (override)
        return request_refuse(request, HINT, ONLY_READS ", and its %s could change that", override);
    /* A push would be refused at its second request, but git shows the reason only for the first. */
    bool reads = streq(method, "GET") || streq(method, "HEAD")
                     ? !request->wants_websocket && !streq(request->query, "service=git-receive-pack")
                     : streq(method, "POST") && judge_post(request);
    return reads || request_refuse(request, HINT, ONLY_READS);
}

static bool is_audit(const struct request *request) {
    return streq(request->head->method, "POST") && !*request->query &&
           !path_ambiguity(request->spelled_path, request->path, true) &&
           (ends_with(request->path, "/-/npm/v1/security/advisories/bulk") ||
            ends_with(request->path, "/-/npm/v1/security/audits/quick") ||
            ends_with(request->path, "/-/npm/v1/security/audits"));
}

bool registry_judge(struct request *request) {
    const char *method = request->head->method, *login = request->read_only;
    if (!login || (!request_find_override(request) && !request->wants_websocket &&
                   (streq(method, "GET") || streq(method, "HEAD") || is_audit(request))))
        return true;
    return request_refuse(request, short_format("allow it with --credential %s" LOGIN_WRITES, login).text,
                          "--credential %s only reads", login);
}
