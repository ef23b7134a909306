/* Puts the FIFOs that live in gVisor's memory (init/fifos.h) among the sandbox's files, while no command
 * runs. They go again at a thaw: gVisor would take the host's FIFO for its own, and refuse to open it. */
#include "backend/gvisor/gvisor.h"
#include "base/cursor.h"
#include "base/path.h"

/* The bridge has no more rights than a command, and follows no link on the way. */
static int change(const char *path, mode_t mode) {
    const char *name = strrchr(path, '/') + 1;
    AUTO_FREE char *above = xasprintf("%.*s", (int)MAX(name - path - 1, 1), path);
    AUTO_CLOSE int directory = open_canonical(above, O_PATH | O_DIRECTORY);
    struct stat status;
    TRY(directory);
    TRY(sys(fstat(directory, &status)));
    /* The command may have closed the directory after it made the FIFO. */
    bool is_opened =
        !(status.st_mode & S_IWUSR) && chmod(fd_path(directory).text, status.st_mode | S_IWUSR) == 0;
    mode_t mask = umask(0);
    int result = sys(mode ? mknodat(directory, name, mode, 0) : unlinkat(directory, name, 0));
    umask(mask);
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
