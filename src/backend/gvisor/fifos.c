/* Puts the FIFOs that live in gVisor's memory (init/fifos.h) among the sandbox's files, while no command
 * runs. They go again at a thaw: gVisor would take the host's FIFO for its own, and refuse to open it. */
#include "backend/gvisor/gvisor.h"
#include "base/cursor.h"
#include "base/path.h"

/* With S_IFDIR in `mode` it opens a directory, with S_IFIFO it makes a FIFO, and with 0 it removes one. */
static int change_at(int directory, const char *name, mode_t mode) {
    struct stat status;
    if (S_ISDIR(mode))
        return open_beneath(directory, name, O_PATH | O_DIRECTORY);
    if (mode) {
        mode_t mask = umask(0);
        int result = sys(mknodat(directory, name, mode, 0));
        umask(mask);
        return result;
    }
    /* Another run of a group, or in direct mode the user, may have put a file there meanwhile. */
    TRY(sys(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW)));
    return S_ISFIFO(status.st_mode) ? sys(unlinkat(directory, name, 0)) : 0;
}

/* The bridge has no more rights than a command, and follows no link on the way. The command may have closed
 * any directory on it after it made the FIFO. */
// NOLINTNEXTLINE(misc-no-recursion): once for each name of a path of PATH_MAX
static int change(const char *path, mode_t mode) {
    const char *name = strrchr(path, '/') + 1;
    AUTO_FREE char *above = xasprintf("%.*s", (int)MAX(name - path - 1, 1), path);
    AUTO_CLOSE int directory = open_canonical(above, O_PATH | O_DIRECTORY);
    if (directory == -EACCES && !streq(above, "/"))
        directory = change(above, S_IFDIR);
    struct stat status;
    TRY(directory);
    TRY(sys(fstat(directory, &status)));
    mode_t missing = (S_ISDIR(mode) ? S_IXUSR : S_IXUSR | S_IWUSR) & ~status.st_mode;
    bool is_opened = missing && chmod(fd_path(directory).text, status.st_mode | missing) == 0;
    int result = change_at(directory, name, mode);
    if (is_opened)
        chmod(fd_path(directory).text, status.st_mode);
    return result;
}

int fifos_make(struct strings *made, struct reader *payload) {
    mode_t mode = S_IFIFO | (read_u32(payload) & ACCESSPERMS);
    AUTO_FREE char *path = read_string(payload);
    TRY(reader_finish(payload));
    if (*path != '/' || made->count == MAX_FIFOS)
        return -EBADMSG;
    /* gVisor's /dev is its own. It also lets a FIFO be made on a read-only mount, where this fails. */
    if (!path_below(path, "/dev") && change(path, mode) == 0)
        strings_add(made, path);
    return 0;
}

void fifos_remove(struct strings *made) {
    FOR_EACH(path, made)
        change(*path, 0);
    strings_free(made);
    *made = (struct strings){0};
}
