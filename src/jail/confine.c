#include "jail/confine.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/process.h"
#include "jail/landlock.h"
#include "jail/seccomp.h"

static int lower_limit(int resource, uint64_t value) {
    struct rlimit limit;
    if (!value)
        return 0;
    TRY(sys(getrlimit(resource, &limit)));
    limit = (struct rlimit){MIN(limit.rlim_cur, value), MIN(limit.rlim_max, value)};
    return sys(setrlimit(resource, &limit));
}

/* If core_pattern pipes dumps to a program, that runs as the host's root, and RLIMIT_CORE is ignored but for
 * the value 1, which the kernel takes to mean that the handler itself has crashed (fs/coredump.c). */
int confine_core_dumps(struct error *error) {
    struct rlimit limit;
    CHECK(sys(getrlimit(RLIMIT_CORE, &limit)), error, "cannot limit core dumps");
    limit.rlim_cur = MIN(limit.rlim_max, 1);
    CHECK(sys(setrlimit(RLIMIT_CORE, &limit)), error, "cannot limit core dumps");
    return 0;
}

int confine_limits(const struct confinement *confinement, struct error *error) {
    CHECK(lower_limit(RLIMIT_NPROC, confinement->max_tasks), error, "cannot limit the number of processes");
    CHECK(lower_limit(RLIMIT_FSIZE, confinement->max_file_size), error, "cannot limit the size of files");
    return confine_core_dumps(error);
}

int confine_no_new_privs(struct error *error) {
    CHECK(sys(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)), error, "cannot set no_new_privs");
    return 0;
}

/* Commands have init's uid, which alone would let them ptrace() it and open its /proc/1/mem and /proc/1/fd.
 * For a process that is not dumpable the kernel also demands CAP_SYS_PTRACE (ptrace(2), "access mode
 * checking"). */
int confine_undumpable(struct error *error) {
    CHECK(sys(prctl(PR_SET_DUMPABLE, 0)), error, "cannot make pid 1 undumpable");
    return 0;
}

int confine_files(const struct confinement *confinement, int *abi, struct error *error) {
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    TRY(ruleset_new(&ruleset, confinement->profile == SYSCALLS_STRICT ? CLOSE_ALL_PORTS : CLOSE_NO_PORTS,
                    error));
    FOR_EACH(rule, &confinement->rules) {
        AUTO_CLOSE int fd = open_canonical(rule->path, O_PATH);
        if (fd == -ENOENT || fd == -EACCES)
            continue; /* an optional mount was left out; without a rule there is no access */
        CHECK(fd < 0 ? fd : ruleset_allow(&ruleset, fd, rule->access), error,
              "cannot add a Landlock rule for %s", rule->path);
    }
    CHECK(ruleset_enforce(&ruleset), error, "cannot apply Landlock");
    *abi = ruleset.abi;
    return 0;
}

/* execve() gives uid 0 every capability of the bounding set (capabilities(7)), so that is emptied first,
 * while we still have CAP_SETPCAP. The kernel answers EINVAL past its last capability. Emptying the
 * inheritable set empties the ambient one too. */
int confine_capabilities(enum kept_capability kept, bool overrides_modes, struct error *error) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    uint32_t dormant = kept == KEEP_DORMANT_LEASE ? CAP_TO_MASK(CAP_LEASE) & capabilities_held() : 0;
    uint32_t active = overrides_modes ? CAP_TO_MASK(CAP_DAC_OVERRIDE) : 0;
    struct __user_cap_data_struct sets[2] = {{.effective = active, .permitted = dormant | active}};
    int capability = 0;
    while ((overrides_modes && capability == CAP_DAC_OVERRIDE) || prctl(PR_CAPBSET_DROP, capability) == 0)
        capability++;
    CHECK(errno == EINVAL && capability ? sys(syscall(SYS_capset, &header, sets)) : last_error(), error,
          "cannot drop capabilities");
    return 0;
}

/* The jail's mounts are nosuid, but the host's own mount of a direct root need not be. */
int confine_setuid_files(const struct confinement *confinement, struct error *error) {
    struct filter filter;
    if (confinement->writes_through) {
        /* Setgid is usual on directories, and dangerous only where the group may be root's. */
        filter_compile_modes(&filter, getuid() ? S_ISUID : S_ISUID | S_ISGID);
        CHECK(filter_load(&filter), error, "cannot load the seccomp filter");
    }
    return 0;
}

int confine_fake_ids(const struct confinement *confinement, struct error *error) {
    struct filter filter;
    if (confinement->acts_as_root) {
        filter_compile_fake_ids(&filter);
        CHECK(filter_load(&filter), error, "cannot load the seccomp filter");
    }
    return 0;
}

/* The strict filter would stop init itself, so init/spawn.c adds it to each command, on top of the default.
 */
static enum filter_kind base_filter(const struct confinement *confinement) {
    return confinement->profile == SYSCALLS_DEBUG ? FILTER_DEBUG : FILTER_DEFAULT;
}

int confine_calls(const struct confinement *confinement, int *listener, struct error *error) {
    struct filter filter;
    CHECK(filter_compile_jail(&filter, base_filter(confinement), confinement, getuid()), error,
          "cannot compile the seccomp filter");
    if ((*listener = filter_load_listening(&filter)) < 0)
        return refuse(error, "cannot load the seccomp filter: %s; run 'specjail doctor' for the fix",
                      strerror(-*listener));
    return 0;
}

int confine_guest(const struct confinement *confinement, bool is_traced, struct confined *confined,
                  struct error *error) {
    struct filter filter;
    *confined = (struct confined){.listener = -1};
    TRY(confine_limits(confinement, error));
    TRY(confine_no_new_privs(error));
    TRY(confine_undumpable(error));
    if (!is_traced)
        TRY(confine_files(confinement, &confined->landlock_abi, error));
    TRY(confine_capabilities(KEEP_DORMANT_LEASE, confinement->acts_as_root, error));
    TRY(confine_setuid_files(confinement, error));
    TRY(confine_fake_ids(confinement, error));
    if (!is_traced)
        return confine_calls(confinement, &confined->listener, error);
    CHECK(filter_compile_traced(&filter, base_filter(confinement), getuid()), error,
          "cannot compile the seccomp filter");
    CHECK(filter_load(&filter), error, "cannot load the seccomp filter");
    return 0;
}
