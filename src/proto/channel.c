#include "proto/channel.h"

#include "base/fd.h"

#define CHUNK (32 * KIB)

struct channel {
    struct channels *set;
    struct channel *next;
    uint32_t id, exec;
    struct watch watch;
    bool is_source;
    size_t credit;         /* source: what it may still send */
    struct buffer pending; /* sink: what is still to be written */
    bool is_draining;      /* source: it ends once there is nothing to read */
    size_t allowance;      /* source: unless 0, it ends after so many bytes too, and the rest is drained */
    bool ended;            /* the source has read its last byte */
};

static void destroy(struct channel *channel) {
    struct channel **place = &channel->set->first;
    while (*place != channel)
        place = &(*place)->next;
    *place = channel->next;
    channel->set->count--;
    loop_remove(channel->set->loop, &channel->watch);
    fd_close(&channel->watch.fd);
    buffer_free(&channel->pending);
    free(channel);
}

static void hang_up(struct channel *channel) {
    link_send(channel->set->link, FRAME_CLOSE, channel->id, NULL, NULL);
    destroy(channel);
}

/* A source outlives its descriptor until all its credit is back. Only then is it known that closing the link
 * loses nothing. */
static void settle_source(struct channel *channel) {
    channel->watch.events = channel->credit && !channel->ended ? POLLIN : 0;
    channel->watch.deadline = channel->is_draining && channel->watch.events ? clock_now() : 0;
    if (channel->ended && channel->credit == CHANNEL_WINDOW)
        destroy(channel);
}

static void source_ready(void *owner) {
    struct channel *channel = owner;
    char chunk[CHUNK];
    int size = sys(read(channel->watch.fd, chunk, MIN(sizeof chunk, channel->credit)));
    if (size == -EAGAIN && !channel->is_draining)
        return;
    const struct link_options *options = channel->set->options;
    if (size > 0) {
        if (options->before_data)
            options->before_data(options->owner);
        link_send_bytes(channel->set->link, FRAME_DATA, channel->id, chunk, size);
        channel->credit -= size;
    }
    if (size > 0 && channel->allowance > (size_t)size) {
        channel->allowance -= size;
    } else if (size <= 0 || channel->allowance) {
        link_send(channel->set->link, FRAME_CLOSE, channel->id, NULL, NULL);
        if (channel->allowance && (size > 0 || size == -EAGAIN))
            drains_add(&channel->set->drains, channel->set->loop, fd_take(&channel->watch.fd));
        fd_close(&channel->watch.fd);
        channel->ended = true;
    }
    settle_source(channel);
}

static void sink_ready(void *owner) {
    struct channel *channel = owner;
    int size = sys(write(channel->watch.fd, channel->pending.data, channel->pending.size));
    if (size == -EAGAIN)
        return;
    if (size < 0) {
        hang_up(channel);
        return;
    }
    buffer_drop_front(&channel->pending, size);
    link_send_u32(channel->set->link, FRAME_CREDIT, channel->id, size);
    channel->watch.events = channel->pending.size ? POLLOUT : 0;
    if (channel->ended && !channel->pending.size)
        destroy(channel);
}

static struct channel *find(const struct channels *channels, uint32_t id) {
    struct channel *channel = channels->first;
    while (channel && channel->id != id)
        channel = channel->next;
    return channel;
}

int channel_open(struct channels *channels, uint32_t id, uint32_t exec, int fd, bool is_source) {
    AUTO_CLOSE int owned = fd;
    if (channels->count == CHANNEL_MAX || find(channels, id))
        return -EBADMSG;
    TRY(fd_set_nonblocking(fd));
    AUTO_FREE struct channel *channel = malloc(sizeof *channel);
    if (!channel)
        return -ENOMEM;
    *channel = (struct channel){
        .set = channels,
        .next = channels->first,
        .id = id,
        .exec = exec,
        .watch = {fd_take(&owned), is_source ? POLLIN : 0, 0, is_source ? source_ready : sink_ready, channel},
        .is_source = is_source,
        .credit = CHANNEL_WINDOW,
    };
    loop_add(channels->loop, &channel->watch);
    channels->first = TAKE(channel);
    channels->count++;
    return 0;
}

void channels_end(struct channels *channels, uint32_t exec, bool only_terminals) {
    for (struct channel *channel = channels->first, *next; channel; channel = next) {
        next = channel->next;
        if (channel->exec != exec || !channel->is_source || channel->is_draining ||
            (only_terminals && !isatty(channel->watch.fd)))
            continue;
        channel->is_draining = true;
        if (!only_terminals)
            channel->allowance = MAX(fcntl(channel->watch.fd, F_GETPIPE_SZ), (int)(128 * KIB));
        settle_source(channel);
    }
}

static void sift_keys(struct channel *channel, const struct reader *data) {
    const struct link_options *options = channel->set->options;
    uint32_t taken = 0;
    for (const char *key = data->data; key < data->data + data->left; key++) {
        if ((uint8_t)*key < ' ' && options->takes_key(options->owner, channel->exec, *key))
            taken++;
        else
            buffer_add(&channel->pending, key, 1);
    }
    if (taken)
        link_send_u32(channel->set->link, FRAME_CREDIT, channel->id, taken);
}

static int take_data(struct channel *channel, const struct reader *data) {
    if (channel->is_source || channel->ended || !data->left ||
        data->left > CHANNEL_WINDOW - channel->pending.size)
        return -EBADMSG;
    if (channel->set->options->takes_key && isatty(channel->watch.fd))
        sift_keys(channel, data);
    else
        buffer_add(&channel->pending, data->data, data->left);
    channel->watch.events = channel->pending.size ? POLLOUT : 0;
    return buffer_status(&channel->pending);
}

static int take_credit(struct channel *channel, struct reader *payload) {
    uint32_t credit = read_u32(payload);
    TRY(reader_finish(payload));
    if (!channel->is_source || !credit || credit > CHANNEL_WINDOW - channel->credit)
        return -EBADMSG;
    channel->credit += credit;
    settle_source(channel);
    return 0;
}

int channels_handle(struct channels *channels, struct frame *frame) {
    struct channel *channel = find(channels, frame->id);
    if (!channel)
        return 0; /* it crossed our CLOSE */
    if (frame->type == FRAME_DATA)
        return take_data(channel, &frame->payload);
    if (frame->type == FRAME_CREDIT)
        return take_credit(channel, &frame->payload);
    TRY(reader_finish(&frame->payload));
    channel->ended = true;
    if (!channel->pending.size)
        destroy(channel);
    return 0;
}

bool channels_have(const struct channels *channels, bool is_source) {
    for (const struct channel *channel = channels->first; channel; channel = channel->next)
        if (channel->is_source == is_source)
            return true;
    return false;
}

void channels_free(struct channels *channels) {
    drains_free(&channels->drains);
    while (channels->first)
        destroy(channels->first);
}
