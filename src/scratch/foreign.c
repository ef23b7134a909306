#include "scratch/foreign.h"

#include <dirent.h>

#include "base/fd.h"
#include "base/path.h"

struct search {
    const struct root *root;
    const struct identity *identity;
    struct strings *directories; /* in the order in which they were met */
    size_t budget, share;
};

static bool is_foreign(const struct search *search, int directory, const char *name,
                       const struct stat *status) {
    const struct identity *identity = search->identity;
    const struct stat *top = &search->root->status;
    if (S_ISSOCK(status->st_mode))
        return false;
    if (identity_is_shifted(identity))
        return status->st_uid != top->st_uid ||
               (status->st_gid != top->st_gid &&
                (status->st_gid ?: top->st_gid) >= identity->range); /* as identity_lend() maps them */
    if (status->st_uid == identity->host_uid)
        return status->st_gid != identity->host_gid;
    return !S_ISLNK(status->st_mode) && faccessat(directory, name, W_OK, AT_EACCESS) == 0;
}

static char *search_directory(struct search *search, const char *path) {
    _Alignas(struct dirent64) char chunk[2 * KIB];
    const char *below = path_below(path, search->root->path);
    AUTO_CLOSE int directory = open_beneath(search->root->fd, *below ? below : ".", O_RDONLY | O_DIRECTORY);
    size_t stop = search->budget - MIN(search->budget, search->share);
    for (ssize_t size, at;
         search->budget > stop && (size = getdents64(directory, chunk, sizeof chunk)) > 0;) {
        for (at = 0; at < size && search->budget > stop; search->budget--) {
            const struct dirent64 *entry = (const void *)(chunk + at);
            const char *name = entry->d_name;
            struct stat status;
            at += entry->d_reclen;
            if (streq(name, ".") || streq(name, "..") ||
                fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
                continue;
            if (is_foreign(search, directory, name, &status))
                return path_join(path, name);
            if (S_ISDIR(status.st_mode))
                strings_take(search->directories, path_join(path, name));
        }
    }
    return NULL;
}

char *foreign_find(const struct root *root, const struct identity *identity, const char *path,
                   size_t budget) {
    AUTO(strings_free) struct strings directories = {0};
    struct search search = {root, identity, &directories, budget, budget / 8};
    AUTO_FREE char *above = xstrdup(path);
    for (struct stat status; path_below(above, root->path); path_to_parent(above))
        if (lstat(above, &status) == 0 && is_foreign(&search, AT_FDCWD, above, &status))
            return TAKE(above);
    char *found = search_directory(&search, path);
    for (size_t next = 0; !found && search.budget && next < directories.count; next++)
        found = search_directory(&search, directories.items[next]);
    return found;
}
