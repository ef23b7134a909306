#include "base/private.h"

#include "base/fd.h"
#include "base/path.h"

int private_directory_check(int fd, const char *path, struct error *error) {
    struct stat status;
    CHECK(sys(fstat(fd, &status)), error, "cannot look at %s", path);
    if (status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)))
        return 0;
    error_set(error, 0,
              status.st_uid == geteuid() ? "%s can be written by other users; chmod 700 it"
                                         : "%s belongs to another user",
              path);
    return -EPERM;
}

/* In a sticky directory nobody else can replace what root owns. */
static int check_way(const char *end, struct error *error) {
    AUTO_FREE char *path = xstrdup(end);
    do {
        struct stat status;
        if (lstat(path, &status) < 0) {
            if (errno == ENOENT)
                continue;
            return fail(error, last_error(), "cannot look at %s", path);
        }
        bool shared =
            S_ISDIR(status.st_mode) && status.st_mode & (S_IWGRP | S_IWOTH) && !(status.st_mode & S_ISVTX);
        if (status.st_uid != 0 || shared) {
            error_set(error, 0, "another user can write %s, so root does not trust what lies below it", path);
            return -EPERM;
        }
    } while (path_to_parent(path) && !streq(path, "/"));
    return 0;
}

static int check_for_root(const struct resolved *resolved, struct error *error) {
    if (geteuid() != 0)
        return 0;
    FOR_EACH(link, &resolved->links)
        TRY(check_way(*link, error));
    return check_way(resolved->path, error);
}

int private_file_check(int fd, const char *path, struct error *error) {
    AUTO(resolved_free) struct resolved real = {0};
    struct stat opened, found;
    if (geteuid() != 0)
        return 0;
    CHECK(sys(fstat(fd, &opened)), error, "cannot look at %s", path);
    CHECK(path_resolve(path, &real), error, "cannot reach %s", path);
    TRY(check_for_root(&real, error));
    /* A pipe or a deleted file has no name. Any other must be the one whose way was checked. */
    bool is_swapped = S_ISREG(opened.st_mode) && opened.st_nlink &&
                      (stat(real.path, &found) < 0 || !same_inode(&opened, &found));
    if (opened.st_uid == 0 && !(opened.st_mode & (S_IWGRP | S_IWOTH)) && !is_swapped)
        return 0;
    error_set(error, 0, "another user can write %s, so root does not trust it", path);
    return -EPERM;
}

static int make_directories(char *path) {
    for (char *slash = path; slash;) {
        slash = strchr(slash + 1, '/');
        if (slash)
            *slash = '\0';
        int result = sys(mkdir(path, 0700));
        if (slash)
            *slash = '/';
        if (result != -EEXIST)
            TRY(result);
    }
    return 0;
}

int private_directory_open(const char *path, struct error *error) {
    AUTO(resolved_free) struct resolved real = {0};
    CHECK(path_resolve(path, &real), error, "cannot reach %s", path);
    TRY(check_for_root(&real, error));
    if (!real.mode) {
        CHECK(make_directories(real.path), error, "cannot create %s", path);
        TRY(check_for_root(&real, error));
    }
    AUTO_CLOSE int fd = open_canonical(real.path, O_RDONLY | O_DIRECTORY);
    CHECK(fd, error, "cannot open %s", path);
    TRY(private_directory_check(fd, path, error));
    return fd_take(&fd);
}
