#include "backend/gvisor/gvisor.h"

#include "backend/bridge.h"
#include "backend/gvisor/gofer.h"
#include "backend/gvisor/launch.h"
#include "backend/init_image.h"
#include "base/fd.h"
#include "init/tracer.h"
#include "jail/jail.h"

/* What runsc, its gofer and its kernel take of the host before a command has done anything. */
#define OWN_MEMORY (64 * MIB)
#define OWN_TASKS 512
/* A task inside costs a thread of gVisor's, and stubs that hold its address space. */
#define TASKS_EACH 16
#define MAX_COMPLAINTS 800

/* The jail's pid 1. */
struct backend_init {
    struct loop loop;
    struct bridge bridge;
    struct link *tracer;
    struct watch listener, complaints;
    struct file_tracker tracker;
    struct buffer complained; /* the start of it */
    bool was_ready, saw_exit;
};

static void notified(void *owner) {
    struct backend_init *self = owner;
    if (self->listener.revents & POLLIN)
        gofer_serve(self->listener.fd, &self->tracker);
    else
        self->listener.events = 0;
}

static void hear_complaint(void *owner) {
    struct backend_init *self = owner;
    char text[4096];
    ssize_t size = recv(self->complaints.fd, text, sizeof text, MSG_DONTWAIT);
    if (size > 0)
        buffer_add(&self->complained, text, MIN((size_t)size, MAX_COMPLAINTS - self->complained.size));
    else
        self->complaints.events = 0;
}

static int from_tracer(void *owner, struct frame *frame) {
    struct backend_init *self = owner;
    if (frame->type != FRAME_REFUSED && frame->type != FRAME_EXCEEDED)
        return -EBADMSG;
    return link_send_bytes(self->bridge.supervisor, frame->type, 0, frame->payload.data, frame->payload.left);
}

static int from_init(void *owner, struct frame *frame) {
    struct backend_init *self = owner;
    self->was_ready |= frame->type == FRAME_READY;
    self->saw_exit |= frame->type == FRAME_EXIT;
    /* An exit must not overtake a violation. */
    if (frame->type == FRAME_EXIT)
        link_receive_now(self->tracer);
    /* Only pid 1 sees the host's files as they are. */
    return frame->type == FRAME_FILE_EVENT ? -EBADMSG : 0;
}

static int connect_all(struct backend_init *self, const struct launched *ends) {
    struct link_options options = {ends->tracer, ends->tracer, .handle = from_tracer, .owner = self};
    self->listener = (struct watch){ends->listener, POLLIN, .ready = notified, .owner = self};
    self->complaints = (struct watch){ends->complaints, POLLIN, .ready = hear_complaint, .owner = self};
    self->tracker.foreign_root = GOFER_ROOT;
    TRY(link_new(&self->loop, &options, &self->tracer));
    TRY(bridge_connect(&self->bridge, &self->loop, ends->init, ends->init));
    TRY(tracker_start(&self->tracker, &self->loop, self->bridge.supervisor));
    return loop_add(&self->loop, &self->listener) ?: loop_add(&self->loop, &self->complaints);
}

/* Returns a failure that the supervisor should hear of. It finds out for itself if init has left too early.
 */
static int supervise(struct backend_init *self, const struct launch *launch, const struct jailed *jailed,
                     struct error *error) {
    struct launched ends;
    CHECK(sys(setsid()), error, "cannot leave the terminal's session");
    TRY(confine_core_dumps(error));
    TRY(launch_start(launch, jailed->kept.items[0], &ends, error));
    /* Without Landlock, which would keep us from looking into the gofer. */
    TRY(bridge_confine(error));
    CHECK(connect_all(self, &ends), error, "cannot talk to runsc");
    /* If runsc has died already, the loop below finds out why. */
    bridge_send_setup(&self->bridge, &jailed->plan.confinement);
    while (!link_status(self->bridge.supervisor) && !link_status(self->bridge.init))
        CHECK(loop_step(&self->loop), error, "cannot wait for runsc");
    hear_complaint(self);
    int status = link_status(self->bridge.init);
    if (status != -EPIPE)
        return status ? fail(error, status, "lost touch with gVisor") : 0;
    /* To the supervisor, an end that comes after the exit is an ordinary one. */
    if (self->was_ready && !self->complained.size)
        return self->saw_exit && link_is_receiving(self->bridge.init)
                   ? refuse(error, "gVisor has ended before all of the output was passed on")
                   : 0;
    return self->was_ready
               ? refuse(error, "gVisor has failed: %s", buffer_text(&self->complained))
               : refuse(error, "runsc did not start: %s; " RUNSC_FIX, buffer_text(&self->complained));
}

static int serve(const struct launch *launch, const struct jailed *jailed) {
    struct backend_init self = {0};
    struct error error;
    if (bridge_open(&self.bridge, &self.loop, jailed->plan.link,
                    (struct bridge_hooks){NULL, from_init, &self}) < 0)
        return EXIT_FAILURE;
    int result = supervise(&self, launch, jailed, &error);
    if (result < 0)
        bridge_fail(&self.bridge, &error);
    while (self.bridge.init && !link_status(self.bridge.supervisor) &&
           !link_flushed(self.bridge.supervisor) && loop_step(&self.loop) == 0)
        continue;
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int gather(void *self, struct fds *kept, struct error *error) {
    const struct launch *launch = self;
    CHECK(fds_add(kept, runsc_open_sealed(&launch->runsc)), error, "cannot take runsc into the sandbox");
    return 0;
}

static void code_launch(struct codec *codec, void *self) {
    struct launch *launch = self;
    code_string(codec, &launch->runsc.path);
    code_fd(codec, &launch->runsc.fd);
    CODE_BYTES(codec, launch->runsc.platform);
    CODE(codec, launch->runsc.has_directfs);
    code_string(codec, &launch->config);
    CODE(codec, launch->writes_through);
    CODE(codec, launch->is_in_group);
}

int gvisor_main(struct helper_job *job, struct error *error) {
    struct launch launch = {0};
    struct jailed jailed;
    code_launch(&(struct codec){.in = &job->input}, &launch);
    TRY(jail_enter(job, &(struct kernel_starter){gather, &launch}, &jailed, error));
    _exit(serve(&launch, &jailed));
}

static void release(void *self) {
    struct launch *launch = self;
    runsc_close(&launch->runsc);
    free(launch->config);
    free(launch);
}

static int configure(struct launch *launch, const struct backend_inputs *inputs) {
    const struct identity *identity = &inputs->group->identity;
    const uint64_t numbers[TRACER_ARGUMENTS] = {
        [TRACER_UID] = identity->uid,
        [TRACER_GID] = identity->gid,
        [TRACER_MAX_TASKS] = limits_with_defaults(&inputs->policy->limits, inputs->group->scratch.fd).pids,
        [TRACER_PROFILE] = inputs->policy->syscalls,
    };
    AUTO(strings_free) struct strings arguments = {0};
    TRY(strings_add(&arguments, TRACER_DIRECTORY "/specjail-init")
            ?: strings_add(&arguments, TRACER_ARGUMENT));
    FOR_TABLE(number, numbers)
        TRY(strings_addf(&arguments, "%ju", (uintmax_t)*number));
    launch->writes_through = inputs->policy->workspace_mode == WORKSPACE_DIRECT;
    launch->is_in_group = inputs->policy->group;
    return launch_configure(launch, &arguments);
}

static void add_caveats(struct caveat *caveats, bool is_traced) {
    caveats[LAYER_LANDLOCK] = (struct caveat){
        "gVisor's kernel has none; the jail's mounts alone guard the files", .is_missing = true};
    if (!is_traced)
        caveats[LAYER_SECCOMP].note = "partial: forbidden calls fail, but are not reported";
    caveats[LAYER_MEMORY].note = "gVisor itself may take 64M more";
    caveats[LAYER_PIDS].note = "counted on gVisor's kernel";
}

int gvisor_open(struct backend *backend, const struct backend_inputs *inputs, struct error *error) {
    struct launch *launch = calloc(1, sizeof *launch);
    if (!launch)
        return out_of_memory(error);
    *backend = (struct backend){"gvisor",
                                launch,
                                code_launch,
                                .is_bridged = true,
                                .overhead = {OWN_MEMORY, OWN_TASKS, TASKS_EACH, .uses_memfd = true},
                                .close = release};
    if (!init_image_size)
        return refuse(error, "--sandbox gvisor: this build of specjail has no static init");
    int result = runsc_open(&launch->runsc, inputs->places, &inputs->layout->roots, error);
    if (result < 0) {
        error_prefix(error, "--sandbox gvisor");
        return result;
    }
    add_caveats(backend->caveats, inputs->policy->syscalls != SYSCALLS_DEBUG);
    backend->facts = json_pack("{s:s, s:s, s:s, s:b}", "runtime", "runsc", "version", launch->runsc.version,
                               "platform", launch->runsc.platform, "security_boundary", true);
    CHECK(backend->facts ? configure(launch, inputs) : -ENOMEM, error, "cannot configure runsc");
    return 0;
}
