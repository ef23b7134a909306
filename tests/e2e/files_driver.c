/* specjail with the micro-VM's file server but no VM, for test_files*.py. The host's kernel plays the guest:
 * init runs on a FUSE mount of the jail. With FILES_DRIVER=socket nothing is mounted, and the command gets
 * the server's socket, to play a hostile guest. */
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
#include "guest/local_replies.h"
#include "init/init.h"
#include "jail/jail.h"
#include "proto/guest.h"

#define SERVER_FD 100

static struct {
    bool gives_socket, is_in_group;
    int device, init_end, server;
    struct loop loop;
    struct bridge bridge;
    struct link *files;
    struct watch requests;
    struct local_replies local;
} driver;
static _Alignas(struct fuse_in_header) char message[FILES_MAX_MESSAGE];

static int gather(void *self, struct fds *kept, struct error *error) {
    if (!driver.gives_socket)
        CHECK(fds_add(kept, driver.device = open_at(AT_FDCWD, "/dev/fuse", O_RDWR | O_NONBLOCK)), error,
              "cannot open /dev/fuse");
    return 0;
}

static void pass_request(void *owner) {
    int size = sys(read(driver.device, message, sizeof message));
    if (size > 0 && !reply_locally(&driver.local, driver.device, (struct fuse_in_header *)message))
        link_send_bytes(driver.files, (enum frame_type)GUEST_FILES, 0, message, size);
    else if (size == -ENODEV)
        driver.requests.events = 0;
}

static int from_server(void *owner, struct frame *frame) {
    if (frame->type == FRAME_FILE_EVENT)
        return link_forward(driver.bridge.supervisor, frame);
    BEST_EFFORT(write(driver.device, frame->payload.data, frame->payload.left));
    return 0;
}

static int mount_files(void) {
    char options[256];
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=%u,group_id=%u%s", driver.device,
             getuid(), getgid(), strstr(FILES_MOUNT_OPTIONS, ",allow_other"));
    TRY(sys(unshare(CLONE_NEWNS)));
    TRY(sys(mount("files", "/tmp", "fuse", MS_NOSUID | MS_NODEV, options)));
    driver.requests = (struct watch){driver.device, POLLIN, .ready = pass_request};
    loop_add(&driver.loop, &driver.requests);
    return link_new(&driver.loop, &(struct link_options){driver.server, driver.server, .handle = from_server},
                    &driver.files);
}

static int enter_guest(void) {
    if (driver.gives_socket)
        return sys(dup2(driver.server, SERVER_FD));
    TRY(sys(mount("proc", "/tmp/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL)));
    TRY(sys(mount("/dev", "/tmp/dev", NULL, MS_BIND | MS_REC, NULL)));
    return sys(chroot("/tmp"));
}

static int start_guest(void) {
    TRY(driver.gives_socket ? 0 : mount_files());
    pid_t pid = sys(syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, NULL, NULL, NULL, 0));
    if (pid == 0)
        _exit(enter_guest() < 0 || fd_close_others((int[]){driver.init_end, SERVER_FD}, 2) < 0 ? EXIT_FAILURE
              : driver.gives_socket ? init_serve(driver.init_end, driver.init_end, false)
                                    : init_serve_guest(driver.init_end, false));
    fd_close(&driver.init_end);
    return MIN(pid, 0);
}

static int set_up(struct confinement confinement, struct error *error) {
    fd_set_limit(FD_LIMIT_MOST);
    TRY(driver.server = files_start(&confinement, driver.is_in_group, error));
    CHECK(start_guest(), error, "cannot mount the files");
    confinement.watches_files = false;
    CHECK(bridge_send_setup(&driver.bridge, &confinement), error, "cannot reach init");
    return 0;
}

static int serve(const struct jail_plan *plan) {
    struct error error;
    int pair[2];
    signal(SIGPIPE, SIG_IGN);
    int result = sys(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
                     ?: bridge_open(&driver.bridge, &driver.loop, plan->link, (struct bridge_hooks){0})
                     ?: bridge_connect(&driver.bridge, pair[0]);
    driver.init_end = pair[1];
    if (!result && set_up(plan->confinement, &error) < 0)
        return bridge_finish(&driver.bridge, -EIO, &error);
    while (!result)
        result = loop_step(&driver.loop) ?: link_status(driver.bridge.supervisor);
    return EXIT_SUCCESS;
}

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker's name
__typeof__(backend_open) __wrap_backend_open;
int __wrap_backend_open(struct backend *backend, enum sandbox_kind kind, const struct backend_inputs *inputs,
                        struct error *error) {
    *backend = (struct backend){.role = "microvm", .is_bridged = true};
    buffer_put_u8(&backend->request, streq(getenv("FILES_DRIVER") ?: "", "socket"));
    buffer_put_u8(&backend->request, inputs->policy->group != NULL);
    return 0;
}

helper_function __wrap_microvm_main;
int __wrap_microvm_main(struct helper_job *job, struct error *error) {
    struct jailed jailed;
    driver.gives_socket = read_u8(&job->input);
    driver.is_in_group = read_u8(&job->input);
    TRY(files_load(error));
    TRY(jail_enter(job, &(struct kernel_starter){gather}, &jailed, error));
    _exit(serve(&jailed.plan));
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)
