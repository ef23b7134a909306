/* A micro-VM's guest, from the kernel's hand-over to the host's first byte (see proto/guest.h). */
#include <poll.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <termios.h>

#include <linux/vm_sockets.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "base/process.h"
#include "guest/guest.h"
#include "proto/guest.h"

#define RETRY_US 2000
#define STREAM_PATIENCE (30 * SECOND)

static int list_sorted(const char *path, struct strings *names) {
    AUTO_CLOSE int directory = open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    TRY(directory);
    TRY(directory_list(directory, names));
    strings_sort(names);
    return fd_take(&directory);
}

static int load_modules(struct error *error) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int directory = list_sorted(GUEST_MODULES, &names);
    if (directory == -ENOENT)
        return 0;
    CHECK(directory, error, "cannot list the modules");
    FOR_EACH(name, &names) {
        AUTO_CLOSE int module = open_at(directory, *name, O_RDONLY);
        int result = module < 0 ? module : sys(syscall(SYS_finit_module, module, "", 0));
        CHECK(result == -EEXIST ? 0 : result, error, "cannot load the module %s", *name);
        unlinkat(directory, *name, 0); /* the initramfs is memory */
    }
    return 0;
}

static int open_serial(void) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int devices = list_sorted("/dev", &names);
    TRY(devices);
    FOR_EACH(name, &names)
        if (after_prefix(*name, "vport"))
            return open_at(devices, *name, O_RDWR);
    return -ENODEV;
}

static int open_vsock(void) {
    struct sockaddr_vm host = {
        .svm_family = AF_VSOCK, .svm_port = GUEST_VSOCK_PORT, .svm_cid = VMADDR_CID_HOST};
    AUTO_CLOSE int fd = sys(socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0));
    TRY(fd);
    TRY(sys(connect(fd, (struct sockaddr *)&host, sizeof host)));
    return fd_take(&fd);
}

/* A port appears some time after its driver, and the host may not be listening yet. */
static int open_stream(bool is_serial) {
    int64_t deadline = clock_now() + STREAM_PATIENCE;
    int fd;
    while ((fd = is_serial ? open_serial() : open_vsock()) < 0 && clock_now() < deadline)
        usleep(RETRY_US);
    return fd;
}

/* False if the stream is disconnected. */
static bool await_host(int stream, bool is_serial) {
    struct pollfd polled = {stream, POLLIN};
    if (poll(&polled, 1, -1) <= 0)
        return false;
    return is_serial ? polled.revents == POLLIN : recv(stream, &(char){0}, 1, MSG_PEEK) == 1;
}

int guest_boot(struct error *error) {
    mkdir("/dev", 0755);
    CHECK(sys(mount("dev", "/dev", "devtmpfs", MS_NOSUID, NULL)), error, "cannot mount /dev");
    CHECK(detach_streams() ?: fd_close_others(NULL, 0), error, "cannot open /dev/null");
    mkdir("/proc", 0755);
    CHECK(sys(mount("proc", "/proc", "proc", 0, NULL)), error, "cannot mount /proc");
    return load_modules(error);
}

int guest_meet_host(const char *transport, struct error *error) {
    bool is_serial = streq(transport, GUEST_SERIAL);
    if (!is_serial && !streq(transport, GUEST_VSOCK))
        return refuse(error, "there is no transport called %s", transport);

    AUTO_CLOSE int stream = open_stream(is_serial);
    CHECK(stream < 0 ? stream : write_all(stream, GUEST_GREETING, strlen(GUEST_GREETING)), error,
          "cannot reach the host by %s", transport);
    while (!await_host(stream, is_serial)) {
        if (is_serial) {
            usleep(RETRY_US);
            continue;
        }
        fd_close(&stream);
        CHECK(stream = open_stream(false), error, "cannot reach the host again");
    }
    return fd_take(&stream);
}

void guest_complain(const struct error *error) {
    AUTO_CLOSE int console = open_at(AT_FDCWD, "/dev/console", O_WRONLY | O_NOCTTY);
    if (console >= 0) {
        dprintf(console, GUEST_COMPLAINT "%s\n", error->text);
        tcdrain(console);
    }
}
