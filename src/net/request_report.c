/* Hands what a log of requests has gathered on to a report. */
#include "net/request_log.h"

#include "base/fd.h"

static bool is_open(const json_t *push) {
    return streq(json_get_text(push, "status"), "unknown");
}

bool request_log_has_pushes(const struct request_log *log) {
    const char *id;
    json_t *push;
    bool has_any = false;
    json_object_foreach(log->pushes, id, push) has_any |= !is_open(push);
    return has_any;
}

static void move_pushes(struct request_log *log, json_t **fields, bool takes_open) {
    const char *id;
    json_t *push;
    void *next;
    if (takes_open ? !json_object_size(log->pushes) : !request_log_has_pushes(log))
        return;
    *fields = *fields ?: xcheck(json_pack("{s:[]}", "requests"));
    if (!json_object_get(*fields, "pushes"))
        json_set(*fields, "pushes", xcheck(json_array()));
    json_object_foreach_safe(log->pushes, next, id, push) {
        if (!takes_open && is_open(push))
            continue;
        json_array_append(json_object_get(*fields, "pushes"), push);
        json_object_del(log->pushes, id);
    }
}

static void forget(struct request_log *log) {
    FOR_EACH(row, &log->requests) {
        free(row->method);
        free(row->host);
        free(row->path);
    }
    free(TAKE(log->requests.items));
    log->requests.count = log->omitted = 0;
}

static void take(struct request_log *log, json_t **fields, bool takes_open) {
    request_log_catch_up(log);
    move_pushes(log, fields, takes_open);
    if (!log->requests.count)
        return;
    *fields = *fields ?: xcheck(json_pack("{s:[]}", "requests"));
    FOR_EACH(row, &log->requests)
        json_append(json_object_get(*fields, "requests"),
                    xcheck(json_pack("{s:o, s:o, s:o, s:o}", "method", json_text(row->method), "host",
                                     json_text(row->host), "path", json_text(row->path), "status",
                                     row->status ? json_integer(row->status) : json_null())));
    json_int_t omitted =
        json_integer_value(json_object_get(*fields, "requests_omitted")) + (json_int_t)log->omitted;
    if (omitted)
        json_set(*fields, "requests_omitted", xcheck(json_integer(omitted)));
    forget(log);
}

void request_log_take(struct request_log *log, json_t **fields) {
    take(log, fields, true);
}

void request_log_take_answered(struct request_log *log, json_t **fields) {
    take(log, fields, false);
}

void request_log_free(struct request_log *log) {
    if (!log->loop)
        return;
    loop_remove(log->loop, &log->watch);
    fd_close(&log->watch.fd);
    fd_close(&log->theirs);
    json_decref(log->pushes);
    json_decref(log->announced);
    forget(log);
    *log = (struct request_log){0};
}
