#include "group/attendance.h"

#include <stdio.h>
#include <sys/ioctl.h>

#include "base/fd.h"
#include "group/blame.h"

/* A connection takes one exchange with the gateway to be asked about, and one more to be judged by its first
 * bytes. */
#define SETTLING_ROUNDS 2
#define DIALLING_GRACE (2 * SECOND)
/* Of a run that reads none, as when it is stopped. The rest are counted. */
#define MAX_WAITING 1000

struct attendee {
    struct attendance *attendance;
    struct attendee *next;
    struct watch watch;
    struct stores_in_use *stores;
    int proc, init;
    struct {
        struct buffer *items;
        size_t count;
    } outbox; /* payloads, each with its type in front */
    uint64_t untold;
    struct {
        struct tally *items; /* without their texts */
        size_t count;
    } before;
    enum {
        ATTENDEE_RUNS,
        ATTENDEE_SETTLES,
        ATTENDEE_SETTLED,
        ATTENDEE_GONE
    } phase;
    unsigned rounds;
    uint32_t awaited; /* from network_sync() */
    bool is_blamed;
};

struct stores_in_use *stores_new(void) {
    struct stores_in_use *stores = malloc(sizeof *stores);
    if (stores)
        *stores = (struct stores_in_use){.mounts = -1, .users = 1};
    return stores;
}

void stores_release(struct stores_in_use *stores) {
    if (!stores || --stores->users)
        return;
    fd_close(&stores->mounts);
    group_destroy(&stores->group);
    free(stores);
}

static void reset(const struct attendee *attendee) {
    if (attendee->attendance->stores == attendee->stores)
        stores_release(TAKE(attendee->attendance->stores));
}

static void flush(struct attendee *attendee) {
    size_t sent = 0;
    FOR_EACH(packet, &attendee->outbox) {
        if (socket_send(attendee->watch.fd, packet->data, packet->size, NULL) == -EAGAIN)
            break;
        buffer_free(packet);
        sent++;
    }
    if (sent)
        memmove(attendee->outbox.items, attendee->outbox.items + sent,
                (attendee->outbox.count -= sent) * sizeof *attendee->outbox.items);
    attendee->watch.events = POLLIN | (attendee->outbox.count ? POLLOUT : 0);
}

/* Takes the packet over. A run that cannot be told must not go on as if nothing had happened. */
static void post(struct attendee *attendee, struct buffer *packet) {
    struct buffer *slot = packet->failed ? NULL : LIST_ADD(&attendee->outbox);
    if (!slot) {
        buffer_free(packet);
        shutdown(attendee->watch.fd, SHUT_RDWR);
        return;
    }
    *slot = *packet;
    flush(attendee);
}

static void post_event(struct attendee *attendee, bool is_refusal, const char *detail, const char *hint) {
    struct buffer packet = {0};
    buffer_put_u8(&packet, GROUP_EVENT);
    buffer_put_u8(&packet, is_refusal);
    buffer_put_string(&packet, detail);
    buffer_put_string(&packet, hint ?: "");
    post(attendee, &packet);
}

static size_t blame(struct attendance *attendance) {
    size_t running = 0, blamed = 0;
    for (struct attendee *attendee = attendance->first; attendee; attendee = attendee->next)
        running += attendee->phase < ATTENDEE_SETTLED;
    for (struct attendee *attendee = attendance->first; attendee; attendee = attendee->next)
        blamed += attendee->is_blamed =
            attendee->phase < ATTENDEE_SETTLED &&
            (running == 1 || blame_holds(attendee->proc, &attendance->network->warden.asker));
    return blamed;
}

void attendance_tell(void *owner, bool is_refusal, const char *detail, const char *hint) {
    struct attendance *attendance = owner;
    bool is_known = blame(attendance), is_told = false;
    bool is_fatal = is_refusal && attendance->network->warden.policy->on_refusal == REFUSAL_ABORT;
    char text[2 * KIB];
    snprintf(text, sizeof text, "%s%s", detail, is_known ? "" : " (by this or another run of the group)");
    for (struct attendee *attendee = attendance->first; attendee; attendee = attendee->next) {
        if (is_known ? !attendee->is_blamed : attendee->phase >= ATTENDEE_SETTLED)
            continue;
        is_told = true;
        if (is_fatal)
            reset(attendee);
        if (attendee->outbox.count < MAX_WAITING)
            post_event(attendee, is_refusal, text, hint);
        else
            attendee->untold += is_refusal;
    }
    if (is_fatal && !is_told)
        stores_release(TAKE(attendance->stores));
}

static void post_last_words(struct attendee *attendee) {
    const struct traffic *traffic = &attendee->attendance->network->warden.traffic;
    char detail[64];
    snprintf(detail, sizeof detail, "%ju more attempts", (uintmax_t)attendee->untold);
    if (attendee->untold)
        post_event(attendee, true, detail, "they came too fast to be listed");
    for (size_t i = 0; i < traffic->count; i++) {
        struct tally now = traffic->items[i];
        struct tally then = i < attendee->before.count ? attendee->before.items[i] : (struct tally){0};
        struct buffer packet = {0};
        if (now.connections == then.connections)
            continue;
        buffer_put_u8(&packet, GROUP_TALLY);
        buffer_put_string(&packet, now.destination);
        buffer_put_string(&packet, now.address);
        buffer_put_u64(&packet, now.connections - then.connections);
        buffer_put_u64(&packet, now.sent - then.sent);
        buffer_put_u64(&packet, now.received - then.received);
        post(attendee, &packet);
    }
    struct buffer last = {0};
    buffer_put_u8(&last, GROUP_SETTLED);
    post(attendee, &last);
    attendee->phase = ATTENDEE_SETTLED;
}

/* A command may send its ClientHello and leave. Only where a refusal is a violation is that worth a wait. */
static bool awaits_ruling(const struct attendee *attendee) {
    const struct warden *warden = &attendee->attendance->network->warden;
    return warden->policy->on_refusal == REFUSAL_ABORT && attendee->watch.deadline &&
           warden_is_dialling(warden);
}

static void settle(struct attendee *attendee) {
    struct network *network = attendee->attendance->network;
    while (attendee->phase == ATTENDEE_SETTLES && network_is_synced(network, attendee->awaited)) {
        if (attendee->rounds < SETTLING_ROUNDS) {
            attendee->rounds++;
            attendee->awaited = network_sync(network);
        } else if (awaits_ruling(attendee)) {
            return;
        } else {
            post_last_words(attendee);
        }
    }
}

/* What init said to a supervisor that never read it may have been a violation. */
static void see_off(struct attendee *attendee) {
    int unread = 0;
    if (attendee->phase == ATTENDEE_RUNS && ioctl(attendee->init, FIONREAD, &unread) == 0 && unread)
        reset(attendee);
    attendee->phase = ATTENDEE_GONE;
    attendee->watch.events = 0;
}

static void hear(struct attendee *attendee, struct group_packet *packet) {
    if (packet->type == GROUP_RESET) {
        reset(attendee);
    } else if (packet->type == GROUP_BEGIN) {
        attendee->attendance->idle = (int64_t)read_u64(&packet->payload) ?: attendee->attendance->idle;
        fd_close(&attendee->proc);
        fd_close(&attendee->init);
        attendee->proc = fds_shift(&packet->fds);
        attendee->init = fds_shift(&packet->fds);
    } else if (packet->type == GROUP_SETTLE && attendee->phase == ATTENDEE_RUNS) {
        attendee->phase = ATTENDEE_SETTLES;
        attendee->watch.deadline = clock_now() + DIALLING_GRACE;
    }
}

static void attend(void *owner) {
    struct attendee *attendee = owner;
    while (attendee->phase != ATTENDEE_GONE) {
        AUTO(group_packet_free) struct group_packet packet = {0};
        int result = group_receive(attendee->watch.fd, &packet);
        if (result == -EAGAIN) {
            flush(attendee);
            return;
        }
        if (result < 0)
            see_off(attendee);
        else
            hear(attendee, &packet);
    }
}

static void attendee_free(struct attendee *attendee) {
    loop_remove(attendee->attendance->loop, &attendee->watch);
    fd_close(&attendee->watch.fd);
    fd_close(&attendee->proc);
    fd_close(&attendee->init);
    FOR_EACH(packet, &attendee->outbox)
        buffer_free(packet);
    free(attendee->outbox.items);
    free(attendee->before.items);
    stores_release(attendee->stores);
    free(attendee);
}

static int note_traffic(struct attendee *attendee) {
    FOR_EACH(row, &attendee->attendance->network->warden.traffic) {
        struct tally *copy = LIST_ADD(&attendee->before);
        if (!copy)
            return -ENOMEM;
        *copy = (struct tally){NULL, NULL, row->connections, row->sent, row->received};
    }
    return 0;
}

int attendance_add(struct attendance *attendance, int *socket) {
    struct attendee *attendee = malloc(sizeof *attendee);
    if (!attendee)
        return -ENOMEM;
    *attendee = (struct attendee){attendance,
                                  attendance->first,
                                  {-1, POLLIN, .ready = attend, .owner = attendee},
                                  .proc = -1,
                                  .init = -1};
    int result = note_traffic(attendee) ?: loop_add(attendance->loop, &attendee->watch);
    if (result < 0) {
        attendee_free(attendee);
        return result;
    }
    attendee->watch.fd = fd_take(socket);
    attendee->stores = attendance->stores;
    attendee->stores->users++;
    attendance->first = attendee;
    attendance->count++;
    return 0;
}

void attendance_catch_up(struct attendance *attendance) {
    for (struct attendee *attendee = attendance->first; attendee; attendee = attendee->next)
        attend(attendee);
}

void attendance_tend(struct attendance *attendance) {
    for (struct attendee **link = &attendance->first, *attendee; (attendee = *link);) {
        settle(attendee);
        if (attendee->phase != ATTENDEE_GONE) {
            link = &attendee->next;
            continue;
        }
        *link = attendee->next;
        attendance->count--;
        attendee_free(attendee);
    }
}

void attendance_free(struct attendance *attendance) {
    for (struct attendee *attendee = attendance->first; attendee; attendee = attendee->next)
        attendee->phase = ATTENDEE_GONE;
    attendance_tend(attendance);
    stores_release(TAKE(attendance->stores));
}
