/* Descriptors and whole files. Everything is opened close-on-exec; functions give a negative errno on
 * failure. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

/* A name in a directory that someone else holds open, for *at() calls. `directory` may be a negative errno.
 */
struct spot {
    int directory;
    const char *name;
};

/* Closes `*fd` unless it is negative, and marks it closed. */
void fd_close(int *fd);
#define AUTO_CLOSE AUTO(fd_close)

static inline int fd_take(int *fd) {
    int taken = *fd;
    *fd = -EBADF;
    return taken;
}

int fd_dup(int fd);
/* Takes `fd` over, and moves it if it has the number of a standard stream: a program that has closed those
 * and uses our library may still print. A negative one is returned as it is. */
int fd_above_stdio(int fd);
int fd_set_nonblocking(int fd);
/* Waits until it is readable. -ETIMEDOUT at `deadline`, which is by clock_now(), or 0 for none. */
int fd_wait_readable(int fd, int64_t deadline);
/* Closes every descriptor from 3 up but the listed ones. */
int fd_close_others(const int *keep, size_t count);

/* How many descriptors this process may open. */
uint64_t fd_limit(void);
/* Sets that, as far as the hard limit allows. */
void fd_set_limit(uint64_t count);
#define FD_LIMIT_MOST UINT64_MAX

/* The name under /proc by which a path-based call reaches exactly what a descriptor refers to. */
struct short_text fd_path(int fd);

int open_at(int directory, const char *path, int flags);
/* Opens a relative path without leaving `directory` or following any link. New files get mode 0600. */
int open_beneath(int directory, const char *path, int flags);
/* Opens an absolute path that must hold no link. */
int open_canonical(const char *path, int flags);
/* As open_beneath(), for reading, and only a regular file: a FIFO cannot make it wait. */
int open_regular(int directory, const char *path);
/* Makes the directory if it is missing, and opens it as open_beneath() does. */
int open_or_make_directory(int directory, const char *name, mode_t mode);

int write_all(int fd, const void *data, size_t size);
/* Fills `data` unless the end comes first. Returns the number of bytes. */
ssize_t read_full(int fd, void *data, size_t size);
/* Appends all that is left. -EFBIG if that is more than `limit`. */
int read_all(int fd, struct buffer *into, size_t limit);
int read_file(int directory, const char *path, struct buffer *into, size_t limit);
/* Reads the start of a small kernel file as a string. Returns its length. */
int read_small(int directory, const char *path, char *text, size_t size);
/* Writes to a file that exists, such as a kernel setting. */
int write_setting(int directory, const char *path, const char *text);
/* Creates a file that must not exist, with mode 0600. */
int write_new_file(int directory, const char *name, const void *data, size_t size);
/* Puts the contents in place by rename, and on disk, so that a crash leaves the old file or the new. */
int replace_file(int directory, const char *name, const struct buffer *contents);
/* A link's target as a new string. */
int read_link(int directory, const char *name, char **target);

/* Copies a regular file: by reflink where possible, and keeping holes otherwise. */
int copy_contents(int from, int to);
/* 1 if two regular files hold the same bytes, else 0. */
int same_contents(int a, int b);

/* Follows no link. */
bool is_directory(int parent, const char *name);
/* Whether it is on a tmpfs. That maps a page for writing as soon as it is read, so a write through a shared
 * mapping need not change any of the file's times. */
bool is_on_tmpfs(int fd);
/* 1 if rename() can move a name between two directories, else 0. */
int compare_mounts(int a, int b);
static inline bool same_mount(int a, int b) {
    return compare_mounts(a, b) == 1;
}

static inline bool same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}
