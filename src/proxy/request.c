#include "proxy/request.h"

#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "base/text.h"
#include "policy/network.h"
#include "proxy/git_http.h"
#include "proxy/login_files.h"
#include "proxy/read_only.h"
#include "proxy/rego.h"

bool request_refuse(struct request *request, const char *hint, const char *format, ...) {
    char reason[KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    buffer_add_text(&request->reason, reason);
    buffer_add_text(&request->hint, hint ?: "");
    return false;
}

void request_free(struct request *request) {
    free(request->spelled_path);
    free(request->path);
    buffer_free(&request->reason);
    buffer_free(&request->hint);
    buffer_free(&request->reply);
    git_http_free(request->git);
    *request = (struct request){0};
}

static bool is_request_rule(const struct credential_rule *rule, const struct origin *origin) {
    return rule->kind == CREDENTIAL_REQUEST && credential_rule_covers(rule, origin->host.text, origin->port);
}

/* Whether anything decides by the method or the path. */
static bool is_judged(const struct origin *origin) {
    FOR_EACH(rule, &origin->proxy->setup.rules)
        if (rule->kind != CREDENTIAL_SECRET && rule->kind != CREDENTIAL_LOGIN &&
            !credential_rule_is_git(rule) && credential_rule_covers(rule, origin->host.text, origin->port))
            return true;
    return origin->proxy->judges.count;
}

/* A server that hosts several sites goes by this header, whatever the SNI was. */
static bool check_host(struct request *request) {
    const struct origin *origin = request->origin;
    const char *given = http_get(request->head, "Host") ?: "", *port = given + strcspn(given, ":");
    struct hostname name;
    if (http_count(request->head, "Host") != 1 || !hostname_canonical(given, port - given, &name) ||
        !streq(name.text, origin->host.text) ||
        (*port && !streq(port, short_format(":%u", origin->port).text)))
        return request_refuse(request, "no option allows another",
                              "its Host header is not %s, as its SNI says", origin_format(origin).text);
    return true;
}

const char *request_find_override(const struct request *request) {
    static const char *const overrides[] = {"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override",
                                            "X-Original-URL", "X-Rewrite-URL"};
    FOR_EACH(field, &request->head->fields) {
        /* CGI, and each interface that comes from it, cannot tell these two apart. */
        AUTO_FREE char *name = xstrdup(field->name.data);
        for (char *at = name; (at = strchr(at, '_'));)
            *at = '-';
        FOR_TABLE(known, overrides)
            if (strcasecmp(name, *known) == 0)
                return *known;
    }
    AUTO_FREE char *query = xstrdup(request->query);
    for (char *rest = query, *pair; (pair = strsep(&rest, "&;"));) {
        AUTO(buffer_free) struct buffer name = {0};
        path_decode(&name, strsep(&pair, "="));
        /* PHP reads a dot in a name as an underscore. */
        if (streq(buffer_text(&name), "_method") || streq(buffer_text(&name), ".method"))
            return "_method";
    }
    return NULL;
}

static bool check_form(struct request *request) {
    static const char fixed[] = "no option allows that";
    AUTO(buffer_free) struct buffer decoded = {0};
    const struct http_head *head = request->head;
    bool judged = is_judged(request->origin);
    if (streq(head->method, "TRACE") || streq(head->method, "CONNECT"))
        return request_refuse(request, fixed, "the method %s never passes", head->method);
    if (*request->spelled_path != '/' || strpbrk(buffer_text(&head->text), "# \t\f"))
        return request_refuse(request, fixed, "its target is not a plain path");
    const char *problem = path_decode(&decoded, request->spelled_path)
                              ? path_ambiguity(request->spelled_path, decoded.data, judged)
                              : "a bad escape";
    if (problem)
        return request_refuse(request, fixed, "its path is ambiguous, since it has %s", problem);
    request->path = xstrdup(decoded.data);
    const char *override = judged ? request_find_override(request) : NULL;
    if (override)
        return request_refuse(request, fixed, "its %s could make it another request", override);
    return check_host(request);
}

static bool rule_matches(const struct credential_rule *rule, const struct request *request) {
    AUTO(buffer_free) struct buffer glob = {0};
    AUTO_FREE char *methods = xasprintf(",%s,", rule->name);
    return (strstr(methods, ",*,") || strstr(methods, short_format(",%s,", request->head->method).text)) &&
           path_decode(&glob, rule->detail) && path_matches(glob.data, request->path);
}

static bool check_rules(struct request *request) {
    AUTO(buffer_free) struct buffer wanted = {0}, hint = {0};
    const struct origin *origin = request->origin;
    bool has_rule = false;
    FOR_EACH(rule, &origin->proxy->setup.rules) {
        if (is_request_rule(rule, origin) && rule_matches(rule, request))
            return true;
        has_rule |= is_request_rule(rule, origin);
    }
    if (!has_rule)
        return true;
    buffer_addf(&wanted, "%s %s", request->head->method, origin_format(origin).text);
    for (const char *at = request->spelled_path; *at; at++)
        buffer_addf(&wanted, strchr("{}[]", *at) ? "%%%02X" : "%c", *at);
    buffer_add_text(&hint, "allow it with --allow-request ");
    text_add_shell_word(&hint, buffer_text(&wanted));
    /* A star, even as an escape, would make the rule allow more than this request. */
    bool has_hint = wanted.size <= REQUEST_GLOB_MAX && !strchr(request->path, '*');
    return request_refuse(request, has_hint ? buffer_text(&hint) : NULL, "no request rule allows it");
}

bool request_judge(struct request *request) {
    const struct http_head *head = request->head;
    const char *target = buffer_text(&head->text);
    size_t length = strcspn(target, "?");
    request->spelled_path = xstrndup(target, length);
    request->query = target + length + (target[length] == '?');
    request->wants_websocket = streq(head->method, "GET") && http_lists(head, "Upgrade", "websocket") &&
                               http_lists(head, "Connection", "upgrade") && !head->is_chunked &&
                               !head->length;
    if (!check_form(request) || !git_http_judge(request))
        return false;
    if (request->git)
        return rego_judge(request) && git_http_authenticate(request);
    return check_rules(request) && github_judge(request) && rego_judge(request) &&
           login_files_judge(request) && request_authenticate(request) && registry_judge(request);
}
