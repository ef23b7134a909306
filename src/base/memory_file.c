#include "base/memory_file.h"

#include <sys/mman.h>

#include "base/fd.h"

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U
#endif

int memory_file(const char *name, const struct buffer *bytes) {
    AUTO_CLOSE int file = sys(memfd_create(name, MFD_CLOEXEC));
    TRY(file);
    TRY(buffer_status(bytes) ?: write_all(file, bytes->data, bytes->size));
    return fd_take(&file);
}

int memory_file_read(int file, struct buffer *bytes, size_t limit) {
    return read_file(AT_FDCWD, fd_path(file).text, bytes, limit);
}

int memory_program(const char *name, const char *data, size_t size) {
    const unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    AUTO_CLOSE int fd = sys(memfd_create(name, flags | MFD_EXEC));
    if (fd == -EINVAL) /* before Linux 6.3 */
        fd = sys(memfd_create(name, flags));
    TRY(fd);
    TRY(write_all(fd, data, size));
    TRY(sys(fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)));
    return fd_take(&fd);
}
