#include "proxy/rego.h"

#include <ctype.h>

#include "base/fd.h"
#include "gate/gate.h"
#include "proxy/message.h"

/* Every connection waits meanwhile. */
#define TIMEOUT (10 * SECOND)
#define MAX_MESSAGE MIB

static int take_denial(void *context, const struct gate_answer *answer) {
    struct buffer *denials = context;
    buffer_addf(denials, "%s%.400s", denials->size ? "; " : "",
                *answer->message ? answer->message : "a rule says so");
    return 0;
}

static void plan_free(const struct rego_plan **plan) {
    rego_plan_free(*plan);
}

/* Answers each input with the messages of its denials, or with nothing. */
int request_rego_main(struct helper_job *job, struct error *error) {
    AUTO(plan_free) const struct rego_plan *plan = NULL;
    TRY(rego_plan_parse(job->input.data, job->input.left, &plan, error));
    for (;;) {
        AUTO(rego_arena_free) struct rego_arena arena = {0};
        AUTO(buffer_free) struct buffer question = {0}, denials = {0};
        TRY(message_receive(job->socket, &question, MAX_MESSAGE, 0));
        const struct rego_value *input = rego_decode(&arena, &(struct reader){question.data, question.size});
        TRY(input ? gate_ask_plan(plan, "", &(struct gate_question){"request/deny", take_denial, &denials},
                                  &arena, input)
                  : -EBADMSG);
        TRY(message_send(job->socket, &denials));
    }
}

int rego_start(struct proxy *proxy, struct error *error) {
    FOR_EACH(file, &proxy->setup.rego)
        TRY(helper_start(LIST_ADD(&proxy->judges),
                         &(struct helper_request){REGO_ROLE, &file->plan, .own_session = true}, error));
    return 0;
}

/* By their names in lower case. The values of a name that comes again are joined, as HTTP defines. */
static const struct rego_value *describe_headers(struct rego_arena *arena, const struct http_head *head) {
    struct rego_value *headers = rego_object(arena);
    FOR_EACH(field, &head->fields) {
        AUTO(buffer_free) struct buffer values = {0};
        AUTO_FREE char *name = xstrdup(field->name.data);
        for (char *at = name; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        if (rego_get(headers, name))
            continue;
        FOR_EACH(same, &head->fields)
            if (http_field_is(same, name))
                buffer_addf(&values, "%s%s", same == field ? "" : ", ", buffer_text(&same->value));
        rego_put(arena, headers, name, rego_text(arena, buffer_text(&values)));
    }
    return headers;
}

static void describe(const struct request *request, struct buffer *out) {
    AUTO(rego_arena_free) struct rego_arena arena = {0};
    const struct origin *origin = request->origin;
    struct rego_value *input = rego_object(&arena);
    rego_put(&arena, input, "method", rego_text(&arena, request->head->method));
    rego_put(&arena, input, "host", rego_text(&arena, origin->host.text));
    rego_put(&arena, input, "port", rego_integer(&arena, origin->port));
    rego_put(&arena, input, "path", rego_text(&arena, request->path));
    rego_put(&arena, input, "query", rego_text(&arena, request->query));
    rego_put(&arena, input, "headers", describe_headers(&arena, request->head));
    rego_put(&arena, input, "workspace", rego_text(&arena, origin->proxy->setup.roots.items[0]));
    if (arena.status)
        out->failed = true;
    else
        rego_encode(out, input);
}

bool rego_judge(struct request *request) {
    struct proxy *proxy = request->origin->proxy;
    AUTO(buffer_free) struct buffer question = {0};
    if (proxy->judges.count)
        describe(request, &question);
    FOR_EACH(judge, &proxy->judges) {
        AUTO(buffer_free) struct buffer denials = {0};
        const char *source = proxy->setup.rego.items[judge - proxy->judges.items].name;
        int result = message_send(judge->socket, &question)
                         ?: message_receive(judge->socket, &denials, MAX_MESSAGE, clock_now() + TIMEOUT);
        /* A late answer must not be taken for the next request's. */
        if (result < 0) {
            fd_close(&judge->socket);
            proxy_retire(proxy);
            return request_refuse(request, NULL, "%s cannot be evaluated: %s", source, strerror(-result));
        }
        if (denials.size)
            return request_refuse(request, NULL, "%.600s (%s)", denials.data, source);
    }
    return true;
}
