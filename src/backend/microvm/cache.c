#include "backend/microvm/cache.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/dispose.h"
#include "base/tree.h"

int cache_open(const struct places *places, const struct strings *roots, struct error *error) {
    AUTO_CLOSE int cache = place_open_cache(places, CACHE_NAME, roots, error);
    struct stat status;
    TRY(cache);
    /* A state is open to all while it is being saved, and a restored backup may have a wider mode. */
    if (fstat(cache, &status) < 0 || status.st_mode & (S_IRWXG | S_IRWXO))
        CHECK(sys(fchmod(cache, S_IRWXU)), error, "cannot keep other users out of the micro-VM's cache");
    return fd_take(&cache);
}

int cache_lock(int directory) {
    AUTO_CLOSE int lock = open_beneath(directory, "lock", O_RDWR | O_CREAT);
    TRY(lock);
    TRY(sys(TEMP_FAILURE_RETRY(flock(lock, LOCK_EX))));
    return fd_take(&lock);
}

int cache_hold(int directory, const char *name) {
    struct stat held, named;
    AUTO_CLOSE int entry = open_beneath(directory, name, O_RDONLY | O_DIRECTORY);
    TRY(entry);
    TRY(sys(TEMP_FAILURE_RETRY(flock(entry, LOCK_SH))));
    /* It may have been pruned while we waited. */
    TRY(sys(fstat(entry, &held)));
    TRY(sys(fstatat(directory, name, &named, AT_SYMLINK_NOFOLLOW)));
    if (!same_inode(&held, &named))
        return -ENOENT;
    futimens(entry, NULL);
    return fd_take(&entry);
}

int cache_begin(int directory) {
    TRY(tree_remove(directory, CACHE_DRAFT));
    AUTO_CLOSE int draft = open_or_make_directory(directory, CACHE_DRAFT, 0700);
    TRY(draft);
    /* Root's monitor has another uid. The cache's own mode keeps other users out. */
    TRY(sys(fchmod(draft, 0755)));
    return fd_take(&draft);
}

int cache_add_file(int draft, const char *name, const void *data, size_t size) {
    return write_new_file(draft, name, data, size) ?: sys(fchmodat(draft, name, 0444, 0));
}

/* By way of another name, so that nobody finds half an entry. */
static int remove_entry(int directory, const char *name) {
    TRY(tree_remove(directory, TRASH_SUFFIX));
    int result = sys(renameat(directory, name, directory, TRASH_SUFFIX));
    return result == -ENOENT ? 0 : result ?: tree_remove(directory, TRASH_SUFFIX);
}

int cache_finish(int directory, const char *name, int result) {
    if (result >= 0)
        result = remove_entry(directory, name) ?: sys(renameat(directory, CACHE_DRAFT, directory, name));
    if (result < 0)
        tree_remove(directory, CACHE_DRAFT);
    return result;
}

static int64_t last_use(int directory, const char *name) {
    struct stat status;
    return fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0 ? status_time(status.st_mtim) : 0;
}

void cache_prune(int directory, const char *prefix, size_t keep) {
    AUTO(strings_free) struct strings names = {0};
    directory_list(directory, &names);
    FOR_EACH(name, &names) {
        size_t others = 0;
        FOR_EACH(other, &names)
            others += other != name && after_prefix(*other, prefix) &&
                      last_use(directory, *other) >= last_use(directory, *name);
        AUTO_CLOSE int lock =
            after_prefix(*name, prefix) && others >= keep ? lock_directory(directory, *name) : -1;
        if (lock >= 0)
            remove_entry(directory, *name);
    }
}
