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
    if (log->on_post && streq(method ?: "", "POST") && host)
        log->on_post(log->post_owner, host);
    if (reader_finish(note) < 0 || log->requests.count == REQUEST_LOG_MAX)
        log->omitted++;
    else
        *LIST_ADD(&log->requests) = (struct logged_request){id, TAKE(method), TAKE(host), TAKE(path)};
}

static void take_message(struct request_log *log, struct reader *note) {
    AUTO_FREE char *host = read_string(note);
    if (log->on_post && host)
        log->on_post(log->post_owner, host);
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
    else if (type == NOTE_MESSAGE)
        take_message(log, &note);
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

void request_log_catch_up(struct request_log *log) {
    for (int i = 0; log->watch.events && i < REQUEST_LOG_MAX && take_note(log); i++)
        continue;
}
