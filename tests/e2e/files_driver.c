/* specjail with the micro-VM's file server but no VM, for test_files*.py. The host's kernel plays the guest:
 * init runs on a FUSE mount of the jail. With FILES_DRIVER=pipes nothing is mounted, and the command gets the
 * server's pipes, to play a hostile guest. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "backend/backend.h"
#include "backend/bridge.h"
#include "backend/microvm/files.h"
#include "base/fd.h"
#include "base/process.h"
#include "init/init.h"
#include "jail/jail.h"

#define REQUESTS_FD 100
#define REPLIES_FD 101

static struct {
    bool gives_pipes;
    int device, init_end;
    struct loop loop;
    struct bridge bridge;
    struct file_server server;
    struct watch file_events;
} driver;
static char message[FILES_MAX_MESSAGE];

static int gather(void *self, struct fds *kept, struct error *error) {
    if (!driver.gives_pipes)
        CHECK(fds_add(kept, driver.device = open_at(AT_FDCWD, "/dev/fuse", O_RDWR)), error,
              "cannot open /dev/fuse");
    return 0;
}

static void relay_requests(void) {
    for (ssize_t size; (size = read(driver.device, message, sizeof message)) > 0 || errno == ENOENT;)
        if (size > 0 && write_all(driver.server.requests, message, size) < 0)
            return;
}

static void relay_replies(void) {
    for (uint32_t size; read_full(driver.server.replies, message, sizeof size) == sizeof size;) {
        memcpy(&size, message, sizeof size);
        read_full(driver.server.replies, message + sizeof size, size - sizeof size);
        BEST_EFFORT(write(driver.device, message, size));
    }
}

static void start_relay(void (*relay)(void)) {
    if (helper_fork((int[]){driver.device, driver.server.requests, driver.server.replies}, 3) == 0) {
        relay();
        _exit(EXIT_SUCCESS);
    }
}

static int mount_files(void) {
    char options[256];
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=%u,group_id=%u%s", driver.device,
             getuid(), getgid(), strstr(FILES_MOUNT_OPTIONS, ",allow_other"));
    TRY(sys(unshare(CLONE_NEWNS)));
    TRY(sys(mount("files", "/tmp", "fuse", MS_NOSUID | MS_NODEV, options)));
    start_relay(relay_requests);
    start_relay(relay_replies);
    return 0;
}

static int enter_guest(void) {
    if (driver.gives_pipes)
        return sys(dup2(driver.server.requests, REQUESTS_FD) | dup2(driver.server.replies, REPLIES_FD));
    TRY(sys(mount("proc", "/tmp/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL)));
    TRY(sys(mount("/dev", "/tmp/dev", NULL, MS_BIND | MS_REC, NULL)));
    return sys(chroot("/tmp"));
}

static int start_guest(void) {
    TRY(driver.gives_pipes ? 0 : mount_files());
    pid_t pid = sys(syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, NULL, NULL, NULL, 0));
    if (pid == 0)
        _exit(enter_guest() < 0 || fd_close_others((int[]){driver.init_end, REQUESTS_FD, REPLIES_FD}, 3) < 0
                  ? EXIT_FAILURE
              : driver.gives_pipes ? init_serve(driver.init_end, driver.init_end, false)
                                   : init_serve_guest(driver.init_end, false));
    fd_close(&driver.init_end);
    return MIN(pid, 0);
}

static void pass_file_events(void *owner) {
    for (ssize_t size;
         (size = recv(driver.server.file_events, message, sizeof message, MSG_DONTWAIT)) >= 0;) {
        if (size == 0) {
            driver.file_events.events = 0;
            return;
        }
        link_send(driver.bridge.supervisor, FRAME_FILE_EVENT, 0, &(struct buffer){message, size}, NULL);
    }
}

static int set_up(struct confinement confinement, struct error *error) {
    TRY(files_start(&confinement, &driver.server, error));
    driver.file_events = (struct watch){driver.server.file_events, POLLIN, .ready = pass_file_events};
    CHECK(loop_add(&driver.loop, &driver.file_events) ?: start_guest(), error, "cannot mount the files");
    confinement.watches_files = false;
    CHECK(bridge_send_setup(&driver.bridge, &confinement), error, "cannot reach init");
    return 0;
}

static int from_init(void *owner, struct frame *frame) {
    if (frame->type == FRAME_EXIT)
        pass_file_events(owner);
    return 0;
}

static int serve(const struct jail_plan *plan) {
    struct error error;
    int pair[2];
    signal(SIGPIPE, SIG_IGN);
    int result = sys(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
                     ?: bridge_open(&driver.bridge, &driver.loop, plan->link, (struct bridge_hooks){NULL, from_init})
                     ?: bridge_connect(&driver.bridge, &driver.loop, pair[0], pair[0]);
    driver.init_end = pair[1];
    if (!result && set_up(plan->confinement, &error) < 0)
        bridge_fail(&driver.bridge, &error);
    while (!result)
        result = loop_step(&driver.loop) ?: link_status(driver.bridge.supervisor);
    return EXIT_SUCCESS;
}

static void code(struct codec *codec, void *self) {
    CODE(codec, driver.gives_pipes);
}

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker's name
__typeof__(backend_open) __wrap_backend_open;
int __wrap_backend_open(struct backend *backend, enum sandbox_kind kind, const struct backend_inputs *inputs,
                        struct error *error) {
    driver.gives_pipes = streq(getenv("FILES_DRIVER") ?: "", "pipes");
    *backend = (struct backend){.role = "microvm", .code = code, .is_bridged = true};
    return 0;
}

helper_function __wrap_microvm_main;
int __wrap_microvm_main(struct helper_job *job, struct error *error) {
    struct jailed jailed;
    code(&(struct codec){.in = &job->input}, NULL);
    TRY(files_load(error));
    TRY(jail_enter(job, &(struct kernel_starter){gather}, &jailed, error));
    _exit(serve(&jailed.plan));
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)
