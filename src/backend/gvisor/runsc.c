#include "backend/gvisor/runsc.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/program.h"
#include "base/spawn.h"
#include "base/text.h"
#include "jail/mount_steps.h"

#define TRIAL_TIMEOUT (30 * SECOND)
#define MAX_SAID (64 * KIB)

/* Fastest first. */
static const char *const platforms[] = {"systrap", "ptrace"};

static int find_program(struct runsc *runsc, const struct strings *untrusted, struct error *error) {
    const char *named = getenv("SPECJAIL_RUNSC");
    if (named && *named) {
        int result = program_resolve(named, untrusted, &runsc->path);
        if (result == -EPERM)
            return refuse(error, "SPECJAIL_RUNSC: %s lies where a command may write", named);
        if (result < 0)
            return refuse(error, "SPECJAIL_RUNSC: %s is not the absolute path of a program; " RUNSC_FIX,
                          named);
    } else if (!(runsc->path = program_find("runsc", untrusted))) {
        return refuse(error, "there is no runsc on PATH; " RUNSC_FIX);
    }
    CHECK(runsc->fd = open_canonical(runsc->path, O_PATH), error, "cannot open %s", runsc->path);
    return 0;
}

int runsc_enter_namespaces(void) {
    uid_t uid = geteuid();
    gid_t gid = getegid();
    TRY(sys(prctl(PR_SET_DUMPABLE, 1))); /* else /proc/self is not ours to write */
    TRY(sys(unshare(CLONE_NEWUSER | CLONE_NEWNS)));
    return userns_map(0, 0, uid, gid);
}

static int isolate_trial(const void *unused) {
    TRY(runsc_enter_namespaces());
    return sys(mount("specjail", "/tmp", "tmpfs", 0, NULL));
}

/* Runs runsc to its end, with a /tmp of its own. Returns its wait status. */
static int ask(const struct runsc *runsc, const char *const *argv, struct buffer *said) {
    AUTO_CLOSE int output = sys(memfd_create("runsc", MFD_CLOEXEC));
    struct short_text program = fd_path(runsc->fd);
    TRY(output);
    int status = process_run(&(struct spawn){program.text, (char **)argv, .out = output, .err = output,
                                             .before_exec = isolate_trial},
                             TRIAL_TIMEOUT);
    buffer_truncate(said, 0);
    lseek(output, 0, SEEK_SET);
    read_all(output, said, MAX_SAID);
    return status;
}

static int broken(const struct runsc *runsc, const char *what, int status, const struct buffer *said,
                  struct error *error) {
    const char *text = status < 0 ? strerror(-status) : buffer_text(said);
    return refuse(error, "%s %s (%.*s); " RUNSC_FIX, runsc->path, what, (int)MIN(strcspn(text, "\n"), 400),
                  text);
}

static int try_out(struct runsc *runsc, struct error *error) {
    AUTO(buffer_free) struct buffer said = {0};
    int status = ask(runsc, (const char *[]){"runsc", "--version", NULL}, &said);
    if (status || sscanf(buffer_text(&said), "runsc version %63[!-~]", runsc->version) != 1)
        return broken(runsc, "does not tell a version of runsc", status, &said, error);
    /* A list that is missing must not pass for one without directfs, which would then stay on. */
    status = ask(runsc, (const char *[]){"runsc", "flags", NULL}, &said);
    if (status || !strstr(buffer_text(&said), "-platform"))
        return broken(runsc, "does not list its flags", status, &said, error);
    runsc->has_directfs = strstr(buffer_text(&said), "-directfs");
    FOR_TABLE(platform, platforms) {
        const char *argv[] = {
            "runsc",     "--rootless", "--network=none", "--root=/tmp/state", "--platform", *platform, "do",
            "/bin/true", NULL};
        if ((status = ask(runsc, argv, &said)) == 0) {
            snprintf(runsc->platform, sizeof runsc->platform, "%s", *platform);
            return 0;
        }
    }
    return broken(runsc, "works on none of its platforms", status, &said, error);
}

/* Another program or another kernel may need another platform. */
static int name_record(const struct runsc *runsc, char *name, size_t size) {
    struct stat status;
    struct utsname host;
    TRY(sys(fstat(runsc->fd, &status)) ?: sys(uname(&host)));
    AUTO_FREE char *key =
        xasprintf("%s %ju %jd %jd.%ld %s", runsc->path, (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                  (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec, host.release);
    snprintf(name, size, "%016" PRIx64, hash_text(key));
    return 0;
}

static bool recall(struct runsc *runsc, int cache, const char *name) {
    char text[256], directfs;
    if (read_small(cache, name, text, sizeof text) <= 0 ||
        sscanf(text, "%63[!-~] %15s %c", runsc->version, runsc->platform, &directfs) != 3)
        return false;
    runsc->has_directfs = directfs == '1';
    FOR_TABLE(platform, platforms)
        if (streq(*platform, runsc->platform))
            return true;
    return false;
}

static void remember(const struct runsc *runsc, int cache, const char *name) {
    AUTO(buffer_free) struct buffer record = {0};
    buffer_addf(&record, "%s %s %d\n", runsc->version, runsc->platform, runsc->has_directfs);
    replace_file(cache, name, &record);
}

int runsc_open(struct runsc *runsc, const struct places *places, const struct strings *untrusted,
               struct error *error) {
    char name[32];
    *runsc = (struct runsc){.fd = -1};
    TRY(find_program(runsc, untrusted, error));
    if (!places)
        return try_out(runsc, error);
    CHECK(name_record(runsc, name, sizeof name), error, "cannot look at %s", runsc->path);
    /* Without a cache it still works, but tries runsc out each time. */
    AUTO_CLOSE int cache = place_open_cache(places, "runsc-v1", untrusted, error);
    if (cache >= 0 && recall(runsc, cache, name))
        return 0;
    int result = try_out(runsc, error);
    if (result == 0 && cache >= 0)
        remember(runsc, cache, name);
    return result;
}

int runsc_open_sealed(const struct runsc *runsc) {
    struct stat chosen, found;
    AUTO_CLOSE int file = mount_clone(AT_FDCWD, runsc->path, MOUNT_ATTR_RDONLY);
    TRY(file);
    TRY(sys(fstat(runsc->fd, &chosen)));
    TRY(sys(fstat(file, &found)));
    return same_inode(&chosen, &found) ? fd_take(&file) : -ESTALE;
}

void runsc_close(struct runsc *runsc) {
    if (runsc->path)
        fd_close(&runsc->fd);
    free(TAKE(runsc->path));
}
