#include "group/keeper.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "api/control.h"
#include "base/fd.h"
#include "base/process.h"
#include "group/attendance.h"
#include "jail/shared_mounts.h"
#include "net/bpf/ebpf.h"

struct keeper {
    struct meeting_place place;
    struct network_policy rules;
    struct loop loop;
    struct sandbox_group own; /* the identity, and a scratch directory that records the cgroups */
    struct commons commons;   /* the two namespaces that outlast a reset */
    struct network network;
    struct ebpf ebpf;
    struct attendance attendance;
    struct watch door, signals;
    int terms;
    int failure;
    struct error error;
    bool is_done;
};

static int make_stores(struct keeper *keeper, struct stores_in_use *stores, struct error *error) {
    struct commons commons = keeper->commons;
    TRY(group_create(&stores->group, error));
    commons.store = stores->group.scratch.fd;
    commons.store_path = stores->group.scratch.path;
    TRY(shared_mounts_create(&commons, &keeper->own.identity, error));
    stores->mounts = commons.mounts;
    return 0;
}

static int open_stores(struct keeper *keeper, struct error *error) {
    struct stores_in_use *stores = stores_new();
    int result = stores ? make_stores(keeper, stores, error) : out_of_memory(error);
    if (result < 0)
        stores_release(stores);
    else
        keeper->attendance.stores = stores;
    return result;
}

static int welcome(struct keeper *keeper, int *socket, struct error *error) {
    AUTO(buffer_free) struct buffer payload = {0};
    if (keeper->failure) {
        *error = keeper->error;
        return keeper->failure;
    }
    attendance_catch_up(&keeper->attendance);
    if (keeper->attendance.count == GROUP_MAX_MEMBERS)
        return refuse(error, "a group can have at most %d runs at once", GROUP_MAX_MEMBERS);
    if (!keeper->attendance.stores)
        TRY(open_stores(keeper, error));
    struct stores_in_use *stores = keeper->attendance.stores;
    int fds[WELCOME_FDS] = {
        [WELCOME_TERMS] = keeper->terms,
        [WELCOME_USER] = keeper->commons.user,
        [WELCOME_NET] = keeper->commons.net,
        [WELCOME_MOUNTS] = stores->mounts,
        [WELCOME_STORE] = stores->group.scratch.fd,
        [WELCOME_INLET] = keeper->network.inlets.fds.items[0],
    };
    buffer_put_string(&payload, stores->group.scratch.path);
    CHECK(group_send(*socket, GROUP_WELCOME, &payload, &(struct fds){fds, COUNT(fds)})
              ?: attendance_add(&keeper->attendance, socket),
          error, "cannot let the run in");
    return 0;
}

static void door_ready(void *owner) {
    struct keeper *keeper = owner;
    AUTO(buffer_free) struct buffer why = {0};
    struct error error;
    if (!keeper->door.revents) {
        keeper->is_done = true;
        return;
    }
    AUTO_CLOSE int socket = sys(accept4(keeper->door.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket < 0)
        return;
    int result = control_check_peer(socket) < 0
                     ? refuse(&error, "it belongs to another user or user namespace")
                     : welcome(keeper, &socket, &error);
    if (result == 0)
        return;
    buffer_put_string(&why, error.text);
    group_send(socket, GROUP_FAILED, &why, NULL);
}

static void signalled(void *owner) {
    ((struct keeper *)owner)->is_done = true;
}

static int watch_signals(struct keeper *keeper) {
    keeper->signals = (struct watch){ending_signals_open(), POLLIN, .ready = signalled, .owner = keeper};
    TRY(keeper->signals.fd);
    return loop_add(&keeper->loop, &keeper->signals);
}

static int record_terms(struct keeper *keeper, const struct strings *terms) {
    AUTO(buffer_free) struct buffer bytes = {0};
    buffer_put_strings(&bytes, terms);
    TRY(keeper->terms = sys(memfd_create("terms", MFD_CLOEXEC)));
    return buffer_status(&bytes) ?: write_all(keeper->terms, bytes.data, bytes.size);
}

static int set_up(struct keeper *keeper, const struct strings *terms, struct error *error) {
    struct network *network = &keeper->network;
    CHECK(watch_signals(keeper) ?: record_terms(keeper, terms), error, "cannot start its keeper");
    TRY(group_create(&keeper->own, error));
    TRY(network_open(network, &keeper->loop, &keeper->rules,
                     (struct net_listener){attendance_tell, &keeper->attendance}, error));
    TRY(commons_create(&keeper->commons, &keeper->own.identity, (struct furnisher){network_furnish, network},
                       error));
    /* For the dialler. Each run has a filter of its own for its commands. */
    TRY(ebpf_open(&keeper->ebpf, &keeper->rules, &keeper->own.scratch, error));
    TRY(network_begin(network, error));
    return ebpf_begin(&keeper->ebpf, &keeper->loop, &network->warden, network->inlets.fds.items[0], error);
}

/* Those who are left find their link closed, and end as failed. */
static void shut_down(struct keeper *keeper) {
    unlinkat(keeper->place.directory, GROUP_SOCKET, 0);
    unlinkat(keeper->place.base, keeper->place.name, AT_REMOVEDIR);
    fd_close(&keeper->place.directory);
    fd_close(&keeper->door.fd);
    attendance_free(&keeper->attendance);
    ebpf_close(&keeper->ebpf);
    network_close(&keeper->network);
    if (*keeper->own.scratch.id)
        scratch_sweep(&keeper->own.scratch, cgroup_remove_stale);
    group_destroy(&keeper->own);
}

static void keep(struct keeper *keeper, const struct strings *terms) {
    struct watch *door = &keeper->door;
    *door = (struct watch){keeper->place.listener, POLLIN, .ready = door_ready, .owner = keeper};
    keeper->failure = set_up(keeper, terms, &keeper->error);
    /* The run that started us is waiting at the door. */
    if (keeper->failure) {
        door->revents = POLLIN;
        door_ready(keeper);
    }
    int result = keeper->failure ?: loop_add(&keeper->loop, door);
    while (!result && !keeper->is_done) {
        door->deadline = keeper->attendance.count ? 0 : door->deadline ?: clock_now() + keeper->attendance.idle;
        result = loop_step(&keeper->loop) ?: network_status(&keeper->network);
        attendance_tend(&keeper->attendance);
    }
    shut_down(keeper);
}

static void group_take_title(const char *process, const char *name) {
    AUTO(buffer_free) struct buffer arguments = {0};
    AUTO_FREE char *title = string_format("specjail %s", name);
    prctl(PR_SET_NAME, process);
    if (!title || read_file(AT_FDCWD, "/proc/self/cmdline", &arguments, 16 * MIB) < 0)
        return;
    explicit_bzero(program_invocation_name, arguments.size);
    snprintf(program_invocation_name, arguments.size, "%s", title);
}

static _Noreturn void become_keeper(const struct meeting_place *place, const struct policy *policy,
                                    const struct strings *terms) {
    struct keeper keeper = {.place = *place, .rules = policy->network};
    /* A published port is its run's. */
    keeper.rules.published = (struct ports){0};
    keeper.attendance = (struct attendance){.loop = &keeper.loop,
                                            .network = &keeper.network,
                                            .idle = (int64_t)policy->group_idle ?: GROUP_DEFAULT_IDLE};
    fd_set_limit(FD_LIMIT_MOST);
    group_take_title("specjail-group", place->name);
    keep(&keeper, terms);
    _exit(EXIT_SUCCESS);
}

int group_keeper_start(const struct meeting_place *place, const struct policy *policy,
                       const struct strings *terms) {
    pid_t pid = helper_fork((int[]){place->base, place->directory, place->listener}, 3);
    TRY(pid);
    if (pid == 0) {
        pid = setsid() < 0 || chdir("/") < 0 ? -1 : fork();
        /* A socket's peer is whoever listened last, and members check that it is alive and theirs. */
        if (pid == 0 && listen(place->listener, SOMAXCONN) == 0)
            become_keeper(place, policy, terms);
        _exit(pid <= 0);
    }
    return process_wait(pid) == 0 ? 0 : -EAGAIN;
}
