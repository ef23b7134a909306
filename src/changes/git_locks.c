#include "changes/git_locks.h"

#include <limits.h>
#include <sys/file.h>
#include <sys/prctl.h>

#include "base/path.h"
#include "changes/git_dirs.h"

/* In a stage. It holds the journal's name, and each lock is a hard link to it, so none is ever seen empty. */
#define ORIGINAL "lock"
#define PATIENCE (2 * SECOND)
#define RETRY_AFTER (5 * MILLISECOND)

struct locks {
    struct lock {
        char *path;
        uint32_t index; /* the entry that it is for */
    } * items;
    size_t count;
};

static void locks_free(struct locks *locks) {
    FOR_EACH(lock, locks)
        free(lock->path);
    free(locks->items);
}

static void add(struct locks *locks, const struct manifest *plan, uint32_t index, uint32_t directory,
                const char *name) {
    AUTO_FREE char *holder = manifest_full_path(plan, directory);
    AUTO_FREE char *path = xasprintf("%s/%s.lock", holder, name);
    uint32_t own = manifest_child(plan, directory, path_last_name(path));
    /* If the run has removed a stale one, that goes last. */
    if (own == NO_ENTRY || !is_swapped(&plan->items[own]))
        *LIST_ADD(locks) = (struct lock){TAKE(path), index};
}

/* One may be listed twice. */
static void list_locks(const struct manifest *plan, struct locks *locks) {
    for (uint32_t index = 0; index < plan->count; index++) {
        const struct entry *entry = &plan->items[index];
        if (entry->action != ACTION_SWAP || !entry->git_part || !git_repository_stays(plan, index))
            continue;
        bool is_table =
            streq(plan->items[entry->parent].name, "reftable") && !streq(entry->name, "tables.list");
        if (entry->git_part == GIT_INDEX || (entry->git_part == GIT_REF && !is_table) ||
            (entry->git_part == GIT_OTHER && (streq(entry->name, "config") || streq(entry->name, "shallow"))))
            add(locks, plan, index, entry->parent, entry->name);
        /* A reflog is under its ref's lock. Removing a ref must keep `git pack-refs` out. */
        if (entry->git_part == GIT_LOG && plan->items[entry->parent].parent == entry->git_directory)
            add(locks, plan, index, entry->git_directory, "HEAD");
        if (entry->git_part == GIT_REF && !entry->after.mode && entry->parent != entry->git_directory)
            add(locks, plan, index, git_repository_of(plan, index), "packed-refs");
    }
}

/* After a power cut it may be empty, but it is still the original's inode. */
static bool is_ours(int holder, const char *name, const char *owner, int stage) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_CLOSE int fd = open_regular(holder, name);
    struct stat lock, original;
    return fd >= 0 && ((read_all(fd, &text, NAME_MAX) == 0 && streq(buffer_text(&text), owner)) ||
                       (fstat(fd, &lock) == 0 && fstatat(stage, ORIGINAL, &original, 0) == 0 &&
                        same_inode(&lock, &original)));
}

/* A lock's coming and going is no change to its directory. */
static void keep_time(int holder, const struct stat *before) {
    futimens(holder, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, before->st_mtim});
}

static void release(const char *path, const char *owner, int stage) {
    AUTO_CLOSE int holder = open_parent_of(path);
    struct stat status;
    if (is_ours(holder, path_last_name(path), owner, stage) && fstat(holder, &status) == 0 &&
        unlinkat(holder, path_last_name(path), 0) == 0)
        keep_time(holder, &status);
}

static int try_lock(const char *path, const char *owner, int stage) {
    const char *name = path_last_name(path);
    AUTO_CLOSE int holder = open_parent_of(path);
    struct stat status;
    TRY(holder < 0 ? holder : sys(fstat(holder, &status)));
    int made = write_new_file(stage, ORIGINAL, owner, strlen(owner));
    TRY(made == -EEXIST ? 0 : made);
    int result = sys(linkat(stage, ORIGINAL, holder, name, 0));
    /* The file system has no hard links, or no more of them for this file. */
    if (result == -EPERM || result == -EMLINK || result == -EXDEV)
        result = write_new_file(holder, name, owner, strlen(owner));
    if (result == 0)
        keep_time(holder, &status);
    return result == -ENAMETOOLONG || (result == -EEXIST && is_ours(holder, name, owner, stage)) ? 0 : result;
}

int git_locks_guard_main(struct helper_job *job, struct error *error) {
    AUTO(strings_free) struct strings paths = {0};
    AUTO_FREE char *owner = read_string(&job->input);
    read_strings(&job->input, &paths);
    TRY(reader_finish(&job->input) ?: sys(prctl(PR_SET_PDEATHSIG, 0)) ?: write_all(job->socket, "", 1));
    /* A caller that lives to release them kills us. */
    read_full(job->socket, &(char){0}, 1);
    FOR_EACH(path, &paths)
        release(*path, owner, -EBADF);
    return 0;
}

/* The guard shares the flock() on the journal, for which recovery waits. Without a guard the locks work too.
 */
static void start_guard(const struct journal *journal, const struct locks *locks, struct helper *guard) {
    AUTO(buffer_free) struct buffer input = {0};
    struct error ignored;
    buffer_put_string(&input, journal->name);
    buffer_put_u32(&input, locks->count);
    FOR_EACH(lock, locks)
        buffer_put_string(&input, lock->path);
    struct helper_request request = {"git-unlock", &input, &journal->directory, 1, .own_session = true};
    if (flock(journal->directory, LOCK_EX) == 0 && helper_start(guard, &request, &ignored) == 0)
        read_full(guard->socket, &(char){0}, 1);
}

static int stage_of(const struct journal *journal, const struct lock *lock) {
    return journal->stages.items[journal->plan.items[lock->index].stage].fd;
}

int git_locks_take(const struct journal *journal, struct helper *guard, struct objections *conflicts) {
    AUTO(locks_free) struct locks locks = {0};
    list_locks(&journal->plan, &locks);
    if (locks.count)
        start_guard(journal, &locks, guard);
    int64_t deadline = clock_now() + PATIENCE;
    FOR_EACH(lock, &locks) {
        int result;
        while ((result = try_lock(lock->path, journal->name, stage_of(journal, lock))) == -EEXIST &&
               clock_now() < deadline)
            nanosleep(&(struct timespec){.tv_nsec = RETRY_AFTER}, NULL);
        if (result == -EEXIST) {
            objections_add_text(conflicts, path_below(lock->path, journal->plan.items[0].name) ?: lock->path,
                                "is held by a git on the host; if none is running, remove it");
            conflicts->remedy = REMEDY_WAIT;
            return -ESTALE;
        }
        /* If its directory has gone, the swap will say so. */
        TRY(is_interference(result) ? 0 : result);
    }
    return 0;
}

void git_locks_release(const struct journal *journal, struct helper *guard) {
    AUTO(locks_free) struct locks locks = {0};
    list_locks(&journal->plan, &locks);
    FOR_EACH(lock, &locks)
        release(lock->path, journal->name, stage_of(journal, lock));
    if (locks.count)
        FOR_EACH(stage, &journal->stages)
            unlinkat(stage->fd, ORIGINAL, 0);
    if (guard)
        helper_stop(guard);
    if (locks.count)
        flock(journal->directory, LOCK_UN);
}
