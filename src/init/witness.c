#include "init/witness.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/overlay.h"
#include "base/path.h"
#include "base/text.h"

/* Longer than any step of the clock that stamps files. */
#define TICK (20 * MILLISECOND)

static void release_pins(void *owner) {
    struct witness *witness = owner;
    for (size_t i = 0; i < MIN(witness->pinned, WITNESS_PINS); i++)
        fd_close(&witness->pins[i].fd);
    witness->pinned = 0;
    witness->release.deadline = 0;
}

int witness_start(struct witness *witness, struct loop *loop, struct link *link) {
    witness->link = link;
    witness->since = clock_read(CLOCK_REALTIME);
    witness->release = (struct watch){.ready = release_pins, .owner = witness};
    return loop_add(loop, &witness->release);
}

int witness_start_apart(struct witness *witness, struct loop *loop, int socket) {
    witness->socket = socket;
    return witness_start(witness, loop, NULL);
}

static void pin(struct witness *witness, int file, int64_t born) {
    struct pin *slot = &witness->pins[witness->pinned % WITNESS_PINS];
    if (witness->pinned++ >= WITNESS_PINS) {
        for (int64_t waited = 0; waited < TICK && clock_read(CLOCK_REALTIME_COARSE) <= slot->born;
             waited += MILLISECOND)
            nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
        fd_close(&slot->fd);
    }
    *slot = (struct pin){fd_dup(file), born};
    witness->release.deadline = clock_now() + TICK;
}

static int look_at(int file, struct statx *status) {
    return sys(statx(file, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, status));
}

static bool is_on_overlay(int file) {
    struct statfs system;
    return fstatfs(file, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC;
}

/* A new string: the path of `file` as the supervisor knows it, with `name` after it unless that is NULL. */
static char *path_of(const struct witness *witness, int file, const char *name) {
    AUTO_FREE char *path = NULL;
    if (read_link(AT_FDCWD, fd_path(file).text, &path) < 0)
        return NULL;
    const char *ours = (witness->foreign_root ? after_prefix(path, witness->foreign_root) : NULL) ?: path;
    return name ? path_join(ours, name) : strdup(ours);
}

static void tell(const struct witness *witness, const struct sighting *sighting) {
    AUTO(buffer_free) struct buffer payload = {0};
    sighting_encode(&payload, sighting);
    if (witness->link)
        link_send(witness->link, FRAME_SIGHTING, 0, &payload, NULL);
    else if (!payload.failed)
        write_all(witness->socket, payload.data, payload.size);
}

/* Has the overlay copy a file up now, by giving it the access time that it has. */
static int copy_up(int file, struct statx *status) {
    struct timespec same = {status->stx_atime.tv_sec, status->stx_atime.tv_nsec}, omit = {0, UTIME_OMIT};
    return overlay_set_times(AT_FDCWD, fd_path(file).text, same, omit) ?: look_at(file, status);
}

static bool is_worth_telling(const struct witness *witness, int file, const struct statx *status,
                             bool sets_times) {
    bool alone = status->stx_nlink == 1;
    if (S_ISDIR(status->stx_mode) || (alone && statx_time(status->stx_ctime) < witness->since - TICK))
        return false;
    /* A file that the run made cannot be taken for a copy until it is given another access time. */
    int64_t born = statx_birth(status);
    if (!sets_times && statx_time(status->stx_atime) == born && (alone || born >= witness->since))
        return false;
    return is_on_overlay(file);
}

void witness_file(struct witness *witness, int file, bool sets_times) {
    struct statx status;
    /* The call would copy it up. That is done now, since the copy is what must be named. */
    if (look_at(file, &status) < 0 || !is_worth_telling(witness, file, &status, sets_times) ||
        (status.stx_nlink > 1 && copy_up(file, &status) < 0))
        return;
    AUTO(sighting_free) struct sighting sighting = sighting_of(SIGHTING_COPY, &status);
    if (!(sighting.path = path_of(witness, file, NULL)))
        return;
    pin(witness, file, sighting.born);
    tell(witness, &sighting);
}

/* The kernel refuses a read lease on a file that is open for writing. */
static bool has_writer(int directory, const char *name) {
    AUTO_CLOSE int file = open_regular(directory, name);
    return fcntl(file, F_SETSIG, SIGURG) == 0 && fcntl(file, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN;
}

void witness_name(struct witness *witness, enum sighting_kind kind, int directory, const char *name) {
    struct statx status = {0};
    if (kind != SIGHTING_ARRIVAL &&
        (statx(directory, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status) < 0 ||
         S_ISDIR(status.stx_mode)))
        return;
    AUTO(sighting_free) struct sighting sighting = sighting_of(kind, &status);
    if (!is_on_overlay(directory) || !(sighting.path = path_of(witness, directory, name)))
        return;
    bool may_be_copy = sighting.born >= witness->since - TICK && sighting.accessed != sighting.born;
    if (kind == SIGHTING_REMOVAL && S_ISREG(sighting.mode) && may_be_copy && has_writer(directory, name))
        sighting.flags = SIGHTED_WRITER;
    tell(witness, &sighting);
}

void witness_append(struct witness *witness, int file, int directory, const char *name) {
    struct statx status = {0};
    if (file >= 0 && (look_at(file, &status) < 0 || !S_ISREG(status.stx_mode)))
        return;
    AUTO(sighting_free) struct sighting sighting = sighting_of(SIGHTING_APPEND, &status);
    if (!(sighting.path = file >= 0 ? path_of(witness, file, NULL) : path_of(witness, directory, name)))
        return;
    uint64_t hash = hash_text(sighting.path), *told = &witness->appended[hash % WITNESS_APPENDS];
    if (*told == hash)
        return;
    *told = hash;
    /* The host may be appending too, so only the copy's size is sure. A copy is born anew. */
    bool is_copied_now = file >= 0 && is_on_overlay(file) && copy_up(file, &status) == 0 &&
                         statx_birth(&status) != sighting.born;
    sighting.flags = file < 0 || is_copied_now ? SIGHTED_UNTOUCHED : 0;
    sighting.size = status.stx_size;
    tell(witness, &sighting);
}

void witness_directory(struct witness *witness, struct spot from, struct spot to, bool is_exchange) {
    AUTO(sighting_free)
    struct sighting sighting = {is_exchange ? SIGHTING_EXCHANGE : SIGHTING_RENAME,
                                .path = path_of(witness, from.directory, from.name),
                                .other = path_of(witness, to.directory, to.name)};
    if (sighting.path && sighting.other && strlen(sighting.path) + strlen(sighting.other) < PATH_MAX)
        tell(witness, &sighting);
}

void witness_miss(struct witness *witness) {
    if (!witness->has_missed)
        tell(witness, &(struct sighting){SIGHTING_MISSED});
    witness->has_missed = true;
}

struct caller witness_caller(struct witness *witness, const struct seccomp_notif *notice) {
    struct caller caller = caller_open(notice);
    /* It has made itself undumpable. */
    if (caller.memory == -EACCES || caller.memory == -EPERM)
        witness_miss(witness);
    return caller;
}

void witness_open(struct witness *witness, const struct seccomp_notif *notice) {
    const __u64 *given = notice->data.args;
    const __u64 *call = notice->data.nr == SYS_openat ? given : (__u64[]){AT_FDCWD, given[0], given[1]};
    AUTO(caller_close) struct caller caller = witness_caller(witness, notice);
    AUTO(place_close) struct place place = {.directory = -1};
    AUTO_CLOSE int file = caller_open_file(&caller, (int)call[0], call[1], true);
    if (file >= 0 || (file == -ENOENT && call[2] & O_CREAT &&
                      caller_find_place(&caller, (int)call[0], call[1], &place) >= 0))
        witness_append(witness, file, place.directory, place.name);
}

void witness_unlink(struct witness *witness, const struct seccomp_notif *notice) {
    const __u64 *given = notice->data.args;
    const __u64 *call = notice->data.nr == SYS_unlinkat ? given : (__u64[]){AT_FDCWD, given[0]};
    AUTO(caller_close) struct caller caller = witness_caller(witness, notice);
    AUTO(place_close) struct place place = {.directory = -1};
    if (caller_find_place(&caller, (int)call[0], call[1], &place) >= 0)
        witness_name(witness, SIGHTING_REMOVAL, place.directory, place.name);
}

void witness_move(struct witness *witness, int directory, const char *name) {
    AUTO_CLOSE int file = open_at(directory, name, O_PATH | O_NOFOLLOW);
    witness_file(witness, file, false);
}

void witness_link(struct witness *witness, const struct seccomp_notif *notice) {
    const __u64 *given = notice->data.args;
    const __u64 *call =
        notice->data.nr == SYS_linkat ? given : (__u64[]){AT_FDCWD, given[0], AT_FDCWD, given[1], 0};
    AUTO(caller_close) struct caller caller = witness_caller(witness, notice);
    AUTO(place_close) struct place to = {.directory = -1};
    AUTO_CLOSE int file = caller_open_file(&caller, (int)call[0], call[1], call[4] & AT_SYMLINK_FOLLOW);
    struct statx source, target;
    /* A package manager's attempt to link from its cache must not copy the cache up. */
    if (caller_find_place(&caller, (int)call[2], call[3], &to) >= 0 && look_at(file, &source) == 0 &&
        look_at(to.directory, &target) == 0 && source.stx_mnt_id == target.stx_mnt_id) {
        witness_file(witness, file, false);
        witness_name(witness, SIGHTING_ARRIVAL, to.directory, to.name);
    }
}

void witness_times(struct witness *witness, const struct seccomp_notif *notice) {
    const __u64 *call = notice->data.args;
    AUTO(caller_close) struct caller caller = witness_caller(witness, notice);
    AUTO_CLOSE int file = caller_open_file(&caller, (int)call[0], call[1], !(call[3] & AT_SYMLINK_NOFOLLOW));
    witness_file(witness, file, true);
}
