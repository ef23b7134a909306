#include "group/daemon.h"

#include <sys/mman.h>

#include "api/control.h"
#include "base/fd.h"
#include "base/process.h"
#include "group/members.h"
#include "group/namespaces.h"
#include "net/bpf/ebpf.h"

struct group_daemon {
    struct group_address place;
    struct network_policy rules;
    struct loop loop;
    struct sandbox_group own; /* the identity, and a scratch directory that records the cgroups */
    struct group_fds fds;     /* the two namespaces that outlast a reset */
    struct network network;
    struct ebpf ebpf;
    struct group_members members;
    struct watch listener, signals;
    int config;
    int failure;
    struct error error;
    bool is_done;
};

static int make_stores(struct group_daemon *daemon, struct stores_in_use *stores, struct error *error) {
    struct group_fds fds = daemon->fds;
    TRY(group_create(&stores->group, error));
    fds.store = stores->group.scratch.fd;
    fds.store_path = stores->group.scratch.path;
    TRY(group_make_mounts(&fds, &daemon->own.identity, error));
    stores->mounts = fds.mounts;
    return 0;
}

static int open_stores(struct group_daemon *daemon, struct error *error) {
    struct stores_in_use *stores = stores_new();
    int result = stores ? make_stores(daemon, stores, error) : out_of_memory(error);
    if (result < 0)
        stores_release(stores);
    else
        daemon->members.stores = stores;
    return result;
}

static int welcome(struct group_daemon *daemon, int *socket, struct error *error) {
    AUTO(buffer_free) struct buffer payload = {0};
    if (daemon->failure) {
        *error = daemon->error;
        return daemon->failure;
    }
    group_members_catch_up(&daemon->members);
    if (daemon->members.count == GROUP_MAX_MEMBERS)
        return refuse(error, "a group can have at most %d runs at once", GROUP_MAX_MEMBERS);
    if (!daemon->members.stores)
        TRY(open_stores(daemon, error));
    struct stores_in_use *stores = daemon->members.stores;
    int fds[WELCOME_FDS] = {
        [WELCOME_CONFIG] = daemon->config,
        [WELCOME_USER] = daemon->fds.user,
        [WELCOME_NET] = daemon->fds.net,
        [WELCOME_MOUNTS] = stores->mounts,
        [WELCOME_STORE] = stores->group.scratch.fd,
        [WELCOME_LISTEN_SOCKET] = daemon->network.listening.fds.items[0],
    };
    buffer_put_string(&payload, stores->group.scratch.path);
    CHECK(group_send(*socket, GROUP_WELCOME, &payload, &(struct fds){fds, COUNT(fds)})
              ?: group_members_add(&daemon->members, socket),
          error, "cannot send the run the group's namespaces");
    return 0;
}

static void listener_ready(void *owner) {
    struct group_daemon *daemon = owner;
    AUTO(buffer_free) struct buffer why = {0};
    struct error error;
    if (!daemon->listener.revents) {
        daemon->is_done = true;
        return;
    }
    AUTO_CLOSE int socket = sys(accept4(daemon->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket < 0)
        return;
    int result = control_check_peer(socket) < 0
                     ? refuse(&error, "it belongs to another user or user namespace")
                     : welcome(daemon, &socket, &error);
    if (result == 0)
        return;
    buffer_put_string(&why, error.text);
    group_send(socket, GROUP_FAILED, &why, NULL);
}

static void signalled(void *owner) {
    ((struct group_daemon *)owner)->is_done = true;
}

static int watch_signals(struct group_daemon *daemon) {
    daemon->signals = (struct watch){ending_signals_open(), POLLIN, .ready = signalled, .owner = daemon};
    TRY(daemon->signals.fd);
    return loop_add(&daemon->loop, &daemon->signals);
}

static int record_config(struct group_daemon *daemon, const struct strings *config) {
    AUTO(buffer_free) struct buffer bytes = {0};
    buffer_put_strings(&bytes, config);
    TRY(daemon->config = sys(memfd_create("config", MFD_CLOEXEC)));
    return buffer_status(&bytes) ?: write_all(daemon->config, bytes.data, bytes.size);
}

static int set_up(struct group_daemon *daemon, const struct strings *config, struct error *error) {
    struct network *network = &daemon->network;
    CHECK(watch_signals(daemon) ?: record_config(daemon, config), error, "cannot start its daemon");
    TRY(group_create(&daemon->own, error));
    TRY(network_open(network, &daemon->loop, &daemon->rules,
                     (struct net_listener){group_members_tell, &daemon->members}, error));
    TRY(group_make_network(&daemon->fds, &daemon->own.identity, &daemon->rules, network->handover[1], error));
    /* For the dialler. Each run has a filter of its own for its commands. */
    TRY(ebpf_open(&daemon->ebpf, &daemon->rules, &daemon->own.scratch, error));
    TRY(network_begin(network, error));
    return ebpf_begin(&daemon->ebpf, &daemon->loop, &network->monitor, network->listening.fds.items[0],
                      error);
}

/* Runs that are still going find their socket closed, and fail. */
static void shut_down(struct group_daemon *daemon) {
    unlinkat(daemon->place.directory, GROUP_SOCKET, 0);
    unlinkat(daemon->place.base, daemon->place.name, AT_REMOVEDIR);
    fd_close(&daemon->place.directory);
    fd_close(&daemon->listener.fd);
    group_members_free(&daemon->members);
    ebpf_close(&daemon->ebpf);
    network_close(&daemon->network);
    if (*daemon->own.scratch.id)
        scratch_sweep(&daemon->own.scratch, cgroup_remove_stale);
    group_destroy(&daemon->own);
}

static void serve(struct group_daemon *daemon, const struct strings *config) {
    struct watch *listener = &daemon->listener;
    *listener = (struct watch){daemon->place.listener, POLLIN, .ready = listener_ready, .owner = daemon};
    daemon->failure = set_up(daemon, config, &daemon->error);
    /* The run that started us has connected already, and is told why. */
    if (daemon->failure) {
        listener->revents = POLLIN;
        listener_ready(daemon);
    }
    int result = daemon->failure ?: loop_add(&daemon->loop, listener);
    while (!result && !daemon->is_done) {
        listener->deadline = daemon->members.count ? 0 : listener->deadline ?: clock_now() + daemon->members.idle;
        result = loop_step(&daemon->loop) ?: network_status(&daemon->network);
        group_members_tend(&daemon->members);
    }
    shut_down(daemon);
}

static void code_ranges(struct codec *codec, struct ranges *ranges) {
    CODE_EACH(codec, range, ranges)
        CODE_BYTES(codec, *range);
}

static void code_range_rules(struct codec *codec, struct range_rules *rules) {
    CODE_EACH(codec, rule, rules) {
        CODE_BYTES(codec, rule->range);
        CODE(codec, rule->port);
        code_ranges(codec, &rule->except);
        code_strings(codec, &rule->server_names);
    }
}

/* All but the published ports, each of which is its run's. */
static void code_rules(struct codec *codec, struct network_policy *rules) {
    CODE_EACH(codec, rule, &rules->hosts) {
        code_string(codec, &rule->pattern);
        CODE(codec, rule->port);
        code_strings(codec, &rule->server_names);
    }
    code_range_rules(codec, &rules->direct);
    code_range_rules(codec, &rules->denied);
    code_ranges(codec, &rules->opened);
    code_ports(codec, &rules->dialled);
    code_ports(codec, &rules->host_ports);
    CODE(codec, rules->on_refusal);
    CODE(codec, rules->ebpf);
    CODE(codec, rules->proxy_names);
}

static void code_start(struct codec *codec, struct group_daemon *daemon, struct strings *config) {
    code_fd(codec, &daemon->place.base);
    code_fd(codec, &daemon->place.directory);
    code_fd(codec, &daemon->place.listener);
    code_string(codec, &daemon->place.name);
    code_rules(codec, &daemon->rules);
    CODE(codec, daemon->members.idle);
    code_strings(codec, config);
}

int group_daemon_main(struct helper_job *job, struct error *error) {
    struct group_daemon daemon = {.members = {&daemon.loop, &daemon.network}};
    AUTO(strings_free) struct strings config = {0};
    code_start(&(struct codec){.in = &job->input}, &daemon, &config);
    CHECK(reader_finish(&job->input), error, "cannot read the group's configuration");
    /* SO_PEERCRED names whoever called listen() last, and members check that it is alive and theirs. */
    CHECK(sys(listen(daemon.place.listener, SOMAXCONN)), error, "cannot listen for the group's runs");
    fd_set_limit(FD_LIMIT_MOST);
    serve(&daemon, &config);
    return 0;
}

int group_daemon_start(const struct group_address *place, const struct policy *policy,
                       const struct strings *config) {
    struct group_daemon daemon = {*place, policy->network,
                                  .members.idle = (int64_t)policy->group_idle ?: GROUP_DEFAULT_IDLE};
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(codec_free) struct codec codec = {&input};
    struct strings lines = *config;
    struct error ignored;
    code_start(&codec, &daemon, &lines);
    /* The environment names the scratch base and any upstream proxy. */
    return helper_call(
        &(struct helper_request){"group", &input, codec.fds.items, codec.fds.count, .environment = environ},
        NULL, &ignored);
}
