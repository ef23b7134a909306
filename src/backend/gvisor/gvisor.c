#include "backend/gvisor/gvisor.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "backend/bridge.h"
#include "backend/gvisor/runsc.h"
#include "backend/init_image.h"
#include "base/fd.h"
#include "base/process.h"
#include "init/tracer.h"
#include "jail/jail.h"
#include "jail/mount_steps.h"
#include "jail/seccomp.h"

/* What runsc, its gofer and its kernel take of the host before a command has done anything. */
#define OWN_MEMORY (64 * MIB)
#define OWN_TASKS 512
/* A task inside costs a thread of gVisor's, and stubs that hold its address space. */
#define TASKS_EACH 16
#define PLATFORM "systrap"
#define MAX_COMPLAINTS 800
/* runsc's own files lie over a directory that it does not need, and outside the root that the gofer serves.
 */
#define BUNDLE "/dev/pts"
/* What a group of the user's looks like in a user namespace that does not map it. */
#define UNMAPPED_GROUP 65534

struct launch {
    struct runsc runsc;
    char *config;        /* the OCI one */
    bool writes_through; /* direct mode: others see and change the same files */
    bool is_in_group;    /* other runs change its home and /tmp */
    bool is_open;        /* each command must see the host as it is then */
};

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

static int enter_namespaces(void) {
    uid_t uid = geteuid();
    gid_t gid = getegid();
    TRY(sys(prctl(PR_SET_DUMPABLE, 1))); /* else /proc/self is not ours to write */
    TRY(sys(unshare(CLONE_NEWUSER | CLONE_NEWNS)));
    return userns_map(0, 0, uid, gid);
}

static int make_bundle(const struct launch *launch) {
    AUTO_CLOSE int root = sys(open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
    TRY(root);
    TRY(sys(mount("specjail", BUNDLE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700")));
    AUTO_CLOSE int bundle = open_at(AT_FDCWD, BUNDLE, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int place = mount_point(bundle, "/root", true);
    TRY(mount_attach(root, place));
    /* The gofer has no business with the jail's processes. */
    TRY(sys(mount("specjail", BUNDLE "/root/proc", "tmpfs", MS_RDONLY, NULL)));
    TRY(write_new_file(bundle, "config.json", launch->config, strlen(launch->config)));
    TRY(sys(mkdirat(bundle, "init", 0755)));
    TRY(write_new_file(bundle, "init/specjail-init", init_image, init_image_size));
    return sys(fchmodat(bundle, "init/specjail-init", 0755, 0));
}

/* Landlock would forbid the mounts with which runsc confines itself. Returns the listener. */
static int confine(const struct launch *launch, bool is_root) {
    struct filter filter;
    TRY(sys(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)));
    if (launch->writes_through) {
        filter_compile_modes(&filter, is_root ? S_ISUID | S_ISGID : S_ISUID);
        TRY(filter_load(&filter));
    }
    TRY(filter_compile(&filter, FILTER_RUNTIME, true, 0));
    return filter_load_listening(&filter);
}

static int execute(const struct launch *launch, int program) {
    const char *state = "--root=" BUNDLE "/state", *bundle = "--bundle=" BUNDLE;
    const char *access = launch->writes_through || launch->is_in_group || launch->is_open
                             ? "--file-access=shared"
                             : "--file-access=exclusive";
    /* With directfs, the kernel that faces the command would open the host's files itself. */
    const char *argv[16] = {"runsc",           state,  "--ignore-cgroups", "--network=host",
                            "--overlay2=none", access, "--directfs=false", "--platform=" PLATFORM};
    size_t count = 8;
    /* The gofer holds each cached file open, and so keeps an overlay from forgetting it. */
    if (launch->is_open)
        argv[count++] = "--dcache=0";
    /* It names an abstract socket, which the jails of a group would otherwise contend for. */
    uint64_t random;
    char id[32];
    TRY(sys(getrandom(&random, sizeof random, 0)));
    snprintf(id, sizeof id, "specjail-%016jx", (uintmax_t)random);
    memcpy(argv + count, (const char *[]){"run", bundle, id}, 3 * sizeof *argv);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return sys(fexecve(program, (char **)argv, (char *[]){NULL}));
}

/* It is root in a user and a mount namespace below the jail's, as it demands, but the jail's mounts are
 * locked for it. */
static int become_runsc(const struct launch *launch, int program, const int *streams, struct error *error) {
    bool is_root = geteuid() == 0;
    for (int fd = 0; fd < 3; fd++)
        CHECK(sys(dup2(streams[fd], fd)), error, "cannot give runsc its streams");
    CHECK(enter_namespaces(), error, "cannot make a user namespace for runsc");
    CHECK(make_bundle(launch), error, "cannot make runsc's bundle");
    int listener = confine(launch, is_root);
    CHECK(listener, error, "cannot confine runsc");
    CHECK(socket_send(STDERR_FILENO, "", 1, &(struct fds){&listener, 1}), error, "cannot confine runsc");
    return fail(error, execute(launch, program), "cannot run %s", launch->runsc.path);
}

/* `ours` become the other ends of its standard streams. Returns the listener for the gofer's calls. */
static int start_runsc(const struct launch *launch, int program, int ours[3], struct error *error) {
    AUTO(fds_close) struct fds received = {0};
    int theirs[3];
    for (int i = 0; i < 3; i++)
        CHECK(socket_pair(SOCK_STREAM, &ours[i], &theirs[i]), error, "cannot make a link to runsc");
    pid_t pid = sys(fork());
    CHECK(pid, error, "cannot start runsc");
    if (pid == 0) {
        become_runsc(launch, program, theirs, error);
        write_all(STDERR_FILENO, error->text, strlen(error->text));
        _exit(EXIT_FAILURE);
    }
    FOR_TABLE(fd, theirs)
        fd_close(fd);
    /* A read ends with the byte that carries a descriptor. */
    *error = (struct error){"runsc died as it started"};
    int size = socket_receive(ours[STDERR_FILENO], error->text, sizeof error->text - 1, &received);
    if (size > 0)
        error->text[size] = '\0';
    return fds_shift(&received);
}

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

/* Returns a failure that the supervisor should hear of. It finds out for itself if init has left too early.
 */
static int supervise(struct backend_init *self, const struct launch *launch, const struct jailed *jailed,
                     struct error *error) {
    int ends[3];
    CHECK(sys(setsid()), error, "cannot leave the terminal's session");
    TRY(confine_core_dumps(error));
    int listener = start_runsc(launch, jailed->kept.items[0], ends, error);
    TRY(listener);
    /* Without Landlock, which would keep us from looking into the gofer. */
    TRY(bridge_confine(error));
    struct link_options tracer = {ends[STDOUT_FILENO], ends[STDOUT_FILENO], .handle = from_tracer, self};
    CHECK(link_new(&self->loop, &tracer, &self->tracer) ?: bridge_connect(&self->bridge, ends[STDIN_FILENO]),
          error, "cannot talk to runsc");
    self->listener = (struct watch){listener, POLLIN, .ready = notified, .owner = self};
    self->complaints = (struct watch){ends[STDERR_FILENO], POLLIN, .ready = hear_complaint, .owner = self};
    tracker_start(&self->tracker, &self->loop, self->bridge.supervisor);
    loop_add(&self->loop, &self->listener);
    loop_add(&self->loop, &self->complaints);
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

static int gather(void *self, struct fds *kept, struct error *error) {
    const struct launch *launch = self;
    CHECK(fds_add(kept, runsc_open_sealed(&launch->runsc)), error, "cannot take runsc into the sandbox");
    return 0;
}

static void code_launch(struct codec *codec, struct launch *launch) {
    code_string(codec, &launch->runsc.path);
    code_fd(codec, &launch->runsc.fd);
    code_string(codec, &launch->config);
    CODE(codec, launch->writes_through);
    CODE(codec, launch->is_in_group);
    CODE(codec, launch->is_open);
}

int gvisor_main(struct helper_job *job, struct error *error) {
    struct backend_init self = {.tracker.foreign_root = GOFER_ROOT};
    struct launch launch = {0};
    struct jailed jailed;
    code_launch(&(struct codec){.in = &job->input}, &launch);
    TRY(jail_enter(job, &(struct kernel_starter){gather, &launch}, &jailed, error));
    if (bridge_open(&self.bridge, &self.loop, jailed.plan.link,
                    (struct bridge_hooks){NULL, from_init, &self}) < 0)
        _exit(EXIT_FAILURE);
    _exit(bridge_finish(&self.bridge, supervise(&self, &launch, &jailed, error), error));
}

/* runsc would give the command limits of its own choice. */
static json_t *inherited_limits(void) {
    static const struct {
        const char *name;
        int resource;
    } kinds[] = {{"RLIMIT_NOFILE", RLIMIT_NOFILE}, {"RLIMIT_STACK", RLIMIT_STACK}};
    json_t *limits = json_array();
    FOR_TABLE(kind, kinds) {
        struct rlimit limit;
        if (getrlimit(kind->resource, &limit) == 0)
            json_append(limits, json_pack("{s:s, s:I, s:I}", "type", kind->name, "soft",
                                          (json_int_t)MIN(limit.rlim_cur, INT64_MAX), "hard",
                                          (json_int_t)MIN(limit.rlim_max, INT64_MAX)));
    }
    return limits;
}

/* A new string, or NULL without memory. */
static char *make_config(const struct backend_inputs *inputs) {
    const struct identity *identity = &inputs->group->identity;
    const uint64_t numbers[TRACER_ARGUMENTS] = {
        [TRACER_UID] = identity->uid,
        [TRACER_GID] = identity->gid,
        [TRACER_MAX_TASKS] = limits_with_defaults(&inputs->policy->limits, inputs->group->scratch.fd).pids,
        [TRACER_PROFILE] = inputs->policy->syscalls,
        [TRACER_ABORTS_ON_PROBE] = inputs->policy->network.on_refusal == REFUSAL_ABORT,
    };
    AUTO(strings_free) struct strings arguments = {0};
    strings_add(&arguments, TRACER_DIRECTORY "/specjail-init");
    strings_add(&arguments, TRACER_ARGUMENT);
    FOR_TABLE(number, numbers)
        strings_addf(&arguments, "%ju", (uintmax_t)*number);
    struct utsname host;
    uname(&host);
    /* For the tracer, on gVisor's kernel. Init drops them. */
    AUTO_JSON json_t *capabilities = json_pack("[s, s, s]", "CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_SETFCAP");
    /* gVisor checks a file's mode before the host does, and must not refuse what the user's groups allow. */
    json_t *groups = getgroups(0, NULL) > 0 && geteuid() ? json_pack("[i]", UNMAPPED_GROUP) : json_array();
    json_t *process =
        json_pack("{s:o, s:s, s:[s], s:b, s:o, s:{s:i, s:i, s:o}, s:{s:O, s:O, s:O}}", "args",
                  json_texts(&arguments), "cwd", "/", "env", "HOME=/", "noNewPrivileges", true, "rlimits",
                  inherited_limits(), "user", "uid", 0, "gid", 0, "additionalGids", groups, "capabilities",
                  "bounding", capabilities, "permitted", capabilities, "effective", capabilities);
    AUTO_JSON json_t *config = json_pack(
        "{s:s, s:o, s:o, s:{s:s}, s:[{s:s, s:s, s:s, s:[s]}], s:{}}", "ociVersion", "1.0.2", "process",
        process, "hostname", json_text(host.nodename), "root", "path", BUNDLE "/root", "mounts", "type",
        "bind", "source", BUNDLE "/init", "destination", TRACER_DIRECTORY, "options", "ro", "linux");
    return config ? json_dumps(config, JSON_COMPACT) : NULL;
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
    AUTO(runsc_close) struct runsc runsc = {0};
    if (!init_image_size)
        return refuse(error, "--sandbox gvisor: this build of specjail has no static init");
    int result = runsc_open(&runsc, inputs->places, layout_untrusted(inputs->layout), error);
    if (result < 0) {
        error_prefix(error, "--sandbox gvisor");
        return result;
    }
    AUTO_FREE char *config = make_config(inputs);
    struct codec codec = {&backend->request};
    struct launch launch = {runsc, config,
                            .writes_through = inputs->policy->workspace_mode == WORKSPACE_DIRECT,
                            .is_in_group = inputs->policy->group, .is_open = inputs->is_open};
    code_launch(&codec, &launch);
    backend->passed = codec.fds;
    fd_take(&runsc.fd);
    backend->role = "gvisor";
    backend->overhead = (struct overhead){OWN_MEMORY, OWN_TASKS, TASKS_EACH, .uses_memfd = true};
    add_caveats(backend->caveats, inputs->policy->syscalls != SYSCALLS_DEBUG);
    backend->facts = json_pack("{s:s, s:s, s:s, s:b}", "runtime", "runsc", "version", runsc.version,
                               "platform", PLATFORM, "security_boundary", true);
    return config && backend->facts && !backend->request.failed ? 0 : out_of_memory(error);
}
