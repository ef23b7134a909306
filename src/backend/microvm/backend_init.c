#include "backend/microvm/backend_init.h"

#include <signal.h>
#include <sys/random.h>

#include "backend/bridge.h"
#include "backend/microvm/services.h"
#include "base/fd.h"
#include "jail/confine.h"
#include "jail/landlock.h"

/* Periods are counted, and not time, so that a host that was frozen as a whole misses only one. */
#define MAX_MISSED_HEARTBEATS 6
#define MAX_SILENT_PERIODS 60

struct backend_init {
    const struct microvm_plan *plan;
    struct jailed *jailed;
    struct loop loop;
    struct bridge bridge;
    struct machine machine;
    struct services services;
    struct watch console, clock;
    unsigned missed_heartbeats, silent_periods;
    bool is_watched;   /* heartbeats are due */
    bool is_held;      /* the supervisor has stopped the sandbox */
    bool is_frozen;    /* the monitor is stopped */
    bool monitor_left; /* its console has ended */
};

/* Stopping the monitor needs no help from the guest, and saves the time that an idle one costs. */
static void freeze_or_thaw(struct backend_init *self) {
    bool freezes = self->is_held || self->missed_heartbeats == MAX_MISSED_HEARTBEATS;
    if (freezes != self->is_frozen)
        kill(self->machine.pid, freezes ? SIGSTOP : SIGCONT);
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
    self->monitor_left = !machine_read_console(&self->machine);
}

static int add_ports(struct numbers *numbers, const struct ports *ports) {
    FOR_EACH(port, ports)
        TRY(numbers_add(numbers, *port));
    return 0;
}

static int add_groups(struct numbers *numbers) {
    int count = sys(getgroups(0, NULL));
    TRY(count);
    numbers->items = calloc(count + 1, sizeof(gid_t));
    TRY(count = numbers->items ? sys(getgroups(count, numbers->items)) : -ENOMEM);
    numbers->count = count;
    return 0;
}

static int brief(struct backend_init *self) {
    static const int resources[] = GUEST_INHERITED_LIMITS;
    const struct microvm_plan *plan = self->plan;
    AUTO(buffer_free) struct buffer payload = {0};
    AUTO(briefing_free)
    struct briefing briefing = {
        .uid = getuid(), .gid = getgid(), .umask = umask(0), .memory = plan->memory, .pids = plan->pids};
    char name[HOST_NAME_MAX + 1] = "";
    umask(briefing.umask);
    TRY(sys(getrandom(briefing.seed, sizeof briefing.seed, 0)));
    TRY(sys(gethostname(name, sizeof name)));
    if (!(briefing.host_name = strdup(name)))
        return -ENOMEM;
    for (size_t i = 0; i < COUNT(resources); i++)
        TRY(sys(getrlimit(resources[i], &briefing.inherited[i])));
    TRY(add_groups(&briefing.groups) ?: add_ports(&briefing.dialled, &self->jailed->plan.dialled)
            ?: add_ports(&briefing.host_ports, &self->jailed->plan.host_ports));
    briefing.time = clock_read(CLOCK_REALTIME);
    briefing_encode(&payload, &briefing);
    return link_send(self->bridge.init, (enum frame_type)GUEST_BRIEFING, 0, &payload, NULL);
}

static int give_up_files(struct error *error) {
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    TRY(ruleset_new_unscoped(&ruleset, CLOSE_NO_PORTS, error));
    CHECK(ruleset_enforce(&ruleset), error, "cannot apply Landlock");
    return 0;
}

/* Here pid 1 gives up its rights: starting the file server needed them, and no frame of the guest has been
 * read yet. */
static int set_up(struct backend_init *self, struct confinement confinement, struct error *error) {
    struct file_server server;
    CHECK(brief(self), error, "cannot talk to the guest");
    /* Now that the guest knows the user's own limit: each connection and each open file takes one here. */
    fd_set_limit(FD_LIMIT_MOST);
    TRY(files_start(&confinement, &server, error));
    CHECK(services_open(&self->services, &self->loop, &self->bridge, &server, &self->plan->published), error,
          "cannot join the guest to the sandbox");
    self->services.has_disk_limit = confinement.max_file_size;
    TRY(confine_no_new_privs(error));
    TRY(give_up_files(error));
    TRY(bridge_confine(error));
    /* What an overlay needs help with, the file server sees to. */
    confinement.watches_files = false;
    bridge_send_setup(&self->bridge, &confinement);
    return 0;
}

/* Heartbeats end here. In the guest they would be late whenever the machine is slow. */
static int start(struct backend_init *self, struct frame *frame) {
    AUTO(start_free) struct start request = {0};
    AUTO(buffer_free) struct buffer changed = {0};
    TRY(start_decode(&frame->payload, &request));
    self->is_watched |= request.flags & START_WATCHED;
    request.flags &= ~START_WATCHED;
    start_encode(&changed, &request);
    TRY(buffer_status(&changed));
    link_send(self->bridge.init, FRAME_START, frame->id, &changed, NULL);
    return BRIDGE_TAKEN;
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
        return start(self, frame);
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
    struct machine *machine = &self->machine;
    CHECK(sys(setsid()), error, "cannot leave the host's terminal");
    TRY(launch_machine(&self->plan->launch, &self->jailed->kept, machine, &(struct outcome_of_launch){0},
                       error));
    int stream = fd_take(&machine->stream);
    CHECK(bridge_connect(&self->bridge, &self->loop, stream, stream), error, "cannot talk to the guest");
    self->console = (struct watch){machine->console, POLLIN, .ready = read_console, .owner = self};
    self->clock = (struct watch){.deadline = clock_now() + HEARTBEAT_PERIOD, .ready = tick, .owner = self};
    CHECK(loop_add(&self->loop, &self->console) ?: loop_add(&self->loop, &self->clock), error,
          "cannot watch the guest");
    return set_up(self, self->jailed->plan.confinement, error);
}

static int check(struct backend_init *self, struct error *error) {
    int stream = link_status(self->bridge.init);
    if (self->services.files.failure)
        return refuse(error, "the guest's file server has ended");
    if (stream && stream != -EPIPE)
        return fail(error, stream, "the guest has broken the protocol");
    if (stream || self->monitor_left)
        error_set(error, 0, "the virtual machine has ended");
    else if (self->silent_periods > MAX_SILENT_PERIODS)
        error_set(error, 0, "the guest has not answered for %d s",
                  (int)(MAX_SILENT_PERIODS * HEARTBEAT_PERIOD / SECOND));
    else
        return 0;
    machine_explain(&self->machine, error);
    return -EIO;
}

int microvm_serve(const struct microvm_plan *plan, struct jailed *jailed) {
    static struct backend_init self;
    struct error error;
    struct bridge *bridge = &self.bridge;
    self.plan = plan;
    self.jailed = jailed;
    if (bridge_open(bridge, &self.loop, jailed->plan.link,
                    (struct bridge_hooks){from_supervisor, from_guest, &self}) < 0)
        return EXIT_FAILURE;
    for (int result = begin(&self, &error); result == 0; result = check(&self, &error))
        if (loop_step(&self.loop) < 0 || link_status(bridge->supervisor))
            return EXIT_FAILURE;
    bridge_fail(bridge, &error);
    while (!link_flushed(bridge->supervisor) && !link_status(bridge->supervisor) &&
           loop_step(&self.loop) == 0)
        continue;
    return EXIT_FAILURE;
}
