#include "changes/commit_locks.h"

#include <sys/file.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"

#define LOCKS "locks"
#define PERIODS "periods-v1"
#define MAX_RECORDS 16384L
#define RECORD_SIZE 24L

struct record {
    int64_t begun, ended;
    uint64_t arrival; /* the inode of a directory that was moved into place, or 0 for the period itself */
};

int commit_locks_open(struct commit_locks *locks, const struct state *state) {
    int fd = open_beneath(state->fd, LOCKS, O_RDWR | O_CREAT);
    TRY(fd);
    *locks = (struct commit_locks){.fd = fd, .is_open = true, .state = state};
    return 0;
}

void commit_locks_close(struct commit_locks *locks) {
    if (locks->is_open)
        fd_close(&locks->fd);
    buffer_free(&locks->periods);
    *locks = (struct commit_locks){0};
}

static int take(const struct commit_locks *locks, const char *name, short type, bool wait) {
    struct flock byte = {.l_type = type, .l_start = (off_t)(hash_text(name) >> 2), .l_len = 1};
    return sys(TEMP_FAILURE_RETRY(fcntl(locks->fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &byte)));
}

int commit_locks_take(struct commit_locks *locks, const char *name, bool wait) {
    return take(locks, name, F_WRLCK, wait);
}

int commit_locks_take_roots(struct commit_locks *locks, const struct strings *roots) {
    AUTO(strings_free) struct strings paths = {0};
    FOR_EACH(root, roots) {
        AUTO_FREE char *path = xstrdup(*root);
        do
            strings_add(&paths, path);
        while (path_to_parent(path));
    }
    /* One order for everybody, so that no two wait for each other. */
    strings_sort(&paths);
    FOR_EACH(path, &paths)
        TRY(take(locks, *path, strings_contain(roots, *path) ? F_WRLCK : F_RDLCK, true));
    return 0;
}

int64_t commit_period_begin(void) {
    return clock_read(CLOCK_REALTIME_COARSE);
}

static void put_record(struct buffer *out, struct record record) {
    buffer_put_u64(out, record.begun);
    buffer_put_u64(out, record.ended);
    buffer_put_u64(out, record.arrival);
}

/* Keeps the newer half of a full file, and drops a torn record, which would garble all after it. */
static int make_room(int fd) {
    AUTO(buffer_free) struct buffer bytes = {0};
    struct stat status;
    TRY(sys(fstat(fd, &status)));
    off_t whole = status.st_size - status.st_size % RECORD_SIZE;
    if (whole < MAX_RECORDS * RECORD_SIZE)
        return whole == status.st_size ? 0 : sys(ftruncate(fd, whole));
    size_t kept = MAX_RECORDS / 2 * RECORD_SIZE;
    TRY(lseek(fd, whole - (off_t)kept, SEEK_SET) < 0 ? last_error() : read_all(fd, &bytes, 2 * kept));
    return sys(ftruncate(fd, 0)) ?: write_all(fd, bytes.data, MIN(bytes.size, kept));
}

/* A period that gets lost can only cause a conflict too many. So it is left out if its arrivals are. */
void commit_period_end(struct commit_locks *locks, int64_t begun, const struct manifest *landed) {
    static const struct manifest nothing;
    AUTO(buffer_free) struct buffer bytes = {0};
    int64_t ended = clock_read(CLOCK_REALTIME);
    put_record(&bytes, (struct record){begun, ended, 0});
    FOR_EACH(entry, landed ?: &nothing)
        if (entry->action == ACTION_SWAP && S_ISDIR(entry->after.mode))
            put_record(&bytes, (struct record){begun, ended, entry->after.inode});
    locks->periods_read = false;
    AUTO_CLOSE int fd = open_beneath(locks->state->fd, PERIODS, O_RDWR | O_CREAT | O_APPEND);
    if (buffer_status(&bytes) < 0 || bytes.size > MAX_RECORDS / 2 * RECORD_SIZE || flock(fd, LOCK_EX) < 0 ||
        make_room(fd) < 0)
        return;
    off_t size = lseek(fd, 0, SEEK_END);
    if (size >= 0 && write_all(fd, bytes.data, bytes.size) < 0)
        BEST_EFFORT(ftruncate(fd, size));
}

static struct reader read_periods(struct commit_locks *locks) {
    if (!locks->periods_read) {
        buffer_truncate(&locks->periods, 0);
        AUTO_CLOSE int fd = open_beneath(locks->state->fd, PERIODS, O_RDONLY);
        if (flock(fd, LOCK_SH) < 0 || read_all(fd, &locks->periods, 2 * MAX_RECORDS * RECORD_SIZE) < 0)
            buffer_truncate(&locks->periods, 0);
    }
    locks->periods_read = true;
    return reader_of(locks->periods.data, locks->periods.size);
}

static bool next_record(struct reader *in, struct record *record) {
    record->begun = (int64_t)read_u64(in);
    record->ended = (int64_t)read_u64(in);
    record->arrival = read_u64(in);
    return !in->failed;
}

bool changed_by_commit(struct commit_locks *locks, int64_t change_time) {
    struct record record;
    for (struct reader in = read_periods(locks); next_record(&in, &record);)
        if (!record.arrival && record.begun <= change_time && change_time <= record.ended)
            return true;
    return false;
}

bool moved_by_commit(struct commit_locks *locks, uint64_t inode, int64_t since) {
    struct record record;
    for (struct reader in = read_periods(locks); next_record(&in, &record);)
        if (record.arrival == inode && record.ended >= since)
            return true;
    return false;
}
