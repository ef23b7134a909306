/* Asks the kernel, by leases and locks, whether a file is in use. */
#include <linux/magic.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include "changes/open_files.h"

bool is_on_file_server(int fd) {
    static const uint32_t types[] = {NFS_SUPER_MAGIC,  CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC, V9FS_MAGIC,
                                     FUSE_SUPER_MAGIC, CEPH_SUPER_MAGIC, AFS_FS_MAGIC};
    struct statfs system;
    if (fstatfs(fd, &system) == 0)
        FOR_TABLE(type, types)
            if ((uint32_t)system.f_type == *type)
                return true;
    return false;
}

/* The kernel refuses a write lease with EAGAIN if anyone else has the file open, and a read lease if anyone
 * has it open for writing (fcntl(2)). A mapping counts as open. Only the owner and root get an answer. */
static int try_lease(int fd, int type) {
    /* Whoever opens the file in this moment signals the lease's holder. SIGURG is ignored, and SIGIO kills.
     */
    TRY(sys(fcntl(fd, F_SETSIG, SIGURG)) ?: sys(fcntl(fd, F_SETLEASE, type)));
    return sys(fcntl(fd, F_SETLEASE, F_UNLCK));
}

static int open_quietly(struct spot spot) {
    return open_beneath(spot.directory, spot.name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
}

/* NFS answers EAGAIN whenever the server has not delegated the file. */
static bool has_writer(int fd) {
    return try_lease(fd, F_RDLCK) == -EAGAIN && !is_on_file_server(fd);
}

bool is_open_for_writing(struct spot spot) {
    AUTO_CLOSE int fd = open_quietly(spot);
    return fd >= 0 && has_writer(fd);
}

/* flock() has no call that only asks. NFS would take it for a write lock, which F_OFD_GETLK has shown. */
static bool is_locked(int fd) {
    struct flock lock = {.l_type = F_WRLCK};
    if (fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
        return true;
    return flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

void open_files_add(struct open_files *files, struct spot spot, uint32_t tag) {
    AUTO_CLOSE int fd = open_quietly(spot);
    struct stat status;
    if ((fd >= 0 && try_lease(fd, F_WRLCK) == 0) ||
        fstatat(spot.directory, spot.name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return;
    /* Opening fails with EAGAIN if another program holds a lease. */
    enum use use = fd == -EAGAIN || (fd >= 0 && is_locked(fd)) ? USE_LOCKED
                   : fd >= 0 && has_writer(fd)                 ? USE_WRITING
                                                               : USE_NONE;
    *LIST_ADD(files) = (struct open_file){tag, status.st_dev, status.st_ino, use};
}
