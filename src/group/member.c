#include "group/member.h"

#include <inttypes.h>
#include <sys/file.h>

#include "api/control.h"
#include "base/fd.h"
#include "base/text.h"
#include "group/daemon.h"
#include "group/wire.h"

#define PATIENCE (30 * SECOND)
#define RETRY_US 1000
/* Events in one turn of the loop, so that a flood of them cannot hold up the time limit. */
#define BATCH 64
#define MAX_DIFFERENCES_NAMED 3

static void list_paths(struct strings *lines, const char *flag, const struct strings *given,
                       const char *home) {
    FOR_EACH(path, given) {
        AUTO(resolved_free) struct resolved place = {0};
        AUTO_FREE char *full = place_in_home(*path, home);
        strings_addf(lines, "%s %s", flag, path_resolve(full, &place) < 0 ? full : place.path);
    }
}

/* The daemon dials with its first run's network namespace and proxy. A proxy's address may hold a password.
 */
static int list_way_out(struct strings *lines) {
    static const char *const variables[] = {"https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"};
    struct stat host;
    FOR_TABLE(name, variables) {
        const char *value = getenv(*name);
        if (value && *value)
            strings_addf(lines, "the $%s with the hash %08" PRIx32, *name, (uint32_t)hash_text(value));
    }
    TRY(sys(stat("/proc/self/ns/net", &host)));
    strings_addf(lines, "the host's network namespace %ju", (uintmax_t)host.st_ino);
    return 0;
}

/* Limits, the workspace's mode, --publish and the environment are left out. */
static int list_options(struct strings *lines, const struct group_config_inputs *in) {
    const struct network_policy *network = &in->policy->network;
    for (size_t i = 1; i < in->layout->roots.count; i++)
        strings_addf(lines, "--write %s", in->layout->roots.items[i]);
    list_paths(lines, "--read", &in->policy->read, in->places->home);
    list_paths(lines, "--mask", &in->policy->mask, in->places->home);
    list_paths(lines, "--unmask", &in->policy->unmask, in->places->home);
    TRY(network_list_rules(network, lines));
    FOR_EACH(rule, &network->credentials)
        strings_take(lines, credential_rule_text(rule));
    if (network->credentials.count && network->credentials.other_tokens)
        strings_add(lines, "--other-tokens allow");
    FOR_EACH(range, &network->opened)
        strings_addf(lines, "--allow-private %s", format_range(*range).text);
    FOR_EACH(port, &network->host_ports)
        strings_addf(lines, "--host-port %u", *port);
    strings_addf(lines, "--on-refusal %s", on_refusal_names[network->on_refusal]);
    if (network_reaches_out(network))
        strings_addf(lines, "--ebpf %s", ebpf_mode_names[network->ebpf]);
    if (network_reaches_out(network) && network->proxy_names)
        strings_add(lines, "--proxy-names");
    return 0;
}

/* What a run must have in common with a group to join it: sorted lines, each of which reads as the flag or
 * fact that it stands for. For a group that follows its runs' policy, it is only what no grant changes. */
static int list_config(const struct group_config_inputs *in, struct strings *config) {
    AUTO(strings_free) struct strings lines = {0};
    bool follows = in->policy->group_follows;
    strings_addf(&lines, "--workspace %s", in->layout->roots.items[0]);
    strings_addf(&lines, "the home %s", in->places->real_home);
    if (!follows || in->kind != in->policy->sandbox)
        strings_addf(&lines, "--sandbox %s", sandbox_kind_names[in->kind]);
    if (follows)
        strings_add(&lines, "an agent's conversation");
    TRY(follows ? 0 : list_options(&lines, in));
    TRY(follows || network_reaches_out(&in->policy->network) ? list_way_out(&lines) : 0);
    strings_sort(&lines);
    FOR_EACH(line, &lines)
        if (line == lines.items || !streq(line[-1], *line))
            strings_add(config, *line);
    return 0;
}

/* Names a configuration. A run that joins by this hash still compares the lines. */
static uint64_t hash_config(const struct strings *config) {
    uint64_t hash = HASH_START;
    FOR_EACH(line, config)
        hash = hash_bytes(hash, *line, strlen(*line) + 1);
    return hash;
}

static void name_extras(struct buffer *out, const char *who, const struct strings *these,
                        const struct strings *those) {
    size_t count = 0;
    FOR_EACH(line, these) {
        if (strings_contain(those, *line) || ++count > MAX_DIFFERENCES_NAMED)
            continue;
        if (count == 1)
            buffer_addf(out, "%sonly %s has", out->size ? ", and " : "", who);
        buffer_addf(out, "%s %.120s", count == 1 ? "" : ",", *line);
    }
    if (count > MAX_DIFFERENCES_NAMED)
        buffer_addf(out, " and %zu more", count - MAX_DIFFERENCES_NAMED);
}

/* Of the runs that find no daemon, the one that gets the flock() starts the daemon, which inherits it. The
 * connection is made first, so that the daemon has somebody to tell a failure to. */
static int start_daemon(struct group_address place, const struct group_config *config) {
    struct sockaddr_un address = socket_address_in(place.directory, GROUP_SOCKET);
    TRY(sys(flock(place.directory, LOCK_EX | LOCK_NB)));
    AUTO_CLOSE int listener = sys(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    TRY(place.listener = listener);
    unlinkat(place.directory, GROUP_SOCKET, 0);
    TRY(sys(bind(listener, &address, sizeof address)) ?: sys(listen(listener, SOMAXCONN)));
    AUTO_CLOSE int fd = group_connect(place.directory);
    TRY(fd);
    TRY(group_daemon_start(&place, config));
    return fd_take(&fd);
}

static int ask_to_join(int daemon, const struct policy *policy, uint64_t hash) {
    AUTO(buffer_free) struct buffer rules = {0}, payload = {0};
    struct forwards forwards = policy->network.forwards;
    AUTO_CLOSE int file = group_rules_encode(&policy->network, &rules) ?: memory_file("rules", &rules);
    TRY(file);
    buffer_put_u64(&payload, hash);
    buffer_put_u64(&payload, policy->group_follows);
    code_forwards(&(struct codec){&payload}, &forwards);
    int result = group_send(daemon, GROUP_JOIN, &payload, &(struct fds){&file, 1});
    /* A daemon that has hung up may have said why. */
    return result == -EPIPE || result == -ECONNRESET ? 0 : result;
}

/* Returns a connection, with the daemon's first message in `word`. */
static int meet(struct group_address place, const struct policy *policy, const struct group_config *config,
                int64_t deadline, struct group_packet *word) {
    AUTO_CLOSE int directory = open_or_make_directory(place.base, place.name, 0700);
    TRY(directory);
    AUTO_CLOSE int fd = group_connect(directory);
    if (fd == -ENOENT || fd == -ECONNREFUSED) {
        AUTO_CLOSE int lock = open_at(directory, ".", O_RDONLY | O_DIRECTORY);
        TRY(place.directory = lock);
        fd = start_daemon(place, config);
    }
    TRY(fd);
    TRY(ask_to_join(fd, policy, config->hash));
    TRY(fd_wait_readable(fd, deadline) ?: group_receive(fd, word));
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
    AUTO(buffer_free) struct buffer differences = {0};
    CHECK(memory_file_read(file, &bytes, GROUP_MAX_FILE), error, "cannot read the group's configuration");
    struct reader in = reader_of(bytes.data, bytes.size);
    read_strings(&in, &its);
    CHECK(reader_finish(&in), error, "cannot read the group's configuration");
    size_t same = 0;
    while (same < MIN(its.count, ours->count) && streq(its.items[same], ours->items[same]))
        same++;
    if (same == its.count && same == ours->count)
        return 0;
    name_extras(&differences, "the group", &its, ours);
    name_extras(&differences, "this run", ours, &its);
    return refuse(error, "--group %s has another workspace, view or network rules: %s; give another name",
                  group, buffer_text(&differences));
}

static int take_welcome(struct member *member, struct group_packet *word, const struct policy *policy,
                        const struct strings *config, struct error *error) {
    const char *group = policy->group;
    AUTO_FREE char *text = read_string(&word->payload);
    int *given = word->fds.items;
    if (text && word->type == GROUP_FAILED)
        return refuse(error, "--group %s: %s", group, text);
    if (!text || word->type != GROUP_WELCOME || word->fds.count != WELCOME_FDS)
        return fail(error, -EBADMSG, "--group %s: cannot understand its daemon", group);
    TRY(check_config(given[WELCOME_CONFIG], group, config, error));
    FOR_EACH(forward, &policy->network.forwards)
        forward->bound = (uint16_t)read_u32(&word->payload);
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
    if (!policy->group)
        return 0;
    if (policy->cache)
        return refuse(error, "--cache and --group both say where the home's changes go; give only one");
    TRY(network_check_published(&policy->network, error));
    CHECK(list_config(inputs, &config), error, "--group %s", policy->group);
    /* The user cannot foresee for which commands the gate demands a stronger back end. */
    bool is_separate = policy->group_mismatch == MISMATCH_SEPARATE || inputs->kind != policy->sandbox;
    struct group_config founding = {config, hash_config(&config), inputs->layout->roots.items[0],
                                    (int64_t)policy->group_idle ?: GROUP_DEFAULT_IDLE, policy->group_follows};
    struct short_text suffix = short_format("@%016" PRIx64, founding.hash);
    AUTO_FREE char *name =
        xasprintf(GROUP_PREFIX GROUP_VERSION "-%s%s", policy->group, is_separate ? suffix.text : "");
    struct group_address place = {.base = scratch->base, .name = name};
    int64_t deadline = clock_now() + PATIENCE;
    AUTO_CLOSE int fd = -1;
    while (is_passing(fd = meet(place, policy, &founding, deadline, &word)) && clock_now() < deadline)
        usleep(RETRY_US);
    CHECK(fd, error, "--group %s: cannot reach its daemon", policy->group);
    TRY(take_welcome(member, &word, policy, &config, error));
    member->daemon.fd = fd_take(&fd);
    member->idle = policy->group_idle;
    member->name = TAKE(name);
    member->owner = policy->group_owner;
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
    for (int i = 0;
         i < BATCH && !member->failure && poll(&(struct pollfd){member->daemon.fd, POLLIN}, 1, 0) > 0; i++)
        member->failure = hear(member);
    if (member->failure)
        member->daemon.events = 0;
}

int member_begin(struct member *member, struct loop *loop, struct net_monitor *monitor, int proc, int init) {
    AUTO(buffer_free) struct buffer idle = {0};
    if (!member_fds(member))
        return 0;
    buffer_put_u64(&idle, member->idle);
    buffer_put_u32(&idle, member->owner);
    member->daemon = (struct watch){member->daemon.fd, POLLIN, .ready = daemon_ready, .owner = member};
    member->loop = loop;
    member->monitor = monitor;
    loop_add(loop, &member->daemon);
    return group_send(member->daemon.fd, GROUP_BEGIN, &idle, &(struct fds){(int[]){proc, init}, 2});
}

int member_ask_proxy(struct member *member, int setup, uint64_t fingerprint, int reply, int notes) {
    AUTO(buffer_free) struct buffer payload = {0};
    buffer_put_u64(&payload, fingerprint);
    return group_send(member->daemon.fd, GROUP_PROXY, &payload,
                      &(struct fds){(int[]){setup, reply, notes}, 3});
}

void member_answer(struct member *member, const char *destination, bool allows) {
    AUTO(buffer_free) struct buffer payload = {0};
    buffer_put_u8(&payload, allows);
    buffer_put_string(&payload, destination);
    group_send(member->daemon.fd, GROUP_ANSWER, &payload, NULL);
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
        member->failure = fd_wait_readable(member->daemon.fd, deadline) ?: hear(member);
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
    free(member->name);
    *member = (struct member){0};
}
