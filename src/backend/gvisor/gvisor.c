#include "backend/gvisor/gvisor.h"

#include <ctype.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/wait.h>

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
/* Where the sentry, which has its standard streams from descriptor 256 on, will not come upon it. */
#define HIGH_DESCRIPTOR 511
#define MAX_READS 16

struct launch {
    struct runsc runsc;
    char *config;        /* the OCI one */
    bool writes_through; /* direct mode: others see and change the same files */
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
    struct strings fifos;
    pid_t runsc;
    bool was_ready, saw_exit;
};

static int enter_namespaces(void) {
    uid_t uid = geteuid();
    gid_t gid = getegid();
    TRY(sys(prctl(PR_SET_DUMPABLE, 1))); /* else /proc/self is not ours to write */
    TRY(sys(unshare(CLONE_NEWUSER | CLONE_NEWNS)));
    return userns_map(0, 0, uid, gid);
}

/* In a mount namespace that the jail's user namespace owns, so that runsc finds all of this locked. */
static int make_bundle(const struct launch *launch, const char *config, const struct fds *kept) {
    TRY(sys(unshare(CLONE_NEWNS)));
    AUTO_CLOSE int root = sys(open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
    TRY(root);
    TRY(sys(mount("specjail", BUNDLE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700")));
    AUTO_CLOSE int bundle = open_at(AT_FDCWD, BUNDLE, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int place = mount_point(bundle, "/root", true);
    TRY(mount_attach(root, place));
    /* The gofer has no business with the jail's processes. */
    TRY(sys(mount("specjail", BUNDLE "/root/proc", "tmpfs", MS_RDONLY, NULL)));
    TRY(write_new_file(bundle, "config.json", config, strlen(config)));
    if (launch->runsc.helpers) {
        AUTO_CLOSE int helpers = mount_point(bundle, "/" RUNSC_HELPERS, true);
        TRY(mount_attach(kept->items[1], helpers));
    }
    TRY(sys(mkdirat(bundle, "init", 0755)));
    TRY(write_new_file(bundle, "init/specjail-init", init_image, init_image_size));
    return sys(fchmodat(bundle, "init/specjail-init", 0755, 0));
}

/* runsc registers for private memory barriers each time that it executes itself, three times in a row, and
 * each waits for an RCU grace period. Only its KVM platform uses them. The call is skipped, and not refused,
 * which runsc would complain of; a barrier itself would fail with EPERM. */
static int skip_barrier_registration(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCH, 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW), /* it is then up to the other filters */
    };
    return sys(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(code), code}));
}

/* Landlock would forbid the mounts with which runsc confines itself. Returns the listener. */
static int confine(const struct launch *launch, bool is_root) {
    struct filter filter;
    TRY(sys(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)));
    TRY(skip_barrier_registration());
    if (launch->writes_through) {
        filter_compile_modes(&filter, is_root ? S_ISUID | S_ISGID : S_ISUID);
        TRY(filter_load(&filter));
    }
    TRY(filter_compile(&filter, FILTER_RUNTIME, true, 0));
    return filter_load_listening(&filter);
}

static int execute(const struct launch *launch, int program, bool caches_root) {
    const char *state = "--root=" BUNDLE "/state", *bundle = "--bundle=" BUNDLE;
    const char *platform = "--platform=" PLATFORM;
    const char *argv[20] = {
        "runsc",
        state,
        "--ignore-cgroups",
        "--network=host",
        "--overlay2=none",
        platform,
        /* With it, the kernel that faces the command would open the host's files itself. */
        "--directfs=false",
        caches_root ? "--file-access=exclusive" : "--file-access=shared",
        "--file-access-mounts=shared",
        /* Else the sentry's standard error is /dev/null. */
        "--panic-log=/proc/self/fd/2",
        "--traceback=single",
    };
    size_t count = 11;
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
    /* A process with threads waits for an RCU grace period each time its table of descriptors grows. This
     * one, which the gofer and the sentry inherit, has theirs start large. */
    BEST_EFFORT(fcntl(eventfd(0, EFD_CLOEXEC), F_DUPFD, HIGH_DESCRIPTOR));
    /* Even if there are none: it would look for them in the sandbox's files, which may be an image's. */
    char *environment[] = {"GVISOR_SIDECAR_BINARIES_DIR=" BUNDLE "/" RUNSC_HELPERS, NULL};
    return sys(fexecve(program, (char **)argv, environment));
}

/* It is root in a user and a mount namespace below the jail's, as it demands, but the jail's mounts are
 * locked for it. */
static int become_runsc(const struct launch *launch, const struct jailed *jailed, const int *streams,
                        struct error *error) {
    bool is_root = geteuid() == 0;
    for (int fd = 0; fd < 3; fd++)
        CHECK(sys(dup2(streams[fd], fd)), error, "cannot give runsc its streams");
    AUTO_FREE char *split =
        launch->is_open ? NULL : config_add_writable(launch->config, &jailed->plan.confinement);
    CHECK(make_bundle(launch, split ?: launch->config, &jailed->kept), error, "cannot make runsc's bundle");
    CHECK(enter_namespaces(), error, "cannot make a user namespace for runsc");
    int listener = confine(launch, is_root);
    CHECK(listener, error, "cannot confine runsc");
    CHECK(socket_send(STDIN_FILENO, "", 1, &(struct fds){&listener, 1}), error, "cannot confine runsc");
    return fail(error, execute(launch, jailed->kept.items[0], split), "cannot run %s", launch->runsc.path);
}

/* `ours` become the other ends of its standard streams. Returns the listener for the gofer's calls. */
static int start_runsc(struct backend_init *self, const struct launch *launch, const struct jailed *jailed,
                       int ours[3], struct error *error) {
    AUTO(fds_close) struct fds received = {0};
    int theirs[3], pipe_ends[2];
    for (int i = 0; i < 2; i++)
        CHECK(socket_pair(SOCK_STREAM, &ours[i], &theirs[i]), error, "cannot make a link to runsc");
    /* runsc opens this one again by name, which a socket does not allow. */
    CHECK(sys(pipe2(pipe_ends, O_CLOEXEC)), error, "cannot make a link to runsc");
    ours[STDERR_FILENO] = pipe_ends[0];
    theirs[STDERR_FILENO] = pipe_ends[1];
    CHECK(self->runsc = sys(fork()), error, "cannot start runsc");
    if (self->runsc == 0) {
        become_runsc(launch, jailed, theirs, error);
        write_all(STDERR_FILENO, error->text, strlen(error->text));
        _exit(EXIT_FAILURE);
    }
    FOR_TABLE(fd, theirs)
        fd_close(fd);
    *error = (struct error){"runsc died as it started"};
    if (socket_receive(ours[STDIN_FILENO], &(char){0}, 1, &received) <= 0) {
        ssize_t size = read(ours[STDERR_FILENO], error->text, sizeof error->text - 1);
        if (size > 0)
            error->text[size] = '\0';
    }
    return fds_shift(&received);
}

static void notified(void *owner) {
    struct backend_init *self = owner;
    if (self->listener.revents & POLLIN)
        gofer_serve(self->listener.fd, &self->tracker);
    else
        self->listener.events = 0;
}

/* Keeps the start, where a panic names its cause, on one line. Whoever shows it escapes the rest. */
static void hear_complaint(void *owner) {
    struct backend_init *self = owner;
    struct buffer *kept = &self->complained;
    char text[4096];
    int size = sys(read(self->complaints.fd, text, sizeof text));
    for (int i = 0; i < size && kept->size < MAX_COMPLAINTS; i++)
        if (text[i] && !isspace((uint8_t)text[i]))
            buffer_add(kept, &text[i], 1);
        else if (kept->size && kept->data[kept->size - 1] != ' ')
            buffer_add(kept, " ", 1);
    if (size <= 0 && size != -EAGAIN)
        self->complaints.events = 0;
}

static int from_tracer(void *owner, struct frame *frame) {
    struct backend_init *self = owner;
    if (frame->type == FRAME_FIFO)
        return fifos_make(&self->fifos, &frame->payload);
    if (frame->type != FRAME_REFUSED && frame->type != FRAME_EXCEEDED)
        return -EBADMSG;
    return link_send_bytes(self->bridge.supervisor, frame->type, 0, frame->payload.data, frame->payload.left);
}

static int from_supervisor(void *owner, struct frame *frame) {
    struct backend_init *self = owner;
    if (frame->type == FRAME_THAW)
        fifos_remove(&self->fifos);
    return 0;
}

static int from_init(void *owner, struct frame *frame) {
    struct backend_init *self = owner;
    self->was_ready |= frame->type == FRAME_READY;
    self->saw_exit |= frame->type == FRAME_EXIT;
    /* Neither may overtake a violation or a FIFO. So many reads empty the tracer's socket. */
    for (int i = 0; (frame->type == FRAME_EXIT || frame->type == FRAME_FROZEN) && i < MAX_READS; i++)
        link_receive_now(self->tracer);
    /* Only pid 1 sees the host's files as they are. */
    return frame->type == FRAME_FILE_EVENT ? -EBADMSG : link_status(self->tracer) == -EBADMSG ? -EBADMSG : 0;
}

/* Once init's link has ended. runsc exits as a shell would for the sentry, or for the first process on it. */
static int explain_end(struct backend_init *self, struct error *error) {
    int status = process_wait_until(self->runsc, clock_now() + SECOND);
    int code = status > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    hear_complaint(self);
    int size = (int)self->complained.size;
    const char *words = buffer_text(&self->complained);
    size -= size && words[size - 1] == ' ';
    if (!self->was_ready)
        return refuse(error, "runsc did not start: %.*s; " RUNSC_FIX, size, words);
    if (size)
        return refuse(error, "gVisor has crashed: %.*s", size, words);
    /* SIGKILL may be for the limit on memory, which the supervisor looks into. */
    if (code > 128 && code != 128 + SIGKILL)
        return refuse(error, "gVisor has crashed: %s", strsignal(code - 128));
    /* To the supervisor, an end that comes after the exit is an ordinary one. */
    return self->saw_exit && link_is_receiving(self->bridge.init)
               ? refuse(error, "gVisor has ended before all of the output was passed on")
               : 0;
}

/* Returns a failure that the supervisor should hear of. It finds out for itself if init has left too early.
 */
static int supervise(struct backend_init *self, const struct launch *launch, const struct jailed *jailed,
                     struct error *error) {
    int ends[3];
    CHECK(sys(setsid()), error, "cannot leave the terminal's session");
    TRY(confine_core_dumps(error));
    int listener = start_runsc(self, launch, jailed, ends, error);
    TRY(listener);
    /* Without Landlock, which would keep us from looking into the gofer. */
    TRY(bridge_confine(error));
    struct link_options tracer = {ends[STDOUT_FILENO], ends[STDOUT_FILENO], .handle = from_tracer, self};
    CHECK(link_new(&self->loop, &tracer, &self->tracer) ?: bridge_connect(&self->bridge, ends[STDIN_FILENO]) ?: fd_set_nonblocking(ends[STDERR_FILENO]),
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
    int status = link_status(self->bridge.init);
    if (status == -EPIPE)
        return explain_end(self, error);
    return status ? fail(error, status, "lost touch with gVisor") : 0;
}

static int gather(void *self, struct fds *kept, struct error *error) {
    const struct launch *launch = self;
    CHECK(fds_add(kept, runsc_open_sealed(&launch->runsc)), error, "cannot take runsc into the sandbox");
    /* A link in there would lead into the sandbox's files. */
    if (launch->runsc.helpers) {
        AUTO_CLOSE int helpers = open_canonical(launch->runsc.helpers, O_PATH | O_DIRECTORY);
        CHECK(helpers < 0
                  ? helpers
                  : fds_add(kept, mount_clone(helpers, "", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSYMFOLLOW)),
              error, "cannot take %s into the sandbox", launch->runsc.helpers);
    }
    return 0;
}

static void code_launch(struct codec *codec, struct launch *launch) {
    code_string(codec, &launch->runsc.path);
    code_fd(codec, &launch->runsc.fd);
    code_string(codec, &launch->config);
    CODE(codec, launch->writes_through);
    code_string(codec, &launch->runsc.helpers);
    CODE(codec, launch->is_open);
}

int gvisor_main(struct helper_job *job, struct error *error) {
    struct backend_init self = {.tracker.foreign_root = GOFER_ROOT};
    struct launch launch = {0};
    struct jailed jailed;
    code_launch(&(struct codec){.in = &job->input}, &launch);
    TRY(jail_enter(job, &(struct kernel_starter){gather, &launch}, &jailed, error));
    if (bridge_open(&self.bridge, &self.loop, jailed.plan.link,
                    (struct bridge_hooks){from_supervisor, from_init, &self}) < 0)
        _exit(EXIT_FAILURE);
    _exit(bridge_finish(&self.bridge, supervise(&self, &launch, &jailed, error), error));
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
    AUTO_FREE char *config = config_make(inputs);
    struct codec codec = {&backend->request};
    struct launch launch = {runsc, config,
                            .writes_through = inputs->policy->workspace_mode == WORKSPACE_DIRECT,
                            .is_open = inputs->is_open};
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
