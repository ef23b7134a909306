#include "host/container.h"

#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "host/tables.h"

static const struct need {
    int capability;
    const char *name;
    bool shifted; /* whether root needs it when it has other ids to hand out, or when it has none */
} needs[] = {
    {CAP_SYS_ADMIN, "SYS_ADMIN", true},
    {CAP_CHOWN, "CHOWN", true},
    {CAP_DAC_OVERRIDE, "DAC_OVERRIDE", true},
    {CAP_FOWNER, "FOWNER", true},
    {CAP_SETUID, "SETUID", true},
    {CAP_SETGID, "SETGID", true},

    {CAP_SETFCAP, "SETFCAP", false},
};

static void add_capabilities(struct buffer *flags, const struct identity *identity) {
    if (geteuid() != 0)
        return;
    FOR_TABLE(need, needs)
        if (need->shifted == identity_is_shifted(identity) && !(capabilities_held() >> need->capability & 1))
            buffer_addf(flags, " --cap-add %s", need->name);
}

/* Docker's profile refuses pivot_root even with CAP_SYS_ADMIN. If it lets the call by, that fails on its
 * NULL. */
static bool filter_is_in_the_way(void) {
    if (prctl(PR_GET_SECCOMP) != SECCOMP_MODE_FILTER)
        return false;
    pid_t pid = helper_fork(NULL, 0);
    if (pid == 0) {
        if (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0)
            syscall(SYS_pivot_root, NULL, NULL);
        _exit(errno == EPERM || errno == ENOSYS);
    }
    return pid > 0 && process_wait(pid) > 0;
}

static bool profile_is_in_the_way(void) {
    char label[64];
    return read_small(AT_FDCWD, "/proc/self/attr/current", label, sizeof label) > 0 &&
           (after_prefix(label, "docker-default") || after_prefix(label, "containers-default"));
}

static bool proc_is_covered(void) {
    /* The kernel keeps these empty, to be mounted on. */
    static const char *const meant[] = {"sys/fs/binfmt_misc", "fs/nfsd", "xen", "openprom"};
    AUTO(strings_free) struct strings mounts = {0};
    host_mounts(&mounts);
    FOR_EACH(point, &mounts) {
        const char *rest = path_below(*point, "/proc");
        bool covers = rest && *rest;
        FOR_TABLE(place, meant)
            covers = covers && !streq(rest, *place);
        if (covers)
            return true;
    }
    return false;
}

void container_advise(const struct identity *identity, struct error *error) {
    static const struct {
        bool (*applies)(void);
        const char *option;
    } obstacles[] = {{filter_is_in_the_way, "seccomp=unconfined"},
                     {profile_is_in_the_way, "apparmor=unconfined"},
                     {proc_is_covered, "systempaths=unconfined"}};
    AUTO(buffer_free) struct buffer flags = {0};
    struct error cause = *error;
    FOR_TABLE(obstacle, obstacles)
        if (!strstr(cause.text, obstacle->option) && obstacle->applies())
            buffer_addf(&flags, " --security-opt %s", obstacle->option);
    add_capabilities(&flags, identity);
    if (flags.size)
        error_set(error, 0, "%s; a container needs%s", cause.text, buffer_text(&flags));
}

int container_check_root(const struct identity *identity, struct error *error) {
    AUTO(buffer_free) struct buffer missing = {0};
    if (identity_is_shifted(identity))
        add_capabilities(&missing, identity);
    return missing.size ? refuse(error, "root lacks capabilities here, which an ordinary user would not need")
                        : 0;
}
