/* The jail's pid 1 under a micro-VM. It starts the monitor and the file server, confines itself, and then
 * joins the guest to them, to the jail's network and to the supervisor. */
#include <signal.h>
#include <sys/random.h>

#include "backend/microvm/files.h"
#include "backend/microvm/microvm.h"
#include "backend/microvm/monitor.h"
#include "backend/microvm/services.h"
#include "base/fd.h"
#include "jail/jail.h"
#include "jail/landlock.h"

/* Periods are counted, and not time, so that a host that was frozen as a whole misses only one. */
#define MAX_MISSED_HEARTBEATS 6
#define MAX_SILENT_PERIODS (30 * SECOND / HEARTBEAT_PERIOD)

struct backend_init {
    struct jailed jailed;
    struct briefing briefing;
    struct loop loop;
    struct bridge bridge;
    struct monitor monitor;
    struct services services;
    struct watch console, clock;
    unsigned missed_heartbeats, silent_periods;
    bool is_in_group;
    bool is_watched;   /* heartbeats are due */
    bool is_held;      /* the supervisor has stopped the sandbox */
    bool is_frozen;    /* the monitor is stopped */
    bool monitor_left; /* its console has ended */
};

/* Stopping the monitor needs no help from the guest, and saves the time that an idle one costs. */
static void freeze_or_thaw(struct backend_init *self) {
    bool freezes = self->is_held || self->missed_heartbeats == MAX_MISSED_HEARTBEATS;
    if (freezes != self->is_frozen)
        kill(self->monitor.pid, freezes ? SIGSTOP : SIGCONT);
    self->is_frozen = freezes;
}

static void ping(struct backend_init *self) {
    AUTO(buffer_free) struct buffer now = {0};
    buffer_put_u64(&now, clock_read(CLOCK_REALTIME));
    link_send(self->bridge.init, (enum frame_type)GUEST_PING, 0, &now, NULL);
}

static void tick(void *owner) {
    struct backend_init *self = owner;
    self->clock.deadline = clock_now() + HEARTBEAT_PERIOD;
    if (self->is_watched)
        self->missed_heartbeats = MIN(self->missed_heartbeats + 1, MAX_MISSED_HEARTBEATS);
    freeze_or_thaw(self);
    if (self->is_frozen)
        return;
    self->silent_periods++;
    ping(self);
}

static void read_console(void *owner) {
    struct backend_init *self = owner;
    self->monitor_left = !monitor_read_console(&self->monitor);
}

static void copy_ports(struct guest_ports *to, const struct ports *from) {
    _Static_assert(GUEST_MAX_PORTS >= NETWORK_MAX_PORTS, "a guest must have room for every port");
    FOR_EACH(port, from)
        to->items[to->count++] = *port;
}

static int brief(struct backend_init *self) {
    static gid_t groups[NGROUPS_MAX];
    struct briefing *briefing = &self->briefing;
    int count = sys(getgroups(COUNT(groups), groups));
    TRY(count);
    briefing->group_count = MIN(count, GUEST_MAX_GROUPS);
    memcpy(briefing->groups, groups, sizeof briefing->groups);
    briefing->uid = getuid();
    briefing->gid = getgid();
    briefing->umask = umask(0);
    umask(briefing->umask);
    TRY(sys(getrandom(briefing->seed, sizeof briefing->seed, 0)));
    TRY(sys(gethostname(briefing->host_name, sizeof briefing->host_name)));
    for (int resource = 0; resource < RLIM_NLIMITS; resource++)
        TRY(sys(getrlimit(resource, &briefing->rlimits[resource])));
    copy_ports(&briefing->dialled, &self->jailed.plan.dialled);
    copy_ports(&briefing->host_ports, &self->jailed.plan.host_ports);
    briefing->time = clock_read(CLOCK_REALTIME);
    int result =
        link_send_bytes(self->bridge.init, (enum frame_type)GUEST_BRIEFING, 0, briefing, sizeof *briefing);
    explicit_bzero(briefing->seed, sizeof briefing->seed);
    return result;
}

static int give_up_files(struct error *error) {
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    TRY(ruleset_new_unscoped(&ruleset, CLOSE_NO_PORTS, error));
    CHECK(ruleset_enforce(&ruleset), error, "cannot apply Landlock");
    return 0;
}

/* Heartbeats end here. In the guest they would be late whenever the machine is slow. */
static int note_start(struct backend_init *self, struct frame *frame) {
    AUTO(start_free) struct start request = {0};
    TRY(start_decode(&frame->payload, &request));
    self->is_watched |= request.flags & START_WATCHED;
    return 0;
}

static int signal_all(struct backend_init *self, int number) {
    if (number == SIGSTOP || number == SIGCONT || number == SIGKILL)
        self->is_held = number == SIGSTOP;
    freeze_or_thaw(self);
    return number == SIGSTOP ? BRIDGE_TAKEN : 0;
}

static int from_supervisor(void *owner, struct frame *frame) {
    struct backend_init *self = owner;
    if (frame->type == FRAME_START)
        return note_start(self, frame);
    if (frame->type == FRAME_SIGNAL_ALL)
        return signal_all(self, (int)read_u32(&frame->payload));
    if (frame->type != FRAME_HEARTBEAT)
        return 0;
    self->missed_heartbeats = 0;
    freeze_or_thaw(self);
    return BRIDGE_TAKEN;
}

static int from_guest(void *owner, struct frame *frame) {
    struct backend_init *self = owner;
    self->silent_periods = 0;
    /* The briefing's time was old when the guest got to it. */
    if (frame->type == FRAME_READY)
        ping(self);
    return services_handle(&self->services, frame);
}

static int begin(struct backend_init *self, struct error *error) {
    struct confinement *confinement = &self->jailed.plan.confinement;
    CHECK(sys(setsid()), error, "cannot leave the host's terminal");
    TRY(monitor_start(&self->monitor, error));
    CHECK(bridge_connect(&self->bridge, self->monitor.stream) ?: brief(self), error,
          "cannot talk to the guest");
    self->console = (struct watch){self->monitor.console, POLLIN, .ready = read_console, .owner = self};
    self->clock = (struct watch){.deadline = clock_now() + HEARTBEAT_PERIOD, .ready = tick, .owner = self};
    loop_add(&self->loop, &self->console);
    loop_add(&self->loop, &self->clock);
    /* Now that the guest knows the user's own limit: each connection, and each file that any of its processes
     * has open, takes one here or in the file server. */
    fd_set_limit(FD_LIMIT_MOST);
    int server = files_start(confinement, self->is_in_group, error);
    TRY(server);
    CHECK(services_open(&self->services, &self->bridge, server, self->briefing.shares_loopback), error,
          "cannot join the guest to the sandbox");
    self->services.has_disk_limit = confinement->max_file_size;
    /* Here pid 1 gives up its rights: starting the file server needed them, and no frame of the guest has
     * been read yet. */
    TRY(confine_no_new_privs(error));
    TRY(give_up_files(error));
    TRY(bridge_confine(error));
    /* What an overlay needs help with, the file server sees to. */
    confinement->watches_files = false;
    bridge_send_setup(&self->bridge, confinement);
    return 0;
}

static int check(struct backend_init *self, struct error *error) {
    int stream = link_status(self->bridge.init);
    if (link_status(self->services.files))
        return refuse(error, "the guest's file server has ended");
    if (stream && stream != -EPIPE)
        return fail(error, stream, "the guest has broken the protocol");
    if (stream || self->monitor_left)
        return monitor_explain(&self->monitor, "the virtual machine has ended", error);
    if (self->silent_periods > MAX_SILENT_PERIODS)
        return monitor_explain(&self->monitor, "the guest has not answered for 30 s", error);
    return 0;
}

int microvm_main(struct helper_job *job, struct error *error) {
    static struct backend_init self; /* static, so that the briefing's padding tells the guest nothing */
    struct codec codec = {.in = &job->input};
    CODE_BYTES(&codec, self.monitor.launch);
    CODE(&codec, self.is_in_group);
    CODE(&codec, self.briefing.memory);
    CODE(&codec, self.briefing.pids);
    CODE(&codec, self.briefing.shares_loopback);
    TRY(files_load(error));
    TRY(jail_enter(job, &(struct kernel_starter){monitor_gather, &self.monitor}, &self.jailed, error));
    if (bridge_open(&self.bridge, &self.loop, self.jailed.plan.link,
                    (struct bridge_hooks){from_supervisor, from_guest, &self}) < 0)
        _exit(EXIT_FAILURE);
    int result = begin(&self, error);
    for (; result == 0; result = check(&self, error))
        if (loop_step(&self.loop) < 0 || link_status(self.bridge.supervisor))
            _exit(EXIT_FAILURE);
    _exit(bridge_finish(&self.bridge, result, error));
}
