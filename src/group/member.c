#include "group/member.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "api/control.h"
#include "base/fd.h"
#include "group/daemon.h"
#include "group/wire.h"

#define PATIENCE (30 * SECOND)
#define RETRY_US 1000
/* Events in one turn of the loop, so that a flood of them cannot hold up the time limit. */
#define BATCH 64

static int connect_to_daemon(int directory) {
    struct sockaddr_un address = socket_address_in(directory, GROUP_SOCKET);
    AUTO_CLOSE int fd = sys(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    TRY(fd);
    TRY(sys(connect(fd, &address, sizeof address)));
    return fd_take(&fd);
}

/* Of the runs that find no daemon, the one that gets the flock() starts the daemon, which inherits it. The
 * connection is made first, so that the daemon has somebody to tell a failure to. */
static int start_daemon(struct group_address place, const struct policy *policy,
                        const struct strings *config) {
    struct sockaddr_un address = socket_address_in(place.directory, GROUP_SOCKET);
    TRY(sys(flock(place.directory, LOCK_EX | LOCK_NB)));
    AUTO_CLOSE int listener = sys(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    TRY(place.listener = listener);
    unlinkat(place.directory, GROUP_SOCKET, 0);
    TRY(sys(bind(listener, &address, sizeof address)) ?: sys(listen(listener, SOMAXCONN)));
    AUTO_CLOSE int fd = connect_to_daemon(place.directory);
    TRY(fd);
    TRY(group_daemon_start(&place, policy, config));
    return fd_take(&fd);
}

static int await(int fd, int64_t deadline) {
    int left = (int)(MAX(deadline - clock_now(), 0) / MILLISECOND);
    int ready = sys(TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, left)));
    return ready > 0 ? 0 : ready ?: -ETIMEDOUT;
}

/* Returns a connection, with the daemon's first message in `word`. */
static int meet(struct group_address place, const struct policy *policy, const struct strings *config,
                int64_t deadline, struct group_packet *word) {
    AUTO_CLOSE int directory = open_or_make_directory(place.base, place.name, 0700);
    TRY(directory);
    AUTO_CLOSE int fd = connect_to_daemon(directory);
    if (fd == -ENOENT || fd == -ECONNREFUSED) {
        AUTO_CLOSE int lock = open_at(directory, ".", O_RDONLY | O_DIRECTORY);
        TRY(place.directory = lock);
        fd = start_daemon(place, policy, config);
    }
    TRY(fd);
    TRY(await(fd, deadline) ?: group_receive(fd, word));
    /* Until the daemon has called listen(), SO_PEERCRED names the run that started it, which may have exited.
     */
    if (word->type == GROUP_WELCOME && control_check_peer(fd) < 0) {
        fds_close(&word->fds);
        return -EAGAIN;
    }
    return fd_take(&fd);
}

/* Another run is starting the daemon, the daemon is just ending, or its directory was swept away. */
static bool is_passing(int result) {
    return result == -EAGAIN || result == -ENOENT || result == -EPIPE;
}

static int check_config(int file, const char *group, const struct strings *ours, struct error *error) {
    AUTO(strings_free) struct strings its = {0};
    AUTO(buffer_free) struct buffer bytes = {0};
    CHECK(read_file(AT_FDCWD, fd_path(file).text, &bytes, 64 * MIB), error,
          "cannot read the group's configuration");
    struct reader in = reader_of(bytes.data, bytes.size);
    read_strings(&in, &its);
    CHECK(reader_finish(&in), error, "cannot read the group's configuration");
    return group_config_compare(group, &its, ours, error);
}

static int take_welcome(struct member *member, struct group_packet *word, const char *group,
                        const struct strings *config, struct error *error) {
    AUTO_FREE char *text = read_string(&word->payload);
    int *given = word->fds.items;
    if (text && word->type == GROUP_FAILED)
        return refuse(error, "--group %s: %s", group, text);
    if (!text || word->type != GROUP_WELCOME || word->fds.count != WELCOME_FDS)
        return fail(error, -EBADMSG, "--group %s: cannot understand its daemon", group);
    TRY(check_config(given[WELCOME_CONFIG], group, config, error));
    member->fds =
        (struct group_fds){fd_take(&given[WELCOME_USER]), fd_take(&given[WELCOME_NET]),
                           fd_take(&given[WELCOME_MOUNTS]), fd_take(&given[WELCOME_STORE]), TAKE(text)};
    member->listener = fd_take(&given[WELCOME_LISTEN_SOCKET]);
    return 0;
}

int member_join(struct member *member, const struct group_config_inputs *inputs,
                const struct scratch *scratch, struct error *error) {
    const struct policy *policy = inputs->policy;
    AUTO(strings_free) struct strings config = {0};
    AUTO(group_packet_free) struct group_packet word = {0};
    char name[128];
    if (!policy->group)
        return 0;
    if (policy->cache)
        return refuse(error, "--cache and --group both say where the home's changes go; give only one");
    CHECK(group_config_list(inputs, &config), error, "--group %s", policy->group);
    /* The user cannot foresee for which commands the gate demands a stronger back end. */
    bool is_separate = policy->group_mismatch == MISMATCH_SEPARATE || inputs->kind != policy->sandbox;
    int length = snprintf(name, sizeof name, GROUP_PREFIX GROUP_VERSION "-%s", policy->group);
    if (is_separate)
        snprintf(name + length, sizeof name - length, "@%016" PRIx64, group_config_hash(&config));
    struct group_address place = {.base = scratch->base, .name = name};
    int64_t deadline = clock_now() + PATIENCE;
    AUTO_CLOSE int fd = -1;
    while (is_passing(fd = meet(place, policy, &config, deadline, &word)) && clock_now() < deadline)
        usleep(RETRY_US);
    CHECK(fd, error, "--group %s: cannot reach its daemon", policy->group);
    TRY(take_welcome(member, &word, policy->group, &config, error));
    member->daemon.fd = fd_take(&fd);
    member->idle = policy->group_idle;
    return 0;
}

static int take_event(struct member *member, struct reader *payload) {
    const struct net_listener *listener = &member->monitor->listener;
    bool is_refusal = read_u8(payload);
    AUTO_FREE char *detail = read_string(payload);
    AUTO_FREE char *hint = read_string(payload);
    TRY(reader_finish(payload));
    listener->event(listener->owner, is_refusal, detail, hint && *hint ? hint : NULL);
    return 0;
}

static int take_tally(struct member *member, struct reader *payload) {
    struct traffic *traffic = &member->monitor->traffic;
    AUTO_FREE char *destination = read_string(payload);
    AUTO_FREE char *address = read_string(payload);
    uint64_t connections = read_u64(payload), sent = read_u64(payload), received = read_u64(payload);
    TRY(reader_finish(payload));
    int row = traffic_open(traffic, destination, address);
    TRY(row);
    traffic->items[row].connections += connections - 1;
    traffic->items[row].sent += sent;
    traffic->items[row].received += received;
    return 0;
}

static int hear(struct member *member) {
    AUTO(group_packet_free) struct group_packet packet = {0};
    TRY(group_receive(member->daemon.fd, &packet));
    member->is_settled |= packet.type == GROUP_SETTLED;
    return packet.type == GROUP_EVENT   ? take_event(member, &packet.payload)
           : packet.type == GROUP_TALLY ? take_tally(member, &packet.payload)
                                        : 0;
}

static void daemon_ready(void *owner) {
    struct member *member = owner;
    for (int i = 0; i < BATCH && !member->failure && await(member->daemon.fd, 0) == 0; i++)
        member->failure = hear(member);
    if (member->failure)
        member->daemon.events = 0;
}

int member_begin(struct member *member, struct loop *loop, struct net_monitor *monitor, int proc, int init) {
    AUTO(buffer_free) struct buffer idle = {0};
    if (!member_fds(member))
        return 0;
    buffer_put_u64(&idle, member->idle);
    member->daemon = (struct watch){member->daemon.fd, POLLIN, .ready = daemon_ready, .owner = member};
    member->loop = loop;
    member->monitor = monitor;
    return group_send(member->daemon.fd, GROUP_BEGIN, &idle, &(struct fds){(int[]){proc, init}, 2})
               ?: loop_add(loop, &member->daemon);
}

void member_reset(struct member *member) {
    if (member_fds(member))
        group_send(member->daemon.fd, GROUP_RESET, NULL, NULL);
}

void member_settle(struct member *member) {
    if (!member->loop || member->is_settled || member->failure)
        return;
    int64_t deadline = clock_now() + PATIENCE;
    member->daemon.events = 0;
    member->failure = group_send(member->daemon.fd, GROUP_SETTLE, NULL, NULL);
    while (!member->failure && !member->is_settled)
        member->failure = await(member->daemon.fd, deadline) ?: hear(member);
}

void member_leave(struct member *member) {
    struct group_fds *fds = &member->fds;
    if (!member_fds(member))
        return;
    if (member->loop)
        loop_remove(member->loop, &member->daemon);
    int *held[] = {&fds->user, &fds->net, &fds->mounts, &fds->store, &member->listener, &member->daemon.fd};
    FOR_TABLE(fd, held)
        fd_close(*fd);
    free(fds->store_path);
    *member = (struct member){0};
}
