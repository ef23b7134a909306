/* What the proxy tells the supervisor of a connection's sandbox. */
#include <stdarg.h>
#include <stdio.h>

#include "policy/network.h"
#include "policy/secrets.h"
#include "proxy/proxy.h"

#define PATIENCE_MS 30000
#define MAX_LOGGED_PATH 512

struct origin_text origin_format(const struct origin *origin) {
    struct origin_text made;
    snprintf(made.text, sizeof made.text, origin->port == TLS_PORT ? "%s" : "%s:%u", origin->host.text,
             origin->port);
    return made;
}

int note_send(const struct origin *origin, const struct buffer *packet) {
    TRY(packet->size > PROXY_MAX_PACKET ? -EMSGSIZE : buffer_status(packet));
    int sent;
    while ((sent = socket_send(origin->notes, packet->data, packet->size, NULL)) == -EAGAIN &&
           poll(&(struct pollfd){origin->notes, POLLOUT}, 1, PATIENCE_MS) > 0)
        continue;
    return MIN(sent, 0);
}

bool note_push_ready(const struct origin *origin) {
    AUTO(buffer_free) struct buffer packet = {0};
    struct push_receipt receipt = {0};
    uint64_t id = ++origin->proxy->last_request;
    buffer_put_u8(&packet, NOTE_PUSH_READY);
    buffer_put_u64(&packet, id);
    if (note_send(origin, &packet) < 0)
        return false;
    /* One that came too late for an earlier push may still be there. */
    while (receipt.id != id)
        if (poll(&(struct pollfd){origin->notes, POLLIN}, 1, PATIENCE_MS) <= 0 ||
            read(origin->notes, &receipt, sizeof receipt) != sizeof receipt)
            return false;
    return receipt.is_recorded;
}

/* A command may have put a token of its own into a path, and a server one of ours into a message. */
static void put_text(const struct origin *origin, struct buffer *packet, const char *text, size_t limit) {
    AUTO(buffer_free) struct buffer scrubbed = {0}, hidden = {0};
    buffer_add_text(&scrubbed, text);
    scrub_whole(&origin->proxy->needles, &scrubbed);
    secrets_hide(&hidden, buffer_text(&scrubbed));
    buffer_truncate(&hidden, MIN(hidden.size, limit));
    buffer_put_string(packet, buffer_text(&hidden));
}

int note_event(const struct origin *origin, bool is_refusal, const char *hint, const char *format, ...) {
    AUTO(buffer_free) struct buffer packet = {0};
    char detail[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    buffer_put_u8(&packet, NOTE_EVENT);
    buffer_put_u8(&packet, is_refusal);
    put_text(origin, &packet, detail, KIB);
    put_text(origin, &packet, hint ?: "", 2 * KIB);
    return note_send(origin, &packet);
}

int note_request(const struct origin *origin, const char *method, const char *path, uint64_t *id) {
    AUTO(buffer_free) struct buffer packet = {0};
    buffer_put_u8(&packet, NOTE_REQUEST);
    buffer_put_u64(&packet, *id = ++origin->proxy->last_request);
    buffer_put_string(&packet, method);
    buffer_put_string(&packet, origin_format(origin).text);
    put_text(origin, &packet, path, MAX_LOGGED_PATH);
    return note_send(origin, &packet);
}

void note_status(const struct origin *origin, uint64_t id, unsigned status) {
    AUTO(buffer_free) struct buffer packet = {0};
    buffer_put_u8(&packet, NOTE_STATUS);
    buffer_put_u64(&packet, id);
    buffer_put_u32(&packet, status);
    note_send(origin, &packet);
}

void note_message(const struct origin *origin) {
    AUTO(buffer_free) struct buffer packet = {0};
    buffer_put_u8(&packet, NOTE_MESSAGE);
    buffer_put_string(&packet, origin_format(origin).text);
    note_send(origin, &packet);
}
