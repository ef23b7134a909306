#include "backend/gvisor/runsc.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "base/program.h"
#include "base/spawn.h"
#include "base/text.h"
#include "jail/mount_steps.h"

#define VERSION_TIMEOUT (30 * SECOND)
#define MAX_SAID (64 * KIB)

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

static int find_helpers(struct runsc *runsc, const struct strings *untrusted, struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_FREE char *path =
        xasprintf("%.*s/" RUNSC_HELPERS, (int)(strrchr(runsc->path, '/') - runsc->path), runsc->path);
    if (path_resolve(path, &place) < 0 || !S_ISDIR(place.mode))
        return 0;
    bool is_exposed = path_below_any(place.path, untrusted) || resolved_has_link_in(&place, untrusted);
    FOR_EACH(writable, untrusted)
        is_exposed |= path_below(*writable, place.path) != NULL;
    if (is_exposed)
        return refuse(error, "%s, whose programs runsc runs, lies where a command may write", path);
    runsc->helpers = TAKE(place.path);
    return 0;
}

/* Starting runsc only to ask takes a tenth of a sandbox's start, so the answer is remembered. */
static int ask_version(struct runsc *runsc, struct error *error) {
    AUTO(buffer_free) struct buffer said = {0};
    AUTO_CLOSE int output = sys(memfd_create("runsc", MFD_CLOEXEC));
    struct short_text program = fd_path(runsc->fd);
    CHECK(output, error, "cannot run %s", runsc->path);
    int status = process_run(
        &(struct spawn){program.text, (char *[]){"runsc", "--version", NULL}, .out = output, .err = output},
        VERSION_TIMEOUT);
    lseek(output, 0, SEEK_SET);
    read_all(output, &said, MAX_SAID);
    const char *text = status < 0 ? strerror(-status) : buffer_text(&said);
    if (status || sscanf(text, "runsc version %63[!-~]", runsc->version) != 1)
        return refuse(error, "%s does not tell a version of runsc (%.*s); " RUNSC_FIX, runsc->path,
                      (int)MIN(strcspn(text, "\n"), 200), text);
    return 0;
}

static int find_version(struct runsc *runsc, const struct places *places, const struct strings *untrusted,
                        struct error *error) {
    AUTO(buffer_free) struct buffer record = {0};
    struct stat status;
    char text[256];
    CHECK(sys(fstat(runsc->fd, &status)), error, "cannot look at %s", runsc->path);
    AUTO_FREE char *key =
        xasprintf("%s %ju %jd %jd.%ld", runsc->path, (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                  (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    struct short_text name = short_format("%016" PRIx64, hash_text(key));
    /* Without a cache it still works, but asks each time. */
    AUTO_CLOSE int cache = places ? place_open_cache(places, "runsc-v1", untrusted, error) : -1;
    if (cache >= 0 && read_small(cache, name.text, text, sizeof text) > 0 &&
        sscanf(text, "runsc version %63[!-~]", runsc->version) == 1)
        return 0;
    TRY(ask_version(runsc, error));
    buffer_addf(&record, "runsc version %s\n", runsc->version);
    if (cache >= 0)
        replace_file(cache, name.text, &record);
    return 0;
}

/* Upstream has `release-20240729.0`, and Debian `0.0~20240729.0`. A build from source may tell no date. */
static bool is_too_old(const char *version) {
    const char *date = strstr(version, "20");
    return date && strspn(date, "0123456789") == strlen(RUNSC_OLDEST) && strcmp(date, RUNSC_OLDEST) < 0;
}

int runsc_open(struct runsc *runsc, const struct places *places, const struct strings *untrusted,
               struct error *error) {
    *runsc = (struct runsc){.fd = -1};
    TRY(find_program(runsc, untrusted, error));
    TRY(find_helpers(runsc, untrusted, error));
    TRY(find_version(runsc, places, untrusted, error));
    if (is_too_old(runsc->version))
        return refuse(error,
                      "%s is too old: version %s can crash or hang on sockets and terminals; " RUNSC_FIX,
                      runsc->path, runsc->version);
    return 0;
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
    free(TAKE(runsc->helpers));
}
