#include "net/request_log.h"

#include "base/fd.h"
#include "net/credential_wire.h"

/* Notes in one turn of the loop, so that a flood of them cannot hold up the time limit. */
#define BATCH 64

static void take_event(struct request_log *log, struct reader *note) {
    bool is_refusal = read_u8(note);
    AUTO_FREE char *detail = read_string(note), *hint = read_string(note);
    /* A hint with anything else would put a question to the user. */
    if (reader_finish(note) == 0)
        log->listener.event(log->listener.owner, is_refusal, detail, is_refusal && *hint ? hint : NULL);
}

static void take_request(struct request_log *log, struct reader *note) {
    uint64_t id = read_u64(note);
    AUTO_FREE char *method = read_string(note), *host = read_string(note), *path = read_string(note);
    log->turns += streq(method ?: "", "POST") && !strstr(path ?: "", "/git-");
    if (reader_finish(note) < 0 || log->requests.count == REQUEST_LOG_MAX)
        log->omitted++;
    else
        *LIST_ADD(&log->requests) = (struct logged_request){id, TAKE(method), TAKE(host), TAKE(path)};
}

static void take_status(struct request_log *log, struct reader *note) {
    uint64_t id = read_u64(note);
    size_t left = log->requests.count;
    while (left && log->requests.items[left - 1].id != id)
        left--;
    if (left)
        log->requests.items[left - 1].status = read_u32(note);
}

static void take_push(struct request_log *log, struct reader *note) {
    static const char *const statuses[] = {"unknown", "accepted", "rejected"};
    struct short_text id = short_format("%ju", (uintmax_t)read_u64(note));
    uint8_t status = read_u8(note);
    AUTO_FREE char *url = read_string(note), *ref = read_string(note), *old = read_string(note),
                   *new = read_string(note);
    log->pushes = log->pushes ?: xcheck(json_object());
    if (reader_finish(note) < 0 || status >= COUNT(statuses) ||
        (json_object_size(log->pushes) == REQUEST_LOG_MAX && !json_object_get(log->pushes, id.text))) {
        log->has_lost_push |= !status;
        return;
    }
    json_t *push =
        xcheck(json_pack("{s:o, s:o, s:o, s:o, s:s}", "url", json_text(url), "ref", json_text(ref), "old",
                         json_text(old), "new", json_text(new), "status", statuses[status]));
    if (!status && !json_object_get(log->pushes, id.text))
        json_array_append(log->announced = log->announced ?: xcheck(json_array()), push);
    json_set(log->pushes, id.text, push);
}

static void record_push(struct request_log *log, struct reader *note) {
    AUTO_JSON json_t *pushes = TAKE(log->announced);
    struct push_receipt receipt = {read_u64(note),
                                   pushes && !log->has_lost_push && log->record(log->owner, pushes) == 0};
    log->has_lost_push = false;
    socket_send(log->watch.fd, &receipt, sizeof receipt, NULL);
}

static void move_pushes(struct request_log *log, json_t **fields) {
    AUTO_JSON json_t *pushes = TAKE(log->pushes);
    const char *id;
    json_t *push;
    if (!pushes)
        return;
    *fields = *fields ?: xcheck(json_pack("{s:[]}", "requests"));
    if (!json_object_get(*fields, "pushes"))
        json_set(*fields, "pushes", xcheck(json_array()));
    json_object_foreach(pushes, id, push) json_array_append(json_object_get(*fields, "pushes"), push);
}

static bool take_note(struct request_log *log) {
    char packet[PROXY_MAX_PACKET];
    ssize_t size = recv(log->watch.fd, packet, sizeof packet, 0);
    struct reader note = reader_of(packet, MAX(size, 0));
    enum proxy_note type = read_u8(&note);
    if (type == NOTE_EVENT)
        take_event(log, &note);
    else if (type == NOTE_REQUEST)
        take_request(log, &note);
    else if (type == NOTE_STATUS)
        take_status(log, &note);
    else if (type == NOTE_PUSH)
        take_push(log, &note);
    else if (type == NOTE_PUSH_READY)
        record_push(log, &note);
    log->turns += type == NOTE_MESSAGE;
    return size > 0;
}

static void ready(void *owner) {
    for (int i = 0; i < BATCH && take_note(owner); i++)
        continue;
}

int request_log_open(struct request_log *log, struct loop *loop, struct net_listener listener,
                     push_recorder *record, void *owner) {
    *log = (struct request_log){{.events = POLLIN, .ready = ready, .owner = log},
                                .listener = listener,
                                .record = record,
                                .owner = owner};
    TRY(socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &log->watch.fd, &log->theirs));
    loop_add(log->loop = loop, &log->watch);
    return 0;
}

void request_log_finish(struct request_log *log) {
    if (!log->watch.events)
        return;
    log->watch.events = 0;
    shutdown(log->watch.fd, SHUT_RD);
    while (take_note(log))
        continue;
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

void request_log_take(struct request_log *log, json_t **fields) {
    for (int i = 0; log->watch.events && i < REQUEST_LOG_MAX && take_note(log); i++)
        continue;
    move_pushes(log, fields);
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
