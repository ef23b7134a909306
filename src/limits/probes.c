/* The descriptors through which a sandbox is measured from outside. */
#include "base/fd.h"
#include "limits/proc_usage.h"

int probes_open(struct fds *fds) {
    TRY(fds_add(fds, open_at(AT_FDCWD, "/", O_PATH | O_DIRECTORY)));
    TRY(fds_add(fds, open_at(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY)));
    TRY(fds_add(fds, open_at(AT_FDCWD, "/dev/shm", O_PATH | O_DIRECTORY)));
    /* It shows the IPC namespace of whoever opened it. */
    int result = fds_add(fds, open_at(AT_FDCWD, "/proc/sysvipc/shm", O_RDONLY));
    return result == -ENOENT ? 0 : result;
}

struct probes probes_take(struct fds *fds) {
    struct probes probes;
    probes.root = fds_shift(fds);
    probes.proc = fds_shift(fds);
    probes.shm = fds_shift(fds);
    probes.segments = fds_shift(fds);
    return probes;
}

void probes_close(struct probes *probes) {
    fd_close(&probes->root);
    fd_close(&probes->proc);
    fd_close(&probes->shm);
    fd_close(&probes->segments);
}
