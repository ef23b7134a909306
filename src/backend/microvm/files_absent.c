/* A build without libfuse has this in the place of the file server. */
#include "backend/microvm/files.h"

int files_load(struct error *error) {
    return refuse(error,
                  "this specjail was built without the micro-VM, whose file server needs libfuse 3.14 or "
                  "later; install that (libfuse3-dev or fuse3-devel), and build with -Dmicrovm=enabled");
}

int files_start(const struct confinement *confinement, bool is_in_group, struct error *error) {
    return files_load(error);
}
