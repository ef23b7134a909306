#include "proxy/git_http.h"

#include <stdio.h>
#include <strings.h>

#include "base/text.h"
#include "proxy/git.h"

#define PLAIN_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/_-"

struct git_request {
    struct repository *repository;
    struct git_push push;
    bool asks_for_head; /* the request is ours, in the place of the command's */
    struct buffer refs; /* the start of its response */
};

static void reply(struct request *request, unsigned status, const char *field, const struct buffer *body) {
    request->reply_status = status;
    buffer_addf(&request->reply, "HTTP/1.1 %u %s\r\n%s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n",
                status, http_status_str(status), field, body->size);
    buffer_add(&request->reply, buffer_text(body), body->size);
}

/* git shows nothing of a 403 to this request, so a refusal comes as a server's report. */
static enum inspection inspect_push(struct request *request, const struct buffer *start, bool is_whole) {
    AUTO(buffer_free) struct buffer report = {0};
    struct git_push *push = &request->git->push;
    int result = git_push_read(push, reader_of(start->data, start->size));
    /* Before a large push, git tries the login with a flush alone. */
    if (result == -EAGAIN || (result == 0 && !push->count && start->size == push->size))
        return result == 0 && is_whole ? INSPECTION_PASSED : INSPECTION_NEEDS_MORE;
    if (result < 0 || !push->count) {
        request_refuse(request, "no option allows that", "%s", push->problem ?: "it has no command");
        return INSPECTION_REFUSED;
    }
    if (git_judge_push(request->origin, request->git->repository, push))
        return INSPECTION_PASSED;
    git_push_add_refusal(push, &report);
    reply(request, push->wants_report ? HTTP_STATUS_OK : HTTP_STATUS_FORBIDDEN,
          "Content-Type: application/x-git-receive-pack-result", &report);
    return INSPECTION_REFUSED;
}

/* Go's decoder takes a member's name in any case. */
bool git_lfs_downloads(json_t *batch) {
    const char *key;
    json_t *value;
    json_object_foreach(batch, key, value) {
        if (strcasecmp(key, "operation") == 0 && !streq(key, "operation"))
            return false;
    }
    return streq(json_get_text(batch, "operation"), "download");
}

/* Only for a repository that cannot be pushed to. */
static enum inspection inspect_batch(struct request *request, const struct buffer *start, bool is_whole) {
    if (!is_whole)
        return INSPECTION_NEEDS_MORE;
    AUTO_JSON json_t *batch = json_loadb(buffer_text(start), start->size, JSON_REJECT_DUPLICATES, NULL);
    http_set(request->head, "Content-Type", GIT_LFS_TYPE);
    if (git_lfs_downloads(batch))
        return INSPECTION_PASSED;
    AUTO_FREE char *hint = git_hint(true, request->git->repository->text, NULL);
    request_refuse(request, hint, "no grant allows git-lfs to upload");
    return INSPECTION_REFUSED;
}

static const struct route {
    const char *method;
    const char *ending; /* of the path. After a final "/" any plain names may follow. */
    const char *query;
    enum {
        ROUTE_FETCH,
        ROUTE_BATCH,
        ROUTE_UPLOAD, /* this and the rest need a push grant */
        ROUTE_PUSH_REFS,
        ROUTE_PUSH
    } kind;
} routes[] = {
    {"GET", "/info/refs", "service=git-upload-pack", ROUTE_FETCH},
    {"POST", "/git-upload-pack", "", ROUTE_FETCH},
    {"GET", "/info/refs", "service=git-receive-pack", ROUTE_PUSH_REFS},
    {"POST", "/git-receive-pack", "", ROUTE_PUSH},
    {"POST", "/info/lfs/objects/batch", "", ROUTE_BATCH},
    {"GET", "/info/lfs/objects/", "", ROUTE_FETCH},
    {"GET", "/gitlab-lfs/objects/", "", ROUTE_FETCH},
    {"PUT", "/info/lfs/objects/", "", ROUTE_UPLOAD},
    {"PUT", "/gitlab-lfs/objects/", "", ROUTE_UPLOAD},
    {"POST", "/info/lfs/verify", "", ROUTE_UPLOAD},
    {"POST", "/info/lfs/locks/verify", "", ROUTE_UPLOAD},
};

/* Fills in the repository's path. */
static const struct route *find_route(const struct request *request, struct git_url *url) {
    const char *path = request->spelled_path;
    FOR_TABLE(route, routes) {
        const char *found = strstr(path, route->ending), *rest = found ? found + strlen(route->ending) : "";
        if (found && found - path < GIT_URL_MAX && streq(request->head->method, route->method) &&
            streq(request->query, route->query) &&
            !rest[ends_with(route->ending, "/") ? strspn(rest, PLAIN_LETTERS) : 0]) {
            snprintf(url->path, sizeof url->path, "%.*s", (int)(found - path), path);
            return route;
        }
    }
    return NULL;
}

static bool is_alone(const struct origin *origin) {
    FOR_EACH(repository, origin->proxy->git)
        if (repository->is_alone && repository->url.port == origin->port &&
            streq(repository->url.host, origin->host.text))
            return true;
    return false;
}

static bool refuse_ungranted(struct request *request, const struct route *route, const struct git_url *url) {
    struct origin_text host = origin_format(request->origin);
    AUTO_FREE char *text = xasprintf("https://%s%s", host.text, url->path);
    bool is_git = route && git_url_parse(text, &(struct git_url){0}, &(struct error){0}) == 0;
    bool is_push = is_git && route->kind >= ROUTE_UPLOAD;
    AUTO_FREE char *hint =
        is_git ? git_hint(is_push, text, NULL) : xasprintf("allow it with --allow-host %s", host.text);
    return request_refuse(request, hint,
                          is_push  ? "no grant allows a push to that repository"
                          : is_git ? "no grant names that repository"
                                   : "a git grant opens only its repository on that host");
}

/* Only the list for a fetch names the default branch. So we ask for that, and then have git ask again. */
static void ask_for_head(struct request *request) {
    struct buffer *target = &request->head->text;
    buffer_truncate(target, strlen(request->spelled_path));
    buffer_add_text(target, "?service=git-upload-pack");
    request->query = strchrnul(buffer_text(target), '?') + !target->failed;
    request->git->asks_for_head = true;
}

bool git_http_judge(struct request *request) {
    const struct origin *origin = request->origin;
    struct git_url url = {.port = origin->port};
    if (!origin->proxy->git)
        return true;
    snprintf(url.host, sizeof url.host, "%s", origin->host.text);
    const struct route *route = find_route(request, &url);
    struct repository *repository = route ? git_find(origin->proxy->git, &url) : NULL;
    if (!repository || (route->kind >= ROUTE_UPLOAD && !repository->globs.count))
        return !is_alone(origin) || refuse_ungranted(request, route, &url);
    const char *override = request_find_override(request);
    if (override)
        return request_refuse(request, "no option allows that", "its %s could make it another request",
                              override);
    http_remove(request->head, "Upgrade");
    request->wants_websocket = false;
    request->git = xcalloc(1, sizeof *request->git);
    request->git->repository = repository;
    request->inspect = route->kind == ROUTE_PUSH                                ? inspect_push
                       : route->kind == ROUTE_BATCH && !repository->globs.count ? inspect_batch
                                                                                : NULL;
    if (request->inspect && http_get(request->head, "Content-Encoding"))
        return request_refuse(request, "no option allows that", "its body is compressed, and must be read");
    if (route->kind >= ROUTE_PUSH_REFS) {
        http_remove(request->head, "Git-Protocol");
        http_set(request->head, "Accept-Encoding", "identity");
    }
    if (route->kind == ROUTE_PUSH_REFS && git_needs_head(repository))
        ask_for_head(request);
    return true;
}

bool git_http_authenticate(struct request *request) {
    const char *authorization = request->git->repository->authorization;
    if (!authorization)
        return request_authenticate(request);
    http_set(request->head, "Authorization", authorization);
    http_remove(request->head, "Cookie");
    request->has_secret = true;
    return true;
}

static void explain_login(const struct request *request) {
    const struct repository *repository = request->git->repository;
    /* git now asks its helper inside, which may have a placeholder. */
    FOR_EACH(binding, &request->origin->proxy->bindings)
        if (!request->has_secret && binding_covers(binding, request->origin))
            return;
    /* The next sandbox then asks the credential helper again. */
    proxy_retire(request->origin->proxy);
    note_event(request->origin, false, NULL,
               "%s %s; log in outside the sandbox, so that a credential helper keeps it: git ls-remote %s",
               origin_format(request->origin).text,
               request->has_secret ? "has rejected your login" : "wants a login, and git has none stored",
               repository->text);
}

bool git_http_hear(struct request *request, const struct http_reader *response, enum http_event event) {
    struct git_request *git = request->git;
    unsigned status = response->head.status;
    struct reader piece = event == HTTP_BODY_READ ? response->body : reader_of("", 0);
    if (event == HTTP_NEEDS_MORE || event == HTTP_INVALID)
        return false;
    if (event == HTTP_HEAD_READ && status == HTTP_STATUS_UNAUTHORIZED)
        explain_login(request);
    FOR_EACH(update, &git->push)
        if (event == HTTP_HEAD_READ && status >= 300 && status < 500)
            update->status = REF_REJECTED;
    if (git->push.count)
        git_follow_push(request->origin, git->repository, &git->push, piece);
    if (!git->asks_for_head || status != HTTP_STATUS_OK)
        return false;
    buffer_add(&git->refs, piece.data, piece.left);
    if (git_learn_head(git->repository, &git->refs, event == HTTP_MESSAGE_READ)) {
        AUTO_FREE char *field = xasprintf("Location: https://%s%s?service=git-receive-pack",
                                          origin_format(request->origin).text, request->spelled_path);
        reply(request, HTTP_STATUS_TEMPORARY_REDIRECT, field, &(struct buffer){0});
    }
    return true;
}

void git_http_free(struct git_request *git) {
    if (!git)
        return;
    git_push_free(&git->push);
    buffer_free(&git->refs);
    free(git);
}
