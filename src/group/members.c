#include "group/members.h"

#include <stdio.h>
#include <sys/ioctl.h>

#include "base/fd.h"
#include "group/blame.h"

/* A connection takes one exchange with the gateway to be asked about, and one more to be judged by its first
 * bytes. */
#define SETTLING_ROUNDS 2
#define DIALLING_GRACE (2 * SECOND)
/* Events that are queued for a run that reads none, as when it is stopped. The rest are only counted. */
#define MAX_WAITING 1000

struct group_member {
    struct group_members *members;
    struct group_member *next;
    struct watch watch;
    struct stores_in_use *stores;
    int proc, init;
    struct {
        struct buffer *items;
        size_t count;
    } outbox; /* payloads, each with its type in front */
    uint64_t untold;
    struct {
        struct traffic_row *items; /* without their texts */
        size_t count;
    } before;
    enum {
        MEMBER_RUNS,
        MEMBER_SETTLES,
        MEMBER_SETTLED,
        MEMBER_GONE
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

static void reset(const struct group_member *member) {
    if (member->members->stores == member->stores)
        stores_release(TAKE(member->members->stores));
}

static void flush(struct group_member *member) {
    size_t sent = 0;
    FOR_EACH(packet, &member->outbox) {
        if (socket_send(member->watch.fd, packet->data, packet->size, NULL) == -EAGAIN)
            break;
        buffer_free(packet);
        sent++;
    }
    if (sent)
        memmove(member->outbox.items, member->outbox.items + sent,
                (member->outbox.count -= sent) * sizeof *member->outbox.items);
    member->watch.events = POLLIN | (member->outbox.count ? POLLOUT : 0);
}

/* Takes the packet over. A run that cannot be told must not go on as if nothing had happened. */
static void post(struct group_member *member, struct buffer *packet) {
    struct buffer *slot = packet->failed ? NULL : LIST_ADD(&member->outbox);
    if (!slot) {
        buffer_free(packet);
        shutdown(member->watch.fd, SHUT_RDWR);
        return;
    }
    *slot = *packet;
    flush(member);
}

static void post_event(struct group_member *member, bool is_refusal, const char *detail, const char *hint) {
    struct buffer packet = {0};
    buffer_put_u8(&packet, GROUP_EVENT);
    buffer_put_u8(&packet, is_refusal);
    buffer_put_string(&packet, detail);
    buffer_put_string(&packet, hint ?: "");
    post(member, &packet);
}

static size_t blame(struct group_members *members) {
    size_t running = 0, blamed = 0;
    for (struct group_member *member = members->first; member; member = member->next)
        running += member->phase < MEMBER_SETTLED;
    for (struct group_member *member = members->first; member; member = member->next)
        blamed += member->is_blamed =
            member->phase < MEMBER_SETTLED &&
            (running == 1 || blame_holds(member->proc, &members->network->monitor.client));
    return blamed;
}

void group_members_tell(void *owner, bool is_refusal, const char *detail, const char *hint) {
    struct group_members *members = owner;
    bool is_known = blame(members), is_told = false;
    bool is_fatal = is_refusal && members->network->monitor.policy->on_refusal == REFUSAL_ABORT;
    char text[2 * KIB];
    snprintf(text, sizeof text, "%s%s", detail, is_known ? "" : " (by this or another run of the group)");
    for (struct group_member *member = members->first; member; member = member->next) {
        if (is_known ? !member->is_blamed : member->phase >= MEMBER_SETTLED)
            continue;
        is_told = true;
        if (is_fatal)
            reset(member);
        if (member->outbox.count < MAX_WAITING)
            post_event(member, is_refusal, text, hint);
        else
            member->untold += is_refusal;
    }
    if (is_fatal && !is_told)
        stores_release(TAKE(members->stores));
}

static void post_totals(struct group_member *member) {
    const struct traffic *traffic = &member->members->network->monitor.traffic;
    char detail[64];
    snprintf(detail, sizeof detail, "%ju more attempts", (uintmax_t)member->untold);
    if (member->untold)
        post_event(member, true, detail, "they came too fast to be listed");
    for (size_t i = 0; i < traffic->count; i++) {
        struct traffic_row now = traffic->items[i];
        struct traffic_row then =
            i < member->before.count ? member->before.items[i] : (struct traffic_row){0};
        struct buffer packet = {0};
        if (now.connections == then.connections)
            continue;
        buffer_put_u8(&packet, GROUP_TALLY);
        buffer_put_string(&packet, now.destination);
        buffer_put_string(&packet, now.address);
        buffer_put_u64(&packet, now.connections - then.connections);
        buffer_put_u64(&packet, now.sent - then.sent);
        buffer_put_u64(&packet, now.received - then.received);
        post(member, &packet);
    }
    struct buffer last = {0};
    buffer_put_u8(&last, GROUP_SETTLED);
    post(member, &last);
    member->phase = MEMBER_SETTLED;
}

/* A command may send its ClientHello and leave. Only where a refusal is a violation is that worth a wait. */
static bool awaits_ruling(const struct group_member *member) {
    const struct net_monitor *monitor = &member->members->network->monitor;
    return monitor->policy->on_refusal == REFUSAL_ABORT && member->watch.deadline &&
           net_monitor_is_dialling(monitor);
}

static void settle(struct group_member *member) {
    struct network *network = member->members->network;
    while (member->phase == MEMBER_SETTLES && network_is_synced(network, member->awaited)) {
        if (member->rounds < SETTLING_ROUNDS) {
            member->rounds++;
            member->awaited = network_sync(network);
        } else if (awaits_ruling(member)) {
            return;
        } else {
            post_totals(member);
        }
    }
}

/* If a supervisor was killed with frames of init's unread, one of them may have reported a violation. */
static void note_departure(struct group_member *member) {
    int unread = 0;
    if (member->phase == MEMBER_RUNS && ioctl(member->init, FIONREAD, &unread) == 0 && unread)
        reset(member);
    member->phase = MEMBER_GONE;
    member->watch.events = 0;
}

static void hear(struct group_member *member, struct group_packet *packet) {
    if (packet->type == GROUP_RESET) {
        reset(member);
    } else if (packet->type == GROUP_BEGIN) {
        member->members->idle = (int64_t)read_u64(&packet->payload) ?: member->members->idle;
        fd_close(&member->proc);
        fd_close(&member->init);
        member->proc = fds_shift(&packet->fds);
        member->init = fds_shift(&packet->fds);
    } else if (packet->type == GROUP_SETTLE && member->phase == MEMBER_RUNS) {
        member->phase = MEMBER_SETTLES;
        member->watch.deadline = clock_now() + DIALLING_GRACE;
    }
}

static void serve_member(void *owner) {
    struct group_member *member = owner;
    while (member->phase != MEMBER_GONE) {
        AUTO(group_packet_free) struct group_packet packet = {0};
        int result = group_receive(member->watch.fd, &packet);
        if (result == -EAGAIN) {
            flush(member);
            return;
        }
        if (result < 0)
            note_departure(member);
        else
            hear(member, &packet);
    }
}

static void member_free(struct group_member *member) {
    loop_remove(member->members->loop, &member->watch);
    fd_close(&member->watch.fd);
    fd_close(&member->proc);
    fd_close(&member->init);
    FOR_EACH(packet, &member->outbox)
        buffer_free(packet);
    free(member->outbox.items);
    free(member->before.items);
    stores_release(member->stores);
    free(member);
}

static int note_traffic(struct group_member *member) {
    FOR_EACH(row, &member->members->network->monitor.traffic) {
        struct traffic_row *copy = LIST_ADD(&member->before);
        if (!copy)
            return -ENOMEM;
        *copy = (struct traffic_row){NULL, NULL, row->connections, row->sent, row->received};
    }
    return 0;
}

int group_members_add(struct group_members *members, int *socket) {
    struct group_member *member = malloc(sizeof *member);
    if (!member)
        return -ENOMEM;
    *member = (struct group_member){members,
                                    members->first,
                                    {-1, POLLIN, .ready = serve_member, .owner = member},
                                    .proc = -1,
                                    .init = -1};
    int result = note_traffic(member) ?: loop_add(members->loop, &member->watch);
    if (result < 0) {
        member_free(member);
        return result;
    }
    member->watch.fd = fd_take(socket);
    member->stores = members->stores;
    member->stores->users++;
    members->first = member;
    members->count++;
    return 0;
}

void group_members_catch_up(struct group_members *members) {
    for (struct group_member *member = members->first; member; member = member->next)
        serve_member(member);
}

void group_members_tend(struct group_members *members) {
    for (struct group_member **link = &members->first, *member; (member = *link);) {
        settle(member);
        if (member->phase != MEMBER_GONE) {
            link = &member->next;
            continue;
        }
        *link = member->next;
        members->count--;
        member_free(member);
    }
}

void group_members_free(struct group_members *members) {
    for (struct group_member *member = members->first; member; member = member->next)
        member->phase = MEMBER_GONE;
    group_members_tend(members);
    stores_release(TAKE(members->stores));
}
