#include <pwd.h>

#include "backend/microvm/image.h"
#include "base/path.h"
#include "base/process.h"
#include "base/spawn.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "limits/cgroup.h"
#include "net/bpf/programs.h"
#include "net/bpf/slots.h"

/* systemd makes a user's cgroup afresh at each first login, so a drop-in for user@UID.service repeats
 * `setup ebpf` then. */
#define DROP_INS "/etc/systemd/system/user@%u.service.d"
#define DROP_IN "specjail-ebpf.conf"
#define SYSTEMCTL "/usr/bin/systemctl"
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-"

static int find_user(const struct arguments *arguments, uid_t *user, struct error *error) {
    const char *name = arguments->user ?: getenv("SUDO_UID");
    const struct passwd *account;
    struct stat status;
    if (!name && !arguments->cgroup)
        return refuse(error, "for which user? Run it through sudo, or give --user NAME");
    if (!name) {
        CHECK(sys(stat(arguments->cgroup, &status)), error, "cannot open %s", arguments->cgroup);
        *user = status.st_uid;
    } else if (*name && !name[strspn(name, "0123456789")] && strtoull(name, NULL, 10) < UINT32_MAX) {
        *user = strtoull(name, NULL, 10);
    } else if ((account = getpwnam(name))) {
        *user = account->pw_uid;
    } else {
        return refuse(error, "there is no user '%s'", name);
    }
    return *user ? 0
                 : refuse(error, "root needs no set-up: its runs load the filter by themselves. Name an "
                                 "ordinary user, or a cgroup that is delegated to one");
}

static int make_slots(uid_t user, const char *cgroup, struct error *error) {
    TRY(slots_make(user, cgroup, error));
    say("uid %u has the eBPF filter in %s, for %d sandboxes at once", user, cgroup, EBPF_SLOTS);
    return 0;
}

static void reload_units(void) {
    process_run(&(struct spawn){SYSTEMCTL, (char *[]){"systemctl", "daemon-reload", NULL}, environ}, 0);
}

/* Whoever can replace it would be root at the next login. An ACL's write permission shows in the group's. */
static int check_program(const char *program, struct error *error) {
    AUTO_FREE char *path = xstrdup(program);
    struct stat status;
    if (program[strspn(program, PLAIN)])
        return refuse(error, "%s has characters that a unit file would misread", program);
    do {
        if (lstat(path, &status) < 0 || status.st_uid || status.st_mode & (S_IWGRP | S_IWOTH))
            return refuse(error, "others than root can write %s", path);
    } while (path_to_parent(path));
    return 0;
}

static int write_drop_in(uid_t user, const char *program, const char *cgroup, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_FREE char *place = xasprintf(DROP_INS, user);
    /* "+" runs it as root, and "-" keeps its failure from failing the login. */
    buffer_addf(&text,
                "# Written by `specjail setup ebpf`, and removed by its --remove.\n"
                "[Service]\nExecStartPost=-+%s setup ebpf --user %u --cgroup %s\n",
                program, user, cgroup);
    mkdir(place, 0755);
    AUTO_CLOSE int directory = open_at(AT_FDCWD, place, O_RDONLY | O_DIRECTORY);
    CHECK(MIN(directory, 0) ?: buffer_status(&text) ?: replace_file(directory, DROP_IN, &text), error, "cannot write %s/" DROP_IN, place);
    CHECK(sys(fchmodat(directory, DROP_IN, 0644, 0)), error, "cannot write %s/" DROP_IN, place);
    reload_units();
    say("systemd will set it up at each login of uid %u", user);
    return 0;
}

static int remove_drop_in(uid_t user, struct error *error) {
    AUTO_FREE char *place = xasprintf(DROP_INS, user);
    AUTO_FREE char *path = path_join(place, DROP_IN);
    int result = sys(unlink(path));
    if (result == -ENOENT)
        return 0;
    CHECK(result, error, "cannot remove %s", path);
    rmdir(place);
    reload_units();
    return 0;
}

static int set_up_with_systemd(uid_t user, struct error *error) {
    AUTO_FREE char *program = NULL;
    const char *top = cgroup_top_v2();
    if (!top || access("/run/systemd/system", F_OK) < 0)
        return refuse(error, "systemd does not manage cgroups of version 2 here; name one that is delegated "
                             "to the user with --cgroup DIR");
    AUTO_FREE char *cgroup = xasprintf("%s/user.slice/user-%u.slice/user@%u.service", top, user, user);
    bool is_logged_in = access(cgroup, F_OK) == 0;
    TRY(is_logged_in ? make_slots(user, cgroup, error) : programs_check_build(error));
    CHECK(own_program(&program), error, "cannot work without /proc");
    if (check_program(program, error) == 0)
        return write_drop_in(user, program, cgroup, error);
    error_prefix(error, "to have it set up at login, install specjail where only root can write");
    if (is_logged_in)
        say("%s", error->text);
    return is_logged_in ? 0 : -EPERM;
}

int setup_ebpf_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    uid_t user;
    if (geteuid())
        return refuse(error, "only root can do this: run `sudo specjail setup ebpf`");
    TRY(find_user(arguments, &user, error));
    if (!arguments->remove)
        return arguments->cgroup ? make_slots(user, arguments->cgroup, error)
                                 : set_up_with_systemd(user, error);
    TRY(slots_remove(user, error) ?: remove_drop_in(user, error));
    say("uid %u has no eBPF filter now", user);
    return 0;
}

int setup_microvm_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(guest_image_close) struct guest_image image = {0};
    if (arguments->renew && arguments->kernel.count)
        return refuse(error,
                      "--renew takes the distribution's kernel, and --kernel another; give one of them");
    TRY(guest_image_open(&image, &(struct backend_inputs){.places = &invocation->places, .tell = say_line},
                         arguments->renew || arguments->kernel.count ? &arguments->kernel : NULL, error));
    say("the micro-VM's guest, with Linux %s, is in %s", image.release, image.path);
    return 0;
}
