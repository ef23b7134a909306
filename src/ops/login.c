#include "ops/login.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "base/spawn.h"
#include "limits/cgroup.h"

#define DROP_IN "specjail-ebpf.conf"
#define SYSTEMCTL "/usr/bin/systemctl"
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-"

struct directory {
    char path[64];
};

static struct directory drop_ins_of(uid_t user) {
    struct directory directory;
    snprintf(directory.path, sizeof directory.path, "/etc/systemd/system/user@%u.service.d", user);
    return directory;
}

char *login_cgroup(uid_t user) {
    const char *top = cgroup_top_v2();
    return top && access("/run/systemd/system", F_OK) == 0
               ? xasprintf("%s/user.slice/user-%u.slice/user@%u.service", top, user, user)
               : NULL;
}

static void reload_units(void) {
    process_run(&(struct spawn){SYSTEMCTL, (char *[]){"systemctl", "daemon-reload", NULL}, environ}, 0);
}

/* Whoever can replace it would be root at the next login. An ACL's write permission shows in the group's. */
static int check_program(const char *program, struct error *error) {
    AUTO_FREE char *path = strdup(program);
    struct stat status;
    if (!path)
        return out_of_memory(error);
    if (program[strspn(program, PLAIN)]) {
        error_set(error, 0, "%s has characters that a unit file would misread", program);
        return -EPERM;
    }
    do {
        if (lstat(path, &status) < 0 || status.st_uid || status.st_mode & (S_IWGRP | S_IWOTH)) {
            error_set(error, 0, "others than root can write %s", path);
            return -EPERM;
        }
    } while (path_to_parent(path));
    return 0;
}

int login_install(uid_t user, const char *cgroup, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_FREE char *program = NULL;
    struct directory place = drop_ins_of(user);
    CHECK(own_program(&program), error, "cannot work without /proc");
    TRY(check_program(program, error));
    /* "+" runs it as root, and "-" keeps its failure from failing the login. */
    buffer_addf(&text,
                "# Written by `specjail setup ebpf`, and removed by its --remove.\n"
                "[Service]\nExecStartPost=-+%s setup ebpf --user %u --cgroup %s\n",
                program, user, cgroup);
    mkdir(place.path, 0755);
    AUTO_CLOSE int directory = open_at(AT_FDCWD, place.path, O_RDONLY | O_DIRECTORY);
    int result = directory < 0 ? directory
                               : buffer_status(&text)
                                     ?: replace_file(directory, DROP_IN, &text)
                                        ?: sys(fchmodat(directory, DROP_IN, 0644, 0));
    if (result < 0)
        return refuse(error, "cannot write %s/" DROP_IN ": %s", place.path, strerror(-result));
    reload_units();
    return 0;
}

int login_uninstall(uid_t user, struct error *error) {
    struct directory place = drop_ins_of(user);
    AUTO_CLOSE int directory = open_at(AT_FDCWD, place.path, O_PATH | O_DIRECTORY);
    int result = directory < 0 ? directory : sys(unlinkat(directory, DROP_IN, 0));
    if (result == -ENOENT)
        return 0;
    CHECK(result, error, "cannot remove %s/" DROP_IN, place.path);
    rmdir(place.path);
    reload_units();
    return 0;
}
