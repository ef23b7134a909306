#include "proto/link.h"

#include "base/fd.h"
#include "base/socket.h"
#include "proto/link_state.h"

/* Channels are bounded by their credit, so only a peer that has stopped reading lets this much pile up. */
#define MAX_QUEUED (CHANNEL_MAX * CHANNEL_WINDOW + 4 * FRAME_MAX_PAYLOAD)

int link_break(struct link *link, int status) {
    if (!link->status && link->options.on_break)
        link->options.on_break->deadline = 1;
    if (!link->status)
        link->status = status == -ECONNRESET ? -EPIPE : status;
    link->reading.events = link->writing.events = 0;
    return link->status;
}

void link_close_streams(struct streams *streams) {
    for (size_t i = 0; i < streams->count; i++)
        fd_close(&streams->fds[i]);
}

static void drop_parcel(struct link *link) {
    struct parcel *parcel = link->leaving;
    if (!(link->leaving = parcel->next))
        link->after_leaving = &link->leaving;
    link_close_streams(&parcel->streams);
    free(parcel);
}

size_t link_unsent(const struct link *link) {
    return link->dropped + link->output.size - link->sent;
}

/* One message holds only so many descriptors, so a write stops short of the next frame that has some. */
static int write_some(struct link *link) {
    struct parcel *due = link->leaving && link->leaving->position == link->sent ? link->leaving : NULL;
    const struct parcel *next = due ? due->next : link->leaving;
    const char *data = link->output.data + (link->sent - link->dropped);
    size_t size = next ? next->position - link->sent : link_unsent(link);
    struct fds fds = {due ? due->streams.fds : NULL, due ? due->streams.count : 0};
    int written = link->options.passes_fds ? socket_send(link->writing.fd, data, size, &fds)
                                           : sys(write(link->writing.fd, data, size));
    /* The peer's last words may still be on their way; reading will find the end. */
    if (written == -EPIPE || written == -ECONNRESET)
        written = (int)size;
    TRY(written);
    link->sent += written;
    if (due)
        drop_parcel(link);
    return 0;
}

static void flush(void *owner) {
    struct link *link = owner;
    int result = write_some(link);
    if (result < 0 && result != -EAGAIN) {
        link_break(link, result);
        return;
    }
    /* Moving the rest after every write would take quadratic time on a long queue. */
    if (link->sent - link->dropped >= link_unsent(link)) {
        buffer_drop_front(&link->output, link->sent - link->dropped);
        link->dropped = link->sent;
    }
    link->writing.events = link_unsent(link) ? POLLOUT : 0;
}

static int attach(struct link *link, uint32_t id, struct streams *streams, uint64_t position) {
    if (link->options.passes_fds && streams->count) {
        struct parcel *parcel = malloc(sizeof *parcel);
        if (!parcel)
            return -ENOMEM;
        *parcel = (struct parcel){.position = position, .streams = *streams};
        streams->count = 0;
        *link->after_leaving = parcel;
        link->after_leaving = &parcel->next;
    }
    for (size_t i = 0; i < streams->count; i++)
        TRY(channel_open(&link->channels, link->next_channel++, id, fd_take(&streams->fds[i]),
                         !(streams->written >> i & 1)));
    return 0;
}

void link_call_before_send(struct link *link, void (*call)(void *owner, enum frame_type type), void *owner) {
    link->before_send = call;
    link->before_send_owner = owner;
}

int link_send(struct link *link, enum frame_type type, uint32_t id, const struct buffer *payload,
              struct streams *streams) {
    static const struct buffer nothing;
    AUTO(link_close_streams) struct streams taken = streams ? *streams : (struct streams){0};
    if (streams)
        streams->count = 0;
    payload = payload ?: &nothing;
    if (link->before_send)
        link->before_send(link->before_send_owner, type);
    TRY(link->status);
    TRY(buffer_status(payload));
    if (payload->size > FRAME_MAX_PAYLOAD)
        return -E2BIG;
    uint64_t position = link->dropped + link->output.size;
    buffer_put_u32(&link->output, payload->size);
    buffer_put_u8(&link->output, type);
    buffer_put_u32(&link->output, id);
    buffer_put_u8(&link->output, taken.count);
    buffer_put_u8(&link->output, taken.written);
    buffer_put_u32(&link->output, link->next_channel);
    buffer_add(&link->output, payload->data, payload->size);
    int result =
        link->output.failed || link_unsent(link) > MAX_QUEUED ? -ENOBUFS : attach(link, id, &taken, position);
    if (result < 0)
        return link_break(link, result);
    if (!link->writing.events)
        flush(link);
    return link->status;
}

int link_send_bytes(struct link *link, enum frame_type type, uint32_t id, const void *data, size_t size) {
    return link_send(link, type, id, &(struct buffer){.data = (char *)data, .size = size}, NULL);
}

int link_send_u8(struct link *link, enum frame_type type, uint32_t id, uint8_t value) {
    return link_send_bytes(link, type, id, &value, sizeof value);
}

int link_send_u32(struct link *link, enum frame_type type, uint32_t id, uint32_t value) {
    AUTO(buffer_free) struct buffer payload = {0};
    buffer_put_u32(&payload, value);
    return link_send(link, type, id, &payload, NULL);
}

int link_send_failure(struct link *link, uint32_t id, const char *text) {
    AUTO(buffer_free) struct buffer payload = {0};
    buffer_put_string(&payload, text);
    return link_send(link, FRAME_FAILED, id, &payload, NULL);
}

int link_forward(struct link *link, struct frame *frame) {
    struct buffer payload = {.data = (char *)frame->payload.data, .size = frame->payload.left};
    int result = link_send(link, frame->type, frame->id, &payload, &frame->streams);
    return link->status ? 0 : result;
}

int link_new(struct loop *loop, const struct link_options *options, struct link **result) {
    int status = fd_set_nonblocking(options->in) ?: fd_set_nonblocking(options->out);
    struct link *link = status ? NULL : malloc(sizeof *link);
    if (!link) {
        if (options->out != options->in)
            close(options->out);
        close(options->in);
        return status ?: -ENOMEM;
    }
    *link = (struct link){
        .loop = loop,
        .options = *options,
        .reading = {.fd = options->in, .events = POLLIN, .ready = link_readable, .owner = link},
        .writing = {.fd = options->out, .ready = flush, .owner = link},
        .after_leaving = &link->leaving,
        .channels = {.loop = loop, .link = link, .options = &link->options},
        .next_channel = options->is_init ? INIT_CHANNELS : 1,
    };
    loop_add(loop, &link->reading);
    loop_add(loop, &link->writing);
    *result = link;
    return 0;
}

void link_free(struct link *link) {
    if (!link)
        return;
    channels_free(&link->channels);
    loop_remove(link->loop, &link->reading);
    loop_remove(link->loop, &link->writing);
    if (link->writing.fd != link->reading.fd)
        fd_close(&link->writing.fd);
    fd_close(&link->reading.fd);
    fds_close(&link->arrived);
    while (link->leaving)
        drop_parcel(link);
    buffer_free(&link->input);
    buffer_free(&link->output);
    free(link);
}

void link_end_terminals(struct link *link, uint32_t exec) {
    channels_end(&link->channels, exec, true);
}

void link_end_outputs(struct link *link, uint32_t exec) {
    channels_end(&link->channels, exec, false);
}

void link_receive_now(struct link *link) {
    if (!link->status)
        link_readable(link);
}

int link_status(const struct link *link) {
    return link->status;
}

bool link_has_room(const struct link *link) {
    return link->channels.count + FRAME_MAX_STREAMS <= CHANNEL_MAX;
}

bool link_is_receiving(const struct link *link) {
    return channels_have(&link->channels, false);
}

bool link_flushed(const struct link *link) {
    return !link_unsent(link) && !channels_have(&link->channels, true);
}
