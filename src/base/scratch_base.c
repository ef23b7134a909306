#include "base/scratch_base.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <unistd.h>

struct scratch_bases scratch_bases(uid_t uid) {
    struct scratch_bases bases = {{"/var/tmp/" SCRATCH_BASE_NAME, "", "/tmp/" SCRATCH_BASE_NAME}};
    snprintf(bases.paths[1], sizeof bases.paths[1], "/var/tmp/" SCRATCH_BASE_NAME "-%u", uid);
    snprintf(bases.paths[3], sizeof bases.paths[3], "/tmp/" SCRATCH_BASE_NAME "-%u", uid);
    return bases;
}

static bool is_in_memory(const struct statfs *system) {
    return system->f_type == TMPFS_MAGIC || system->f_type == RAMFS_MAGIC;
}

size_t scratch_base_first(void) {
    struct statfs tmp, var_tmp;
    /* Overlayfs cannot keep an upper layer on the last three. */
    bool prefers_var_tmp = statfs("/tmp", &tmp) == 0 && is_in_memory(&tmp) &&
                           statfs("/var/tmp", &var_tmp) == 0 && !is_in_memory(&var_tmp) &&
                           access("/var/tmp", W_OK) == 0 && var_tmp.f_type != OVERLAYFS_SUPER_MAGIC &&
                           var_tmp.f_type != NFS_SUPER_MAGIC && var_tmp.f_type != FUSE_SUPER_MAGIC;
    return prefers_var_tmp ? 0 : 2;
}
