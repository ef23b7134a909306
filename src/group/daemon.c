#include "group/daemon.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "api/control.h"
#include "base/fd.h"
#include "base/process.h"
#include "group/blame.h"
#include "group/namespaces.h"
#include "group/publisher.h"
#include "group/wire.h"
#include "net/bpf/ebpf.h"
#include "net/credential_wire.h"
#include "net/ports.h"

#define MAX_RUNS 256
/* Beside the runs: those who have yet to say what they want. */
#define MAX_CONNECTIONS (MAX_RUNS + 64)
/* A connection takes one exchange with the gateway to be asked about, and one more to be judged by its first
 * bytes. */
#define SETTLING_ROUNDS 2
#define DIALLING_GRACE (2 * SECOND)
/* Events that are queued for a run that reads none, as when it is stopped. The rest are only counted. */
#define MAX_WAITING 1000

/* One home and /tmp. After a reset it lasts until the runs that have it are gone. */
struct group_store {
    struct sandbox_group group;
    int mounts;
    unsigned users;
};

/* The daemon's side of a member. A zeroed one is a free slot. */
struct group_run {
    struct group_daemon *daemon;
    struct watch watch;
    struct group_store *store; /* NULL until it has joined */
    struct network_policy rules;
    int proc, init;
    int notes; /* for the credential proxy; negative if it has no rule for that */
    struct {
        struct buffer *items;
        size_t count;
    } outbox; /* payloads, each with its type in front */
    uint64_t untold;
    struct traffic before; /* the group's when it joined; the texts are borrowed */
    enum {
        RUN_OVER,
        RUN_GOING,
        RUN_SETTLING
    } phase;
    unsigned rounds;
    uint32_t awaited; /* from network_sync() */
};

struct group_daemon {
    struct group_address place;
    struct group_config config;
    int config_file;             /* its lines */
    struct network_policy rules; /* what no run can go beyond */
    struct buffer encoded_rules; /* as they came; empty while there are none */
    int64_t rules_time;
    struct publisher publisher;
    int64_t idle;
    struct loop loop;
    struct sandbox_group own;  /* the identity, and a scratch directory that records the cgroups */
    struct group_fds fds;      /* the two namespaces that outlast a reset */
    struct group_store *store; /* for the next run; NULL until it comes */
    struct network network;
    struct ebpf ebpf;
    struct group_run runs[MAX_CONNECTIONS];
    size_t run_count;
    struct watch listener, signals;
    struct watch owner; /* a pidfd, once a run has named one */
    bool is_done;
};

static void store_release(struct group_store *store) {
    if (!store || --store->users)
        return;
    fd_close(&store->mounts);
    group_destroy(&store->group);
    free(store);
}

static int store_make(struct group_daemon *daemon, struct error *error) {
    struct group_store *store = xcalloc(1, sizeof *store);
    struct group_fds fds = daemon->fds;
    int result = group_create(&store->group, error);
    fds.store = store->group.scratch.fd;
    fds.store_path = store->group.scratch.path;
    result = result ?: group_make_mounts(&fds, &daemon->own.identity, error);
    store->mounts = fds.mounts;
    store->users = 1;
    if (result < 0)
        store_release(TAKE(store));
    daemon->store = store;
    return result;
}

static void reset(const struct group_run *run) {
    if (run->daemon->store == run->store)
        store_release(TAKE(run->daemon->store));
}

static void flush(struct group_run *run) {
    struct buffer *first = run->outbox.items;
    while (run->outbox.count && socket_send(run->watch.fd, first->data, first->size, NULL) != -EAGAIN) {
        buffer_free(first);
        memmove(first, first + 1, --run->outbox.count * sizeof *first);
    }
    run->watch.events = POLLIN | (run->outbox.count ? POLLOUT : 0);
}

/* Takes the packet over. A run that cannot be told must not go on as if nothing had happened. */
static void post(struct group_run *run, struct buffer packet) {
    if (packet.failed)
        shutdown(run->watch.fd, SHUT_RDWR);
    *LIST_ADD(&run->outbox) = packet;
    flush(run);
}

static void post_event(struct group_run *run, bool is_refusal, const char *detail, const char *hint) {
    struct buffer packet = {0};
    buffer_put_u8(&packet, GROUP_EVENT);
    buffer_put_u8(&packet, is_refusal);
    buffer_put_string(&packet, detail);
    buffer_put_string(&packet, hint ?: "");
    post(run, packet);
}

/* A network event goes to the runs that hold its socket, or else to all that are under way. */
static void tell(void *owner, bool is_refusal, const char *detail, const char *hint) {
    struct group_daemon *daemon = owner;
    bool is_blamed[MAX_CONNECTIONS];
    size_t under_way = 0, blamed = 0;
    FOR_TABLE(run, daemon->runs)
        under_way += run->phase != RUN_OVER;
    FOR_TABLE(run, daemon->runs)
        blamed += is_blamed[run - daemon->runs] =
            run->phase != RUN_OVER &&
            (under_way == 1 || blame_holds(run->proc, &daemon->network.monitor.client));
    char text[2 * KIB];
    snprintf(text, sizeof text, "%s%s", detail, blamed ? "" : " (by this or another run of the group)");
    FOR_TABLE(run, daemon->runs) {
        if (blamed ? !is_blamed[run - daemon->runs] : run->phase == RUN_OVER)
            continue;
        if (is_refusal && run->rules.on_refusal == REFUSAL_ABORT)
            reset(run);
        if (run->outbox.count < MAX_WAITING)
            post_event(run, is_refusal, text, hint);
        else
            run->untold += is_refusal;
    }
    if (is_refusal && daemon->rules.on_refusal == REFUSAL_ABORT && !under_way)
        store_release(TAKE(daemon->store));
}

/* A request must be in some run's log, so one of unknown origin goes to any that is under way. */
static int find_notes(void *owner) {
    struct group_daemon *daemon = owner;
    int any = -ESRCH;
    size_t count = 0;
    FOR_TABLE(run, daemon->runs)
        if (run->phase != RUN_OVER && run->notes >= 0) {
            any = run->notes;
            count++;
        }
    FOR_TABLE(run, daemon->runs)
        if (count > 1 && run->phase != RUN_OVER && run->notes >= 0 &&
            blame_holds(run->proc, &daemon->network.monitor.client))
            return run->notes;
    return any;
}

/* The proxy has the latest rules, so a run that has others for a host must not reach it. */
static bool is_granted(const struct group_run *run, const struct dial_step *step) {
    const struct destination *asked = &step->request->destination;
    return dial_step_is_allowed(step, &run->rules) &&
           credentials_agree(&run->rules.credentials, &run->daemon->rules.credentials, asked->name,
                             asked->port);
}

/* A run that began before a grant does not gain by it. While there is such a run, a socket must be found in a
 * run that has the grant, and in none that lacks it. */
static bool forbids(void *owner, const struct dial_step *step) {
    struct group_daemon *daemon = owner;
    bool is_in_doubt = false;
    if (!dial_step_is_allowed(step, &daemon->rules))
        return false; /* it rests on no grant */
    FOR_TABLE(run, daemon->runs) {
        if (run->phase == RUN_OVER || is_granted(run, step))
            continue;
        if (blame_holds(run->proc, &step->request->client))
            return true;
        is_in_doubt = true;
    }
    FOR_TABLE(run, daemon->runs)
        if (is_in_doubt && run->phase != RUN_OVER && is_granted(run, step))
            is_in_doubt = !blame_holds(run->proc, &step->request->client);
    return is_in_doubt;
}

static int enforce_rules(struct group_daemon *daemon, struct error *error) {
    struct net_monitor *monitor = &daemon->network.monitor;
    if (!network_reaches_out(&daemon->rules))
        return 0;
    TRY(monitor->dialler ? dialler_update(monitor->dialler, error)
                         : dialler_new(&daemon->loop, &daemon->rules, &monitor->dialler, error));
    if (daemon->config.follows)
        dialler_set_veto(monitor->dialler, (struct veto){forbids, daemon});
    /* For the dialler. Each run has a filter of its own for its commands. */
    TRY(ebpf_open(&daemon->ebpf, &daemon->rules, &daemon->own.scratch, error));
    return ebpf_begin(&daemon->ebpf, &daemon->loop, monitor, daemon->network.inside, error);
}

/* Leaves rules that allow nothing. A port that was published stays known, as its connections may go on. */
static void drop_rules(struct group_daemon *daemon) {
    struct ports published = daemon->rules.published;
    daemon->rules.published = (struct ports){0};
    network_policy_free(&daemon->rules);
    daemon->rules.published = published;
    buffer_free(&daemon->encoded_rules);
    ebpf_close(&daemon->ebpf);
    if (daemon->network.monitor.dialler)
        dialler_set_connector(daemon->network.monitor.dialler, (struct connector){0});
}

/* `time` is the policy's. Calls start in parallel, so the last to come need not have the latest. */
static int follow_rules(struct group_daemon *daemon, struct buffer *encoded, int64_t time,
                        struct error *error) {
    const struct buffer *now = &daemon->encoded_rules;
    bool is_due = !now->size || (!buffer_equals(now, encoded) && time > daemon->rules_time);
    daemon->rules_time = MAX(daemon->rules_time, time);
    if (is_due) {
        AUTO(buffer_free) struct buffer before = {0}, after = {0};
        code_credential_rules(&(struct codec){&before}, &daemon->rules.credentials);
        drop_rules(daemon);
        int result = group_rules_decode(encoded, &daemon->rules, error) ?: enforce_rules(daemon, error);
        if (result < 0) {
            drop_rules(daemon);
            return result;
        }
        /* This run may end before it replaces the proxy, which must not serve by the old rules. */
        code_credential_rules(&(struct codec){&after}, &daemon->rules.credentials);
        if (!buffer_equals(&before, &after))
            credential_proxy_stop(&daemon->network.monitor.proxy);
        daemon->encoded_rules = *encoded;
        *encoded = (struct buffer){0};
    }
    return ports_follow_policy(&daemon->network, error);
}

/* No port of the host's is held while no run could serve it. In a plain group each is held for the runs that
 * name it. */
static void review_ports(struct group_daemon *daemon) {
    struct forwards named = {0};
    bool is_in_use = false;
    FOR_TABLE(run, daemon->runs) {
        if (run->phase == RUN_OVER)
            continue;
        is_in_use = true;
        FOR_EACH(forward, &run->rules.forwards)
            *LIST_ADD(&named) = *forward;
    }
    if (daemon->config.follows)
        publisher_set_active(&daemon->publisher, is_in_use);
    else
        ports_unpublish_others(&daemon->network, &named);
    free(named.items);
}

static void post_totals(struct group_run *run) {
    const struct traffic *traffic = &run->daemon->network.monitor.traffic;
    if (run->untold)
        post_event(run, true, short_format("%ju more attempts", (uintmax_t)run->untold).text,
                   "they came too fast to be listed");
    for (size_t i = 0; i < traffic->count; i++) {
        struct traffic_row now = traffic->items[i];
        struct traffic_row then = i < run->before.count ? run->before.items[i] : (struct traffic_row){0};
        struct buffer packet = {0};
        if (now.connections == then.connections)
            continue;
        buffer_put_u8(&packet, GROUP_TALLY);
        buffer_put_string(&packet, now.destination);
        buffer_put_string(&packet, now.address);
        buffer_put_u64(&packet, now.connections - then.connections);
        buffer_put_u64(&packet, now.sent - then.sent);
        buffer_put_u64(&packet, now.received - then.received);
        post(run, packet);
    }
    run->phase = RUN_OVER;
    review_ports(run->daemon);
    struct buffer last = {0};
    buffer_put_u8(&last, GROUP_SETTLED);
    post(run, last);
}

static void settle(struct group_run *run) {
    struct network *network = &run->daemon->network;
    while (run->phase == RUN_SETTLING && network_is_synced(network, run->awaited)) {
        if (run->rounds < SETTLING_ROUNDS) {
            run->rounds++;
            run->awaited = network_sync(network);
            continue;
        }
        /* A command may send its ClientHello and leave. Only where a refusal is a violation is that worth a
         * wait. */
        if (run->rules.on_refusal == REFUSAL_ABORT && run->watch.deadline &&
            net_monitor_is_dialling(&network->monitor))
            return;
        post_totals(run);
    }
}

static void owner_ended(void *context) {
    struct group_daemon *daemon = context;
    daemon->owner.events = 0;
    daemon->idle = MILLISECOND;
    daemon->listener.deadline = 0;
}

static void watch_owner(struct group_daemon *daemon, pid_t pid) {
    int fd = pid ? sys(syscall(SYS_pidfd_open, pid, 0)) : -ESRCH;
    if (daemon->owner.ready)
        fd_close(&daemon->owner.fd);
    else
        loop_add(&daemon->loop, &daemon->owner);
    daemon->owner = (struct watch){fd, fd < 0 ? 0 : POLLIN, .ready = owner_ended, .owner = daemon};
}

/* The proxy is replaced only for a run that has the group's latest rules. In a plain group, it also stays
 * while another run depends on its secrets. */
static int check_proxy_may_change(const struct group_run *run, struct error *error) {
    const struct group_daemon *daemon = run->daemon;
    AUTO(buffer_free) struct buffer rules = {0};
    if (daemon->config.follows)
        return group_rules_encode(&run->rules, &rules) == 0 && buffer_equals(&rules, &daemon->encoded_rules)
                   ? 0
                   : refuse(error, "the conversation's rules have just changed; start this call again");
    FOR_TABLE(other, daemon->runs)
        if (other != run && other->phase != RUN_OVER && other->notes >= 0)
            return refuse(error, "--group: a run is under way whose secrets have other values, or that has "
                                 "other Rego for requests");
    return 0;
}

static void serve_proxy(struct group_run *run, struct group_packet *packet) {
    struct credential_proxy *proxy = &run->daemon->network.monitor.proxy;
    uint64_t fingerprint = read_u64(&packet->payload);
    AUTO_CLOSE int setup = fds_shift(&packet->fds), reply = fds_shift(&packet->fds);
    struct error error;
    fd_close(&run->notes);
    run->notes = fds_shift(&packet->fds);
    if ((proxy->fingerprint != fingerprint && check_proxy_may_change(run, &error) < 0) ||
        credential_proxy_ask(proxy, setup, fingerprint, reply, &error) < 0)
        proxy_send_failure(reply, error.text);
}

static void hear(struct group_run *run, struct group_packet *packet) {
    if (packet->type == GROUP_RESET) {
        reset(run);
    } else if (packet->type == GROUP_BEGIN) {
        run->daemon->idle = (int64_t)read_u64(&packet->payload) ?: run->daemon->idle;
        watch_owner(run->daemon, (pid_t)read_u32(&packet->payload));
        fd_close(&run->proc);
        fd_close(&run->init);
        run->proc = fds_shift(&packet->fds);
        run->init = fds_shift(&packet->fds);
    } else if (packet->type == GROUP_PROXY) {
        serve_proxy(run, packet);
    } else if (packet->type == GROUP_ANSWER) {
        bool allows = read_u8(&packet->payload);
        AUTO_FREE char *destination = read_string(&packet->payload);
        net_monitor_answer(&run->daemon->network.monitor, destination ?: "", allows);
    } else if (packet->type == GROUP_SETTLE && run->phase == RUN_GOING) {
        run->phase = RUN_SETTLING;
        run->watch.deadline = clock_now() + DIALLING_GRACE;
    }
}

static void drop_run(struct group_run *run) {
    loop_remove(&run->daemon->loop, &run->watch);
    fd_close(&run->watch.fd);
    fd_close(&run->proc);
    fd_close(&run->init);
    fd_close(&run->notes);
    FOR_EACH(packet, &run->outbox)
        buffer_free(packet);
    free(run->outbox.items);
    free(run->before.items);
    network_policy_free(&run->rules);
    run->daemon->run_count -= run->store != NULL;
    store_release(run->store);
    run->phase = RUN_OVER;
    review_ports(run->daemon);
    *run = (struct group_run){0};
}

static void run_ready(void *owner) {
    struct group_run *run = owner;
    int result = 0, unread = 0;
    while (result == 0) {
        AUTO(group_packet_free) struct group_packet packet = {0};
        if ((result = group_receive(run->watch.fd, &packet)) == 0)
            hear(run, &packet);
    }
    if (result == -EAGAIN) {
        flush(run);
        return;
    }
    /* If a supervisor was killed with frames of init's unread, one of them may have reported a violation. */
    if (run->phase == RUN_GOING && ioctl(run->init, FIONREAD, &unread) == 0 && unread)
        reset(run);
    drop_run(run);
}

/* A run with another configuration changes nothing. It finds that out from its welcome, and leaves. */
static int take_policy(struct group_run *run, struct group_packet *packet, struct error *error) {
    struct group_daemon *daemon = run->daemon;
    AUTO(buffer_free) struct buffer rules = {0};
    if (read_u64(&packet->payload) != daemon->config.hash)
        return 0;
    int64_t time = (int64_t)read_u64(&packet->payload);
    code_forwards(&(struct codec){.in = &packet->payload}, &run->rules.forwards);
    AUTO_CLOSE int file = fds_shift(&packet->fds);
    CHECK(reader_finish(&packet->payload) ?: memory_file_read(file, &rules, GROUP_MAX_FILE), error,
          "cannot read the run's policy");
    TRY(group_rules_decode(&rules, &run->rules, error));
    TRY(follow_rules(daemon, &rules, time, error));
    if (!daemon->config.follows)
        return publisher_open(&daemon->publisher, &run->rules.forwards, error);
    publisher_follow(&daemon->publisher, &run->rules.forwards, time);
    return 0;
}

static int welcome(struct group_run *run, struct group_packet *packet, struct error *error) {
    struct group_daemon *daemon = run->daemon;
    AUTO(buffer_free) struct buffer payload = {0};
    /* Hears what the runs have said so far, so that no newcomer overtakes a reset. */
    FOR_TABLE(other, daemon->runs)
        if (other->store)
            run_ready(other);
    if (daemon->run_count == MAX_RUNS)
        return refuse(error, "a group can have at most %d runs at once", MAX_RUNS);
    TRY(take_policy(run, packet, error));
    TRY(daemon->store ? 0 : store_make(daemon, error));
    struct group_store *store = daemon->store;
    int fds[WELCOME_FDS] = {
        [WELCOME_CONFIG] = daemon->config_file,
        [WELCOME_USER] = daemon->fds.user,
        [WELCOME_NET] = daemon->fds.net,
        [WELCOME_MOUNTS] = store->mounts,
        [WELCOME_STORE] = store->group.scratch.fd,
        [WELCOME_LISTEN_SOCKET] = daemon->network.listening.fds.items[0],
    };
    buffer_put_string(&payload, store->group.scratch.path);
    FOR_EACH(forward, &run->rules.forwards)
        buffer_put_u32(&payload, ports_published_at(&daemon->network, *forward));
    CHECK(group_send(run->watch.fd, GROUP_WELCOME, &payload, &(struct fds){fds, COUNT(fds)}), error,
          "cannot send the run the group's namespaces");
    run->store = store;
    run->phase = RUN_GOING;
    run->watch.ready = run_ready;
    FOR_EACH(row, &daemon->network.monitor.traffic)
        *LIST_ADD(&run->before) = *row;
    store->users++;
    daemon->run_count++;
    return 0;
}

static void turn_away(int socket, const char *why) {
    AUTO(buffer_free) struct buffer payload = {0};
    buffer_put_string(&payload, why);
    group_send(socket, GROUP_FAILED, &payload, NULL);
}

static void answer(const struct group_run *asker, struct reader *question) {
    struct group_daemon *daemon = asker->daemon;
    AUTO(buffer_free) struct buffer rows = {0};
    enum port_request request = read_u8(question);
    AUTO_FREE char *workspace = read_string(question);
    struct forwards forwards = {0};
    int proc = -1;
    code_forwards(&(struct codec){.in = question}, &forwards);
    FOR_TABLE(run, daemon->runs)
        if (run->phase == RUN_GOING && run->proc >= 0)
            proc = run->proc;
    if (reader_finish(question) == 0 &&
        (*workspace ? daemon->config.follows && streq(workspace, daemon->config.workspace)
                    : request == PORTS_LIST))
        publisher_answer(&daemon->publisher, request, &forwards, proc, &rows);
    group_send(asker->watch.fd, GROUP_PORTS, &rows, NULL);
    free(forwards.items);
}

/* The first message of a connection. */
static void newcomer_ready(void *owner) {
    struct group_run *run = owner;
    AUTO(group_packet_free) struct group_packet packet = {0};
    struct error error;
    int result = group_receive(run->watch.fd, &packet);
    if (result == -EAGAIN)
        return;
    if (result == 0 && packet.type == GROUP_ASK)
        answer(run, &packet.payload);
    if (result == 0 && packet.type == GROUP_JOIN) {
        if (welcome(run, &packet, &error) == 0)
            return;
        turn_away(run->watch.fd, error.text);
        /* A run that could not found the group must not fix its configuration. */
        run->daemon->is_done |= !run->daemon->store && !run->daemon->run_count;
    }
    drop_run(run);
}

/* Takes the next connection on, or tells it why not, as after the `failure` of the daemon's start. */
static void accept_run(struct group_daemon *daemon, const struct error *failure) {
    AUTO_CLOSE int socket = sys(accept4(daemon->place.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    struct group_run *run = daemon->runs, *end = run + COUNT(daemon->runs);
    while (run < end && run->daemon)
        run++;
    /* With no room it is closed without a word, upon which a member tries again. */
    if (socket < 0 || run == end)
        return;
    if (control_check_peer(socket) < 0) {
        turn_away(socket, "it belongs to another user or user namespace");
    } else if (failure) {
        turn_away(socket, failure->text);
    } else {
        *run = (struct group_run){daemon,
                                  {fd_take(&socket), POLLIN, .ready = newcomer_ready, .owner = run},
                                  .proc = -1,
                                  .init = -1,
                                  .notes = -1};
        loop_add(&daemon->loop, &run->watch);
    }
}

/* Its deadline is the end of the idle time. */
static void listener_ready(void *owner) {
    struct group_daemon *daemon = owner;
    bool is_idle = !daemon->listener.revents;
    accept_run(daemon, NULL);
    FOR_TABLE(run, daemon->runs)
        is_idle &= !run->daemon;
    daemon->is_done |= is_idle;
}

static void signalled(void *owner) {
    ((struct group_daemon *)owner)->is_done = true;
}

/* The network starts with no rules. Each run brings its own. */
static int set_up(struct group_daemon *daemon, struct error *error) {
    struct network *network = &daemon->network;
    daemon->listener =
        (struct watch){daemon->place.listener, POLLIN, .ready = listener_ready, .owner = daemon};
    daemon->signals = (struct watch){ending_signals_open(), POLLIN, .ready = signalled, .owner = daemon};
    CHECK(daemon->signals.fd, error, "cannot start its daemon");
    loop_add(&daemon->loop, &daemon->signals);
    loop_add(&daemon->loop, &daemon->listener);
    TRY(group_create(&daemon->own, error));
    TRY(network_open(network, &daemon->loop, &daemon->rules, (struct net_listener){tell, daemon, find_notes},
                     error));
    publisher_init(&daemon->publisher, network, &daemon->rules.published);
    TRY(group_make_network(&daemon->fds, &daemon->own.identity, network->handover[1], error));
    return network_begin(network, error);
}

/* Runs that are still going find their socket closed, and fail. */
static void shut_down(struct group_daemon *daemon) {
    unlinkat(daemon->place.directory, GROUP_SOCKET, 0);
    unlinkat(daemon->place.base, daemon->place.name, AT_REMOVEDIR);
    fd_close(&daemon->place.directory);
    fd_close(&daemon->listener.fd);
    FOR_TABLE(run, daemon->runs)
        if (run->daemon)
            drop_run(run);
    store_release(daemon->store);
    ebpf_close(&daemon->ebpf);
    network_close(&daemon->network);
    if (*daemon->own.scratch.id)
        scratch_sweep(&daemon->own.scratch, cgroup_remove_stale);
    group_destroy(&daemon->own);
}

static void code_start(struct codec *codec, struct group_address *place, struct group_config *config,
                       int *config_file) {
    code_fd(codec, &place->base);
    code_fd(codec, &place->directory);
    code_fd(codec, &place->listener);
    code_string(codec, &place->name);
    code_fd(codec, config_file);
    CODE(codec, config->hash);
    code_string(codec, &config->workspace);
    CODE(codec, config->idle);
    CODE(codec, config->follows);
}

int group_daemon_main(struct helper_job *job, struct error *error) {
    struct group_daemon daemon = {0};
    code_start(&(struct codec){.in = &job->input}, &daemon.place, &daemon.config, &daemon.config_file);
    CHECK(reader_finish(&job->input), error, "cannot read the group's configuration");
    /* SO_PEERCRED names whoever called listen() last, and members check that it is alive and theirs. */
    CHECK(sys(listen(daemon.place.listener, SOMAXCONN)), error, "cannot listen for the group's runs");
    fd_set_limit(FD_LIMIT_MOST);
    daemon.idle = daemon.config.idle;
    int result = set_up(&daemon, error);
    /* The run that started us has connected already, and is told why. */
    if (result < 0)
        accept_run(&daemon, error);
    while (result >= 0 && !daemon.is_done) {
        daemon.listener.deadline = daemon.run_count ? 0 : daemon.listener.deadline ?: clock_now() + daemon.idle;
        result = loop_step(&daemon.loop) ?: network_status(&daemon.network);
        FOR_TABLE(run, daemon.runs)
            if (run->daemon)
                settle(run);
    }
    shut_down(&daemon);
    return 0;
}

int group_daemon_start(const struct group_address *place, const struct group_config *config) {
    AUTO(buffer_free) struct buffer lines = {0};
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(codec_free) struct codec codec = {&input};
    struct group_address address = *place;
    struct group_config fixed = *config;
    buffer_put_strings(&lines, &config->lines);
    AUTO_CLOSE int file = memory_file("config", &lines);
    TRY(file);
    code_start(&codec, &address, &fixed, &file);
    /* The environment names the scratch base and any upstream proxy. */
    return helper_call(
        &(struct helper_request){"group", &input, codec.fds.items, codec.fds.count, .environment = environ},
        NULL, &(struct error){0});
}
